package pglock_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/pglock"
)

func TestManyLocksShareOneConnection(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	session, client := connect(t, db), db.Connect(t)
	for n := range int64(200) {
		mustLock(t, session, exclusive(n))
	}
	if got := value[string](t, client, "select count(*) || ' on ' || count(distinct pid) from "+advisoryLocks); got != "200 on 1" {
		t.Errorf("locks: %s", got)
	}
	session.Close()
	if left := value[int](t, client, "select count(*) from "+advisoryLocks); left != 0 {
		t.Errorf("%d locks outlast Close", left)
	}
	if _, err := session.TryLock(t.Context(), pglock.BigintKey(1)); !errors.Is(err, pglock.ErrClosed) {
		t.Errorf("TryLock after Close: %v", err)
	}
}

func TestPlainClientsAreExcludedBothWays(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	session, client := connect(t, db), db.Connect(t)
	for args, key := range map[string]pglock.Key{
		"-7624655707722256935":         pglock.NamedKey("default", "orders"),
		"7, -42":                       pglock.PairKey(7, -42),
		"-2147483648, 0":               pglock.PairKey(math.MinInt32, 0),
		"'-9223372036854775808'::int8": pglock.BigintKey(math.MinInt64),
	} {
		exec(t, client, "select pg_advisory_lock("+args+")")
		if _, err := session.TryLock(t.Context(), key); !errors.Is(err, pglock.ErrBusy) {
			t.Fatalf("TryLock(%s) under a client: %v", key, err)
		}
		won := make(chan *pglock.Lock)
		go func() {
			lock, _ := session.Lock(bounded(t), key)
			won <- lock
		}()
		awaitSQL(t, client, "select exists (select from "+advisoryLocks+" and not granted)")
		exec(t, client, "select pg_advisory_unlock_all()")
		lock := <-won
		if lock == nil || value[bool](t, client, "select pg_try_advisory_lock("+args+")") {
			t.Fatalf("key %s: the waiter did not shut the client out", key)
		}
		mustUnlock(t, lock)
		if !value[bool](t, client, "select pg_try_advisory_xact_lock("+args+")") {
			t.Fatalf("key %s is still held after Unlock", key)
		}
	}
}

