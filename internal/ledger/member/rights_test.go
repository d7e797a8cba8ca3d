package member_test

import (
	"fmt"
	"testing"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/schema"
)

func TestAMigrationKeepsABackupRoleWorking(t *testing.T) {
	t.Parallel()
	s, backup := releasedSite(t, firstRelease), postgres.Database(t).User
	owner := s.owner.Connect(t)
	exec(t, owner, "grant select on all tables in schema dblock to "+backup+"; grant select on all sequences in schema dblock to "+backup)
	joinAs(t, later, s.owner, "east")
	const lacking = `select array(select relname::text from pg_class where relnamespace = 'dblock'::regnamespace and relkind in ('r', 'S')
		and (not has_table_privilege($1, oid, 'select') or has_table_privilege($1, oid, 'update')))`
	if wrong := value[[]string](t, owner, lacking, backup); len(wrong) > 0 {
		t.Errorf("the backup role may not read, or may write, %q", wrong)
	}
}

func TestAMigrationKeepsAMemberWhoseRightsComeThroughGroups(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, firstRelease)
	exec(t, s.superuser(t), fmt.Sprintf(`create role %[1]s_tables role %[1]s; create role %[1]s_functions role %[1]s;
		revoke all on all tables in schema dblock from %[1]s; revoke all on all functions in schema dblock from %[1]s;
		grant select, insert, update, delete on all tables in schema dblock to %[1]s_tables;
		grant execute on all functions in schema dblock to %[1]s_functions`, s.member.User))
	join(t, s.owner, "east")
	join(t, s.member, "west").acquire(claim("a", mutex(1)), ledger.Granted)
}

// pg_restore --clean drops only what its dump has, and would fail on a table that something newer depends on.
func TestNothingAddedDependsOnATableOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, firstRelease)
	conn := s.owner.Connect(t)
	const dependents = `select array(select distinct p.proname::text from pg_depend d join pg_proc p on p.oid = d.objid and d.classid = 'pg_proc'::regclass
		join pg_class c on d.refobjid in (c.oid, c.reltype) where c.relnamespace = 'dblock'::regnamespace order by 1)`
	before := fmt.Sprint(value[[]string](t, conn, dependents))
	join(t, s.owner, "east")
	if after := fmt.Sprint(value[[]string](t, conn, dependents)); after != before || before == "[]" {
		t.Errorf("these functions depend on tables: %s, and in the first release: %s", after, before)
	}
}

// A restore of an older dump over a newer ledger brings back the version, and leaves what was added since.
func TestMigrationsAreSafeToRepeat(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, firstRelease)
	conn, script := s.owner.Connect(t), schema.Current().Script(s.member.User)
	exec(t, conn, script)
	want := s.catalog(t)
	exec(t, conn, "update dblock.ledger set version = 1")
	exec(t, conn, script)
	wantSameCatalog(t, s.catalog(t), want)
}
