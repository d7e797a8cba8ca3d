package ledger_test

import (
	"errors"
	"fmt"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"dblock.dev/dblock/hack/testenv/programs"
	"dblock.dev/dblock/internal/ledger"
)

// later is a release to come. It alters the tables that pg_dump and fenced
// transactions lock, adds a table and a function, and changes a function.
var later = ledger.Current().Later(`
	alter table dblock.claims add column future int;
	alter table dblock.fences add column future int;
	create table dblock.futures (id int generated always as identity primary key);`, `
	create or replace function dblock.future() returns int language sql as 'insert into dblock.futures default values returning id';
	create or replace function dblock.budget() returns int language sql stable as 'select 1234';`)

func wantUpToDate(t *testing.T, c *cluster) {
	t.Helper()
	if outdated := c.Outdated(); outdated != nil {
		t.Error(outdated)
	}
}

// wantUndisturbed checks that a hold has its token, and never lost its advisory lock.
func (c *cluster) wantUndisturbed(s site, before *ledger.Row) {
	c.t.Helper()
	conn := s.owner.Connect(c.t)
	if row := c.Lookup(before.Claim.Ref); c.Context().Err() != nil || row.Gaps != before.Gaps || !passesFence(c.t, conn, before.Token) {
		c.t.Errorf("the hold is now %+v, and its member's context: %v", row, c.Context().Err())
	}
	if value[bool](c.t, conn, "select pg_try_advisory_xact_lock("+before.Claim.Mutexes[0].Key.String()+")") {
		c.t.Error("the advisory lock is free under a holder")
	}
}

func TestMemberWithoutDDLKeepsItsHoldsUntilTheScriptHasRun(t *testing.T) {
	t.Parallel()
	s := releasedSite(t)
	east := join(t, s.member, "east")
	a, b := claim("a", mutex(1)), claim("b", mutex(2))
	east.acquire(a, ledger.Granted)
	east.acquire(b, ledger.Granted)
	east.Close()

	east = join(t, s.member, "east")
	if got, want := east.Outdated(), (ledger.OutdatedError{Role: s.member.User, Database: s.member.Name}); got == nil || *got != want {
		t.Fatalf("Outdated() = %#v, want %#v", got, want)
	}
	held := east.Lookup(a.Ref)
	east.wantUndisturbed(s, held)
	east.release(b, false, ledger.Released)
	if _, err := s.member.Connect(t).Exec(t.Context(), ledger.Script(s.member.User)); err == nil || !strings.Contains(err.Error(), "only role "+s.owner.User) {
		t.Errorf("the script, run by the wrong role: %v", err)
	}

	exec(t, s.owner.Connect(t), ledger.Script(s.member.User))
	eventually(t, "the member notices the upgrade", func() bool { return east.Outdated() == nil })
	east.wantUndisturbed(s, held)
}

func TestSeveralMembersUpgradeAtOnceUnderAHold(t *testing.T) {
	t.Parallel()
	s := releasedSite(t)
	east := join(t, s.member, "east")
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	held := east.acquire(a, ledger.Granted)
	east.acquire(b, ledger.Waiting)

	members := make([]*cluster, 4)
	errs := make([]error, len(members))
	var joining sync.WaitGroup
	for i := range members {
		joining.Go(func() { members[i], errs[i] = tryJoinAs(t, later, s.owner, ledger.Options{Cluster: fmt.Sprint(i)}) })
	}
	joining.Wait()
	must(t, errors.Join(errs...))
	for _, member := range members {
		if outdated := member.Outdated(); outdated != nil && !outdated.Blocked() {
			t.Error(outdated)
		}
		eventually(t, "the ledger is upgraded", func() bool { return member.Outdated() == nil })
	}

	east.wantUndisturbed(s, held)
	exec(t, s.member.Connect(t), "select dblock.future()")
	// The new members have not settled, so this would be Recovering if the history had changed.
	joinUnsettled(t, s.member, "west")
	east.release(a, false, ledger.Released)
	east.acquire(b, ledger.Granted)
}

func TestBlockedUpgradeGivesWayAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	for name, statement := range map[string]string{
		"fenced transaction": "select dblock.fence(token) from dblock.fences",
		"pg_dump":            "lock table dblock.ledger, dblock.claims, dblock.fences, dblock.turnstile in access share mode",
		"reader":             "select from dblock.locks",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := releasedSite(t)
			west, blocker := join(t, s.owner, "west"), s.owner.Connect(t)
			held := west.acquire(claim("a", mutex(1)), ledger.Granted)
			exec(t, blocker, "set application_name = 'slow'; begin; "+statement)
			who := fmt.Sprintf("using the ledger: pid %d (slow)", blocker.PgConn().PID())

			if _, err := s.owner.Connect(t).Exec(t.Context(), later.Script(s.member.User)); err == nil || !strings.Contains(err.Error(), who) {
				t.Errorf("the script: %v, want it to name %q", err, who)
			}
			// The other member's calls succeed all through the tries.
			var east *cluster
			joined := make(chan error, 1)
			go func() {
				var err error
				east, err = tryJoinAs(t, later, s.owner, ledger.Options{Cluster: "east"})
				joined <- err
			}()
			eventually(t, "the upgrading member has joined", func() bool {
				west.acquire(claim("b", mutex(1)), ledger.Waiting)
				return len(joined) > 0
			})
			must(t, <-joined)
			if outdated := east.Outdated(); !outdated.Blocked() || !strings.HasSuffix(outdated.Error(), who) {
				t.Fatalf("Outdated() = %v, want it to name %q", outdated, who)
			}

			exec(t, blocker, "commit")
			eventually(t, "the upgrade is tried again", func() bool { return east.Outdated() == nil })
			exec(t, blocker, "select dblock.future()")
			west.wantUndisturbed(s, held)
		})
	}
}

