package binding

import (
	"cmp"
	"context"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// stampedHolders returns this cluster's holders on the old ledger, as their stamps show them.
func (c change) stampedHolders(ctx context.Context) (holders []ledger.Entry, _ error) {
	old := terms.AsBound(c.lock, c.bound)
	var values []string
	for _, key := range terms.FixedKeys(old) {
		values = append(values, key.String())
	}
	if old.MutexesNeedID() {
		values = append(values, read.AnyKey)
	}
	stamps, err := c.stamps(ctx, c.lock.Namespace, read.ByLock, c.lock.Name)
	for _, value := range values {
		more, failure := c.stamps(ctx, "", read.ByHeldKey, value)
		stamps, err = append(stamps, more...), cmp.Or(err, failure)
	}
	seen := map[ledger.Ref]bool{}
	for _, stamp := range stamps {
		there, failure := c.onOldLedger(ctx, stamp)
		if err = cmp.Or(err, failure); there && !seen[stamp.Claim.Ref] && c.Tenancy.Allows(stamp.Claim, stamp.Database) {
			seen[stamp.Claim.Ref] = true
			holders = append(holders, c.ownHolder(stamp.Claim, stamp.Token))
		}
	}
	return holders, err
}

// onOldLedger reports whether a hold may be there. Its stamp names only where it began:
// it has moved with its Secret and its lock since, so those count too.
func (c change) onOldLedger(ctx context.Context, stamp *object.Stamp) (bool, error) {
	old := func(address, id string) bool { return address == c.bound.Database || id == c.bound.Ledger && id != "" }
	secret := backend.RefOf(stamp.Claim.Namespace, stamp.Database)
	state, _ := c.Databases.Peek(secret)
	if old(stamp.Address, stamp.Ledger) || secret == c.oldDatabase() || state.Address == c.bound.Database {
		return true, nil
	}
	var lock v1alpha1.DBLock
	_, err := c.Cluster.Get(ctx, read.Cache, stamp.Claim.Namespace, stamp.Claim.Lock, &lock)
	bound := lock.Status.Binding
	return bound != nil && old(bound.Database, bound.Ledger), err
}

func (c change) ownHolder(claim ledger.Claim, token int64) ledger.Entry {
	return ledger.Entry{Cluster: c.ClusterUID, Row: ledger.Row{Claim: claim, State: ledger.StateHeld, Token: token}}
}

// stamps returns those of the pods and requests in an index that may be at work.
func (b *Binder) stamps(ctx context.Context, namespace string, by read.Index, value string) (stamps []*object.Stamp, _ error) {
	pods, podsErr := b.Cluster.Pods(ctx, namespace, by, value)
	requests, requestsErr := b.Cluster.DBLocks(ctx, namespace, by, value)
	add := func(stamp *object.Stamp) {
		if stamp != nil {
			stamps = append(stamps, stamp)
		}
	}
	for i := range pods {
		add(read.PodAtWork(&pods[i]))
	}
	for i := range requests {
		add(read.RequestAtWork(&requests[i]))
	}
	return stamps, cmp.Or(podsErr, requestsErr)
}
