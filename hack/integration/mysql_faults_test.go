package integration

import (
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/certs"
	"dblock.dev/dblock/hack/testenv/mytest"
	"dblock.dev/dblock/hack/testenv/relay"
)

func (e *mysqlEnv) killHolder() {
	e.must(e.my.Exec(e.Context(), fmt.Sprint("kill ", e.holderOf(e.my.Name))))
}

func TestAMySQLClientThatGotInDuringAGapIsNamed(t *testing.T) {
	e := setupMySQL(t)
	retried := newJob("backup", orders)
	retried.Spec.BackoffLimit = new(int32(1))
	e.create(e.lock(), retried)
	run := e.awaitStart("job/backup")
	got := e.clientQueues()
	e.killHolder()
	got()
	client := e.clientTakes(e.my.Name)
	e.awaitHolding(run, v1alpha1.ReasonSessionLost)
	e.awaitHoldersNote(orders, client)
	e.wantRunning(run)

	// The Job keeps its turn, and its retry waits for the client.
	e.exit(run, 1)
	for _, pod := range e.awaitPods("backup", 2) {
		if pod.Name != run.Pod {
			e.wantMention(e.awaitPodReason(pod.Name, v1alpha1.ReasonWaitingForSQL).Message, client)
		}
	}
	if len(e.runs("job/backup")) > 1 {
		t.Fatal("the retry started beside the client")
	}
	e.clientFrees()
	if retry := e.awaitRuns("job/backup", 2)[1]; retry.Token != run.Token || e.holderOf(e.my.Name) == 0 {
		t.Errorf("the retry is %s, and the lock's holder %d", retry, e.holderOf(e.my.Name))
	}
	e.awaitHoldersNote(orders, "gaps: 1")
}

func TestByDefaultAMySQLGapStopsItsHolder(t *testing.T) {
	e := setupMySQL(t)
	e.create(withPolicy(e.lock(), v1alpha1.Policy{}), newJob("backup", orders))
	run := e.awaitStart("job/backup")
	e.killHolder()
	e.awaitStop(run)
	e.awaitVerdict("backup", batchv1.JobFailed, v1alpha1.ReasonSessionLost)
	e.awaitTaken(e.my.Name, false)
}

func TestAMySQLGapJustBeforeTheReleaseIsReported(t *testing.T) {
	e := setupMySQL(t)
	link := e.newLink()
	address, err := link.TCP(e.my.Addr())
	e.must(err)
	e.repoint(shop, e.my.Via(address).URL())
	e.create(e.lock(), newJob("backup", orders))
	run := e.awaitStart("job/backup")
	// Nothing but the release can find this out in time.
	link.Stall(relay.Received)
	e.killHolder()
	e.exit(run, 0)
	e.awaitEvent("backup", v1alpha1.ReasonSessionLost)
	e.awaitLedger(e.db)
}

func TestAMySQLLockOutlastsTheLedgersSessionButNotTheController(t *testing.T) {
	t.Parallel()
	plain := newEnv(t)
	plain.startController(plain.replicaOptions("only"))
	e := plain.onMySQL(mysqls.Of(t, mytest.MySQL))
	e.create(e.lock(), newJob("backup", orders))
	run := e.awaitStart("job/backup")

	e.must(e.controller.Stop())
	e.awaitTaken(e.my.Name, false)
	e.must(e.controller.Start())
	e.awaitHolding(run, v1alpha1.ReasonSessionLost)
	e.awaitHoldersNote(orders, "gaps: 1")
	e.awaitTaken(e.my.Name, true)

	before := e.holderOf(e.my.Name)
	e.rejoin(func() error { e.dropSessions(e.db); return nil })
	if e.awaitHoldersNote(orders, "gaps: 2"); e.holderOf(e.my.Name) != before {
		t.Error("the MySQL lock went with the ledger's session")
	}
}

func TestAFrozenControllersMySQLSessionEnds(t *testing.T) {
	e := setupMySQL(t)
	e.create(e.lock(), newJob("backup", orders))
	run := e.awaitStart("job/backup")
	e.must(e.controller.Signal(syscall.SIGSTOP))
	e.clientTakes(e.my.Name)
	e.must(e.controller.Signal(syscall.SIGCONT))
	e.awaitHolding(run, v1alpha1.ReasonSessionLost)
}

