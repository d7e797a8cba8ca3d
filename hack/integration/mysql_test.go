package integration

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/mytest"
	"dblock.dev/dblock/hack/testenv/relay"
)

// shop is the Secret of a test's MySQL server.
const shop = "shop-mysql"

// mysqlEnv is an env with a MySQL database too. Its named lock has that database's name, since the server is shared.
type mysqlEnv struct {
	*env
	server *mytest.Server
	my     mytest.Database
	// client is an application's connection, and observer the test's own.
	client, observer *sql.Conn
}

func (e *env) onMySQL(server *mytest.Server) *mysqlEnv {
	my := server.Database(e.T)
	e.controller.MustNotLog(my.Password)
	e.create(newSecret(shop, keys{"uri": my.URL() + "\n"}))
	return &mysqlEnv{env: e, server: server, my: my, client: my.Connect(e.T), observer: my.Connect(e.T)}
}

func setupMySQL(t *testing.T) *mysqlEnv { return setup(t).onMySQL(mysqls.Of(t, mytest.MySQL)) }

func named(mutex, secret, name string) v1alpha1.Mutex {
	return v1alpha1.Mutex{Name: mutex, MySQL: &v1alpha1.MySQLLock{SecretRef: v1alpha1.LocalRef{Name: secret}, Name: name}}
}

// lock lets its holders run on through a gap, so that the tests can see what follows.
func (e *mysqlEnv) lock() *v1alpha1.DBLock {
	return withPolicy(lockOn(orders, named(orders, shop, e.my.Name)), continues)
}

func (e *mysqlEnv) ask(conn *sql.Conn, query string, args ...any) (answer int64) {
	e.Helper()
	e.must(conn.QueryRowContext(e.Context(), query, args...).Scan(&answer))
	return answer
}

// holderOf is the id of the connection that has a lock, or zero.
func (e *mysqlEnv) holderOf(name string) int64 {
	return e.ask(e.observer, "select ifnull(is_used_lock(?), 0)", name)
}

func (e *mysqlEnv) awaitTaken(name string, want bool) {
	e.Helper()
	e.eventually(func() error {
		if holder := e.holderOf(name); (holder != 0) != want {
			return fmt.Errorf("the MySQL lock %s has the holder %d", name, holder)
		}
		return nil
	})
}

// clientTakes returns how status must name the client.
func (e *mysqlEnv) clientTakes(name string) string {
	e.Helper()
	if e.ask(e.client, "select get_lock(?, 60)", name) != 1 {
		e.Fatalf("the client did not get %s", name)
	}
	return fmt.Sprintf("connection %d (%s@", e.ask(e.client, "select connection_id()"), e.my.User)
}

func (e *mysqlEnv) clientFrees() { e.ask(e.client, "select release_all_locks()") }

// clientQueues returns a function that waits until the client has the lock.
func (e *mysqlEnv) clientQueues() (wait func()) {
	wait = e.background(func(ctx context.Context) error {
		_, err := e.client.ExecContext(ctx, "do get_lock(?, 120)", e.my.Name)
		return err
	})
	e.eventually(func() error {
		if e.ask(e.observer, "select count(*) from information_schema.processlist where state = 'User lock'") == 0 {
			return sql.ErrNoRows
		}
		return nil
	})
	return wait
}

func TestAJobAndAMySQLClientExcludeEachOther(t *testing.T) {
	t.Parallel()
	for _, flavor := range mytest.Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			e := setup(t).onMySQL(mysqls.Of(t, flavor))
			client := e.clientTakes(e.my.Name)
			e.create(e.lock(), newJob("backup", orders))
			e.wantMention(e.awaitPodReason(e.awaitPods("backup", 1)[0].Name, v1alpha1.ReasonWaitingForSQL).Message, client)
			e.awaitRemark(orders, "SQL client "+client)
			e.wantMention(e.awaitPlugin(client, "why", "job/backup").printed(), "show full processlist")
			e.enqueue(newJob("next", orders))
			e.enqueue(newJob("last", orders))
			e.wantNoStart("job/backup")

			e.clientFrees()
			run := e.awaitStart("job/backup")
			if e.ask(e.client, "select get_lock(?, 0)", e.my.Name) != 0 {
				t.Fatal("the client got in under the holder")
			}
			// A client that waits gets its turn between two Jobs.
			got := e.clientQueues()
			e.exit(run, 0)
			got()
			e.wantNoStart("job/next")
			e.clientFrees()

			e.exit(e.awaitStart("job/next"), 0)
			run = e.awaitStart("job/last")
			if e.wantNoGap(); e.holderOf(e.my.Name) == 0 {
				t.Error("the handoff lost the lock")
			}
			e.exit(run, 0)
			e.awaitTaken(e.my.Name, false)
		})
	}
}

