package pglock

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// DB starts transactions. A *pgxpool.Pool, a *pgx.Conn and a pgx.Tx all do.
type DB interface {
	Begin(context.Context) (pgx.Tx, error)
}

// EntityKey returns the key for one entity of a type, which a DBLock names as
// "TYPE,{id}". The id wraps to 32 bits, so ids that differ by a multiple of 2³²
// share a lock. That costs some waiting, and no safety.
func EntityKey(entityType int32, id int64) Key { return PairKey(entityType, int32(id)) }

// LockTx waits for an exclusive lock that lasts until tx ends. Unlike a session
// lock it can't be lost without the work being lost too, and it is safe through
// a transaction pooler.
//
// Use it at READ COMMITTED. At a stricter level the snapshot is taken before the
// wait, and misses what the last holder wrote.
func LockTx(ctx context.Context, tx pgx.Tx, key Key) error {
	return lockTx(ctx, tx, "pg_advisory_xact_lock", Want{Key: key})
}

// LockTxShared is [LockTx] for a shared lock.
func LockTxShared(ctx context.Context, tx pgx.Tx, key Key) error {
	return lockTx(ctx, tx, "pg_advisory_xact_lock", Want{Key: key, Shared: true})
}

// TryLockTx is [LockTx], but returns [ErrBusy] rather than wait. tx stays usable.
func TryLockTx(ctx context.Context, tx pgx.Tx, key Key) error {
	return lockTx(ctx, tx, "pg_try_advisory_xact_lock", Want{Key: key})
}

func lockTx(ctx context.Context, tx pgx.Tx, function string, want Want) error {
	// The waiting functions return void, which is never "false".
	var standby, busy bool
	err := tx.QueryRow(ctx, "select pg_is_in_recovery(), "+want.call(function)+"::text = 'false'", want.args()...).Scan(&standby, &busy)
	switch {
	case err != nil:
		return fmt.Errorf("lock key %s: %w", want.Key, err)
	case standby:
		return ErrStandby
	case busy:
		return ErrBusy
	default:
		return nil
	}
}

// WithLock runs fn in a transaction that holds key exclusively, as [LockTx]
// does. It commits if fn returns nil, and otherwise rolls back.
func WithLock(ctx context.Context, db DB, key Key, fn func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if err := LockTx(ctx, tx, key); err != nil {
			return err
		}
		return fn(tx)
	})
}

// ErrFenced means that a token's hold is over, and another holder may have started.
var ErrFenced = errors.New("the token no longer holds its lock")

// Fence ties tx to a DBLock's hold, given its token, which a pod reads from its
// annotation dblock.dev/token. If it returns nil, the next holder does not start
// before tx ends, even after a force release or a takeover. Otherwise tx is
// aborted. tx must be in the lock's own database.
func Fence(ctx context.Context, tx pgx.Tx, token int64) error {
	_, err := tx.Exec(ctx, "select dblock.fence($1)", token)
	if hasState(err, "DL003") {
		return fmt.Errorf("%w: %d", ErrFenced, token)
	}
	return err
}

func hasState(err error, sqlState string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == sqlState
}
