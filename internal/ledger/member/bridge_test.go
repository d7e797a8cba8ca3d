package member_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/testenv/await"
	"dblock.dev/dblock/hack/testenv/bouncertest"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/pglock"
)

// crossing is a database whose member east can be restarted.
type crossing struct {
	*cluster
	db      pgtest.Database
	watcher *pgx.Conn
}

func newCrossing(t *testing.T) *crossing {
	t.Parallel()
	db := postgres.Database(t)
	return crossingOn(t, db, db)
}

func crossingOn(t *testing.T, db, through pgtest.Database) *crossing {
	x := &crossing{cluster: join(t, through, "east"), db: through, watcher: db.Connect(t)}
	t.Cleanup(func() { _, _ = x.watcher.Exec(context.Background(), "delete from dblock.bridges") })
	return x
}

func (x *crossing) leave() {
	x.t.Helper()
	must(x.t, x.Leave(x.t.Context(), time.Minute))
}

func (x *crossing) arrive() { x.cluster = join(x.t, x.db, "east") }

func (x *crossing) restart() {
	x.t.Helper()
	x.leave()
	x.arrive()
}

const bridgeSessions = "from pg_stat_activity where datname = current_database() and application_name = 'dblock bridge' and state = 'active'"

func (x *crossing) awaitBridges(want int) {
	x.t.Helper()
	eventually(x.t, fmt.Sprint(want, " bridges run"), func() bool { return value[int](x.t, x.watcher, "select count(*) "+bridgeSessions) == want })
}

func (x *crossing) wantGaps(c ledger.Claim, want int) {
	x.t.Helper()
	if got := value[int](x.t, x.watcher, "select gaps from dblock.claims where claim ->> 'name' = $1", c.Name); got != want {
		x.t.Errorf("%s has %d gaps, want %d", c.Name, got, want)
	}
}

func (x *crossing) isFree(key int64) bool {
	return value[bool](x.t, x.watcher, "select pg_try_advisory_xact_lock($1)", key)
}

// waiter has a SQL client wait for a key. It lets go at once.
func (x *crossing) waiter(key int64) <-chan error {
	client, err := pgx.Connect(x.t.Context(), x.db.URL())
	must(x.t, err)
	won := make(chan error, 1)
	go func() {
		defer client.Close(context.Background())
		_, err := client.Exec(x.t.Context(), "select pg_advisory_xact_lock($1)", key)
		won <- err
	}()
	x.awaitQueue(key)
	return won
}

func (x *crossing) awaitQueue(key int64) {
	x.t.Helper()
	eventually(x.t, "a session waits", func() bool {
		return value[bool](x.t, x.watcher, `select exists (select from pg_locks where objid = $1 and not granted
			and database = (select oid from pg_database where datname = current_database()))`, key)
	})
}

func (x *crossing) awaitCarried(keys int) {
	x.t.Helper()
	eventually(x.t, "the other keys have moved", func() bool { return value[int](x.t, x.watcher, "select count(*) from dblock.carried") == keys })
}

func stillWaits(t *testing.T, won <-chan error) {
	t.Helper()
	select {
	case err := <-won:
		t.Fatalf("the SQL client got in beside a holder (%v)", err)
	default:
	}
}

func sharedMutex(n int64) ledger.Mutex {
	return ledger.Mutex{Name: mutex(n).Name, Key: mutex(n).Key, Shared: true}
}

func TestTheNextMemberTakesOverWhatNobodyWaitsFor(t *testing.T) {
	x := newCrossing(t)
	holds := []ledger.Claim{
		claim("one", mutex(1)), claim("two", mutex(-2), ledger.Mutex{Name: "pair", Key: pglock.PairKey(-3, -4)}),
		claim("reader", sharedMutex(5)), claim("other reader", sharedMutex(5)),
	}
	for _, c := range holds {
		x.acquire(c, ledger.Granted)
	}
	// A client that tries without waiting must find no moment between the two sessions.
	var got atomic.Bool
	ctx, stop := context.WithCancel(t.Context())
	var trying sync.WaitGroup
	client := x.db.Connect(t)
	trying.Go(func() {
		for ctx.Err() == nil {
			var free bool
			err := client.QueryRow(t.Context(), "select pg_try_advisory_xact_lock(1) or pg_try_advisory_xact_lock(-3, -4) or pg_try_advisory_xact_lock(5)").Scan(&free)
			got.CompareAndSwap(false, free || err != nil)
		}
	})
	x.leave()
	x.awaitBridges(1)
	x.arrive()
	x.awaitBridges(0)
	stop()
	if trying.Wait(); got.Load() {
		t.Error("a SQL client got in")
	}
	for _, c := range holds {
		x.wantGaps(c, 0)
		x.release(c, true, ledger.Released)
	}
	if left := value[int](t, x.watcher, `select count(*) from pg_locks where locktype = 'advisory' and classid <> 1684171883
		and database = (select oid from pg_database where datname = current_database())`); left != 0 {
		t.Errorf("%d advisory locks are left", left)
	}
}

