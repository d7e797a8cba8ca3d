package member

import (
	"context"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/pglock"
)

// MoveOut closes a lock for every member, as a pause would, because this cluster has taken it to another database.
func (m *Member) MoveOut(ctx context.Context, namespace, lock, destination string) error {
	return m.worker.Query(ctx, nil, "select dblock.move_out($1, $2, $3)", m.session.Member(), namespace+"/"+lock, destination)
}

// MoveBack undoes this cluster's [Member.MoveOut], or that of all clusters. The lock is open once none is left.
func (m *Member) MoveBack(ctx context.Context, namespace, lock string, allClusters bool) error {
	return m.worker.Query(ctx, nil, "select dblock.move_back($1, $2, $3)", m.session.Member(), namespace+"/"+lock, allClusters)
}

// Holders returns all members' holds that came through a lock or have one of keys, oldest first.
// withID adds every hold that has an id.
func (m *Member) Holders(ctx context.Context, namespace, lock string, keys []pglock.Key, withID bool) (holders []ledger.Entry, err error) {
	err = m.worker.Query(ctx, &holders, "select dblock.holders($1, $2, $3)", namespace+"/"+lock, sliceutil.Map(keys, pglock.Key.String), withID)
	return holders, err
}
