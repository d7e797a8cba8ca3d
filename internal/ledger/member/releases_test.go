package member_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/internal/ledger/session"
	"dblock.dev/dblock/pglock"
)

// The tests in this file open the ledger of each release, which ../testdata has.

const firstRelease, secondRelease = "00717e6", "d5f1f51"

func eachRelease(t *testing.T, test func(t *testing.T, release string)) {
	t.Parallel()
	for _, release := range []string{firstRelease, secondRelease} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			test(t, release)
		})
	}
}

func fixture(t *testing.T, release, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../testdata", release, name))
	must(t, err)
	return string(text)
}

// releasedSite has a release's ledger, installed by that release's script.
func releasedSite(t *testing.T, release string) site {
	s := newSite(t)
	exec(t, s.owner.Connect(t), strings.ReplaceAll(fixture(t, release, "script.sql"), "MEMBER_ROLE", s.member.User))
	return s
}

// fill returns the session of the release's controller in east. That has the claim holder, with
// its advisory lock. Behind it wait first and third of east, and between them second of west.
func (s site) fill(t *testing.T, release string) *pgx.Conn {
	conn := s.member.Connect(t)
	exec(t, conn, fixture(t, release, "fill.sql"))
	return conn
}

// stop ends a controller's session, and waits until the server has let go of its locks.
func stop(t *testing.T, controller *pgx.Conn) {
	exec(t, controller, "select pg_advisory_unlock_all()")
	must(t, controller.Close(t.Context()))
}

// contents has each row of each table, as JSON, but for what the migrations drop or store in another way.
func (s site) contents(t *testing.T) map[string][]map[string]json.RawMessage {
	conn, all := s.owner.Connect(t), map[string][]map[string]json.RawMessage{}
	const tables = "select array(select tablename::text from pg_tables where schemaname = 'dblock' and tablename not in ('migrations', 'routines', 'places'))"
	for _, table := range value[[]string](t, conn, tables) {
		all[table] = value[[]map[string]json.RawMessage](t, conn,
			fmt.Sprintf("select jsonb_agg(to_jsonb(t) - $1::text[] order by t::text) from dblock.%s t where to_jsonb(t)::text !~ 'north|drained'", table),
			[]string{"version", "settled_at", "expected", "aside", "aside_with_lock", "paused", "stuck", "dormant"})
	}
	return all
}

func TestAMigrationKeepsEveryStoredValue(t *testing.T) {
	eachRelease(t, func(t *testing.T, release string) {
		s := releasedSite(t, release)
		s.fill(t, release)
		before := s.contents(t)
		filled := []string{"claims", "wants", "fences", "successes", "members", "ledger"}
		if release == secondRelease {
			filled = append(filled, "pauses", "turns")
		}
		for _, table := range filled {
			if len(before[table]) == 0 {
				t.Errorf("the fixture has no row in %s", table)
			}
		}

		exec(t, s.owner.Connect(t), schema.Current().Script(s.member.User))
		after := s.contents(t)
		for table, rows := range before {
			if len(after[table]) != len(rows) {
				t.Fatalf("%s had %d rows, and has %d", table, len(rows), len(after[table]))
			}
			for i, row := range rows {
				for column, was := range row {
					if is := after[table][i][column]; string(is) != string(was) {
						t.Errorf("%s.%s was %s, and is %s", table, column, was, is)
					}
				}
			}
		}
	})
}

