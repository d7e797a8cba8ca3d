package database

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/internal/ledger/session"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// ErrCluster is for a Listener to wrap when it is the API server that fails.
var ErrCluster = errors.New("can't read the cluster's holders, to square them with the ledger")

// diagnose sorts an error from connecting by what a person would do about it.
// The message stays the same from one try to the next, since it goes on every
// waiting pod. It holds no credential.
func diagnose(address string, err error) *cause.Cause {
	for _, known := range []struct {
		err    error
		reason string
	}{
		{pglock.ErrPooled, v1alpha1.ReasonTransactionPooling},
		{secret.ErrLocalHost, v1alpha1.ReasonSecretInvalid},
		{pglock.ErrStandby, v1alpha1.ReasonStandby},
		{schema.ErrSubscribed, v1alpha1.ReasonStandby},
		{schema.ErrTooNew, v1alpha1.ReasonLedgerTooNew},
		{member.ErrReadOnly, v1alpha1.ReasonDatabaseRefused},
		{ErrCluster, v1alpha1.ReasonRecovering},
		{session.ErrOccupied, v1alpha1.ReasonAnotherController},
	} {
		if errors.Is(err, known.err) {
			return cause.New(known.reason, "database %s: %v", address, known.err)
		}
	}
	if errors.Is(err, member.ErrVanished) {
		return cause.New(v1alpha1.ReasonLedgerMissing, "database %s: %v: a new one is installed once a claim needs it, and %.0f seconds have passed",
			address, member.ErrVanished, timing.Reinstall.Seconds())
	} else if errors.Is(err, schema.ErrPartial) {
		return cause.New(v1alpha1.ReasonLedgerMissing, "database %s: %v: if none is under way, run: drop schema dblock cascade", address, schema.ErrPartial)
	}
	if refusal, ok := errors.AsType[*schema.MigrationError](err); ok && refusal.State == schema.Missing {
		return cause.New(v1alpha1.ReasonDatabaseRefused, "database %s: %v: %s", address, refusal, publicationAdvice(refusal))
	} else if ok {
		return cause.New(v1alpha1.ReasonLedgerOutdated, "database %s: %v: %s", address, refusal, migrationAdvice(refusal))
	}

	pgErr, answered := errors.AsType[*pgconn.PgError](err)
	switch {
	case !answered:
		return cause.New(v1alpha1.ReasonDatabaseUnreachable, "database %s is unreachable: %v", address, secret.RootCause(err))
	// PgBouncer reports a wrong password as a protocol violation.
	case strings.HasPrefix(pgErr.Code, "28") || strings.Contains(pgErr.Message, "authentication failed"):
		return cause.New(v1alpha1.ReasonAuthenticationFailed, "database %s refused the login: %s", address, pgErr.Message)
	case strings.HasPrefix(pgErr.Code, "57") || strings.HasPrefix(pgErr.Code, "08"):
		return cause.New(v1alpha1.ReasonDatabaseUnreachable, "database %s is unreachable: %s", address, pgErr.Message)
	case pgErr.Code == "25006":
		return diagnose(address, member.ErrReadOnly)
	case ledger.NoRoom(err):
		return cause.New(v1alpha1.ReasonDatabaseRefused, "database %s: %s: each cluster needs 2 connections, a third to check new settings, "+
			"and one for each bridge from a restart (delete from dblock.bridges ends those, with a gap)", address, pgErr.Message)
	case pgErr.Code == "3D000":
		return cause.New(v1alpha1.ReasonDatabaseRefused, "database %s: %s: create it, or set dbname", address, pgErr.Message)
	case pgErr.Code == "42501":
		return cause.New(v1alpha1.ReasonDatabaseRefused, "database %s: %s: %s", address, pgErr.Message, rightsAdvice)
	default:
		return cause.New(v1alpha1.ReasonDatabaseRefused, "database %s: %s (SQLSTATE %s)", address, pgErr.Message, pgErr.Code)
	}
}

const rightsAdvice = "the role needs CREATE on the database, or the ledger and grants that kubectl dblock schema prints"

// diagnoseWith adds what the settings themselves suggest.
func diagnoseWith(config *pgx.ConnConfig, err error) *cause.Cause {
	problem := diagnose(Address(config), err)
	if problem.Reason == v1alpha1.ReasonAuthenticationFailed {
		problem.Message += secret.PasswordHint(config.Password)
	}
	return problem
}

func migrationAdvice(outdated *schema.MigrationError) string {
	if outdated.Blocked() {
		return "holds are kept, and the controller tries again until that transaction has ended"
	}
	if outdated.HasDependents() {
		return "holds are kept: drop those objects, and create them again after the migration"
	}
	if outdated.Publication != "" {
		return "holds are kept: " + publicationAdvice(outdated)
	}
	return "holds are kept; with this release's plugin, and as the ledger's owner or a superuser, run: " + scriptCommand(outdated)
}

func publicationAdvice(refusal *schema.MigrationError) string {
	return "have the publication list the application's tables alone, or else run this on each subscriber and then here " +
		`(see "Logical replication" in docs/postgresql.md): ` + scriptCommand(refusal)
}

func scriptCommand(refusal *schema.MigrationError) string {
	return fmt.Sprintf("kubectl dblock schema --role %s | psql -v ON_ERROR_STOP=1 %s", PlainOr(refusal.Role, "ROLE"), PlainOr(refusal.Database, "DBNAME"))
}

var plainWord = regexp.MustCompile(`^\w[\w.@-]*$`)

// PlainOr returns a name for a command that someone will paste, or a placeholder
// if a shell or psql could read more into it. A tenant chooses the names in its
// own database, and the person who pastes may be an administrator.
func PlainOr(name, placeholder string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return placeholder
}