func TestBusyMySQLClientsStarveNoJob(t *testing.T) {
	e := setupMySQL(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	e.must(e.my.Exec(ctx, "create table payments (n int)"))
	for range 4 {
		conn := e.my.Connect(t)
		go func() {
			for ctx.Err() == nil {
				for _, statement := range []string{"do get_lock(database(), 120)", "do sleep(0.4)", "insert into payments values (1)", "do release_all_locks()"} {
					_, _ = conn.ExecContext(ctx, statement)
				}
			}
		}()
	}
	e.awaitTaken(e.my.Name, true)
	e.create(e.lock(), newJob("audit", orders))
	e.awaitStart("job/audit")
	before := e.ask(e.observer, "select count(*) from payments")
	e.consistently(func() error {
		if now := e.ask(e.observer, "select count(*) from payments"); now != before {
			return fmt.Errorf("clients wrote %d rows under the holder", now-before)
		}
		return nil
	})
}

func TestTwoLocksOnOneMySQLNameTakeTurnsWithoutMySQL(t *testing.T) {
	east, west := setupTwo(t)
	e := east.onMySQL(mysqls.Of(t, mytest.MySQL))
	for _, site := range []*env{east, west} {
		site.create(newSecret("other", keys{"dsn": e.my.DSN()}), lockOn("reports", named("reports", "other", strings.ToUpper(e.my.Name)+"-{id}")))
	}
	e.create(withPolicy(lockOn(orders, named(orders, shop, e.my.Name+"-{id}")), continues), newJob("first", orders, withID("a")))
	first := e.awaitStart("job/first")
	e.create(newJob("next", "reports", withID("A")))
	e.awaitPodReason(e.awaitPods("next", 1)[0].Name, v1alpha1.ReasonWaiting)
	west.enqueue(newJob("far", "reports", withID("a")))

	e.must(e.my.Exec(t.Context(), fmt.Sprint("kill ", e.holderOf(e.my.Name+"-a"))))
	e.awaitHolding(first, v1alpha1.ReasonSessionLost)
	next := e.handOver(first, 0)
	west.wantNoStart("job/far")
	e.exit(next, 0)
	west.awaitStart("job/far")
	e.awaitTaken(e.my.Name+"-a", true)
}

func TestOneClaimOnSeveralMySQLLocks(t *testing.T) {
	e := setupMySQL(t)
	shard := mysqls.Of(t, mytest.MariaDB).Database(t)
	name, second := e.my.Name, e.my.Name+"-2"
	// The Secret twin leads to the same server, and shard to another.
	e.create(newSecret("twin", keys{"uri": e.my.URL()}), newSecret("shard", keys{"uri": shard.URL()}),
		lockOn(orders, named("a", shop, name), named("b", shop, name), named("c", "twin", name), named("d", "shard", name), named("e", shop, second)))
	e.clientTakes(second)
	e.create(newJob("work", orders))
	e.awaitPodReason(e.awaitPods("work", 1)[0].Name, v1alpha1.ReasonWaitingForSQL)
	// The client needs both, and the waiter must not keep one from it for ever.
	e.clientTakes(name)
	e.clientFrees()

	run := e.awaitStart("job/work")
	if e.holderOf(name) == 0 || e.holderOf(second) == 0 || e.ask(shard.Connect(t), "select is_free_lock(?)", name) != 0 {
		t.Error("the holder lacks a lock")
	}
	e.exit(run, 0)
	e.awaitTaken(name, false)
	e.awaitTaken(second, false)
}

func TestAWaiterLeavesAFreeMySQLLockToClients(t *testing.T) {
	e := setupMySQL(t)
	busy, free := e.my.Name, e.my.Name+"-2"
	e.clientTakes(busy)
	e.create(lockOn(orders, named("a", shop, free), named("b", shop, busy)), newJob("work", orders))
	e.awaitPodReason(e.awaitPods("work", 1)[0].Name, v1alpha1.ReasonWaitingForSQL)
	e.awaitTaken(free, false)
	e.consistently(func() error {
		if holder := e.holderOf(free); holder != 0 {
			return fmt.Errorf("connection %d took it again", holder)
		}
		return nil
	})
	e.clientFrees()
	e.awaitStart("job/work")
	e.awaitTaken(free, true)
}

// No ledger key orders two namespaces, and each may win one of the two locks.
func TestTwoNamespacesThatWantTheSameTwoMySQLLocksBothGetThem(t *testing.T) {
	north, south := setupTenants(t)
	e, link := north.onMySQL(mysqls.Of(t, mytest.MySQL)), relay.NewLink()
	t.Cleanup(link.Close)
	link.Delay = 10 * time.Millisecond
	address, err := link.TCP(e.my.Addr())
	e.must(err)
	names := []string{e.my.Name, e.my.Name + "-2"}
	for i, site := range []*env{north, south} {
		e.clientTakes(names[i])
		site.create(newSecret("far", keys{"uri": e.my.Via(address).URL()}),
			lockOn("both", named("a", "far", names[i]), named("b", "far", names[1-i])), newPod("work", "both", brief))
		site.awaitPodReason("work", v1alpha1.ReasonWaitingForSQL)
	}
	e.clientFrees()
	north.awaitStart("pod/work")
	south.awaitStart("pod/work")
}

func TestPoliciesApplyToAMySQLLock(t *testing.T) {
	e := setupMySQL(t)
	skipping, replacing := withPolicy(e.lock(), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip}), withPolicy(e.lock(), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusyReplace})
	skipping.Name = "skipping"
	e.clientTakes(e.my.Name)
	e.create(skipping, replacing, newJob("skipped", "skipping"))
	e.awaitVerdict("skipped", batchv1.JobComplete, v1alpha1.ReasonSkipped)

	e.clientFrees()
	e.create(newJob("old", orders))
	old := e.awaitStart("job/old")
	time.Sleep(time.Second) // creation times are whole seconds
	e.create(newJob("new", orders))
	e.awaitStop(old)
	e.exit(e.awaitStart("job/new"), 0)
	e.awaitTaken(e.my.Name, false)

	e.create(newJob("free", "skipping"))
	e.awaitStart("job/free")
}

