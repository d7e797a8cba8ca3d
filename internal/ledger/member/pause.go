package member

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"dblock.dev/dblock/internal/ledger"
)

// Pause pauses a lock for every member, for so long or, given zero, until it is resumed.
// Holders go on. Waiters keep their places, and block nobody meanwhile. A pause that ends later stands.
func (m *Member) Pause(ctx context.Context, namespace, lock, reason string, lasts time.Duration) error {
	return m.worker.Query(ctx, nil, "select dblock.pause($1, $2, $3, nullif($4::interval, '0'))", namespace, lock, reason, lasts)
}

// Unpause resumes a lock, and reports whether it was paused.
func (m *Member) Unpause(ctx context.Context, namespace, lock string) (was bool, err error) {
	err = m.worker.Query(ctx, &was, "select dblock.resume($1, $2)", namespace, lock)
	return was, err
}

// Repause puts back a pause that the ledger has lost, as in a restore, and reports whether it had.
// It does nothing if the ledger knows of the pause's end, or of a later one.
func (m *Member) Repause(ctx context.Context, namespace, lock string, pause ledger.Pause) (lost bool, err error) {
	until := pgtype.Timestamptz{Time: pause.Until, Valid: !pause.Until.IsZero()}
	err = m.worker.Query(ctx, &lost, "select dblock.repause($1, $2, $3, $4, $5)", namespace, lock, pause.Reason, pause.Since, until)
	return lost, err
}
