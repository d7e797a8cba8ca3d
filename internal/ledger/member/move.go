package member

import (
	"context"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/pglock"
)

// MoveOut closes keys that one of this cluster's locks has left, to other clusters' locks. With
// a destination, the lock has gone to that database, and it is closed too, whatever its keys.
func (m *Member) MoveOut(ctx context.Context, namespace, lock string, keys, newKeys []pglock.Key, destination string) error {
	name, closed := namespace+"/"+lock, sliceutil.Map(keys, pglock.Key.String)
	if destination != "" {
		closed = append(closed, name)
	}
	return m.worker.Query(ctx, nil, "select dblock.move_out($1, $2, $3, $4, $5)",
		m.session.Member(), name, closed, sliceutil.OrEmpty(sliceutil.Map(newKeys, pglock.Key.String)), destination)
}

// MoveBack opens a lock and its keys, as far as this cluster has closed them, or any has.
func (m *Member) MoveBack(ctx context.Context, namespace, lock string, keys []pglock.Key, allClusters bool) error {
	name := namespace + "/" + lock
	opened := append(sliceutil.Map(keys, pglock.Key.String), name)
	return m.worker.Query(ctx, nil, "select dblock.move_back($1, $2, $3, $4)", m.session.Member(), name, opened, allClusters)
}

// Retire says that the member's cluster has gone to another ledger, although the session stays for its holds.
func (m *Member) Retire(ctx context.Context) error {
	return m.worker.Query(ctx, nil, "select dblock.retire($1)", m.session.Member())
}

// Holders returns all members' holds that came through a lock or have one of keys, oldest first.
// anyKey adds every other hold.
func (m *Member) Holders(ctx context.Context, namespace, lock string, keys []pglock.Key, anyKey bool) (holders []ledger.Entry, err error) {
	err = m.worker.Query(ctx, &holders, "select dblock.holders($1, $2, $3)", namespace+"/"+lock, sliceutil.Map(keys, pglock.Key.String), anyKey)
	return holders, err
}
