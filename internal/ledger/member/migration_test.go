package member_test

import (
	"errors"
	"fmt"
	osexec "os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"dblock.dev/dblock/hack/testenv/programs"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/schema"
)

// next returns a release to come, which adds a migration and some definitions.
func next(migration, routines string) schema.Schema {
	now := schema.Current()
	return schema.Schema{Migrations: append(slices.Clone(now.Migrations), migration), Routines: now.Routines + routines}
}

// later alters the tables that pg_dump and fenced transactions lock, adds a table and a function, and changes a function.
var later = next(`
	alter table dblock.claims add column future int;
	alter table dblock.fences add column future int;
	create table dblock.futures (id int generated always as identity primary key);`, `
	create or replace function dblock.future() returns int language sql as 'insert into dblock.futures default values returning id';
	create or replace function dblock.budget() returns int language sql stable as 'select 1234';`)

func TestSeveralMembersMigrateAtOnceAndShutTheOlderOneOut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	exec(t, s.owner.Connect(t), schema.Current().Script(s.member.User))
	east := join(t, s.member, "east")
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	held := east.acquire(a, ledger.Granted)
	east.acquire(b, ledger.Waiting)

	var joining sync.WaitGroup
	for i := range 4 {
		joining.Go(func() {
			each := newApplicant(t, later, s.owner, member.Options{Cluster: fmt.Sprint(i)})
			if _, err := each.persist(); err != nil {
				t.Error(err)
			}
		})
	}
	joining.Wait()
	if verdict, err := east.Release(t.Context(), a.Ref, ""); err == nil || east.Context().Err() == nil {
		t.Errorf("the older member's release: %s, %v", verdict, err)
	}
	if _, err := tryJoin(t, s.member, member.Options{Cluster: "east"}); !errors.Is(err, schema.ErrTooNew) {
		t.Errorf("the older member joins: %v", err)
	}

	exec(t, s.member.Connect(t), "select dblock.future()")
	east = joinAs(t, later, s.member, "east")
	if row := east.Lookup(a.Ref); row.Token != held.Token {
		t.Errorf("the hold is now %+v", row)
	}
	// The other members have not settled, so this would be Recovering if a migration counted as a restore.
	east.release(a, false, ledger.Released)
	east.acquire(b, ledger.Granted)
}

// A controller can find the ledger up to date just before a later release migrates it.
func TestAMemberArrivesOnlyAtItsOwnVersion(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	joinAs(t, later, db, "east").Close()
	if _, err := db.Connect(t).Exec(t.Context(), "select dblock.arrive(1, 'east', $1)", schema.Current().Version()); ledger.SQLState(err) != "DL001" {
		t.Errorf("arrive: %v", err)
	}
}

func TestABlockedMigrationNamesTheTransactionAndChangesNothing(t *testing.T) {
	t.Parallel()
	for name, statement := range map[string]string{
		"fenced transaction": "select dblock.fence(token) from dblock.fences",
		"pg_dump":            "lock table dblock.ledger, dblock.claims, dblock.fences, dblock.turnstile in access share mode",
		"reader":             "select from dblock.locks",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			west, blocker := join(t, s.owner, "west"), s.owner.Connect(t)
			west.acquire(claim("a", mutex(1)), ledger.Granted)
			before := s.catalog(t)
			exec(t, blocker, "set application_name = 'slow'; begin; "+statement)
			who := fmt.Sprintf("using the ledger: pid %d (slow)", blocker.PgConn().PID())

			admin := s.owner.Connect(t)
			if _, err := admin.Exec(t.Context(), later.Script(s.member.User)); err == nil || !strings.Contains(err.Error(), who) {
				t.Errorf("the script: %v, want it to name %q", err, who)
			}
			exec(t, admin, "rollback")
			east := newApplicant(t, later, s.owner, member.Options{Cluster: "east"})
			if refusal := east.wantRefusal(); !refusal.Blocked() || !strings.HasSuffix(refusal.Error(), who) {
				t.Fatalf("%v, want it to name %q", refusal, who)
			}
			wantSameCatalog(t, s.catalog(t), before)
			west.acquire(claim("b", mutex(2)), ledger.Granted)

			west.Close()
			exec(t, blocker, "commit")
			east.wantMember()
			exec(t, blocker, "select dblock.future()")
		})
	}
}

func TestAMigrationNamesAViewThatItWouldBreak(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, secondRelease)
	admin := s.owner.Connect(t)
	exec(t, admin, "create view public.mine as select * from dblock.members")
	east := newApplicant(t, schema.Current(), s.owner, member.Options{Cluster: "east"})
	if refusal := east.wantRefusal(); !refusal.HasDependents() || !strings.Contains(refusal.Error(), "view public.mine") {
		t.Errorf("the refusal is: %v", refusal)
	}
	exec(t, admin, "drop view public.mine")
	east.wantMember()
}

func TestScriptChangesNothingDuringAMembersChange(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, secondRelease)
	other := s.owner.Connect(t)
	exec(t, other, "begin; lock table dblock.turnstile in exclusive mode")
	if _, err := s.owner.Connect(t).Exec(t.Context(), schema.Current().Script(s.member.User)); err == nil || !strings.Contains(err.Error(), "gave way") {
		t.Errorf("the script, while the turnstile is taken: %v", err)
	}
	if version := value[int](t, other, "select version from dblock.ledger"); version != 1 {
		t.Errorf("the version is %d", version)
	}
}

// Otherwise a restore, or a role whose search path has the schema in it, would
// leave a member with no DDL asking for the script.
func TestRestoredLedgerIsUpToDateOnAnySearchPath(t *testing.T) {
	t.Parallel()
	s, restored := newSite(t), postgres.Database(t)
	exec(t, s.owner.Connect(t), schema.Current().Script(s.member.User))
	psql, err := programs.Path("psql")
	must(t, err)
	dump, err := osexec.Command(filepath.Join(filepath.Dir(psql), "pg_dump"), s.owner.URL()).Output()
	must(t, err)
	restore := osexec.Command(psql, "-X", "-v", "ON_ERROR_STOP=1", postgres.Superuser(restored.Name).URL())
	restore.Stdin = strings.NewReader(string(dump))
	if out, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	exec(t, restored.Connect(t), "alter database "+restored.Name+" set search_path = dblock, public")
	s.member.Name = restored.Name
	join(t, s.member, "east")
}