func TestABridgeKeepsAKeyThatAClientWaitsForUntilItsHoldEnds(t *testing.T) {
	x := newCrossing(t)
	both, next := claim("both", mutex(1), mutex(2)), claim("next", mutex(1))
	x.acquire(both, ledger.Granted)
	x.acquire(next, ledger.Waiting)
	won := x.waiter(2)
	for range 2 {
		x.restart()
		// The key that nobody waits for moves each time, and the other stays on the first bridge.
		x.awaitCarried(1)
		x.awaitBridges(1)
	}
	if verdict, err := x.Admit(t.Context(), both.Ref, member.Admission{Pods: []ledger.Pod{{UID: "retry"}}, Renew: true}); err != nil || verdict != ledger.Granted {
		t.Errorf("a retry on the bridged hold got %s, %v", verdict, err)
	}
	x.wantGaps(both, 0)
	stillWaits(t, won)

	x.release(both, true, ledger.Released)
	must(t, <-won)
	x.acquireWhenWoken(next)
	x.awaitBridges(0)
}

func TestAHandoffFromABridgeBlamesNoClient(t *testing.T) {
	x := newCrossing(t)
	holder, next := claim("holder", mutex(1)), claim("next", mutex(1))
	x.acquire(holder, ledger.Granted)
	x.acquire(next, ledger.Waiting)
	x.restart()
	x.release(holder, true, ledger.Released)
	eventually(t, "the next is granted", func() bool {
		verdict, err := x.Acquire(t.Context(), next, nil)
		if must(t, err); x.Lookup(next.Ref).Blocker != "" {
			t.Fatalf("it waits for %s", x.Lookup(next.Ref).Blocker)
		}
		return verdict == ledger.Granted
	})
}

// spareHold grants a claim whose locks are on a spare connection.
func (x *crossing) spareHold(c ledger.Claim, key int64) {
	x.t.Helper()
	exec(x.t, x.watcher, "select pg_advisory_lock($1)", key)
	x.acquire(c, ledger.SQLClient)
	x.awaitQueue(key)
	exec(x.t, x.watcher, "select pg_advisory_unlock($1)", key)
	x.acquireWhenWoken(c)
}

func TestALockThatASpareWonIsBridgedToo(t *testing.T) {
	x := newCrossing(t)
	won, plain := claim("won", mutex(1)), claim("plain", mutex(2))
	x.spareHold(won, 1)
	x.acquire(plain, ledger.Granted)
	x.leave()
	x.awaitBridges(2)
	x.arrive()
	x.awaitBridges(0)
	x.wantGaps(won, 0)
	x.wantGaps(plain, 0)
	if x.isFree(1) || x.isFree(2) {
		t.Error("a held key is free")
	}
}

func TestAHundredRestartsLetNoClientIn(t *testing.T) {
	for name, route := range map[string]func(*testing.T, pgtest.Database) pgtest.Database{
		"directly": func(_ *testing.T, db pgtest.Database) pgtest.Database { return db },
		"through PgBouncer": func(t *testing.T, db pgtest.Database) pgtest.Database {
			return bouncertest.ForTest(t, db, bouncertest.Session)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := postgres.Database(t)
			x := crossingOn(t, db, route(t, db))
			// The first two last throughout. The third changes hands, with a client in between.
			writer, reader := claim("writer", mutex(1)), claim("reader", sharedMutex(2))
			x.acquire(writer, ledger.Granted)
			x.acquire(reader, ledger.Granted)
			clients := []<-chan error{x.waiter(1), x.waiter(2)}
			random := rand.New(rand.NewPCG(17, 0))
			for n := 0; n < 100; {
				turn := claim(fmt.Sprint("turn ", n), []ledger.Mutex{mutex(3), sharedMutex(3)}[random.IntN(2)])
				eventually(t, turn.Name+" is granted", func() bool {
					verdict, err := x.Acquire(t.Context(), turn, nil)
					must(t, err)
					return verdict == ledger.Granted
				})
				won := x.waiter(3)
				for last := min(100, n+1+random.IntN(8)); n < last; n++ {
					x.restart()
				}
				stillWaits(t, won)
				x.wantGaps(turn, 0)
				x.release(turn, true, ledger.Released)
				must(t, <-won)
			}
			for i, hold := range []ledger.Claim{writer, reader} {
				stillWaits(t, clients[i])
				x.wantGaps(hold, 0)
				x.release(hold, true, ledger.Released)
				must(t, <-clients[i])
			}
			x.awaitBridges(0)
		})
	}
}

