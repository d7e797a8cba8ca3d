// Package schema has the ledger's SQL, and installs and migrates it.
//
// A ledger's version is the number of the last file of sql/migrations that has run on it, and
// a controller works on exactly one version. A migration runs the files that the ledger
// lacks, and then applies all the functions and views of sql/routines again. It is one
// transaction, whether a controller runs it or an administrator does, with [Schema.Script].
// From its commit on, the ledger grants and releases nothing for an older controller.
package schema

import (
	"embed"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/internal/timing"
)

// MaxBridges is how many bridges one member may have at a time. Each is a connection.
const MaxBridges = 16

// The history is kept for so many days, with a cap for each lock and in all.
const (
	historyDays     = 30
	historyEachLock = 1000
	historyInAll    = 100000
)

//go:embed sql
var sqlFiles embed.FS

// Schema is one version's SQL.
type Schema struct {
	// Migrations change tables. They run in order, and each but the first is safe to repeat.
	Migrations []string
	// Routines define every function and view, and can be applied any number of times.
	Routines string
}

// Current returns this release's.
var Current = sync.OnceValue(func() Schema {
	return Schema{Migrations: readAll("migrations/*.sql"), Routines: strings.Join(readAll("routines/*.sql"), "\n")}
})

// Version is dblock.ledger.version in a ledger that has this schema.
func (s Schema) Version() int { return len(s.Migrations) }

// constants fills in the durations and the caps that the SQL names.
var constants = strings.NewReplacer(
	"{{history_age}}", fmt.Sprint(historyDays, " days"),
	"{{history_each}}", strconv.Itoa(historyEachLock),
	"{{history_all}}", strconv.Itoa(historyInAll),
	"{{most_bridges}}", strconv.Itoa(MaxBridges),
	"{{take_over_wait}}", Milliseconds(timing.TakeOverWait),
	"{{recovery}}", Milliseconds(timing.Recovery),
	"{{conflict_wait}}", Milliseconds(timing.ConflictWait),
	"{{rejoin}}", Milliseconds(timing.Rejoin),
	"{{lock_wait}}", Milliseconds(timing.LockWait),
	"{{presence_wait}}", Milliseconds(timing.PresenceWait),
	"{{migration_turnstile_wait}}", Milliseconds(timing.MigrationTurnstileWait),
	"{{migration_table_wait}}", Milliseconds(timing.MigrationTableWait),
)

// Milliseconds writes d so that it serves both as an interval and as a setting.
func Milliseconds(d time.Duration) string { return fmt.Sprintf("%dms", d.Milliseconds()) }

// readAll returns the files of sql/ that match, in order of name. They are
// embedded, so reading can't fail.
func readAll(pattern string) []string {
	names, _ := fs.Glob(sqlFiles, "sql/"+pattern)
	return sliceutil.Map(names, func(name string) string {
		text, _ := sqlFiles.ReadFile(name)
		return constants.Replace(string(text))
	})
}

func read(name string) string { return readAll(name)[0] }

// Script returns what an administrator runs so that role can be a member with no
// right to DDL. It installs the ledger or migrates it, in one transaction, and
// leaves one that is up to date or newer as it is.
func (s Schema) Script(role string) string {
	warning := strings.Replace(read("subscribers.sql"), "{{publications}}", read("publications.sql"), 1)
	return fmt.Sprintf(`begin isolation level read committed;
-- If this client hangs before its commit, the members must not wait for ever.
set local idle_in_transaction_session_timeout = '%s';

%s
%s
%scommit;
`, Milliseconds(timing.Session), strings.Join(s.statements(), "\n"), warning, memberRights(pgx.Identifier{role}.Sanitize()))
}

// statements are the whole of an installation or a migration. They must run in one transaction.
func (s Schema) statements() []string {
	migrate := strings.NewReplacer(
		"{{version}}", strconv.Itoa(s.Version()),
		"{{migrations}}", strings.Join(sliceutil.Map(s.Migrations, literal), ", "),
		"{{routines}}", literal(s.Routines),
		"{{fingerprint}}", s.fingerprint(),
		"{{member_rights}}", literal(memberRights("%1$s")),
	).Replace(read("migrate.sql"))
	return []string{migrate, read("failure.sql")}
}

var definition = regexp.MustCompile(`(?m)^\s*create (?:or replace )?(?:function|procedure) dblock\.(\w+)`)

// fingerprint returns the query for a digest of dblock's functions. It leaves out any that an administrator has added.
func (s Schema) fingerprint() string {
	definitions := definition.FindAllStringSubmatch(s.Routines, -1)
	names := sliceutil.Map(definitions, func(match []string) string { return match[1] })
	return strings.Replace(read("fingerprint.sql"), "{{function_names}}", strings.Join(names, ","), 1)
}

func memberRights(quotedRole string) string {
	return strings.ReplaceAll(read("member_rights.sql"), "{{role}}", quotedRole)
}

// literal quotes this package's own SQL as a string. It is not for users' text.
func literal(sql string) string { return "$sql$\n" + sql + "$sql$" }
