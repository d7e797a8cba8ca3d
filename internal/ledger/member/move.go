package member

import (
	"context"
	"time"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/pglock"
)

// MoveOut stops other clusters from granting on the keys that a lock has dropped, and through their copies of it that
// still have oldKeys. With a destination, the lock has gone to that database, and their copies stop whatever their keys.
// So do its own cluster's locks on oldKeys, and the lock itself.
func (m *Member) MoveOut(ctx context.Context, namespace, lock string, oldKeys, newKeys []pglock.Key, destination string, announced time.Time) error {
	return m.worker.Query(ctx, nil, "select dblock.move_out($1, $2, $3, $4, $5, $6)",
		m.session.Member(), namespace+"/"+lock, texts(oldKeys), texts(newKeys), destination, announced)
}

// ChangedSince reports whether this cluster has taken a lock elsewhere than to keys at address, in a later change than the one announced then.
func (m *Member) ChangedSince(ctx context.Context, namespace, lock string, keys []pglock.Key, address string, announced time.Time) (changed bool, err error) {
	err = m.worker.Query(ctx, &changed, "select dblock.changed_since($1, $2, $3, $4, $5)", m.session.Member(), namespace+"/"+lock, texts(keys), address, announced)
	return changed, err
}

// ComeBack says that a lock has these keys, which it may have left before. toLedger
// adds that it has returned from another database, or is not going there after all.
func (m *Member) ComeBack(ctx context.Context, namespace, lock string, keys []pglock.Key, toLedger bool) error {
	return m.worker.Query(ctx, nil, "select dblock.come_back($1, $2, $3, $4)", m.session.Member(), namespace+"/"+lock, texts(keys), toLedger)
}

// MoveBack opens a lock and its keys, as far as this cluster has closed them, or any has. Without allClusters,
// what went to another database stays closed until [Member.ComeBack].
func (m *Member) MoveBack(ctx context.Context, namespace, lock string, keys []pglock.Key, allClusters bool) error {
	return m.worker.Query(ctx, nil, "select dblock.move_back($1, $2, $3, $4)", m.session.Member(), namespace+"/"+lock, texts(keys), allClusters)
}

// Retire says that the member's cluster has gone to another ledger, although the session stays for its holds.
func (m *Member) Retire(ctx context.Context) error {
	// This lock is granted even if the server has been made read-only for the move, or the role has lost its rights.
	if err := m.worker.Query(ctx, nil, "select pg_advisory_lock($1, $2)", ledger.RetiredClass, m.session.Member()); err != nil {
		return err
	}
	return m.worker.Query(ctx, nil, "select dblock.retire($1)", m.session.Member())
}

// Holders returns all members' holds that came through a lock or have one of keys, oldest first.
// anyKey adds every other hold.
func (m *Member) Holders(ctx context.Context, namespace, lock string, keys []pglock.Key, anyKey bool) (holders []ledger.Entry, err error) {
	err = m.worker.Query(ctx, &holders, "select dblock.holders($1, $2, $3)", namespace+"/"+lock, texts(keys), anyKey)
	return holders, err
}

func texts(keys []pglock.Key) []string {
	return sliceutil.OrEmpty(sliceutil.Map(keys, pglock.Key.String))
}