func TestABridgeThatDiesIsAGap(t *testing.T) {
	const kill = "select pg_terminate_backend(pid, 10000) " + bridgeSessions
	holder := claim("holder", mutex(1), mutex(2))
	t.Run("before the next member comes", func(t *testing.T) {
		x := newCrossing(t)
		x.acquire(holder, ledger.Granted)
		x.leave()
		exec(t, x.watcher, kill)
		x.arrive()
		x.wantGaps(holder, 1)
	})
	t.Run("with one of a hold's keys", func(t *testing.T) {
		x := newCrossing(t)
		x.acquire(holder, ledger.Granted)
		won := x.waiter(1)
		x.restart()
		x.awaitCarried(1)
		exec(t, x.watcher, kill)
		must(t, <-won)
		eventually(t, "the hold has a gap, and its locks", func() bool { return x.Lookup(holder.Ref).Gaps == 1 && !x.isFree(1) && !x.isFree(2) })
		x.release(holder, true, ledger.Released)
		eventually(t, "its locks are free", func() bool { return x.isFree(1) && x.isFree(2) })
	})
	t.Run("just before the release", func(t *testing.T) {
		x := newCrossing(t)
		x.acquire(holder, ledger.Granted)
		won := x.waiter(1)
		x.restart()
		exec(t, x.watcher, kill)
		must(t, <-won)
		// A caller that has yet to see the gap must be sent back for it.
		if x.Lookup(holder.Ref).Gaps == 0 {
			_, err := x.Release(t.Context(), holder.Ref, ledger.OutcomeSucceeded)
			if _, told := x.woken.Load(holder.Ref); !told || err != nil && !errors.Is(err, ledger.ErrStalled) {
				t.Errorf("the release gave %v, and the holder was told of its gap: %t", err, told)
			}
		}
	})
	t.Run("and so is a crash after the takeover", func(t *testing.T) {
		x := newCrossing(t)
		x.acquire(holder, ledger.Granted)
		x.waiter(1)
		x.restart()
		x.awaitCarried(1)
		x.Close()
		x.arrive()
		x.wantGaps(holder, 1)
		x.awaitBridges(0)
	})
	t.Run("and so is a crash in the middle of one", func(t *testing.T) {
		x := newCrossing(t)
		x.acquire(holder, ledger.Granted)
		x.leave()
		exec(t, x.watcher, "update dblock.carried set taker = 1, asked_at = now() where key = '2'")
		x.arrive()
		x.wantGaps(holder, 1)
	})
}

func TestABridgeWaitsOnlySoLongForTheNextMember(t *testing.T) {
	x := newCrossing(t)
	holder := claim("holder", mutex(1))
	x.acquire(holder, ledger.Granted)
	won := x.waiter(1)
	must(t, x.Leave(t.Context(), 200*time.Millisecond))
	must(t, <-won)
	x.awaitBridges(0)
	x.arrive()
	x.wantGaps(holder, 1)
}

func TestABridgeOutlastsItsPatienceWhileItsMemberIsThere(t *testing.T) {
	x := newCrossing(t)
	holder := claim("holder", mutex(1))
	x.acquire(holder, ledger.Granted)
	won := x.waiter(1)
	const patience = 8 * time.Second
	must(t, x.Leave(t.Context(), patience))
	x.arrive()
	// That is also past the session's statement timeout.
	await.Poll{For: patience + time.Second}.Consistently(t, func() error { stillWaits(t, won); return nil })
	x.wantGaps(holder, 0)
}

func TestABridgeLetsGoOfAHoldThatIsOverridden(t *testing.T) {
	t.Run("by a force release, once the fence is clear", func(t *testing.T) {
		x := newCrossing(t)
		token := x.acquire(claim("holder", mutex(1)), ledger.Granted).Token
		x.acquire(claim("other", mutex(2)), ledger.Granted)
		west := join(t, x.db, "west")
		x.leave()
		fenced := x.db.Connect(t)
		exec(t, fenced, fmt.Sprintf("begin; select dblock.fence(%d)", token))
		exec(t, x.watcher, "select dblock.force_release($1)", token)
		next := claim("next", mutex(1))
		if west.acquire(next, ledger.Waiting); x.isFree(1) {
			t.Error("the key is free under a fenced transaction")
		}
		exec(t, fenced, "commit")
		if west.acquireWhenWoken(next); x.isFree(2) {
			t.Error("another hold's key is free")
		}
	})
	t.Run("by a takeover", func(t *testing.T) {
		x := newCrossing(t)
		holder, next := claim("holder", mutex(1)), claim("next", mutex(1))
		holder.TakeoverAfterSeconds = 1
		x.acquire(holder, ledger.Granted)
		west := join(t, x.db, "west")
		west.acquire(next, ledger.Waiting)
		x.leave()
		west.acquireWhenWoken(next)
		x.awaitBridges(0)
	})
}

