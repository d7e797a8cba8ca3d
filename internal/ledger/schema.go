package ledger

import (
	"embed"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/timing"
)

// Version is dblock.ledger.version in a ledger that this package has installed or
// upgraded: the oldest protocol that still works on it. A controller refuses a
// ledger whose version is above its own protocol, so no upgrade raises it.
const Version = 1

const (
	// protocol says which claims this package and its controller handle. Raise it
	// with dblock.protocol_of, for claims that an older controller would mishandle.
	// Protocol 2 has runs, and pods that have joined another claim. Protocol 3 has [Newest],
	// 4 has bridges, and 5 has [NamedLock].
	protocol = 5
	// revision orders the releases' SQL, so that an older controller never undoes
	// a newer one's. Raise it with any change to sql/*.sql or sql/migrations.
	revision = 7
)

//go:embed sql
var sqlFiles embed.FS

// schema is one release's SQL.
type schema struct {
	revision int
	// migrations change tables. They run in order, and each but the first is safe to repeat.
	migrations []string
	// routines define every function and view, and can be applied any number of times.
	routines string
}

var currentSchema = sync.OnceValue(func() schema {
	return schema{revision: revision, migrations: readSQL("migrations/*.sql"), routines: strings.Join(readSQL("*.sql"), "\n")}
})

// constants fills in the durations and the caps that the SQL names.
var constants = strings.NewReplacer(
	"{{history_age}}", fmt.Sprint(pastDays, " days"),
	"{{history_each}}", strconv.Itoa(pastEach),
	"{{history_all}}", strconv.Itoa(pastAll),
	"{{most_bridges}}", strconv.Itoa(MaxBridges),
	"{{take_over_wait}}", milliseconds(timing.TakeOverWait),
	"{{recovery}}", milliseconds(timing.Recovery),
	"{{rejoin}}", milliseconds(timing.Rejoin),
	"{{lock_wait}}", milliseconds(timing.LockWait),
	"{{presence_wait}}", milliseconds(timing.PresenceWait),
	"{{upgrade_turnstile_wait}}", milliseconds(timing.UpgradeTurnstileWait),
	"{{upgrade_table_wait}}", milliseconds(timing.UpgradeTableWait),
)

// milliseconds writes d so that it serves both as an interval and as a setting.
func milliseconds(d time.Duration) string { return fmt.Sprintf("%dms", d.Milliseconds()) }

// readSQL returns the files of sql/ that match, in order of name. They are
// embedded, so reading can't fail.
func readSQL(pattern string) []string {
	names, _ := fs.Glob(sqlFiles, "sql/"+pattern)
	return convert(names, func(name string) string {
		text, _ := sqlFiles.ReadFile(name)
		return constants.Replace(string(text))
	})
}

// Script returns what an administrator runs so that role can be a member with no
// right to DDL. It installs the ledger or upgrades it, in one transaction, and
// leaves one that is up to date or newer as it is. Members may be running.
func Script(role string) string { return currentSchema().script(role) }

func (s schema) script(role string) string {
	return fmt.Sprintf(`begin isolation level read committed;
-- If this client hangs before its commit, the members must not wait for ever.
set local idle_in_transaction_session_timeout = '%s';

%s
%scommit;
`, milliseconds(timing.Session), s.upgradeStatement(), memberRights(pgx.Identifier{role}.Sanitize()))
}

// upgradeStatement is the whole of an installation or an upgrade, whether a
// member or an administrator runs it.
func (s schema) upgradeStatement() string {
	return strings.NewReplacer(
		"{{revision}}", strconv.Itoa(s.revision),
		"{{protocol}}", strconv.Itoa(protocol),
		"{{migrations}}", strings.Join(convert(s.migrations, literal), ", "),
		"{{routines}}", literal(s.routines),
		"{{fingerprints}}", fingerprintsQuery(),
		"{{member_rights}}", literal(memberRights("%1$s")),
	).Replace(readSQL("upgrade/upgrade.sql")[0])
}

func fingerprintsQuery() string { return readSQL("upgrade/fingerprints.sql")[0] }

func memberRights(quotedRole string) string {
	return strings.ReplaceAll(readSQL("upgrade/member_rights.sql")[0], "{{role}}", quotedRole)
}

// literal quotes this package's own SQL as a string. It is not for users' text.
func literal(sql string) string { return "$sql$\n" + sql + "$sql$" }