func TestWorkGoesOnFromWhatAReleaseStored(t *testing.T) {
	eachRelease(t, func(t *testing.T, release string) {
		s := releasedSite(t, release)
		old, admin := s.fill(t, release), s.owner.Connect(t)
		token := value[int64](t, old, "select token from dblock.locks where holder = 'job/holder'")
		stop(t, old)

		east, west := join(t, s.owner, "east"), join(t, s.member, "west")
		holder := east.Lookup(claim("holder").Ref)
		if holder.State != ledger.StateHeld || holder.Token != token || !holder.HasPod("1") || !passesFence(t, admin, token) {
			t.Fatalf("the hold with the token %d is now %+v", token, holder)
		}
		if value[bool](t, admin, "select pg_try_advisory_xact_lock(1)") {
			t.Error("the advisory lock is free under a holder")
		}
		again := claim("again", mutex(2))
		again.Once = &ledger.Once{Key: "v1", RetainSeconds: 3600}
		west.turnedAway(again, ledger.OutcomeAlreadyDone)

		east.release(holder.Claim, false, ledger.Released)
		queue := []struct {
			*cluster
			name string
		}{{east, "first"}, {west, "second"}, {east, "third"}}
		for i, next := range queue {
			for _, later := range queue[i+1:] {
				later.acquire(later.Lookup(claim(later.name).Ref).Claim, ledger.Waiting)
			}
			row := next.acquire(next.Lookup(claim(next.name).Ref).Claim, ledger.Granted)
			if row.Token <= token {
				t.Errorf("the token %d came after %d", row.Token, token)
			}
			token = row.Token
			next.release(row.Claim, false, ledger.Released)
		}
		if release == firstRelease {
			return
		}

		west.acquire(west.Lookup(claim("paused").Ref).Claim, ledger.Paused)
		if slot := east.Lookup(claim("pooled").Ref).Slot; slot == nil || *slot != 0 {
			t.Errorf("the pool's holder has the slot %v", slot)
		}
		if row := join(t, s.member, "north").Lookup(claim("drained").Ref); row == nil || row.Inactive != ledger.InactiveLockUnusable || row.Seq != 3 {
			t.Errorf("the drained cluster's place is now %+v", row)
		}
		if got := value[string](t, admin, "select string_agg(substr(holder, 5), ' ') from dblock.past"); got != "done again holder first second third" {
			t.Errorf("the history has %q", got)
		}
	})
}

// callsOf has each release's statements that would grant, free or arrive, for east.
var callsOf = map[string][]string{
	firstRelease: {
		"select dblock.acquire(1, pg_temp.claim('new', 9), '[]', true)",
		"select dblock.release(1, 1, false)",
		"select dblock.admit(1, 1, '[]', false)",
		"select dblock.reassert(1, pg_temp.claim('lost', 9), 1, '[]')",
		"select dblock.remark(1, 1, 'a note', '', 0)",
		"select dblock.blame(1, 4)",
		"select dblock.tick(1, true)",
		"select dblock.arrive(1, 'east')",
	},
	secondRelease: {
		"select pg_temp.send(1, 'acquire', pg_temp.claim('new', 9))",
		"select pg_temp.send(1, 'release', pg_temp.claim('holder', 1))",
		"select dblock.upkeep(1, null)",
		"select dblock.arrive(1, 'east')",
	},
}

func TestAnOlderControllerGrantsAndFreesNothingAfterAMigration(t *testing.T) {
	eachRelease(t, func(t *testing.T, release string) {
		s := releasedSite(t, release)
		old, admin, watcher := s.fill(t, release), s.owner.Connect(t), s.owner.Connect(t)
		const claims = "select string_agg(seq || state, ' ' order by seq) from dblock.claims where claim ->> 'name' <> 'drained'"
		before := value[string](t, admin, claims)
		// Its first call is under way already, and waits at the turnstile for the migration's commit.
		script, _ := strings.CutSuffix(schema.Current().Script(s.member.User), "commit;\n")
		exec(t, admin, script)
		underWay := startWaiting(t, old, watcher, callsOf[release][0])
		exec(t, admin, "commit")
		if err := <-underWay; err == nil {
			t.Error("the call that was under way succeeded")
		}
		for _, call := range callsOf[release] {
			// Either of these has a released controller connect again, and so look at the version.
			if _, err := old.Exec(t.Context(), call); ledger.SQLState(err) != "DL001" && ledger.SQLState(err) != "42883" {
				t.Errorf("%s: %v", call, err)
			}
		}
		if after := value[string](t, admin, claims); after != before {
			t.Errorf("the claims were %s, and are %s", before, after)
		}
		const highestThatAReleaseAccepts = 5
		if version := value[int](t, admin, "select version from dblock.ledger"); version <= highestThatAReleaseAccepts {
			t.Errorf("the version is %d", version)
		}
	})
}

