package integration

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

func TestClustersShareOneQueue(t *testing.T) {
	east, west := setupTwo(t)
	west.create(newLock(orders))
	run := east.holdOrders(newJob("holder", orders))
	holder := east.seenFromAfar("job/holder")
	if status := west.awaitQueue(orders, holder, "job/next"); status.Token != run.Token {
		t.Errorf("the other cluster shows the token %d, want %d", status.Token, run.Token)
	}
	west.create(newJob("third", orders))
	west.awaitQueue(orders, holder, "job/next", "job/third")
	east.create(newJob("fourth", orders))
	queue := east.awaitQueue(orders, "job/holder", "job/next", "job/third", "job/fourth").Queue
	if queue[0].Cluster != "" || queue[1].Cluster != west.name {
		t.Errorf("the queue does not tell the clusters apart: %s", toJSON(queue))
	}

	next := east.handOver(run, 0)
	west.wantNoStart("job/third")
	east.exit(next, 0)
	third := west.awaitStart("job/third")
	east.awaitQueue(orders, west.seenFromAfar("job/third"), "job/fourth")
	west.exit(third, 0)
	east.awaitStart("job/fourth")
}

func TestDeadClustersWaiterBlocksNobodyAndKeepsItsPlace(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders), newJob("holder", orders))
	run := east.awaitStart("job/holder")
	west.create(newLock(orders), newJob("away", orders))
	east.awaitQueue(orders, "job/holder", "job/away")
	east.create(newJob("next", orders))
	east.awaitQueue(orders, "job/holder", "job/away", "job/next")
	east.create(newJob("last", orders))

	west.must(west.controller.Kill())
	east.awaitRemark(orders, "blocks nobody")
	next := east.handOver(run, 0)
	east.awaitQueue(orders, "job/next", "job/away", "job/last")

	west.must(west.controller.Start())
	west.awaitQueue(orders, east.seenFromAfar("job/next"), "job/away", "job/last")
	east.exit(next, 0)
	away := west.awaitStart("job/away")
	east.wantNoStart("job/last")
	west.exit(away, 0)
	east.awaitStart("job/last")
}

// strandHolder leaves job/holder running in west, whose controller is dead, and
// job/next waiting in east.
func strandHolder(east, west *env, policy v1alpha1.Policy) kubetest.Run {
	east.Helper()
	west.create(withPolicy(newLock(orders), policy), newJob("holder", orders))
	run := west.awaitStart("job/holder")
	east.create(newLock(orders), newJob("next", orders))
	east.awaitQueue(orders, west.seenFromAfar("job/holder"), "job/next")
	// Only an absence counts towards a takeover, however long the hold.
	east.wantNoStartFor(2*grace, "job/next")
	west.must(west.controller.Kill())
	return run
}

// wantStoppedOnReturn checks that a controller stops the holder that it finds dispossessed.
func (e *env) wantStoppedOnReturn(run kubetest.Run, reason string) {
	e.Helper()
	e.must(e.controller.Start())
	e.awaitStop(run)
	e.awaitVerdict("holder", batchv1.JobFailed, reason)
	e.awaitPods("holder", 0)
}

func TestDeadClustersHolderBlocksUntilForceReleased(t *testing.T) {
	east, west := setupTwo(t)
	east.mayOverlap(orders)
	run := strandHolder(east, west, v1alpha1.Policy{})
	cure := fmt.Sprintf("select dblock.force_release(%d)", run.Token)
	east.awaitRemark(orders, cure)
	east.awaitAdvisory(east.db, east.key(orders), free)
	east.wantNoStartFor(3*grace, "job/next")

	east.exec(east.db, cure)
	next := east.awaitStart("job/next")
	east.wantFencedOut(run, next)
	west.wantStoppedOnReturn(run, v1alpha1.ReasonForceReleased)
	west.awaitQueue(orders, east.seenFromAfar("job/next"))
	east.wantRunning(next)
}

func TestDeadClustersHolderIsTakenOver(t *testing.T) {
	east, west := setupTwo(t)
	east.mayOverlap(orders)
	run := strandHolder(east, west, v1alpha1.Policy{TakeoverAfterSeconds: 1})
	next := east.awaitStart("job/next")
	east.wantFencedOut(run, next)
	west.wantStoppedOnReturn(run, v1alpha1.ReasonTakenOver)
	east.wantRunning(next)
}

func TestHolderKeepsItsLockThroughAShortAbsence(t *testing.T) {
	east, west := setupTwo(t)
	run := strandHolder(east, west, v1alpha1.Policy{TakeoverAfterSeconds: 600})
	east.awaitRemark(orders, "taken over 600 seconds")
	east.wantNoStartFor(2*grace, "job/next")

	west.must(west.controller.Start())
	east.awaitStatus(orders, "no word of an absence", func(s v1alpha1.DBLockStatus) bool {
		return s.Token == run.Token && !strings.Contains(toJSON(s), "gone since")
	})
	west.exit(run, 0)
	east.awaitStart("job/next")
}

func TestNoTakeoverCountsAgainstAClusterThatHasYetToComeToACopy(t *testing.T) {
	east, west := setupTwo(t)
	east.mayOverlap(orders)
	west.create(withPolicy(newLock(orders), v1alpha1.Policy{TakeoverAfterSeconds: 1}), newJob("holder", orders))
	run := west.awaitStart("job/holder")
	east.create(newLock(orders))
	east.enqueue(newJob("next", orders))
	restore := east.dumpDatabase()
	east.must(east.controller.Kill())
	west.must(west.controller.Kill())
	restore()
	east.must(east.controller.Start())
	east.awaitRemark(orders, "at work on another database")
	east.consistently(func() error { return east.fence(run.Token) })

	west.must(west.controller.Start())
	east.awaitSQL(east.db, "SELECT bool_and(settled) FROM dblock.members")
	west.must(west.controller.Kill())
	east.wantFencedOut(run, east.awaitStart("job/next"))
}

func TestNoTakeoverCountsAgainstAClusterThatHasMoved(t *testing.T) {
	east, west := setupTwo(t)
	old, moved := east.tenantDatabase(), east.tenantDatabase()
	for _, e := range []*env{east, west} {
		lock := withPolicy(withSecret(newLock(orders), "credentials"), v1alpha1.Policy{TakeoverAfterSeconds: 1})
		e.create(newSecret("credentials", keys{"uri": old.URL()}), lock)
	}
	west.create(newJob("holder", orders))
	run := west.awaitStart("job/holder")
	east.enqueue(newJob("next", orders))
	west.repoint("credentials", moved.URL())
	east.awaitSQL(old, "SELECT bool_or(origin IS NULL) FROM dblock.members")
	east.exec(old, "SELECT pg_terminate_backend(pid) FROM dblock.members WHERE origin IS NULL")
	east.awaitRemark(orders, "at work on another database")
	east.wantNoStartFor(4*grace, "job/next")

	west.repoint("credentials", old.URL())
	east.awaitSQL(old, "SELECT bool_and(origin IS NOT NULL AND state <> 'ended') FROM dblock.members JOIN dblock.claims ON member = id")
	west.wantRunning(run)
}