// Users of one session and of another take random sets of locks. Each counts who
// else is inside.
func TestUsersExcludeEachOther(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	sessions := []*pglock.Session{connect(t, db), connect(t, db)}
	const writer = 1000
	var inside [3]atomic.Int32
	var sharedTogether atomic.Bool
	var users sync.WaitGroup
	for user := range 8 {
		random := rand.New(rand.NewPCG(1, uint64(user)))
		users.Go(func() {
			for range 25 {
				keys, asShared := random.Perm(len(inside))[:1+random.IntN(2)], random.IntN(3) > 0
				var wants []pglock.Want
				for _, key := range keys {
					wants = append(wants, pglock.Want{Key: pglock.BigintKey(int64(key)), Shared: asShared})
				}
				lock, err := sessions[user%2].LockAll(t.Context(), wants...)
				if err != nil {
					t.Error(err)
					return
				}
				weight := int32(writer)
				if asShared {
					weight = 1
				}
				for _, key := range keys {
					if now := inside[key].Add(weight); now > writer {
						t.Errorf("key %d has an exclusive holder and another", key)
					} else if now > 1 && asShared {
						sharedTogether.Store(true)
					}
				}
				time.Sleep(2 * time.Millisecond)
				for _, key := range keys {
					inside[key].Add(-weight)
				}
				if err := lock.Unlock(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	users.Wait()
	if !sharedTogether.Load() {
		t.Error("shared holders never overlapped")
	}
	awaitSQL(t, db.Connect(t), "select count(*) = 0 from "+advisoryLocks)
}

func TestSeveralLocksAreAllOrNothing(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	session, client := connect(t, db), db.Connect(t)
	exec(t, client, "select pg_advisory_lock(2)")
	if _, err := session.TryLockAll(t.Context(), exclusive(1), exclusive(2), exclusive(3)); !errors.Is(err, pglock.ErrBusy) {
		t.Fatal(err)
	}
	if held := value[int](t, client, "select count(*) from "+advisoryLocks); held != 1 {
		t.Errorf("%d locks are held, want only the client's", held)
	}
	// A key named twice is taken once, in the stricter mode.
	lock := mustLock(t, session, shared(1), exclusive(1))
	if value[bool](t, client, "select pg_try_advisory_xact_lock_shared(1)") {
		t.Error("the lock is only shared")
	}
	mustUnlock(t, lock)
}

func TestTryLockEachTakesWholeSetsOnce(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	session, client := connect(t, db), db.Connect(t)
	exec(t, client, "select pg_advisory_lock(2)")
	earlier := mustLock(t, session, shared(3))
	sets := [][]pglock.Want{
		{exclusive(1), exclusive(2)}, // the client has one
		{shared(3), shared(4)},
		{shared(4), {Key: pglock.PairKey(5, -5)}},
		{exclusive(4)}, // the two before have it
	}
	for n := range int64(600) {
		sets = append(sets, []pglock.Want{exclusive(100 + n)})
	}
	locks, err := session.TryLockEach(t.Context(), sets...)
	if err != nil || len(locks) != len(sets) {
		t.Fatal(len(locks), err)
	}
	for i, lock := range locks {
		if busy := i == 0 || i == 3; busy != (lock == nil) {
			t.Errorf("set %d has the lock %v", i, lock)
		}
	}
	const ours = "select count(*) from " + advisoryLocks + " and pid <> pg_backend_pid()"
	if held := value[int](t, client, ours); held != 603 {
		t.Errorf("%d locks are held, want 603", held)
	}
	mustUnlock(t, locks[1])
	if value[bool](t, client, "select pg_try_advisory_xact_lock(3) or pg_try_advisory_xact_lock(4)") {
		t.Error("a shared lock went with its first user")
	}
	for _, lock := range append(locks, earlier) {
		if lock != nil {
			mustUnlock(t, lock)
		}
	}
	if left := value[int](t, client, ours); left != 0 {
		t.Errorf("%d locks outlast their users", left)
	}
	mustUnlock(t, mustLock(t, session, exclusive(1), exclusive(4)))
}

func TestTryLockEachHoldsNothingAfterAnError(t *testing.T) {
	t.Parallel()
	server := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"max_locks_per_transaction": "10", "max_connections": "12"}})
	db := server.Database(t)
	session := connect(t, db)
	// Far more than that lock table has room for.
	sets := make([][]pglock.Want, 50000)
	for n := range sets {
		sets[n] = []pglock.Want{exclusive(int64(n))}
	}
	if locks, err := session.TryLockEach(t.Context(), sets...); !errors.Is(err, pglock.ErrLost) || locks != nil {
		t.Fatalf("got %d locks and %v, want none and ErrLost", len(locks), err)
	}
	if session.Context().Err() == nil {
		t.Error("the session goes on")
	}
	session.Close()
	awaitSQL(t, db.Connect(t), "select count(*) = 0 from "+advisoryLocks)
}

func TestRoleDefaultsAreOverridden(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	client := db.Connect(t)
	exec(t, client, `alter role current_user set synchronous_commit = off;
		alter role current_user set default_transaction_isolation = serializable;
		alter role current_user set idle_session_timeout = '1h';
		alter role current_user set transaction_timeout = '1h'`)
	var got string
	err := connect(t, db).Do(t.Context(), func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `select concat_ws(', ', current_setting('synchronous_commit'),
			current_setting('transaction_isolation'), current_setting('idle_session_timeout'), current_setting('transaction_timeout'))`).Scan(&got)
	})
	if want := "on, read committed, 15s, 0"; err != nil || got != want {
		t.Errorf("settings: %q, %v; want %q", got, err, want)
	}
}

func TestWaitingLetsCreateIndexConcurrentlyFinish(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	session, client := connect(t, db), db.Connect(t)
	exec(t, client, "create table t as select generate_series(1, 1000) n; select pg_advisory_lock(1)")
	won := make(chan error)
	go func() {
		_, err := session.Lock(bounded(t), pglock.BigintKey(1))
		won <- err
	}()
	for i := range 3 {
		awaitSQL(t, client, "select exists (select from "+advisoryLocks+" and not granted)")
		exec(t, client, fmt.Sprintf("create index concurrently i%d on t (n)", i))
	}
	exec(t, client, "select pg_advisory_unlock(1)")
	if err := <-won; err != nil {
		t.Fatal(err)
	}
}

