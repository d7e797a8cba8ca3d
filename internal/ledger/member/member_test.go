package member_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/internal/ledger/session"
	"dblock.dev/dblock/pglock"
)

func TestSeveralMembersInstallAtOnce(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	var joining sync.WaitGroup
	for i := range 6 {
		joining.Go(func() {
			if _, err := tryJoin(t, db, member.Options{Cluster: fmt.Sprint(i)}); err != nil {
				t.Error(err)
			}
		})
	}
	joining.Wait()
	if got := value[string](t, db.Connect(t), "select version || ' ' || (select count(*) from dblock.members) from dblock.ledger"); got != fmt.Sprint(schema.Current().Version(), " 6") {
		t.Errorf("version and members: %s", got)
	}
}

func TestPresenceKeepsOutASecondCopy(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	first := join(t, db, "east")
	if _, err := tryJoin(t, db, member.Options{Cluster: "east"}); !errors.Is(err, session.ErrOccupied) {
		t.Fatalf("second Join: %v", err)
	}
	first.acquire(claim("a", mutex(1)), ledger.Granted)

	exec(t, db.Connect(t), "select pg_terminate_backend(pid, 10000) from dblock.members")
	second := join(t, db, "east")
	if _, err := first.Admit(t.Context(), claim("a").Ref, member.Admission{Pods: []ledger.Pod{{UID: "late"}}}); !errors.Is(err, pglock.ErrLost) {
		t.Errorf("the deposed member's Admit: %v", err)
	}
	if row := second.Lookup(claim("a").Ref); row.State != ledger.StateHeld || row.Gaps != 1 || len(row.Pods) != 0 {
		t.Errorf("the hold after the change: %+v", row)
	}
}

func TestHoldOutlivesItsSession(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west, client := join(t, db, "east"), join(t, db, "west"), db.Connect(t)
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	token := east.acquire(a, ledger.Granted).Token
	east.Close()
	west.acquire(b, ledger.Waiting)

	// A plain client gets in during the gap, and the hold is taken again after it.
	exec(t, client, "select pg_advisory_lock(1)")
	east = join(t, db, "east")
	if want := fmt.Sprintf("pid %d", client.PgConn().PID()); east.Lookup(a.Ref).Blocker != want {
		t.Errorf("blocker %q, want %q", east.Lookup(a.Ref).Blocker, want)
	}
	if verdict, err := east.Admit(t.Context(), a.Ref, member.Admission{}); verdict != ledger.SQLClient {
		t.Errorf("Admit beside a plain client: %s, %v", verdict, err)
	}
	exec(t, client, "select pg_advisory_unlock(1)")
	eventually(t, "the lock is retaken", func() bool { return east.Lookup(a.Ref).Blocker == "" })
	if value[bool](t, client, "select pg_try_advisory_xact_lock(1)") {
		t.Error("the advisory lock is free under a holder")
	}

	east.release(a, false, ledger.Released)
	if next := west.acquireWhenWoken(b).Token; next <= token {
		t.Errorf("token %d after %d", next, token)
	}
}

func TestLostSpareIsReportedAndRetaken(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	a := claim("a", ledger.Mutex{Name: "m", Key: pglock.PairKey(7, -42)})
	exec(t, client, "set application_name = 'app'; select pg_advisory_lock(7, -42)")
	if got, want := east.acquire(a, ledger.SQLClient).Blocker, fmt.Sprintf("pid %d (app)", client.PgConn().PID()); got != want {
		t.Errorf("blocker %q, want %q", got, want)
	}
	const theLock = " from pg_locks where classid = 7 and database = (select oid from pg_database where datname = current_database())"
	eventually(t, "a spare waits", func() bool { return value[int](t, client, "select count(*)"+theLock) == 2 })
	exec(t, client, "select pg_advisory_unlock_all()")
	east.acquireWhenWoken(a)

	exec(t, client, "select pg_terminate_backend(pid, 10000)"+theLock)
	eventually(t, "the gap is recorded", func() bool { return east.Lookup(a.Ref).Gaps == 1 })
	if value[bool](t, client, "select pg_try_advisory_xact_lock(7, -42)") {
		t.Error("the advisory lock was not retaken")
	}
}

func TestFailedGrantLeavesNoAdvisoryLock(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	kept, a := claim("kept", mutex(2)), claim("a", mutex(1))
	east.acquire(kept, ledger.Granted)
	exec(t, client, "alter table dblock.fences add constraint broken check (false) not valid")
	for range 3 {
		if verdict, err := east.Acquire(t.Context(), a, nil); err == nil {
			t.Fatalf("Acquire = %s, want the constraint's error", verdict)
		}
	}
	const free = "select pg_try_advisory_xact_lock(1) || ' ' || pg_try_advisory_xact_lock(2)"
	if got := value[string](t, client, free); got != "true false" {
		t.Errorf("free after the rollbacks: %s", got)
	}
	exec(t, client, "alter table dblock.fences drop constraint broken")
	east.acquire(a, ledger.Granted)
	east.release(a, false, ledger.Released)
	if got := value[string](t, client, free); got != "true false" {
		t.Errorf("free after one release: %s", got)
	}
}