func TestABridgeHoldsUpNoMigrationVacuumOrIndex(t *testing.T) {
	t.Parallel()
	// On a server of its own, no other test's transaction keeps a dead row.
	db := pgtest.ForTest(t, pgtest.Options{}).Database(t)
	x := crossingOn(t, db, db)
	holder := claim("holder", mutex(1))
	x.acquire(holder, ledger.Granted)
	x.leave()
	exec(t, x.watcher, "create table orders as select generate_series(1, 1000) n")
	exec(t, x.watcher, "delete from orders")
	exec(t, x.watcher, "create index concurrently on orders (n)")
	eventually(t, "a vacuum empties the table", func() bool {
		exec(t, x.watcher, "vacuum orders")
		return value[int](t, x.watcher, "select pg_relation_size('orders')") == 0
	})

	later := next("alter table dblock.carried add column if not exists more int; alter table dblock.bridges add column if not exists more int", "")
	x.cluster = joinAs(t, later, db, "east")
	x.awaitBridges(0)
	if x.wantGaps(holder, 0); x.isFree(1) {
		t.Error("the held key is free")
	}
}

// A bridge that waited for one of its tables, and kept the other, could deadlock with a migration that alters both.
func TestABridgeNeverWaitsForATable(t *testing.T) {
	x := newCrossing(t)
	holder := claim("holder", mutex(1))
	x.acquire(holder, ledger.Granted)
	x.leave()
	migration := x.db.Connect(t)
	exec(t, migration, "begin; lock table dblock.carried")
	await.Poll{For: time.Second}.Consistently(t, func() error {
		if value[bool](t, x.watcher, "select exists (select from pg_locks join pg_stat_activity using (pid) "+
			"where datname = current_database() and locktype = 'relation' and not granted)") {
			return errors.New("the bridge waits for a table")
		}
		return nil
	})
	exec(t, migration, "commit")
	x.arrive()
	x.wantGaps(holder, 0)
}

func TestBridgesAreBounded(t *testing.T) {
	x := newCrossing(t)
	nth := func(n int) ledger.Claim { return claim(fmt.Sprint(n), mutex(int64(n))) }
	for n := 1; n <= schema.MaxBridges; n++ {
		x.acquire(nth(n), ledger.Granted)
		x.waiter(int64(n))
		x.restart()
	}
	last := nth(schema.MaxBridges + 1)
	x.acquire(last, ledger.Granted)
	if err := x.Leave(t.Context(), time.Minute); err == nil {
		t.Error("one bridge too many was laid")
	}
	x.arrive()
	x.awaitBridges(schema.MaxBridges)
	x.wantGaps(nth(schema.MaxBridges), 0)
	x.wantGaps(last, 1)
}

func TestBridgesLeaveTheNextMemberAConnection(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	admin := postgres.Superuser(db.Name)
	x := crossingOn(t, admin, db)
	first, second := claim("first", mutex(1)), claim("second", mutex(2))
	x.acquire(first, ledger.Granted)
	won := startWaiting(t, admin.Connect(t), x.watcher, "select pg_advisory_xact_lock(1)")
	exec(t, x.watcher, "alter role "+db.User+" connection limit 2")
	// The server takes a moment to give a closed connection's place back.
	arrive := func() {
		x.awaitBridges(1)
		eventually(t, "only the bridge is left", func() bool {
			return value[int](t, x.watcher, "select count(*) from pg_stat_activity where usename = $1", db.User) == 1
		})
		x.arrive()
	}
	x.leave()
	arrive()
	x.acquire(second, ledger.Granted)
	if err := x.Leave(t.Context(), time.Minute); err == nil {
		t.Error("a bridge took the last connection")
	}
	arrive()
	x.wantGaps(first, 0)
	x.wantGaps(second, 1)
	x.release(first, true, ledger.Released)
	must(t, <-won)
}

func TestABequestLastsUntilTheNextArrivalOrLoss(t *testing.T) {
	t.Parallel()
	server := pgtest.ForTest(t, pgtest.Options{})
	db := server.Database(t)
	east := join(t, db, "east")
	for _, step := range []struct {
		name     string
		bequeath bool
		between  func() error
		want     int64
	}{
		{"an orderly exit", true, func() error { return nil }, 7},
		{"a crash after that", false, func() error { return nil }, 0},
		{"a restart of the server", true, func() error { return errors.Join(server.Stop(), server.Start()) }, 0},
	} {
		if step.bequeath {
			must(t, east.Bequeath(t.Context(), 7))
		}
		east.Close()
		must(t, step.between())
		if east = join(t, db, "east"); east.Bequeathed() != step.want {
			t.Errorf("after %s, the term is %d, want %d", step.name, east.Bequeathed(), step.want)
		}
	}
}