// A spare that has won once must not take that for the answer to its next wait.
func TestAReusedSpareWaitsAfresh(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	session, client := connect(t, db), db.Connect(t)
	const waiting = "select exists (select from " + advisoryLocks + " and not granted)"
	for _, round := range []struct {
		key int64
		// slow outlasts a slice of waiting.
		slow bool
	}{{1, false}, {1, false}, {2, true}, {2, false}, {2, true}} {
		exec(t, client, "select pg_advisory_lock($1)", round.key)
		won := make(chan *pglock.Lock, 1)
		go func() {
			lock, _ := session.Lock(bounded(t), pglock.BigintKey(round.key))
			won <- lock
		}()
		awaitSQL(t, client, waiting)
		if round.slow {
			time.Sleep(time.Second)
		}
		if len(won) > 0 {
			t.Fatalf("%+v: Lock returned while a client held the key", round)
		}
		exec(t, client, "select pg_advisory_unlock_all()")
		lock := <-won
		if lock == nil || value[bool](t, client, "select pg_try_advisory_xact_lock($1)", round.key) {
			t.Fatalf("%+v: the waiter did not shut the client out", round)
		}
		mustUnlock(t, lock)
		if left := value[int](t, client, "select count(*) from "+advisoryLocks+" and granted"); left != 0 {
			t.Fatalf("%+v: %d locks outlast Unlock", round, left)
		}
	}
	awaitSQL(t, client, "select count(*) = 1 from pg_stat_activity where datname = current_database() and application_name = 'dblock'")
}

func TestASpareKeepsItsLockWhileIdle(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	session, client := connect(t, db), db.Connect(t)
	exec(t, client, "select pg_advisory_lock(1)")
	won := make(chan *pglock.Lock)
	go func() {
		lock, _ := session.Lock(bounded(t), pglock.BigintKey(1))
		won <- lock
	}()
	awaitSQL(t, client, "select exists (select from "+advisoryLocks+" and not granted)")
	exec(t, client, "select pg_advisory_unlock(1)")
	lock := <-won
	// A heartbeat comes when a spare with no lock would have ended.
	awaitSQL(t, client, "select exists (select from pg_stat_activity where query like '%ping' and pid in (select pid from "+advisoryLocks+"))")
	mustUnlock(t, lock)
}

func TestErrorsHideThePassword(t *testing.T) {
	for _, connString := range []string{
		"postgres://app:hun/ter2@127.0.0.1/db", "postgres://app:12/ter2@127.0.0.1/db", "postgres://app:hun@ter2@127.0.0.1/db",
		"postgres://app:hun%ter2@127.0.0.1/db", "host=127.0.0.1 password=hun ter2 x",
	} {
		if _, err := pglock.ParseConfig(connString); err == nil || strings.Contains(err.Error(), "ter2") {
			t.Errorf("%s: %v", connString, err)
		}
	}
}

func TestAWaitOutlastsARolesTransactionTimeout(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	client := db.Connect(t)
	exec(t, client, "alter role current_user set transaction_timeout = '500ms'; select pg_advisory_lock(1)")
	session, won := connect(t, db), make(chan error)
	go func() {
		_, err := session.Lock(bounded(t), pglock.BigintKey(1))
		won <- err
	}()
	awaitSQL(t, client, "select count(*) = 1 from "+advisoryLocks+" and not granted")
	exec(t, client, "create table spare as select pid from "+advisoryLocks+" and not granted")
	time.Sleep(2 * time.Second)
	exec(t, client, "select pg_advisory_unlock(1)")
	if err := <-won; err != nil {
		t.Fatal(err)
	}
	awaitSQL(t, client, "select exists (select from pg_stat_activity join spare using (pid))")
}

func TestADetachedStatementOutlastsARolesTransactionTimeout(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	client := db.Connect(t)
	exec(t, client, "alter role current_user set transaction_timeout = '500ms'; create table done ()")
	const slow = "do $$ begin raise info 'under way'; perform pg_sleep(1); insert into done default values; commit; end $$"
	if err := connect(t, db).Detach(t.Context(), slow); err != nil {
		t.Fatal(err)
	}
	awaitSQL(t, client, "select exists (select from done)")
}
