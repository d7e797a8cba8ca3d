package integration

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/bouncertest"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/timing"
)

// shareThroughSecrets has job/first of west hold orders, and job/next of east wait for it, each through its Secret credentials.
func shareThroughSecrets(east, west *env) (old pgtest.Database, run kubetest.Run) {
	east.Helper()
	old = east.tenantDatabase()
	for _, e := range []*env{east, west} {
		e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"))
	}
	west.create(newJob("first", orders))
	run = west.awaitStart("job/first")
	east.enqueue(newJob("next", orders))
	for _, e := range []*env{east, west} {
		e.awaitStatus(orders, "a peer", func(s v1alpha1.DBLockStatus) bool { return s.Binding != nil && len(s.Binding.Peers) == 1 })
	}
	return old, run
}

// repointWhileDown leaves the controller no way to reach the old database.
func (e *env) repointWhileDown(url string) {
	e.Helper()
	e.must(e.controller.Kill())
	e.repoint("credentials", url)
	e.must(e.controller.Start())
}

// awaitMoveTo waits until the lock orders is bound to a database.
func (e *env) awaitMoveTo(db pgtest.Database) {
	e.Helper()
	e.awaitStatus(orders, "the database "+db.Name, func(s v1alpha1.DBLockStatus) bool { return strings.HasSuffix(s.Binding.Database, db.Name) })
}

func TestTheFirstClusterToMoveWaitsForTheHolderAndClosesTheOldLedger(t *testing.T) {
	east, west := setupTwo(t)
	_, run := shareThroughSecrets(east, west)
	west.enqueue(newJob("lagging", orders))
	moved := east.tenantDatabase()
	east.repoint("credentials", moved.URL())
	east.wantChangeToWaitFor(orders, west.seenFromAfar("job/first"), "next")
	west.exit(run, 0)
	next := east.awaitStart("job/next")
	west.wantChangeToWaitFor(orders, "cluster east has moved DBLock", "lagging")

	west.repoint("credentials", moved.URL())
	west.awaitQueue(orders, east.seenFromAfar("job/next"), "job/lagging")
	east.exit(next, 0)
	west.awaitStart("job/lagging")
}

func TestAMoveFromALedgerThatIsOutOfReachWaitsForTheOtherCluster(t *testing.T) {
	t.Parallel()
	for name, target := range map[string]func(e *env, old pgtest.Database) pgtest.Database{
		"ToAnEmptyDatabase": func(e *env, _ pgtest.Database) pgtest.Database { return e.tenantDatabase() },
		// A copy has the same ledger, with the other cluster's row as it was.
		"ToACopy": func(e *env, old pgtest.Database) pgtest.Database {
			moved, dump := e.tenantDatabase(), e.TempDir()+"/dump"
			e.tool("pg_dump", "--format=custom", "--file", dump, old.URL())
			e.tool("pg_restore", "--no-owner", "--no-acl", "--dbname", moved.URL(), dump)
			return moved
		},
	} {
		t.Run(name, func(t *testing.T) {
			east, west := setupTwo(t)
			old, run := shareThroughSecrets(east, west)
			moved := target(east, old)
			east.repointWhileDown(moved.URL())
			east.wantChangeToWaitFor(orders, "out of reach, and where cluster west", "next")

			west.repointWhileDown(moved.URL())
			east.awaitQueue(orders, west.seenFromAfar("job/first"), "job/next")
			west.exit(run, 0)
			east.awaitStart("job/next")
		})
	}
}

func TestASecondMoveWaitsForAClusterThatMayStillMakeTheFirst(t *testing.T) {
	east, west := setupTwo(t)
	_, run := shareThroughSecrets(east, west)
	west.exit(run, 0)
	east.exit(east.awaitStart("job/next"), 0)
	east.repoint("credentials", east.tenantDatabase().URL())
	west.awaitChange(orders, "cluster east has moved DBLock")
	east.create(newJob("moved", orders))
	east.exit(east.awaitStart("job/moved"), 0)
	east.awaitQueue(orders, "")

	third := east.tenantDatabase()
	east.repointWhileDown(third.URL())
	east.create(newJob("last", orders))
	east.wantChangeToWaitFor(orders, "out of reach, and where cluster west", "last")
	west.repoint("credentials", third.URL())
	east.awaitStart("job/last")
}

