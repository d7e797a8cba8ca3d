package schema

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// ErrTooNew means that a later release has migrated the ledger.
	ErrTooNew = errors.New("the ledger is newer than this controller: upgrade the controller")
	// ErrPartial means that a restore is under way, or has failed half way.
	ErrPartial = errors.New("only a part of the ledger is there, as during a restore")
	// ErrSubscribed means that logical replication may overwrite the ledger at any time.
	ErrSubscribed = errors.New("a subscription writes to its ledger, so it is a replica: disable the subscription, or leave the schema dblock out of it")
)

// State is how a database's ledger compares with a schema.
type State int

// The states.
const (
	Missing State = iota
	// Outdated: it has an older version, or its functions have been altered.
	Outdated
	UpToDate
)

// Installation is what [Schema.Inspect] finds.
type Installation struct {
	State State
	// Version is zero if the ledger is missing.
	Version int
	// Role and Database are the connection's.
	Role, Database string
	// Owned: the role has the rights of the ledger's owner.
	Owned bool
	// Publication, if set, would take in the tables and columns that the installation or the migration creates.
	// A subscriber that lacks one would then stop applying the application's changes too.
	Publication string
}

// MigrationError says why a ledger that is outdated was left as it is, or why none was installed in a published database.
type MigrationError struct {
	Installation
	// Wanted is the version that the controller works on.
	Wanted int
	// Failure is the server's answer. It is nil if the role has no right to migrate the ledger, or if there is a Publication.
	Failure *pgconn.PgError
}

func (e *MigrationError) Error() string {
	found := fmt.Sprintf("the ledger must be migrated from version %d to %d", e.Version, e.Wanted)
	if e.Version == e.Wanted {
		found = "the ledger's functions were altered and must be put back"
	}
	if e.State == Missing {
		found = "the ledger must be installed"
	}
	switch {
	case e.Publication != "":
		return fmt.Sprintf("%s, but the publication %q takes its tables, and a subscriber that lacks one, or a new column, stops applying all changes", found, e.Publication)
	case e.Failure == nil:
		return found + ", and the controller's role may not do that"
	default:
		return found + ", but " + e.Failure.Message
	}
}

// Blocked reports whether the migration only gave way to another transaction, and
// so needs nobody's help once that has ended.
func (e *MigrationError) Blocked() bool { return e.Failure != nil && e.Failure.Code == "55P03" }

// HasDependents reports whether the migration would break an object of the user's, such as a view. The message names it.
func (e *MigrationError) HasDependents() bool { return e.Failure != nil && e.Failure.Code == "2BP01" }

// A restore makes functions, then tables, and each table's primary key only after its data.
// Of the functions, which come in order of name, absent_since is among the first.
const inspection = `select current_user, current_database(),
	count(*) filter (where tablename = 'ledger') > 0,
	count(*) filter (where tablename = 'ledger' and pg_has_role(tableowner, 'usage')) > 0,
	case when count(*) filter (where tablename = 'ledger') = 0
		then exists (select from pg_proc p join pg_namespace n on n.oid = pronamespace where nspname = 'dblock' and proname = 'absent_since')
		else exists (select from pg_class c join pg_namespace n on n.oid = relnamespace
			where nspname = 'dblock' and relname in ('ledger', 'members', 'claims', 'wants', 'fences', 'successes')
				and not exists (select from pg_constraint where conrelid = c.oid and contype = 'p')) end,
	array(select distinct srsubid from pg_subscription_rel join pg_class c on c.oid = srrelid join pg_namespace n on n.oid = relnamespace where nspname = 'dblock'),
	coalesce((%s limit 1), '')
from pg_tables where schemaname = 'dblock'`

// Inspect only reads, so it needs no right to DDL and holds up no member. It fails with
// [ErrTooNew], [ErrPartial] or [ErrSubscribed] for a ledger that this schema can neither use nor migrate.
func (s Schema) Inspect(ctx context.Context, conn *pgx.Conn) (found Installation, err error) {
	var publication string
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "set local search_path = pg_catalog, pg_temp"); err != nil {
			return err
		}
		var exists, partial, subscribed bool
		var subscriptions []uint32
		row := tx.QueryRow(ctx, fmt.Sprintf(inspection, read("publications.sql")))
		if err := row.Scan(&found.Role, &found.Database, &exists, &found.Owned, &partial, &subscriptions, &publication); err != nil {
			return err
		}
		// Only then, since some hosted servers let nobody read pg_subscription.
		if len(subscriptions) > 0 {
			const enabled = "select exists (select from pg_subscription where oid = any ($1) and subenabled)"
			if err := tx.QueryRow(ctx, enabled, subscriptions).Scan(&subscribed); err != nil {
				return err
			}
		}
		switch {
		case subscribed:
			return ErrSubscribed
		case partial:
			return ErrPartial
		case !exists:
			return nil
		}
		// An older ledger has no column for the fingerprint.
		const versionAndFingerprint = "select version, coalesce((to_jsonb(l) ->> 'fingerprint')::bytea = (%s), false) from dblock.ledger l"
		var unaltered bool
		switch err := tx.QueryRow(ctx, fmt.Sprintf(versionAndFingerprint, s.fingerprint())).Scan(&found.Version, &unaltered); {
		case errors.Is(err, pgx.ErrNoRows):
			return ErrPartial
		case err != nil:
			return err
		case found.Version > s.Version():
			return ErrTooNew
		case found.Version == s.Version() && unaltered:
			found.State = UpToDate
		default:
			found.State = Outdated
		}
		return nil
	})
	if err == nil && found.Version < s.Version() {
		found.Publication = publication
	}
	return found, err
}

// Migrate brings what [Schema.Inspect] has found up to date, or changes nothing.
// If the server won't have an outdated ledger migrated, or a publication is in the way, the error is a [*MigrationError].
func (s Schema) Migrate(ctx context.Context, conn *pgx.Conn, found Installation) error {
	refusal := &MigrationError{Installation: found, Wanted: s.Version()}
	switch {
	case found.State == UpToDate:
		return nil
	case found.Publication != "", found.State == Outdated && !found.Owned:
		return refusal
	}
	err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		for _, statement := range s.statements() {
			if _, err := tx.Exec(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
	if found.State == Outdated && errors.As(err, &refusal.Failure) && !conn.IsClosed() {
		return refusal
	}
	return err
}
