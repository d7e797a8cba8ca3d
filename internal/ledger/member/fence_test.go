package member_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

func passesFence(t *testing.T, conn *pgx.Conn, token int64) bool {
	t.Helper()
	_, err := conn.Exec(t.Context(), "select dblock.fence($1)", token)
	if err != nil && !strings.Contains(err.Error(), "no longer holds") {
		t.Fatal(err)
	}
	return err == nil
}

func TestFencedTransactionEndsBeforeTheNextHolder(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(t *testing.T, east *cluster, client *pgx.Conn, a ledger.Claim){
		"release": func(_ *testing.T, east *cluster, _ *pgx.Conn, a ledger.Claim) { east.release(a, false, ledger.Fenced) },
		"force release": func(t *testing.T, east *cluster, client *pgx.Conn, a ledger.Claim) {
			east.Close()
			exec(t, client, "select dblock.force_release($1)", east.Lookup(a.Ref).Token)
		},
		"takeover": func(_ *testing.T, east *cluster, _ *pgx.Conn, _ ledger.Claim) { east.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := postgres.Database(t)
			east, west, client, job := join(t, db, "east"), join(t, db, "west"), db.Connect(t), db.Connect(t)
			a, b := claim("a", mutex(1)), claim("b", mutex(1))
			if name == "takeover" {
				a.TakeoverAfterSeconds = 1
			}
			token := east.acquire(a, ledger.Granted).Token
			exec(t, job, "begin")
			if !passesFence(t, job, token) {
				t.Fatal("the holder's token fails the fence")
			}

			end(t, east, client, a)
			want := fmt.Sprintf("revoked pid %d", job.PgConn().PID())
			eventually(t, "the view names the transaction", func() bool {
				west.acquire(b, ledger.Waiting)
				return value[string](t, client, "select concat_ws(' ', state, waits_for) from dblock.locks where holder = 'job/a'") == want
			})
			if passesFence(t, client, token) {
				t.Error("a new transaction passes the fence with a revoked token")
			}

			east.Close()
			exec(t, job, "commit")
			if next := west.acquireWhenWoken(b).Token; passesFence(t, job, token) || !passesFence(t, job, next) {
				t.Error("the fence should pass the new token alone")
			}
		})
	}
}

func TestRenewalWaitsForTheFence(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, job := join(t, db, "east"), db.Connect(t)
	a, retry := claim("a", mutex(1)), []ledger.Pod{{UID: "retry"}}
	token := east.acquire(a, ledger.Granted).Token
	exec(t, job, fmt.Sprintf("begin; select dblock.fence(%d)", token))
	if verdict, err := east.Admit(t.Context(), a.Ref, member.Admission{Pods: retry, Renew: true}); verdict != ledger.Fenced || east.Lookup(a.Ref).HasPod("retry") {
		t.Fatalf("Admit under a fence: %s, %v", verdict, err)
	}
	exec(t, job, "commit")
	if verdict, err := east.Admit(t.Context(), a.Ref, member.Admission{Pods: retry, Renew: true}); verdict != ledger.Granted {
		t.Fatalf("Admit: %s, %v", verdict, err)
	}
	if renewed := east.Lookup(a.Ref).Token; renewed <= token || passesFence(t, job, token) || !passesFence(t, job, renewed) {
		t.Errorf("token %d after %d: the fence should pass the new one alone", renewed, token)
	}
}

func TestAnyRoleMayFenceAndNoMore(t *testing.T) {
	t.Parallel()
	db, stranger := postgres.Database(t), postgres.Database(t)
	token := join(t, db, "east").acquire(claim("a", mutex(1)), ledger.Granted).Token
	exec(t, db.Connect(t), fmt.Sprintf("grant connect on database %s to %s", db.Name, stranger.User))
	stranger.Name = db.Name
	conn := stranger.Connect(t)
	if !passesFence(t, conn, token) {
		t.Error("another role fails the fence")
	}
	for _, sql := range []string{fmt.Sprintf("select dblock.force_release(%d)", token), "select from dblock.locks", "delete from dblock.fences"} {
		if _, err := conn.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("%s: %v", sql, err)
		}
	}
}

