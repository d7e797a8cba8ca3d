package member_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/schema"
)

// site is a database, as its owner and as a role that may run no DDL in it.
type site struct{ owner, member pgtest.Database }

func newSite(t *testing.T) site {
	owner, other := postgres.Database(t), postgres.Database(t)
	member := owner
	member.User, member.Password = other.User, other.Password
	return site{owner: owner, member: member}
}

func (s site) superuser(t *testing.T) *pgx.Conn { return postgres.Superuser(s.owner.Name).Connect(t) }

// catalog describes every object of the ledger, its owner and who may use it.
func (s site) catalog(t *testing.T) []string {
	t.Helper()
	conn := s.superuser(t)
	defer conn.Close(t.Context())
	facts := value[[]string](t, conn, `
		with relations as (select * from pg_class where relnamespace = 'dblock'::regnamespace),
		functions as (select * from pg_proc where pronamespace = 'dblock'::regnamespace),
		owned (name, owner, acl, kind) as (
			select oid::regclass::text, relowner, relacl, 'r'::"char" from relations
			union all select oid::regprocedure::text, proowner, proacl, 'f' from functions
			union all select nspname, nspowner, nspacl, 'n' from pg_namespace where nspname = 'dblock')
		select array(
			select concat_ws(' ', relname, relkind, relpersistence, reloptions, relrowsecurity, pg_get_viewdef(oid), pg_get_indexdef(oid)) from relations
			union all select concat_ws(' ', relname, attnum, attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attgenerated,
					attcollation::regcollation, attacl, pg_get_expr(adbin, adrelid))
				from relations r join pg_attribute on attrelid = r.oid and attnum > 0 and not attisdropped left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
			union all select conname || ' ' || pg_get_constraintdef(oid) from pg_constraint where connamespace = 'dblock'::regnamespace
			union all select pg_get_triggerdef(t.oid) from pg_trigger t join relations r on r.oid = tgrelid where not tgisinternal
			union all select pg_get_functiondef(oid) from functions
			union all select name || ' owned by ' || owner::regrole from owned
			union all select concat_ws(' ', name, privilege_type, 'to', grantee::regrole, 'by', grantor::regrole)
				from owned, aclexplode(coalesce(acl, acldefault(kind, owner)))
			union all select concat_ws(' ', 'version', version, fingerprint) from dblock.ledger)`)
	roles := strings.NewReplacer(s.owner.User, "OWNER", s.member.User, "MEMBER")
	for i := range facts {
		facts[i] = roles.Replace(facts[i])
	}
	return facts
}

func wantSameCatalog(t *testing.T, got, want []string) {
	t.Helper()
	for _, fact := range want {
		if !slices.Contains(got, fact) {
			t.Errorf("the ledger lacks: %s", fact)
		}
	}
	for _, fact := range got {
		if !slices.Contains(want, fact) {
			t.Errorf("the ledger also has: %s", fact)
		}
	}
}

// This also shows that a migration drops the routines that are gone.
func TestMigratedLedgerIsIdenticalToANewOne(t *testing.T) {
	eachRelease(t, func(t *testing.T, from string) {
		for toName, to := range map[string]schema.Schema{"this release": schema.Current(), "a later release": later} {
			fresh := newSite(t)
			exec(t, fresh.owner.Connect(t), to.Script(fresh.member.User))
			want := fresh.catalog(t)
			for name, migrate := range map[string]func(*testing.T, site){
				"a member": func(t *testing.T, s site) { joinAs(t, to, s.owner, "east") },
				"a member of each release": func(t *testing.T, s site) {
					join(t, s.owner, "east").Close()
					joinAs(t, to, s.owner, "west")
				},
				"the script, twice": func(t *testing.T, s site) {
					exec(t, s.owner.Connect(t), to.Script(s.member.User)+to.Script(s.member.User))
				},
				"a superuser's script for another role": func(t *testing.T, s site) { exec(t, s.superuser(t), to.Script(s.owner.User)) },
			} {
				t.Run(toName+"/"+name, func(t *testing.T) {
					s := releasedSite(t, from)
					migrate(t, s)
					wantSameCatalog(t, s.catalog(t), want)
				})
			}
		}
	})
}

func TestAMigrationOpensNothingToOtherRoles(t *testing.T) {
	t.Parallel()
	s, operator := releasedSite(t, firstRelease), postgres.Database(t).User
	admin := s.owner.Connect(t)
	exec(t, admin, "revoke execute on function dblock.key from public")
	exec(t, admin, "grant execute on function dblock.force_release to "+operator+"; grant select on dblock.locks to "+operator)
	joinAs(t, later, s.owner, "east")

	const usable = `select concat_ws(' ',
		(select string_agg(proname, ' ' order by proname) from pg_proc
			where pronamespace = 'dblock'::regnamespace and has_function_privilege($1, oid, 'execute')),
		(select string_agg(relname, ' ' order by relname) from pg_class
			where relnamespace = 'dblock'::regnamespace and has_table_privilege($1, oid, 'select, insert, update, delete')))`
	for role, want := range map[string]string{"public": "absent_since fence", operator: "absent_since fence force_release locks"} {
		if got := value[string](t, admin, usable, role); got != want {
			t.Errorf("%s may use %q, want %q", role, got, want)
		}
	}
}

func TestOlderReleaseLeavesANewerLedgerAlone(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, firstRelease)
	joinAs(t, later, s.owner, "east")
	want := s.catalog(t)
	if _, err := tryJoin(t, s.owner, member.Options{Cluster: "west"}); !errors.Is(err, schema.ErrTooNew) {
		t.Errorf("Join: %v", err)
	}
	exec(t, s.owner.Connect(t), schema.Current().Script(s.member.User))
	wantSameCatalog(t, s.catalog(t), want)
}

func TestAlteredFunctionsAreAppliedAgain(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, firstRelease)
	admin := s.owner.Connect(t)
	join(t, s.owner, "east").Close()
	want := s.catalog(t)
	for _, change := range []string{
		"create or replace function dblock.budget() returns int language sql stable as 'select 1'",
		"alter function dblock.fence security invoker",
		"drop function dblock.force_release",
		"drop function dblock.arrive",
	} {
		exec(t, admin, change)
		if _, err := tryJoin(t, s.member, member.Options{Cluster: "west"}); !strings.Contains(fmt.Sprint(err), "were altered") {
			t.Errorf("after %q, a member with no DDL says: %v", change, err)
		}
		join(t, s.owner, "east").Close()
		wantSameCatalog(t, s.catalog(t), want)
	}
}

func TestViewsAndAnAdministratorsOwnObjectsStopNoMember(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, secondRelease)
	admin, script := s.owner.Connect(t), schema.Current().Script(s.member.User)
	exec(t, admin, script)
	exec(t, admin, "create function dblock.mine() returns int return 1; create view dblock.ours as select 1; drop view dblock.past")
	join(t, s.member, "east")
	exec(t, admin, script)
	exec(t, admin, "select dblock.mine() from dblock.past, dblock.ours")
}
