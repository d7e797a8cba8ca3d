package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/internal/timing"
)

var (
	// ErrTooNew means that a later release has upgraded the ledger beyond this one's reach.
	ErrTooNew = errors.New("the ledger is newer than this controller: upgrade the controller")
	// ErrClaimsTooNew means that the member has claims, made by a later release,
	// that this one would mishandle.
	ErrClaimsTooNew = errors.New("this cluster has claims that only a newer controller can handle: " +
		"go back to that controller, and drain first (kubectl dblock drain)")
)

// OutdatedError says that the ledger is older than this package, or that its
// functions were altered, and why the member could not upgrade it.
type OutdatedError struct {
	// Role and Database are the member's, for whoever runs [Script].
	Role, Database string
	// Failure is the server's answer to the last try. It is nil if the role has no
	// right to upgrade the ledger.
	Failure *pgconn.PgError
}

func (e *OutdatedError) Error() string {
	const outdated = "the ledger is older than this controller, or was altered, and "
	if e.Failure == nil {
		return outdated + "the controller's role may not upgrade it"
	}
	return outdated + e.Failure.Message
}

// Blocked reports whether the upgrade only gave way to another transaction, and
// so needs nobody's help once that has ended.
func (e *OutdatedError) Blocked() bool {
	return e != nil && e.Failure != nil && e.Failure.Code == "55P03"
}

// Outdated returns why the ledger has yet to be upgraded, or nil. The member works
// on meanwhile, with the functions that the ledger has. It tries the upgrade again
// by itself, and notices when someone else has done it.
func (m *Member) Outdated() *OutdatedError { return m.outdated.Load() }

// installation is how a database's ledger compares with a schema.
type installation struct {
	role, database string
	exists         bool
	// partial: only some of it is there, as in the middle of a restore.
	partial bool
	// owned: the role has the rights of the ledger's owner.
	owned bool
	// upToDate: its tables and functions are the schema's, or a later revision's.
	upToDate bool
	// viewsDiffer although it is up to date. Members read no view, and a new
	// PostgreSQL may print the same one differently, so this alone stops nothing.
	viewsDiffer bool
}

// inspect only reads, so it needs no right to DDL and holds up no member.
func (s schema) inspect(ctx context.Context, conn *pgx.Conn) (found installation, err error) {
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "set local search_path = pg_catalog, pg_temp"); err != nil {
			return err
		}
		var recorded bool
		err := tx.QueryRow(ctx, `select current_user, current_database(),
				count(*) filter (where tablename = 'ledger') > 0,
				count(*) filter (where tablename = 'ledger' and pg_has_role(tableowner, 'usage')) > 0,
				count(*) filter (where tablename = 'routines') > 0,
				`+partialLedger+`
			from pg_tables where schemaname = 'dblock'`).Scan(&found.role, &found.database, &found.exists, &found.owned, &recorded, &found.partial)
		if err != nil || !found.exists || found.partial {
			return err
		}
		var version int
		if err := tx.QueryRow(ctx, "select version from dblock.ledger").Scan(&version); err != nil {
			return err
		}
		if err := checkVersion(version); err != nil || !recorded {
			return err
		}
		return tx.QueryRow(ctx, `select
				count(*) filter (where revision > $1 or revision = $1 and r.functions = live.functions) > 0,
				count(*) filter (where revision = $1 and r.views <> live.views) > 0
			from dblock.routines r, (`+fingerprintsQuery()+`) live`, s.revision).Scan(&found.upToDate, &found.viewsDiffer)
	})
	return found, err
}

func checkVersion(version int) error {
	if version > protocol {
		return fmt.Errorf("%w (it has version %d, and this controller knows %d)", ErrTooNew, version, protocol)
	}
	return nil
}

// upgrade installs the ledger or brings it up to date. A ledger that exists and
// can't be upgraded is no error, since its holds must be kept: see [Member.Outdated].
// Without alter, it only looks whether someone else has upgraded it.
func (m *Member) upgrade(ctx context.Context, alter bool) error {
	var found installation
	err := m.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		found, err = m.schema.inspect(ctx, conn)
		return err
	})
	if err != nil {
		return err
	}
	// One statement is one transaction, and the session's statement timeout bounds it.
	apply := func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, m.schema.upgradeStatement())
		return err
	}
	outdated := &OutdatedError{Role: found.role, Database: found.database}
	switch {
	case found.partial:
		return ErrPartial
	case !found.exists && m.options.Previous != nil && !m.options.Reinstall:
		return ErrVanished
	case !found.exists:
		if err := m.session.Do(ctx, apply); err != nil {
			return fmt.Errorf("install the ledger: %w", err)
		}
		outdated = nil
	case found.upToDate:
		if found.viewsDiffer && found.owned && alter {
			// If this fails, the next member to join tries again.
			_ = m.session.Do(ctx, apply)
		}
		outdated = nil
	case !found.owned:
	case !alter:
		return nil
	default:
		if err := m.session.Do(ctx, apply); err == nil {
			outdated = nil
		} else if !errors.As(err, &outdated.Failure) || m.ctx.Err() != nil {
			return err
		}
	}
	m.outdated.Store(outdated)
	return nil
}

// outlastBlockers gives a blocked upgrade a few more tries, so that a short
// transaction does not make a new member report an outdated ledger.
func (m *Member) outlastBlockers(ctx context.Context) error {
	for try := 0; try < 3 && m.Outdated().Blocked(); try++ {
		// The members that queued behind the last try get their calls through meanwhile.
		time.Sleep(timing.UpgradeTableWait)
		if err := m.upgrade(ctx, true); err != nil {
			return err
		}
	}
	return nil
}