func TestForceReleaseFreesExactlyThatHold(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	token := east.acquire(a, ledger.Granted).Token
	east.acquire(b, ledger.Waiting)
	if !value[bool](t, client, "select dblock.force_release($1)", token) {
		t.Fatal("force_release found no hold")
	}
	if verdict, err := east.Admit(t.Context(), a.Ref, member.Admission{}); verdict != ledger.Revoked {
		t.Errorf("Admit after a force release: %s, %v", verdict, err)
	}
	east.acquireWhenWoken(b)
	east.awaitMark(a, ledger.MarkForceReleased)
	if value[bool](t, client, "select dblock.force_release($1)", token) || value[string](t, client, "select holder from dblock.locks") != "job/b" {
		t.Error("an old token released the next holder")
	}
}

func TestTakeoverCountsFromTheServersStart(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*pgtest.Server) error{"restart": (*pgtest.Server).Stop, "crash": (*pgtest.Server).Crash} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := pgtest.ForTest(t, pgtest.Options{})
			db := server.Database(t)
			east, client := join(t, db, "east"), db.Connect(t)
			join(t, db, "west")
			a, b := claim("a", mutex(1)), claim("b", mutex(1))
			a.TakeoverAfterSeconds = 4
			east.acquire(a, ledger.Granted)
			east.Close()
			eventually(t, "the absence is seen", func() bool { return value[bool](t, client, "select exists (select from dblock.absences)") })
			must(t, stop(server))
			time.Sleep(4 * time.Second)
			must(t, server.Start())

			west := join(t, db, "west")
			west.acquire(b, ledger.Waiting)
			granted := west.acquireWhenWoken(b).GrantedAt
			if started := value[time.Time](t, db.Connect(t), "select pg_postmaster_start_time()"); granted.Sub(started) < 4*time.Second {
				t.Errorf("taken over %s after the server started", granted.Sub(started))
			}
			if row := join(t, db, "east").Lookup(a.Ref); row.Mark != ledger.MarkTakenOver {
				t.Errorf("the returning member finds %+v", row)
			}
		})
	}
}

func TestTokensGrowAfterLostCommits(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	first := east.acquire(claim("a", mutex(1)), ledger.Granted).Token
	exec(t, client, "update dblock.ledger set last_token = 0")
	if second := east.acquire(claim("b", mutex(2)), ledger.Granted).Token; second <= first {
		t.Errorf("token %d after %d, with the last one lost", second, first)
	}
	ahead := first + time.Hour.Microseconds()
	exec(t, client, "update dblock.ledger set last_token = $1", ahead)
	if third := east.acquire(claim("c", mutex(3)), ledger.Granted).Token; third != ahead+1 {
		t.Errorf("token %d after %d, with the clock behind", third, ahead)
	}
}

func TestTakeoverCountsAnewInADatabaseThatWasSetAside(t *testing.T) {
	t.Parallel()
	db, admin := postgres.Database(t), postgres.Superuser("postgres").Connect(t)
	east, a := join(t, db, "east"), claim("a", mutex(1))
	a.TakeoverAfterSeconds = 3
	east.acquire(a, ledger.Granted)
	east.Close()
	standIn := db
	standIn.Name += "_copy"
	exec(t, admin, fmt.Sprintf("create database %s template %s owner %s", standIn.Name, db.Name, db.User))
	client := db.Connect(t)
	exec(t, client, "insert into dblock.absences select id, clock_timestamp() from dblock.members")
	previous := join(t, standIn, "west")
	time.Sleep(3 * time.Second)

	back := value[time.Time](t, client, "select clock_timestamp()")
	west, err := tryJoin(t, db, member.Options{Cluster: "west", Previous: previous.Member})
	must(t, err)
	must(t, west.Settle(t.Context()))
	eventually(t, "the hold is taken over", func() bool {
		verdict, err := west.Acquire(t.Context(), claim("b", mutex(1)), nil)
		must(t, err)
		return verdict == ledger.Granted
	})
	if after := value[time.Time](t, client, "select clock_timestamp()").Sub(back); after < 3*time.Second {
		t.Errorf("taken over %s after the database was back", after)
	}
}