func TestAbsentWaiterBlocksNobodyAndKeepsItsPlace(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	a, b, c, d := claim("a", mutex(1)), claim("b", mutex(1)), claim("c", mutex(1)), claim("d", mutex(1))
	east.acquire(a, ledger.Granted)
	west.acquire(b, ledger.Waiting)
	east.acquire(c, ledger.Waiting)
	east.acquire(d, ledger.Waiting)
	east.release(a, false, ledger.Released)
	east.acquire(c, ledger.Waiting)

	west.Close()
	east.acquireWhenWoken(c)
	west = join(t, db, "west")
	east.release(c, false, ledger.Released)
	east.acquire(d, ledger.Waiting)
	west.acquireWhenWoken(b)
}

func TestAdoptKeepsTheSessionOnlyOnTheSameDatabase(t *testing.T) {
	t.Parallel()
	db, other, empty := postgres.Database(t), postgres.Database(t), postgres.Database(t)
	east := join(t, db, "east")
	join(t, other, "east")
	for name, to := range map[string]pgtest.Database{"same": db, "other": other, "empty": empty} {
		config, err := pglock.ParseConfig(to.URL())
		must(t, err)
		if same, err := east.Adopt(t.Context(), config); err != nil || same != (name == "same") {
			t.Errorf("Adopt(%s) = %t, %v", name, same, err)
		}
	}
}

func TestLimits(t *testing.T) {
	t.Parallel()
	server := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"max_locks_per_transaction": "10", "max_connections": "12"}})
	east, err := tryJoin(t, server.Database(t), member.Options{Cluster: "east", ShareBudget: true, MaxClaims: 32})
	must(t, err)
	if east.Budget() != 60 {
		t.Fatalf("budget %d, want half of 10 × 12", east.Budget())
	}
	in := func(namespace string, n int64) ledger.Claim {
		c := claim(fmt.Sprint(n), mutex(n))
		c.Namespace = namespace
		return c
	}
	for n := range int64(30) {
		east.acquire(in("one", n), ledger.Granted)
	}
	east.acquire(in("one", 30), ledger.ShareFull)
	east.acquire(in("one", 31), ledger.ShareFull)
	if row := east.acquire(in("one", 32), ledger.TooManyClaims); row != nil {
		t.Error("a claim past the cap was queued")
	}
	for n := range int64(30) {
		east.acquire(in("two", 100+n), ledger.Granted)
	}
	east.acquire(in("three", 200), ledger.BudgetFull)
	east.release(in("two", 100), false, ledger.Released)
	east.acquire(in("three", 200), ledger.Granted)
}

func TestAWokenWaiterKeepsToItsNamespacesShare(t *testing.T) {
	t.Parallel()
	server := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"max_locks_per_transaction": "10", "max_connections": "12"}})
	east, err := tryJoin(t, server.Database(t), member.Options{Cluster: "east", ShareBudget: true})
	must(t, err)
	for n := range int64(east.Budget() / 2) {
		east.acquire(claim(fmt.Sprint(n), mutex(n)), ledger.Granted)
	}
	holder, waiter := claim("holder", mutex(100)), claim("waiter", mutex(100))
	holder.Namespace = "other"
	east.acquire(holder, ledger.Granted)
	east.acquire(waiter, ledger.Waiting)
	east.release(holder, false, ledger.Released)
	eventually(t, "the waiter is woken", func() bool {
		_, woken := east.woken.Load(waiter.Ref)
		return woken
	})
	east.acquire(waiter, ledger.ShareFull)
}

func TestSQLKeyMatchesGo(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	join(t, db, "east")
	client := db.Connect(t)
	for _, name := range [][2]string{{"default", "orders"}, {"", "orders"}, {"a", `größe '; -- \ 注文`}} {
		if got, want := value[string](t, client, "select dblock.key($1, $2)::text", name[0], name[1]), pglock.NamedKey(name[0], name[1]); got != want.String() {
			t.Errorf("dblock.key(%q) = %s, want %s", name, got, want)
		}
	}
}

// Any role can send a wake-up.
func TestAFalseWakeUpGrantsNothing(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west, client := join(t, db, "east"), join(t, db, "west"), db.Connect(t)
	east.acquire(claim("holder", mutex(1)), ledger.Granted)
	waiter := claim("waiter", mutex(1))
	row := west.acquire(waiter, ledger.Waiting)
	east.Close()

	exec(t, client, "select pg_notify('dblock', json_build_object('heads', array[$1::bigint], 'released', now())::text)", row.Seq)
	eventually(t, "the waiter is woken", func() bool {
		_, woken := west.woken.Load(waiter.Ref)
		return woken
	})
	west.acquire(waiter, ledger.Waiting)
	if !value[bool](t, client, "select pg_try_advisory_xact_lock(1)") {
		t.Error("the waiter kept the advisory lock")
	}
}

func TestAnotherMembersProbeIsNotTakenForAnotherController(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	join(t, db, "east").Close()
	prober, watcher := db.Connect(t), db.Connect(t)
	exec(t, prober, "begin; select dblock.present()")

	joined := make(chan error)
	go func() {
		_, err := tryJoin(t, db, member.Options{Cluster: "east"})
		joined <- err
	}()
	waits := map[string]bool{}
	eventually(t, "east has waited for its presence twice", func() bool {
		const sql = "select coalesce(max(waitstart)::text, '') from pg_locks where locktype = 'advisory' and database = (select oid from pg_database where datname = current_database())"
		if since := value[string](t, watcher, sql); since != "" {
			waits[since] = true
		}
		return len(waits) == 2
	})
	exec(t, prober, "commit")
	must(t, <-joined)
}