func TestOneCommandOverridesAClusterThatWillNeverMove(t *testing.T) {
	east, west := setupTwo(t)
	_, run := shareThroughSecrets(east, west)
	east.repointWhileDown(east.tenantDatabase().URL())
	west.exit(run, 0)
	east.override(orders)
	east.exit(east.awaitStart("job/next"), 0)
	east.awaitQueue(orders, "")

	// The next move doesn't wait for that cluster again.
	east.repointWhileDown(east.tenantDatabase().URL())
	east.create(newJob("last", orders))
	east.awaitStart("job/last")
}

func TestAClusterThatWasIdleDuringAMoveFindsTheOldLedgerClosed(t *testing.T) {
	east, west := setupTwo(t)
	old, run := shareThroughSecrets(east, west)
	west.exit(run, 0)
	next := east.awaitStart("job/next")
	west.delete(newLock(orders))
	east.awaitSQL(old, "SELECT count(*) = 1 FROM dblock.members")
	moved := east.tenantDatabase()
	east.repoint("credentials", moved.URL())
	east.awaitSQL(old, "SELECT EXISTS (SELECT FROM dblock.moves)")
	west.create(withSecret(newLock(orders), "credentials"), newJob("last", orders))
	west.wantChangeToWaitFor(orders, "cluster east has moved DBLock", "last")
	east.wantRunning(next)
}

func TestAnotherAddressForTheSameDatabaseWaitsForNoCluster(t *testing.T) {
	east, west := setupTwo(t)
	old, run := shareThroughSecrets(east, west)
	west.exit(run, 0)
	next := east.awaitStart("job/next")
	west.must(west.controller.Kill())
	east.repointWhileDown(bouncertest.ForTest(t, old, bouncertest.Session).URL())
	east.exit(next, 0)
	east.create(newJob("last", orders))
	east.awaitStart("job/last")
}

func TestAJobKeepsItsTurnBetweenPodsWhenItsDatabaseGetsAnotherAddress(t *testing.T) {
	e := setup(t)
	job, db := newJob("holder", orders), e.tenantDatabase()
	job.Spec.BackoffLimit = new(int32(1))
	e.create(newSecret("credentials", keys{"uri": db.URL()}), withSecret(newLock(orders), "credentials"), job)
	run := e.awaitStart("job/holder")
	e.enqueue(newJob("next", orders))
	e.must(e.controller.Kill())
	e.exit(run, 1)
	e.awaitPods("holder", 2)
	e.repoint("credentials", bouncertest.ForTest(t, db, bouncertest.Session).URL())
	e.must(e.controller.Start())
	if retry := e.awaitRuns("job/holder", 2)[1]; retry.Token != run.Token {
		t.Errorf("the retry has the token %d, and the first pod had %d", retry.Token, run.Token)
	}
}

func TestAClusterThatWasAloneMovesUnaided(t *testing.T) {
	e := setup(t)
	e.workThrough(e.tenantDatabase().URL())
	run := e.awaitStart("pod/work")
	e.enqueue(newJob("next", orders))
	e.repointWhileDown(e.tenantDatabase().URL())
	e.awaitHolding(run, v1alpha1.ReasonReasserted)
	e.handOver(run, 0)
}

func TestAJobKeepsItsTurnBetweenPodsThroughAMove(t *testing.T) {
	e := setup(t)
	job := newJob("holder", orders)
	job.Spec.BackoffLimit = new(int32(3))
	old, moved := e.tenantDatabase(), e.tenantDatabase()
	e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"), job)
	run := e.awaitStart("job/holder")
	e.enqueue(newJob("next", orders))
	e.exit(run, 1)
	e.repoint("credentials", moved.URL())
	retry := e.awaitRuns("job/holder", 2)[1]
	if retry.Token != run.Token {
		t.Errorf("the retry has the token %d, and the first pod had %d", retry.Token, run.Token)
	}
	e.repoint("credentials", old.URL())
	e.awaitLedger(old, "job/holder", "job/next")
	e.wantRunning(retry)
	e.handOver(retry, 0)
}

func TestARetryThatComesJustBeforeAMoveTakesEffectKeepsItsTurn(t *testing.T) {
	e := setup(t)
	job := newJob("holder", orders)
	job.Spec.BackoffLimit = new(int32(1))
	e.create(newSecret("credentials", keys{"uri": e.tenantDatabase().URL()}), withSecret(newLock(orders), "credentials"), job)
	run := e.awaitStart("job/holder")
	e.repoint("credentials", e.tenantDatabase().URL())
	e.awaitStatus(orders, "a move", func(s v1alpha1.DBLockStatus) bool { return s.Binding.Next != nil })
	// The move is due before the Job's backoff is over, and can't be written.
	e.freeze("dblocks", orders, "status")
	e.exit(run, 1)
	if retry := e.awaitRuns("job/holder", 2)[1]; retry.Token != run.Token {
		t.Errorf("the retry has the token %d, and the first pod had %d", retry.Token, run.Token)
	}
}

