package integration

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestABacklogIsSkippedOnlyOnLocksThatAreHeld(t *testing.T) {
	e := setup(t)
	// Each lock shares a mutex with the next.
	for i := range 5 {
		e.create(withPolicy(newLock(fmt.Sprint("lock-", i), fmt.Sprint(i), fmt.Sprint(i+1)), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip}))
		e.awaitQueue(fmt.Sprint("lock-", i), "")
	}
	e.must(e.controller.Kill())
	for i := range 5 {
		e.create(newJob(fmt.Sprint("job-", i), fmt.Sprint("lock-", i)))
		e.awaitPods(fmt.Sprint("job-", i), 1)
	}
	e.must(e.controller.Start())
	ran := func(i int) bool { return len(e.runs(fmt.Sprint("job/job-", i))) > 0 }
	e.eventually(func() error {
		for i := range 5 {
			var job batchv1.Job
			e.must(e.get(fmt.Sprint("job-", i), &job))
			if skipped := job.Status.Succeeded > 0; !ran(i) && (!skipped || !ran(i-1) && !ran(i+1)) {
				return fmt.Errorf("job-%d has not run, and was not skipped beside a holder", i)
			}
		}
		return nil
	})
}

func TestAHolderThatIsBeingDeletedIsWaitedFor(t *testing.T) {
	t.Parallel()
	for _, policy := range impatience {
		t.Run(string(policy), func(t *testing.T) {
			e := setup(t)
			old := newJob("deploy", orders, lingering)
			e.create(withPolicy(newLock(orders), v1alpha1.Policy{WhenBusy: policy}), old)
			run := e.awaitStart("job/deploy")
			// As kubectl replace --force does.
			e.delete(old)
			e.create(newJob("deploy", orders))
			e.awaitTerminating(run)
			e.awaitQueue(orders, "job/deploy", "job/deploy")
			e.startPlugin("run", orders, "--no-wait", "--", "true").wantExit(75)
			e.exit(run, 143)
			e.awaitRuns("job/deploy", 2)
		})
	}
}

func TestADuplicateOfRunningWorkDisplacesNobody(t *testing.T) {
	t.Parallel()
	for _, policy := range []v1alpha1.BusyPolicy{v1alpha1.WhenBusySupersede, v1alpha1.WhenBusyReplace} {
		t.Run(string(policy), func(t *testing.T) {
			e := setup(t)
			lock := onceLock("{id}")
			lock.Spec.WhenBusy = policy
			e.create(lock, newJob("v1", orders, withID("v1")))
			run := e.awaitStart("job/v1")
			if policy == v1alpha1.WhenBusySupersede {
				e.enqueue(newJob("v2", orders, withID("v2"), brief))
			}
			e.enqueue(newJob("again", orders, withID("v1")))
			e.wantRunning(run)
			e.exit(run, 0)
			e.awaitVerdict("again", batchv1.JobComplete, v1alpha1.ReasonAlreadyDone)
			if policy == v1alpha1.WhenBusySupersede {
				e.awaitStart("job/v2")
			}
		})
	}
}

func TestANestedRunPassesTheWaitersOfItsOwnHoldAndACycleIsNamed(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), newLock("stock"), newLock("both", orders, "stock"))
	gate := t.TempDir() + "/go"
	nested := func(holder, outer, inner string) *invocation {
		const script = `echo started; until [ -e "$0" ]; do sleep 0.05; done; "$PLUGIN" -n "$NAMESPACE" run "$1" --holder "$2" -- echo inner ran`
		run := e.startPlugin("run", outer, "--holder", holder, "--", "sh", "-c", script, gate, inner, holder+"-inner")
		run.awaitOutput("started")
		return run
	}
	alone := nested("a", orders, "stock")
	e.enqueue(newJob("backup", "both", brief))
	e.touch(gate)
	alone.wantExit(0, "inner ran")
	e.awaitJob("backup", batchv1.JobComplete)

	gate += "-again"
	a, b := nested("a", orders, "stock"), nested("b", "stock", orders)
	e.touch(gate)
	a.awaitOutput("deadlock: a-inner waits for stock, behind b")
	b.awaitOutput("deadlock: b-inner waits for orders, behind a")
	status := e.awaitStatus("stock", "a waiter in a deadlock", func(s v1alpha1.DBLockStatus) bool {
		return len(s.Queue) == 1 && strings.Contains(s.Queue[0].Message, "deadlock")
	})
	e.startPlugin("why", "dblock/"+status.Queue[0].Request).wantExit(0, "Stop one of these")
	e.delete(newRequest(status.Queue[0].Request))
	b.wantExit(0, "inner ran")
}