func TestScriptChangesNothingDuringAMembersChangeOrOnALaterVersion(t *testing.T) {
	t.Parallel()
	s := releasedSite(t)
	other := s.owner.Connect(t)
	exec(t, other, "begin; lock table dblock.turnstile in exclusive mode")
	if _, err := s.owner.Connect(t).Exec(t.Context(), ledger.Script(s.member.User)); err == nil || !strings.Contains(err.Error(), "gave way") {
		t.Errorf("the script, while the turnstile is taken: %v", err)
	}
	exec(t, other, "update dblock.ledger set version = $1", ledger.Protocol+1)
	exec(t, other, "commit")
	exec(t, other, ledger.Script(s.member.User))
	if value[bool](t, other, "select to_regclass('dblock.routines') is not null") {
		t.Error("the ledger was upgraded")
	}
}

func TestScriptOutlastsAMemberThatReadsAndThenWaitsForTheTurnstile(t *testing.T) {
	t.Parallel()
	s := releasedSite(t)
	member := s.owner.Connect(t)
	exec(t, member, "select pg_advisory_lock(1684171883, 1); begin; select from dblock.claims")
	ended := make(chan error, 1)
	go func() {
		_, err := member.Exec(t.Context(), `do $$ begin
			while not exists (select from pg_locks where relation = 'dblock.turnstile'::regclass and granted
				and database = (select oid from pg_database where datname = current_database()))
			loop perform pg_sleep(0.005); end loop;
		end $$; lock table dblock.turnstile in exclusive mode; commit`)
		ended <- err
	}()
	exec(t, s.owner.Connect(t), ledger.Script(s.member.User))
	must(t, <-ended)
}

func TestJoinOutlastsATransactionThatBlocksItsFirstTry(t *testing.T) {
	t.Parallel()
	s := releasedSite(t)
	blocker := s.owner.Connect(t)
	exec(t, blocker, "begin; select from dblock.locks")
	ended := make(chan error, 1)
	go func() {
		// A member enrols just after its first try.
		_, err := blocker.Exec(t.Context(), `do $$ begin
			while not exists (select from dblock.members) loop perform pg_sleep(0.005); end loop;
		end $$; commit`)
		ended <- err
	}()
	wantUpToDate(t, join(t, s.owner, "east"))
	must(t, <-ended)
}

// Otherwise a restore, or a role whose search path has the schema in it, would
// leave a member with no DDL asking for the script.
func TestRestoredLedgerIsUpToDateOnAnySearchPath(t *testing.T) {
	t.Parallel()
	s, restored := newSite(t), postgres.Database(t)
	exec(t, s.owner.Connect(t), ledger.Script(s.member.User))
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
	wantUpToDate(t, join(t, s.member, "east"))
}

func TestMemberWithClaimsOfALaterProtocolIsRefused(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, admin := join(t, db, "east"), db.Connect(t)
	east.acquire(claim("a", mutex(1)), ledger.Granted)
	const need = "update dblock.claims set claim = claim || jsonb_build_object('protocol', $1::int)"
	exec(t, admin, need, ledger.Protocol+1)
	// The presence is taken, so this would be ErrOccupied if the refusal came only after it.
	if _, err := tryJoin(t, db, ledger.Options{Cluster: "east"}); !errors.Is(err, ledger.ErrClaimsTooNew) {
		t.Errorf("Join: %v", err)
	}
	east.Close()
	join(t, db, "west")

	newer := db.Connect(t)
	exec(t, newer, "select dblock.arrive(1, 'east') from set_config('dblock.protocol', $1, true)", fmt.Sprint(ledger.Protocol+1))
	exec(t, newer, "select pg_advisory_unlock_all()")

	// A claim that is committed while a controller arrives refuses it too.
	exec(t, admin, need, ledger.Protocol)
	exec(t, admin, "begin; lock table dblock.turnstile in exclusive mode")
	exec(t, admin, need, ledger.Protocol+1)
	arrived := make(chan error, 1)
	go func() {
		_, err := newer.Exec(t.Context(), "select dblock.arrive(1, 'east') from set_config('dblock.protocol', $1, true)", fmt.Sprint(ledger.Protocol))
		arrived <- err
	}()
	eventually(t, "the arrival waits for the turnstile", func() bool {
		return value[bool](t, admin, "select pg_backend_pid() = any (pg_blocking_pids($1))", newer.PgConn().PID())
	})
	exec(t, admin, "commit")
	if err := <-arrived; err == nil || !strings.Contains(err.Error(), "drain first") {
		t.Errorf("arrive: %v", err)
	}
	exec(t, newer, "select pg_advisory_unlock_all()")

	exec(t, admin, need, ledger.Protocol)
	join(t, db, "east")
}