func TestAMoveWaitsForAHolderInANamespaceThatWasDropped(t *testing.T) {
	a, b := setupTenants(t, "--global-namespaces=*")
	run := shareGlobally(a, b, "")
	b.awaitCounts(orders, 1, 1)
	b.must(b.controller.Kill())
	options := b.controllerOptions("--global-namespaces=*")
	options.DatabaseURL = postgres.Database(t).URL()
	b.startController(options)
	b.wantChangeToWaitFor(orders, "job/first (namespace "+a.namespace, "next")
	a.exit(run, 0)
	b.override(orders)
	b.awaitStart("job/next")
}

func TestAClusterThatSkipsAMoveWaitsForTheOneThatMadeIt(t *testing.T) {
	east, west := setupTwo(t)
	_, run := shareThroughSecrets(east, west)
	east.repoint("credentials", east.tenantDatabase().URL())
	west.awaitChange(orders, "cluster east has moved DBLock")
	west.exit(run, 0)
	next := east.awaitStart("job/next")

	// East is on the third database too, but not for this lock.
	third := east.tenantDatabase()
	east.requestThrough("unrelated", keys{"uri": third.URL()})
	east.awaitPhase("unrelated", v1alpha1.PhaseAcquired)
	west.repoint("credentials", third.URL())
	west.awaitStatus(orders, "an announcement", func(s v1alpha1.DBLockStatus) bool { return s.Binding.Next != nil })
	west.create(newJob("last", orders))
	west.wantChangeToWaitFor(orders, "cluster east has moved DBLock", "last")
	east.repoint("credentials", third.URL())
	east.exit(next, 0)
	west.awaitStart("job/last")
}

func TestAHolderOnTheOldLedgerCanBeForceReleased(t *testing.T) {
	east, west := setupTwo(t)
	east.mayOverlap(orders)
	_, run := shareThroughSecrets(east, west)
	west.must(west.controller.Kill())
	east.repoint("credentials", east.tenantDatabase().URL())
	east.awaitChange(orders, "job/first")
	east.startPlugin("release", orders, "--force", "--token", fmt.Sprint(run.Token)).wantExit(0)
	east.awaitStart("job/next")
}

func TestADeletedRequestWhoseRunIsStillStoppingMovesWithItsLock(t *testing.T) {
	e := setup(t)
	request := newRequest("deploy")
	request.Spec.LockRef = &v1alpha1.LocalRef{Name: orders}
	request.Annotations = map[string]string{v1alpha1.AnnotationRunPrefix + "a": "10m"}
	e.create(newSecret("credentials", keys{"uri": e.tenantDatabase().URL()}), withSecret(newLock(orders), "credentials"), request)
	e.awaitPhase("deploy", v1alpha1.PhaseAcquired)
	e.enqueue(newJob("next", orders))
	e.delete(request)

	moved := e.tenantDatabase()
	e.repointWhileDown(moved.URL())
	e.awaitQueue(orders, "deploy", "job/next")
	e.wantNoStartFor(timing.Rebind+2*grace, "job/next")
	e.patch(request, `{"metadata": {"annotations": {"`+v1alpha1.AnnotationRunPrefix+`a": null}}}`)
	e.awaitStart("job/next")
}

func TestAMoveWaitsForARequestThatWasReplacedWhileItsLedgerWasOutOfReach(t *testing.T) {
	e := setup(t)
	request := requestOnOrders("deploy")
	e.create(newSecret("credentials", keys{"uri": e.tenantDatabase().URL()}), withSecret(newLock(orders), "credentials"), request)
	e.awaitPhase("deploy", v1alpha1.PhaseAcquired)
	e.enqueue(newJob("next", orders))
	e.must(e.controller.Kill())
	e.put(request)
	e.repoint("credentials", e.tenantDatabase().URL())
	e.must(e.controller.Start())
	e.wantNoStartFor(2*timing.Rebind, "job/next")
	e.wantPhase("deploy", v1alpha1.PhaseAcquired)
	e.delete(request)
	e.awaitStart("job/next")
}