func TestAMySQLOutageHoldsUpOnlyThoseThatNeedIt(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*mysqlEnv, *relay.Link) (mend func()){
		"Crashed": func(e *mysqlEnv, _ *relay.Link) func() {
			e.must(e.server.Crash())
			return func() { e.must(e.server.Start()) }
		},
		"Silent": func(_ *mysqlEnv, link *relay.Link) func() { return link.Stall(relay.Sent, relay.Received).End },
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t).onMySQL(mytest.ForTest(t, mytest.MariaDB))
			link := e.newLink()
			address, err := link.TCP(e.my.Addr())
			e.must(err)
			e.repoint(shop, e.my.Via(address).URL())
			e.create(e.lock(), newLock("plain", orders), newJob("first", orders))
			first := e.awaitStart("job/first")
			e.enqueue(newJob("second", orders))
			e.enqueue(newJob("third", orders))
			e.enqueue(newJob("next", "plain"))

			mend := fail(e, link)
			next := e.handOver(first, 0)
			e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonDatabaseUnreachable), address)
			e.awaitPodReason(e.awaitPods("third", 1)[0].Name, v1alpha1.ReasonDatabaseUnreachable)
			e.create(newJob("fourth", orders))
			e.awaitPodReason(e.awaitPods("fourth", 1)[0].Name, v1alpha1.ReasonDatabaseUnreachable)

			mend()
			e.awaitQueue(orders, "job/next", "job/second", "job/third", "job/fourth")
			e.exit(next, 0)
			e.awaitStart("job/second")
		})
	}
}

func TestAMySQLSecretIsPutRightStepByStep(t *testing.T) {
	e := setup(t)
	server := mytest.ForTest(t, mytest.MariaDB, "--read-only")
	my := server.Database(t)
	stranger, err := certs.UnrelatedCA()
	e.must(err)
	e.controller.MustNotLog(my.Password)
	e.create(lockOn(orders, named(orders, shop, "")), newPod("work", orders))
	e.wantMention(e.wantBlocked(v1alpha1.ReasonSecretNotFound), shop)

	secret := newSecret(shop, keys{"username": my.User, "password": `"` + my.Password + `"`, "database": "misspelt", "ca.crt": string(stranger)})
	e.create(secret)
	for _, step := range []struct {
		reason, mention string
		cure            keys
	}{
		{v1alpha1.ReasonSecretInvalid, "host", keys{"host": my.Addr()}},
		{v1alpha1.ReasonDatabaseUnreachable, "certificate", keys{"ca.crt": string(server.CA), "ssl-mode": "VERIFY_IDENTITY"}},
		{v1alpha1.ReasonAuthenticationFailed, "quotes", keys{"password": my.Password + "\n"}},
		{v1alpha1.ReasonDatabaseRefused, "misspelt", keys{"database": my.Name}},
		{v1alpha1.ReasonStandby, "primary", keys{}},
	} {
		if message := e.awaitNotReady(orders, step.reason); !strings.Contains(message, step.mention) || strings.Contains(message, my.Password) {
			t.Errorf("%s must mention %s, and no password: %s", step.reason, step.mention, message)
		}
		e.awaitPodReason("work", step.reason)
		e.patch(secret, toJSON(map[string]keys{"stringData": step.cure}))
	}
	e.wantNoStart("pod/work")
	e.must(server.Admin().Exec(t.Context(), "set global read_only = off"))
	e.awaitStart("pod/work")

	e.create(newSecret("ledger", keys{"uri": my.URL()}), withSecret(newLock("mistaken"), "ledger"))
	e.wantMention(e.awaitNotReady("mistaken", v1alpha1.ReasonSecretInvalid), "mysql.secretRef")
}

