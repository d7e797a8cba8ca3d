package integration

import (
	"fmt"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/timing"
)

// These tests bring a cluster to a ledger that still has what it once knew: an old hold, or an open lock.

// holdWithRetries has job/holder of east hold orders, and job/rival of west wait for it.
func holdWithRetries(east, west *env) (pgtest.Database, *batchv1.Job, kubetest.Run) {
	east.Helper()
	old, job := finishSharing(east, west), newJob("holder", orders)
	job.Spec.BackoffLimit = new(int32(3))
	east.create(job)
	run := east.awaitStart("job/holder")
	west.enqueue(newJob("rival", orders))
	return old, job, run
}

// wantNoRetryBeside checks that job/holder's next pod waits for another cluster's run, and starts after it.
func (e *env) wantNoRetryBeside(other *env, rival kubetest.Run, chance time.Duration) {
	e.Helper()
	e.awaitChange(orders, "job/rival")
	for range chance / grace {
		e.consistently(func() error {
			if runs := e.runs("job/holder"); len(runs) > 1 {
				return fmt.Errorf("out of turn: %s", runs[1])
			}
			return nil
		})
	}
	other.exit(rival, 0)
	if retry := e.awaitRuns("job/holder", 2)[1]; retry.Token <= rival.Token {
		e.Errorf("the retry has the token %d, after %d", retry.Token, rival.Token)
	}
}

func TestAHoldInACopyOfTheLedgerLetsNoPodIn(t *testing.T) {
	east, west := setupTwo(t)
	old, job, _ := holdWithRetries(east, west)
	moved, dump := east.tenantDatabase(), east.TempDir()+"/dump"
	east.tool("pg_dump", "--format=custom", "--file", dump, old.URL())
	east.tool("pg_restore", "--no-owner", "--no-acl", "--dbname", moved.URL(), dump)
	east.patch(job, `{"spec": {"suspend": true}}`)
	rival := west.awaitStart("job/rival")
	east.patch(job, `{"spec": {"suspend": false}}`)
	east.awaitQueue(orders, west.seenFromAfar("job/rival"), "job/holder")

	east.repoint("credentials", moved.URL())
	// A copy lets nothing in until its recovery is over.
	east.wantNoRetryBeside(west, rival, timing.Recovery+timing.Rebind)
}

func TestAHoldThatAMoveLeftBehindLetsNoPodIn(t *testing.T) {
	east, west := setupTwo(t)
	old, job, run := holdWithRetries(east, west)
	moved := east.tenantDatabase()
	east.must(east.controller.Kill())
	east.exit(run, 1)
	// Either cluster may finish the move first, so the retry is kept back until the rival has the lock.
	east.patch(job, `{"spec": {"suspend": true}}`)
	east.repoint("credentials", moved.URL())
	west.repointWhileDown(moved.URL())
	east.must(east.controller.Start())
	rival := west.awaitStart("job/rival")
	east.patch(job, `{"spec": {"suspend": false}}`)
	east.awaitQueue(orders, west.seenFromAfar("job/rival"), "job/holder")
	east.awaitSQL(old, "SELECT EXISTS (SELECT FROM dblock.locks WHERE holder = 'job/holder' AND token IS NOT NULL)")

	east.repoint("credentials", old.URL())
	east.wantNoRetryBeside(west, rival, timing.Rebind+2*grace)
}

func TestAMoveThatIsCalledOffWaitsForAClusterThatHasMadeIt(t *testing.T) {
	t.Parallel()
	// Each returns the database that the Secret then leads to.
	for name, callOff := range map[string]func(e *env, old string) string{
		"PointedBack": func(e *env, old string) string { e.repoint("credentials", old); return old },
		"Restarted":   func(e *env, old string) string { e.repointWhileDown(old); return old },
		"ToAThirdDatabase": func(e *env, _ string) string {
			third := e.tenantDatabase().URL()
			e.repoint("credentials", third)
			return third
		},
		"AndTheLockMadeAgain": func(e *env, old string) string {
			e.repoint("credentials", old)
			e.awaitChange(orders, "was called off")
			e.delete(newLock(orders))
			e.create(withSecret(newLock(orders), "credentials"))
			return old
		},
	} {
		t.Run(name, func(t *testing.T) {
			east, west := setupTwo(t)
			old, moved := finishSharing(east, west), east.tenantDatabase()
			// West waits for this Secret to move too, and east does not.
			east.create(newSecret("unrelated", keys{"uri": old.URL()}), withSecret(newLock("other"), "unrelated"))
			west.awaitStatus(orders, "two peers", func(s v1alpha1.DBLockStatus) bool { return len(s.Binding.Peers) == 2 })
			west.repointWhileDown(moved.URL())
			east.repointWhileDown(moved.URL())
			east.create(newJob("ahead", orders))
			run := east.awaitStart("job/ahead")
			west.awaitChange(orders, "/unrelated) may hold it")

			last := callOff(west, old.URL())
			west.create(newJob("back", orders))
			west.awaitChange(orders, "was called off, but cluster east")
			west.wantNoStartFor(timing.Rebind+2*grace, "job/back")
			east.repoint("credentials", last)
			east.repoint("unrelated", last)
			west.awaitQueue(orders, east.seenFromAfar("job/ahead"), "job/back")
			east.exit(run, 0)
			west.awaitStart("job/back")
		})
	}
}

func TestAControllerKnowsItsOwnMoveAfterARestart(t *testing.T) {
	east, west := setupTwo(t)
	old := finishSharing(east, west)
	west.repointWhileDown(west.tenantDatabase().URL())
	west.awaitChange(orders, "out of reach")
	west.repointWhileDown(old.URL())
	west.awaitStatus(orders, "no move, and no second install", func(s v1alpha1.DBLockStatus) bool { return s.Binding.Next == nil })
	west.create(newJob("back", orders))
	west.awaitStart("job/back")
}

func TestAMoveThatIsCalledOffWaitsForNoClusterThatNeverWent(t *testing.T) {
	east, west := setupTwo(t)
	old := finishSharing(east, west)
	east.awaitLedger(old)
	east.must(east.controller.Kill())
	west.repointWhileDown(west.tenantDatabase().URL())
	west.awaitChange(orders, "out of reach")
	west.repoint("credentials", old.URL())
	west.create(newJob("back", orders))
	west.awaitStart("job/back")
}