func TestNoTakeoverCountsAgainstAClusterThatIsShutOut(t *testing.T) {
	eachRelease(t, func(t *testing.T, release string) {
		s := releasedSite(t, release)
		old, admin := s.fill(t, release), s.owner.Connect(t)
		west := join(t, s.owner, "west")
		stop(t, old)
		// The holder may be taken over after one second.
		eventually(t, "east has been absent for several ticks", func() bool {
			return value[bool](t, admin, "select exists (select from dblock.absences where member = 1 and since < now() - interval '4 seconds')")
		})
		second := west.Lookup(claim("second").Ref).Claim
		west.acquire(second, ledger.Waiting)
		described, err := west.Describe(t.Context(), []pglock.Key{mutex(1).Key}, "default", "", 10)
		must(t, err)
		if holders := described.Holders; len(holders) != 1 || holders[0].Mark != "" || !holders[0].AwaitsUpgrade {
			t.Fatalf("the holders are %+v", holders)
		}

		// Once it has been upgraded, an absence counts as usual.
		join(t, s.member, "east").Close()
		west.acquireWhenWoken(second)
	})
}

func TestAMigrationWaitsForItsOwnClustersLastController(t *testing.T) {
	eachRelease(t, func(t *testing.T, release string) {
		s := releasedSite(t, release)
		old := s.fill(t, release)
		if _, err := tryJoin(t, s.owner, member.Options{Cluster: "east"}); !errors.Is(err, session.ErrOccupied) {
			t.Errorf("Join: %v", err)
		}
		exec(t, old, callsOf[release][0])
	})
}

// leaveBridge has the second release's controller in east shut down, with two holds.
func leaveBridge(t *testing.T, old *pgx.Conn, patience time.Duration) {
	t.Helper()
	call := value[string](t, old, `select format('call dblock.bridge(1, %L, %L, %L)', (select session from dblock.members where id = 1),
		jsonb_object_agg(seq || ' ' || key, jsonb_build_object('key', key, 'shared', shared)), $1::interval) from dblock.wants where held`, patience)
	exec(t, old, "set client_min_messages = error; set application_name = dblock")
	raw, err := old.PgConn().Hijack()
	must(t, err)
	defer raw.Conn.Close()
	raw.Frontend.Send(&pgproto3.Query{String: call})
	must(t, raw.Frontend.Flush())
	for {
		message, err := raw.Frontend.Receive()
		must(t, err)
		switch message := message.(type) {
		case *pgproto3.NoticeResponse:
			return
		case *pgproto3.ErrorResponse:
			t.Fatal(message.Message)
		}
	}
}

func TestAMigrationGetsPastALiveBridgeHoweverLongADumpIsInItsWay(t *testing.T) {
	t.Parallel()
	const patience = 3 * time.Second
	s := releasedSite(t, secondRelease)
	old, dump := s.fill(t, secondRelease), s.owner.Connect(t)
	x := &crossing{cluster: &cluster{t: t}, db: s.owner, watcher: s.owner.Connect(t)}
	t.Cleanup(func() { _, _ = x.watcher.Exec(context.Background(), "delete from dblock.bridges") })
	client := x.waiter(1)
	exec(t, dump, "begin; lock table dblock.ledger, dblock.members, dblock.claims, dblock.bridges, dblock.carried in access share mode")
	// This keeps the member's presence until the next controller asks for it, so a slow start doesn't use up the bridge's patience.
	standIn := startWaiting(t, s.owner.Connect(t), x.watcher, `do $$ begin
		perform pg_advisory_xact_lock(1684171883, 1);
		while not exists (select from pg_locks where not granted and pg_backend_pid() = any (pg_blocking_pids(pid))) loop
			perform pg_sleep(0.01);
		end loop;
	end $$`)
	leaveBridge(t, old, patience)

	east := newApplicant(t, schema.Current(), s.owner, member.Options{Cluster: "east"})
	for start := time.Now(); time.Since(start) < 2*patience; time.Sleep(patience / 10) {
		if refusal := east.wantRefusal(); !refusal.Blocked() || len(east.Bridged(t.Context())) != 2 {
			t.Fatalf("%v, and these holds are bridged: %v", refusal, east.Bridged(t.Context()))
		}
	}
	must(t, <-standIn)
	exec(t, dump, "commit")
	x.cluster = east.wantMember()

	// The session takes the pool's key over. The bridge keeps the one that the client waits for.
	x.awaitCarried(1)
	x.wantGaps(claim("holder"), 0)
	x.wantGaps(claim("pooled"), 0)
	if stillWaits(t, client); x.isFree(5) {
		t.Error("the pool's key is free")
	}
	x.release(claim("holder"), false, ledger.Released)
	must(t, <-client)
}