func TestAWaiterThatLeavesLeavesMySQLsQueue(t *testing.T) {
	e := setupMySQL(t)
	e.clientTakes(e.my.Name)
	request := newRequest("deploy")
	request.Spec.Mutexes = e.lock().Spec.Mutexes
	e.create(request)
	e.awaitNotReady("deploy", v1alpha1.ReasonWaitingForSQL)
	e.delete(request)
	e.awaitGone(request)
	e.eventually(func() error {
		if n := e.ask(e.observer, "select count(*) from information_schema.processlist where state = 'User lock'"); n > 0 {
			return fmt.Errorf("%d connections still wait", n)
		}
		return nil
	})
}

func TestAnIDThatMakesAMySQLNameTooLong(t *testing.T) {
	e := setupMySQL(t)
	e.create(lockOn(orders, named(orders, shop, e.my.Name+"-{id}")), newPod("long", orders, withID(strings.Repeat("x", 60))), newPod("none", orders))
	e.wantMention(e.awaitPodReason("long", v1alpha1.ReasonInvalidAnnotation).Message, "1 to 64 characters")
	e.awaitPodReason("none", v1alpha1.ReasonInvalidAnnotation)
	e.create(newPod("work", orders, withID("'); --")))
	e.awaitStart("pod/work")
	e.awaitTaken(e.my.Name+"-'); --", true)
}
