package mylock_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"dblock.dev/dblock/hack/testenv/await"
	"dblock.dev/dblock/hack/testenv/mytest"
	"dblock.dev/dblock/hack/testenv/proc"
	"dblock.dev/dblock/hack/testenv/programs"
	"dblock.dev/dblock/mylock"
)

func wantRefusal(t *testing.T, db mytest.Database, want error) {
	t.Helper()
	if _, err := mylock.Connect(t.Context(), db.URL()); !errors.Is(err, want) {
		t.Errorf("Connect: got %v, want %v", err, want)
	}
	if err := mylock.WithLock(t.Context(), db.Open(t), "k", nothing); !errors.Is(err, want) {
		t.Errorf("WithLock: got %v, want %v", err, want)
	}
}

func TestAServersOwnSettings(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor mytest.Flavor) {
		server := mytest.ForTest(t, flavor, "--loose-max-execution-time=200", "--loose-max-statement-time=0.2",
			"--init-connect=set names latin1", "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES")
		db, admin := server.Database(t), server.Admin().Connect(t)

		// A limit on statements must not cost a waiter its place, nor a character set change a name.
		session := connect(t, db)
		number(t, admin, "select get_lock('é', 0)")
		var lock *mylock.Lock
		var waiter errgroup.Group
		waiter.Go(func() (err error) { lock, err = session.Lock(t.Context(), "é"); return err })
		awaitWaiter(t, admin)
		const waiting = "select ifnull(max(id), 0) from information_schema.processlist where state = 'User lock'"
		before := number(t, admin, waiting)
		if time.Sleep(time.Second); number(t, admin, waiting) != before {
			t.Error("the wait began again")
		}
		number(t, admin, "select release_lock('é')")
		must(t, waiter.Wait())

		// A failover demotes a primary under its connections.
		trying := connect(t, db)
		yielding, err := connect(t, db).TryLock(t.Context(), "yielded")
		must(t, err)
		must(t, server.Admin().Exec(t.Context(), "set global read_only = on"))
		// Each statement must see that for itself, since a heartbeat has hardly had the time.
		if _, err := trying.TryLock(t.Context(), "tried"); !errors.Is(err, mylock.ErrStandby) {
			t.Errorf("a try on a demoted server gave %v", err)
		}
		if _, err := yielding.Yield(); !errors.Is(err, mylock.ErrStandby) {
			t.Errorf("a yield on a demoted server gave %v", err)
		}
		wantRefusal(t, db, mylock.ErrStandby)
		await.Eventually(t, func() error {
			if cause := context.Cause(lock.Context()); !errors.Is(cause, mylock.ErrStandby) || !errors.Is(cause, mylock.ErrLost) {
				return errors.Join(errors.New("the lock goes on"), cause)
			}
			return nil
		})
	})
}

func TestAGaleraNodeIsRefused(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("it needs MariaDB")
	}
	galera, _, err := programs.Unpack("galera-4")
	must(t, err)
	port, err := proc.ReservePort()
	must(t, err)
	t.Cleanup(port.Release)
	server := mytest.ForTest(t, mytest.MariaDB, "--wsrep-on", "--wsrep-provider="+filepath.Join(galera, "usr", "lib", "libgalera_smm.so"),
		"--wsrep-cluster-address=gcomm://", "--wsrep-node-address=127.0.0.1", "--binlog-format=row",
		"--wsrep-provider-options=gcache.size=4M;gmcast.listen_addr=tcp://"+port.Addr())
	wantRefusal(t, server.Database(t), mylock.ErrMultiPrimary)
}

func TestAMemberOfAMultiPrimaryGroupIsRefused(t *testing.T) {
	t.Parallel()
	server := mytest.ForTest(t, mytest.MySQL, "--plugin-load=group_replication.so", "--group-replication-start-on-boot=off",
		"--group-replication-group-name=aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa")
	db := server.Database(t)
	connect(t, db)
	must(t, server.Admin().Exec(t.Context(), "set global group_replication_single_primary_mode = off"))
	wantRefusal(t, db, mylock.ErrMultiPrimary)
}

// No TiDB is packaged for the tests to install, so a MariaDB reports its version.
func TestAServerThatSaysItIsTiDBIsRefused(t *testing.T) {
	t.Parallel()
	server := mytest.ForTest(t, mytest.MariaDB, "--version=8.0.11-TiDB-v8.5.1")
	wantRefusal(t, server.Database(t), mylock.ErrTiDB)
}

func TestAPoolerThatSwapsConnectionsIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor mytest.Flavor) {
		server := servers.Of(t, flavor)
		db := server.Database(t)
		must(t, server.Admin().Exec(t.Context(), "alter user "+db.User+" identified by ''"))
		db.Password = ""
		pooler, key := mytest.NewPooler(t, db.Addr()), mylock.Key(db.Name)

		session := connect(t, db.Via(pooler.Addr))
		held := tryLock(t, session, key)
		pooler.Swap()
		if _, err := session.TryLock(t.Context(), key+"-2"); !errors.Is(err, mylock.ErrPooled) || !errors.Is(held.Unlock(), mylock.ErrLost) {
			t.Errorf("TryLock: %v; Unlock: %v", err, held.Unlock())
		}

		client := db.Connect(t)
		number(t, client, "select get_lock(?, 60)", db.Name)
		var user errgroup.Group
		user.Go(func() error { return mylock.WithLock(t.Context(), db.Via(pooler.Addr).Open(t), key, nothing) })
		awaitWaiter(t, client)
		pooler.Swap()
		if number(t, client, "select release_lock(?)", db.Name); !errors.Is(user.Wait(), mylock.ErrPooled) {
			t.Errorf("WithLock: %v", user.Wait())
		}
	})
}

func TestAGreetingThatIsCutShortIsAnError(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Write([]byte{3, 0, 0, 0, 10, '8', 0})
		}
	}()
	if _, err := mylock.Connect(t.Context(), "mysql://app@"+listener.Addr().String()); err == nil {
		t.Error("it connected")
	}
}
