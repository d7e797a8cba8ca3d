package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Pause keeps anybody new from starting through one lock. Its times are on the database's clock.
type Pause struct {
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Until is zero if it lasts until the lock is resumed.
	Until time.Time `json:"until"`
}

// Pause pauses a lock for every member, for so long or, given zero, until it is resumed.
// Holders go on. Waiters keep their places, and block nobody meanwhile.
func (m *Member) Pause(ctx context.Context, namespace, lock, reason string, lasts time.Duration) error {
	return m.doUpToDate(ctx, nil, "select dblock.pause($1, $2, $3, nullif($4::interval, '0'))", namespace, lock, reason, lasts)
}

// Unpause resumes a lock, and reports whether it was paused.
func (m *Member) Unpause(ctx context.Context, namespace, lock string) (was bool, err error) {
	err = m.doUpToDate(ctx, &was, "select dblock.resume($1, $2)", namespace, lock)
	return was, err
}

// Repause puts back a pause that the ledger has lost, as in a restore, and reports whether it had.
// It does nothing if the ledger knows of the pause's end, or of a later one.
func (m *Member) Repause(ctx context.Context, namespace, lock string, pause Pause) (lost bool, err error) {
	until := pgtype.Timestamptz{Time: pause.Until, Valid: !pause.Until.IsZero()}
	err = m.doUpToDate(ctx, &lost, "select dblock.repause($1, $2, $3, $4, $5)", namespace, lock, pause.Reason, pause.Since, until)
	return lost, err
}

var errRestored = errors.New("the ledger has been restored")

// Confirm fails, and ends the member, if the ledger has been restored since the member joined it.
// [Member.Describe] doesn't check that, so it can show no pause where one is yet to be put back.
func (m *Member) Confirm(ctx context.Context) error {
	return m.do(ctx, func() error {
		var same bool
		err := m.query(&same, `select exists (select from dblock.members, dblock.ledger l
			where members.id = $1 and pid = pg_backend_pid() and split_part(l.history, '/', 1) = 'dblock.claims'::regclass::oid::text)`, m.id)
		if err == nil && !same {
			err = errRestored
			m.end(err)
		}
		return err
	})
}

// doUpToDate runs a query that an outdated ledger has no function for.
func (m *Member) doUpToDate(ctx context.Context, into any, sql string, args ...any) error {
	return m.do(ctx, func() error {
		if outdated := m.Outdated(); outdated != nil {
			return outdated
		}
		return m.query(into, sql, args...)
	})
}
