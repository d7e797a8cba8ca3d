package ledger_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
)

// golden returns a file that commit 00717e6 wrote. hack/upgrade checks that it did.
func golden(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/00717e6/" + name)
	must(t, err)
	return string(text)
}

// site is a database, as its owner and as a role that may run no DDL in it.
type site struct{ owner, member pgtest.Database }

func newSite(t *testing.T) site {
	owner, other := postgres.Database(t), postgres.Database(t)
	member := owner
	member.User, member.Password = other.User, other.Password
	return site{owner: owner, member: member}
}

// releasedSite has the first release's ledger, installed by that release's script.
func releasedSite(t *testing.T) site {
	s := newSite(t)
	exec(t, s.owner.Connect(t), strings.ReplaceAll(golden(t, "script.sql"), "MEMBER_ROLE", s.member.User))
	return s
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
				from relations r join pg_attribute on attrelid = r.oid and attnum > 0 left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
			union all select conname || ' ' || pg_get_constraintdef(oid) from pg_constraint where connamespace = 'dblock'::regnamespace
			union all select pg_get_triggerdef(t.oid) from pg_trigger t join relations r on r.oid = tgrelid where not tgisinternal
			union all select pg_get_functiondef(oid) from functions
			union all select name || ' owned by ' || owner::regrole from owned
			union all select concat_ws(' ', name, privilege_type, 'to', grantee::regrole, 'by', grantor::regrole)
				from owned, aclexplode(coalesce(acl, acldefault(kind, owner)))
			union all select 'version ' || version from dblock.ledger
			union all select 'step ' || step from dblock.migrations
			union all select concat_ws(' ', 'revision', revision, functions, views) from dblock.routines)`)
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

func TestMigratedLedgerIsIdenticalToANewOne(t *testing.T) {
	t.Parallel()
	for releaseName, release := range map[string]ledger.Schema{"this release": ledger.Current(), "a later release": later} {
		fresh := newSite(t)
		exec(t, fresh.owner.Connect(t), release.Script(fresh.member.User))
		want := fresh.catalog(t)
		for name, upgrade := range map[string]func(*testing.T, site){
			"a member": func(t *testing.T, s site) { joinAs(t, release, s.owner, "east") },
			"a member of each release": func(t *testing.T, s site) {
				join(t, s.owner, "east")
				joinAs(t, release, s.owner, "west")
			},
			"the script, twice": func(t *testing.T, s site) {
				exec(t, s.owner.Connect(t), release.Script(s.member.User)+release.Script(s.member.User))
			},
			"a superuser's script for another role": func(t *testing.T, s site) { exec(t, s.superuser(t), release.Script(s.owner.User)) },
		} {
			t.Run(releaseName+"/"+name, func(t *testing.T) {
				s := releasedSite(t)
				upgrade(t, s)
				wantSameCatalog(t, s.catalog(t), want)
			})
		}
	}
}

func TestUpgradeOpensNothingToOtherRoles(t *testing.T) {
	t.Parallel()
	s, operator := releasedSite(t), postgres.Database(t).User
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
	s := releasedSite(t)
	joinAs(t, later, s.owner, "east")
	want := s.catalog(t)
	west := join(t, s.owner, "west")
	exec(t, s.owner.Connect(t), ledger.Script(s.member.User))
	wantSameCatalog(t, s.catalog(t), want)
	wantUpToDate(t, west)
	wantUpToDate(t, join(t, s.member, "north"))
	west.acquire(claim("a", mutex(1)), ledger.Granted)
}

func TestAlteredFunctionsAndViewsAreAppliedAgain(t *testing.T) {
	t.Parallel()
	s := releasedSite(t)
	admin := s.owner.Connect(t)
	join(t, s.owner, "east").Close()
	want := s.catalog(t)
	for _, tc := range []struct {
		change string
		// noticed: a member that can't mend it says so.
		noticed bool
	}{
		{"create or replace function dblock.budget() returns int language sql stable as 'select 1'", true},
		{"alter function dblock.fence security invoker", true},
		{"drop function dblock.force_release", true},
		{"drop function dblock.arrive", true},
		{"drop view dblock.locks", false},
		{"create or replace view dblock.locks as select * from dblock.locks where false", false},
	} {
		exec(t, admin, tc.change)
		var outdated *ledger.OutdatedError
		if west, err := tryJoin(t, s.member, ledger.Options{Cluster: "west"}); err == nil {
			outdated = west.Outdated()
			west.Close()
		} else if !errors.As(err, &outdated) {
			t.Fatal(err)
		}
		if noticed := outdated != nil; noticed != tc.noticed {
			t.Errorf("after %q, a member with no DDL says: %v", tc.change, outdated)
		}
		join(t, s.owner, "east").Close()
		wantSameCatalog(t, s.catalog(t), want)
	}
}
