package binding

import (
	"context"
	"slices"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// followOthers says why the change must wait, if another cluster has left the old binding
// already and this one would not meet it on the new. Its holders are where it went.
func (c change) followOthers(ctx context.Context) (*cause.Cause, error) {
	old := c.session
	if c.leaving() {
		old = c.oldSession()
	}
	if old == nil {
		return nil, nil
	}
	described, err := old.Describe(ctx, c.oldKeys(), c.lock.Namespace, c.lock.Name, 0)
	for _, move := range described.Moves {
		// If only the lock's name was closed, the two clusters had different keys for it all along.
		if move.Cluster == c.ClusterUID || move.Key == move.Lock && c.onLedgerOf(move) {
			continue
		}
		// That cluster may have split the key among several locks, and it is enough to follow one.
		followed := slices.ContainsFunc(described.Moves, func(m ledger.Move) bool {
			return m.Cluster == move.Cluster && c.onLedgerOf(m) && c.onKeysOf(m)
		})
		if !followed {
			return cause.Moved(move, HowToOverride(c.lock, c.bound)), err
		}
	}
	return nil, err
}

// onLedgerOf reports whether the new ledger is the one that a moved lock has. Clusters may know one database by different addresses.
func (c change) onLedgerOf(move ledger.Move) bool {
	if move.Destination == c.here.Address || move.Destination == "" && !c.leaving() {
		return true
	}
	return c.leaving() && c.arrived(move.Cluster, move.Reference)
}

func (c change) onKeysOf(move ledger.Move) bool {
	return slices.ContainsFunc(terms.Keys(c.lock), func(key pglock.Key) bool { return slices.Contains(move.NewKeys, key) })
}
