package binding

import (
	"cmp"
	"context"
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/pglock"
)

// overtaken says why the change must wait, if this cluster has made a later one, and has then been restored to before it.
func (c change) overtaken(ctx context.Context) (*cause.Cause, error) {
	changedOn := func(session *member.Member) (bool, error) {
		return session.ChangedSince(ctx, c.lock.Namespace, c.lock.Name, terms.Keys(c.lock), c.here.Address, c.announcedAt())
	}
	changed, err := changedOn(c.session)
	if old := c.oldSession(); !changed && c.leaving() && old != nil {
		// An old ledger that fails counts as out of reach.
		changed, _ = changedOn(old)
	}
	if !changed {
		return nil, err
	}
	return cause.New(v1alpha1.ReasonLockChanged, "the ledger says that this cluster has changed its keys or database again since, so it grants nothing: "+
		"if the cluster was restored, apply the lock's latest mutexes and Secret; or, if nobody holds it with those, run: %s", HowToOverride(c.lock, c.bound)), nil
}

// followOthers says why the change must wait, if another cluster has left the old binding
// already and this one would not meet it on the new. Its holders are where it went.
func (c change) followOthers(ctx context.Context, outOfReach bool) (*cause.Cause, error) {
	old := c.session
	if c.leaving() {
		old = c.oldSession()
	}
	if old == nil {
		return nil, nil
	}
	described, err := old.Describe(ctx, c.oldKeys(), c.lock.Namespace, c.lock.Name, 0)
	if err != nil && outOfReach {
		// The session lives on, but the old database refuses its queries.
		return nil, nil
	}
	for _, move := range described.Moves {
		// If only the lock's name was closed, the two clusters had different keys for it all along.
		if move.Cluster == c.ClusterUID || move.Key == move.Lock && c.onLedgerOf(move) {
			continue
		}
		if followed, failure := c.follows(ctx, move.Cluster, described.Moves); !followed {
			return cause.Moved(move, HowToOverride(c.lock, c.bound)), cmp.Or(err, failure)
		}
	}
	return nil, err
}

// follows reports whether the change leads to where a cluster's moves did. That cluster
// may have split a key among several locks, and it is enough to follow one.
func (c change) follows(ctx context.Context, cluster string, moves []ledger.Move) (bool, error) {
	leadsHere := func(move ledger.Move) bool { return move.Cluster == cluster && c.onKeysOf(move) }
	for _, move := range moves {
		if move.Cluster != cluster || !c.onLedgerOf(move) {
			continue
		}
		if leadsHere(move) {
			return true, nil
		}
		if c.leaving() {
			// It may have changed its keys since, which only the new ledger knows.
			later, err := c.session.Describe(ctx, move.NewKeys, c.lock.Namespace, c.lock.Name, 0)
			if err != nil || slices.ContainsFunc(later.Moves, leadsHere) {
				return err == nil, err
			}
		}
	}
	return false, nil
}

// onLedgerOf reports whether the new ledger is the one that a moved lock has. Clusters may know one database by different addresses.
func (c change) onLedgerOf(move ledger.Move) bool {
	if move.Destination == c.here.Address || move.Destination == "" && !c.leaving() {
		return true
	}
	return c.leaving() && arrived(c.session, move.Cluster, move.Reference)
}

func (c change) onKeysOf(move ledger.Move) bool {
	return slices.ContainsFunc(terms.Keys(c.lock), func(key pglock.Key) bool { return slices.Contains(move.NewKeys, key) })
}