func TestAMemberThatWaitsForAMigrationKnowsWhichOfItsHoldsAreBridged(t *testing.T) {
	t.Parallel()
	s := releasedSite(t, secondRelease)
	admin := s.owner.Connect(t)
	t.Cleanup(func() { _, _ = admin.Exec(context.Background(), "delete from dblock.bridges") })
	leaveBridge(t, s.fill(t, secondRelease), time.Minute)
	east := newApplicant(t, schema.Current(), s.member, member.Options{Cluster: "east"})
	_ = east.wantRefusal()
	exec(t, admin, "select dblock.force_release(token) from dblock.locks where holder = 'job/pooled'")

	// New settings that don't work must not cost it the session that it has.
	exec(t, s.superuser(t), "alter role "+s.member.User+" nologin")
	east.edits++
	if _, err := east.try(); ledger.SQLState(err) != "28000" {
		t.Errorf("Join: %v", err)
	}
	if got := east.Bridged(t.Context()); len(got) != 1 || !got[claim("holder").Ref] {
		t.Errorf("these holds are bridged: %v", got)
	}
}

func TestTheWaitForAMigrationDoesNotCountAsAnAbsence(t *testing.T) {
	eachRelease(t, func(t *testing.T, release string) {
		s := releasedSite(t, release)
		stop(t, s.fill(t, release))
		// This is how the older controller of another cluster finds an absence, and then a hold to take over.
		other := s.owner.Connect(t)
		exec(t, other, "select dblock.observe_absences('{}')")
		const overdue = "select count(*) from dblock.overdue(dblock.present())"
		eventually(t, "the hold is overdue", func() bool { return value[int](t, other, overdue) == 1 })

		east := newApplicant(t, schema.Current(), s.member, member.Options{Cluster: "east"})
		_ = east.wantRefusal()
		east.Close()
		eventually(t, "east is absent again", func() bool { return value[string](t, other, "select dblock.present()::text") == "{}" })
		if value[int](t, other, overdue) > 0 {
			t.Error("the hold is taken over as soon as its controller's session ends")
		}
	})
}

func TestAMemberWithoutDDLChangesNothingUntilTheScriptHasRun(t *testing.T) {
	eachRelease(t, func(t *testing.T, release string) {
		s := releasedSite(t, release)
		stop(t, s.fill(t, release))
		before, admin := s.contents(t), s.owner.Connect(t)

		east := newApplicant(t, schema.Current(), s.member, member.Options{Cluster: "east"})
		west := newApplicant(t, schema.Current(), s.member, member.Options{Cluster: "west"})
		for _, each := range []*applicant{east, west, east} {
			if got := each.wantRefusal(); got.Failure != nil || got.Version != 1 || got.Role != s.member.User || got.Database != s.member.Name {
				t.Errorf("the refusal is %+v", got)
			}
		}
		if after := s.contents(t); !reflect.DeepEqual(after, before) {
			t.Errorf("the ledger had %s, and has %s", before, after)
		}
		if len(east.Bridged(t.Context())) > 0 {
			t.Error("east takes its holds for bridged")
		}
		// No other cluster takes east's hold over. west has none, and its waiter blocks nobody.
		if present := value[string](t, admin, "select dblock.present()::text"); present != "{1}" {
			t.Errorf("the members %s are present", present)
		}

		if _, err := s.member.Connect(t).Exec(t.Context(), schema.Current().Script(s.member.User)); err == nil || !strings.Contains(err.Error(), "only role "+s.owner.User) {
			t.Errorf("the script, run by the wrong role: %v", err)
		}
		exec(t, admin, schema.Current().Script(s.member.User))
		west.wantMember()
		joined := east.wantMember()
		if !joined.Lookup(claim("holder").Ref).Granted() {
			t.Error("the hold is gone")
		}
		// The presence that it had while it waited must not outlast its bridge's start.
		must(t, joined.Leave(t.Context(), time.Minute))
		join(t, s.member, "east")
	})
}