func TestAMoveWaitsForNoRequestWhoseJobEndedWhileItsLedgerWasOutOfReach(t *testing.T) {
	e := setup(t)
	old, request := e.tenantDatabase(), requestOnOrders("upgrade")
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	e.create(newSecret("old", keys{"uri": old.URL()}), withSecret(newLock(orders), "old"), request, newJob("upgrade", ""))
	run := e.awaitStart("job/upgrade")
	e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)
	e.exec(postgres.Superuser(old.Name), "alter role "+old.User+" nologin")
	e.dropSessions(old)
	e.awaitStatus(orders, "an outage", func(s v1alpha1.DBLockStatus) bool {
		return meta.IsStatusConditionFalse(s.Conditions, v1alpha1.ConditionReady)
	})
	e.exit(run, 0)
	e.awaitPhase("upgrade", v1alpha1.PhaseReleased)

	e.delete(newLock(orders))
	e.create(newSecret("new", keys{"uri": e.tenantDatabase().URL()}), withSecret(newLock(orders), "new"), newJob("next", orders))
	e.awaitStart("job/next")
}

func TestAMoveStopsNoHolderThatARaisedLimitLetIn(t *testing.T) {
	e := setup(t)
	e.mayOverlap(orders)
	limit := func(n int) {
		e.patch(newLock(orders), fmt.Sprintf(`{"spec": {"mutexes": [{"name": "orders", "limit": %d}]}}`, n))
	}
	lock := withSecret(lockOn(orders, v1alpha1.Mutex{Name: orders, Limit: 1}), "credentials")
	e.create(newSecret("credentials", keys{"uri": e.tenantDatabase().URL()}), lock, newJob("first", orders))
	e.awaitStart("job/first")
	limit(3)
	e.create(newJob("second", orders))
	second := e.awaitStart("job/second")
	limit(1)
	e.repoint("credentials", e.tenantDatabase().URL())
	e.awaitHolding(second, v1alpha1.ReasonReasserted)
	e.create(newJob("next", orders))
	e.wantNoStartFor(timing.ConflictWait+4*grace, "job/next")
	e.wantRunning(second)
}

// finishSharing leaves both clusters on the lock orders, with nothing held.
func finishSharing(east, west *env) pgtest.Database {
	east.Helper()
	db, run := shareThroughSecrets(east, west)
	west.exit(run, 0)
	east.exit(east.awaitStart("job/next"), 0)
	return db
}

func TestALockThatIsCreatedDuringAMoveGrantsOnOneLedger(t *testing.T) {
	east, west := setupTwo(t)
	finishSharing(east, west)
	moved := east.tenantDatabase()
	east.repoint("credentials", moved.URL())
	west.awaitChange(orders, "cluster east has moved DBLock")

	west.create(withSecret(newLock("fresh"), "credentials"), newJob("lagging", "fresh"))
	run := west.awaitStart("job/lagging")
	east.create(withSecret(newLock("fresh"), "credentials"), newJob("ahead", "fresh"))
	east.wantChangeToWaitFor("fresh", "cluster west", "ahead")
	west.repoint("credentials", moved.URL())
	east.awaitQueue("fresh", west.seenFromAfar("job/lagging"), "job/ahead")
	west.exit(run, 0)
	east.awaitStart("job/ahead")
}

func TestANewLockWaitsForAMoveThatNoOtherLockHasMade(t *testing.T) {
	east, west := setupTwo(t)
	finishSharing(east, west)
	east.delete(newLock(orders))
	moved := east.tenantDatabase()
	east.repoint("credentials", moved.URL())
	// A request has no binding, and shows when the controller has moved.
	east.create(withSecret(newRequest("probe", "probe"), "credentials"))
	east.awaitLedger(moved, "probe")

	west.create(withSecret(newLock("fresh"), "credentials"), newJob("lagging", "fresh"))
	run := west.awaitStart("job/lagging")
	east.create(withSecret(newLock("fresh"), "credentials"), newJob("ahead", "fresh"))
	east.wantChangeToWaitFor("fresh", "west", "ahead")
	west.repoint("credentials", moved.URL())
	west.exit(run, 0)
	east.awaitStart("job/ahead")
}

func TestAClusterCanFollowAMoveAndALaterRenameAtOnce(t *testing.T) {
	east, west := setupTwo(t)
	finishSharing(east, west)
	moved := east.tenantDatabase()
	east.repoint("credentials", moved.URL())
	west.awaitChange(orders, "cluster east has moved DBLock")
	east.create(newJob("moved", orders))
	east.exit(east.awaitStart("job/moved"), 0)
	east.patch(newLock(orders), rename)
	east.create(newJob("renamed", orders))
	east.exit(east.awaitStart("job/renamed"), 0)

	west.repoint("credentials", moved.URL())
	west.patch(newLock(orders), rename)
	west.create(newJob("last", orders))
	west.awaitStart("job/last")
}