func TestANewMySQLPasswordIsNoGapAndANewServerIsOne(t *testing.T) {
	e := setupMySQL(t)
	e.create(e.lock(), newJob("backup", orders))
	run := e.awaitStart("job/backup")
	before, rotated := e.holderOf(e.my.Name), e.my

	rotated.Password = "the-next-password"
	e.repoint(shop, rotated.URL())
	e.awaitNotReady(orders, v1alpha1.ReasonAuthenticationFailed)
	e.must(e.server.Admin().Exec(t.Context(), fmt.Sprintf("alter user %s identified by '%s'", rotated.User, rotated.Password)))
	e.awaitQueue(orders, "job/backup")
	if e.wantNoGap(); e.holderOf(e.my.Name) != before {
		t.Error("the lock did not stay where it was")
	}

	moved := mysqls.Of(t, mytest.MariaDB).Database(t)
	e.repoint(shop, moved.URL())
	e.awaitHolding(run, v1alpha1.ReasonSessionLost)
	e.awaitTaken(e.my.Name, false)
	e.observer = moved.Connect(t)
	e.awaitTaken(e.my.Name, true)
}

func TestAMySQLLockFollowsItsAddressToAnotherServer(t *testing.T) {
	e, link := setupMySQL(t), relay.NewLink()
	t.Cleanup(link.Close)
	next := mysqls.Of(t, mytest.MariaDB).Admin()
	e.must(next.Exec(t.Context(), "create database "+e.my.Name,
		fmt.Sprintf("grant all on %s.* to %s identified by '%s'", e.my.Name, e.my.User, e.my.Password)))
	var target atomic.Pointer[string]
	target.Store(new(e.my.Addr()))
	address, err := link.MovingTCP(func() string { return *target.Load() })
	e.must(err)
	service := e.my.Via(address)
	e.repoint(shop, service.URL())
	e.create(e.lock(), newJob("backup", orders))
	run := e.awaitStart("job/backup")

	target.Store(new(next.Addr()))
	e.awaitHolding(run, v1alpha1.ReasonSessionLost)
	e.awaitTaken(e.my.Name, false)
	e.observer = service.Connect(t)
	e.awaitTaken(e.my.Name, true)
}

func TestTwoSecretsThatPartEachKeepTheirMySQLLock(t *testing.T) {
	e := setupMySQL(t)
	e.create(newSecret("first", keys{"uri": e.my.URL()}),
		withPolicy(lockOn(orders, named("a", "first", e.my.Name), named("b", shop, e.my.Name)), continues), newJob("backup", orders))
	run := e.awaitStart("job/backup")
	moved := mysqls.Of(t, mytest.MariaDB).Database(t)
	e.repoint("first", moved.URL())
	e.awaitHolding(run, v1alpha1.ReasonSessionLost)
	for _, e.observer = range []*sql.Conn{moved.Connect(t), e.observer} {
		e.awaitTaken(e.my.Name, true)
	}
}

func TestAMySQLUserWithOneConnectionOutlastsAnEditOfItsSecret(t *testing.T) {
	e := setupMySQL(t)
	lone := e.server.Database(t)
	e.must(e.server.Admin().Exec(t.Context(), "alter user "+lone.User+" with max_user_connections 1"))
	e.repoint(shop, lone.URL())
	e.create(e.lock(), newJob("first", orders))
	first := e.awaitStart("job/first")
	// A bad value shows when the controller has read the Secret.
	e.repoint(shop, "mysql://")
	e.awaitNotReady(orders, v1alpha1.ReasonSecretInvalid)
	e.repoint(shop, lone.URL()+"&charset=utf8mb4")
	e.create(newJob("next", orders))
	e.exit(first, 0)
	e.awaitStart("job/next")
}

func TestAMySQLLockStaysWhileItsLedgerMoves(t *testing.T) {
	e := setupMySQL(t)
	old, moved := e.tenantDatabase(), e.tenantDatabase()
	e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(e.lock(), "credentials"))
	request := newRequest("deploy")
	request.Spec.LockRef = &v1alpha1.LocalRef{Name: orders}
	e.create(request)
	e.awaitPhase("deploy", v1alpha1.PhaseAcquired)
	before := e.holderOf(e.my.Name)

	e.repoint("credentials", moved.URL())
	e.awaitRemark(orders, moved.Name)
	if e.awaitQueue(orders, "deploy"); e.holderOf(e.my.Name) != before {
		t.Error("the MySQL lock did not stay where it was")
	}
	e.delete(request)
	e.awaitLedger(old)
	e.awaitLedger(moved)
	e.awaitTaken(e.my.Name, false)
}
