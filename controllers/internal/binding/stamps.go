package binding

import (
	"cmp"
	"context"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/controllers/internal/workload"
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
		there := stamp.Address == c.bound.Database || stamp.Ledger == c.bound.Ledger && stamp.Ledger != ""
		if there && !seen[stamp.Claim.Ref] && c.Tenancy.Allows(stamp.Claim, stamp.Database) {
			seen[stamp.Claim.Ref] = true
			holders = append(holders, c.ownHolder(stamp.Claim, stamp.Token))
		}
	}
	return holders, err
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
		stamp, err := b.requestAtWork(ctx, &requests[i])
		requestsErr = cmp.Or(requestsErr, err)
		add(stamp)
	}
	return stamps, cmp.Or(podsErr, requestsErr)
}

// requestAtWork looks at the pods of a request that has ended, since it keeps its finalizer for as long as its ledger is out of reach.
func (b *Binder) requestAtWork(ctx context.Context, request *v1alpha1.DBLock) (*object.Stamp, error) {
	stamp := read.RequestAtWork(request)
	if stamp == nil || object.HasTurn(request) {
		return stamp, nil
	}
	if hold, err := workload.LostWhileStopping(ctx, b.Cluster, request, nil); hold == nil {
		return nil, err
	}
	return stamp, nil
}
