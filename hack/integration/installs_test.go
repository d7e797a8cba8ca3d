package integration

import (
	"fmt"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/timing"
)

func TestASecondInstallGrantsNothingUntilTheFirstHasGone(t *testing.T) {
	e := setup(t)
	const jobs = 12
	e.create(newLock(orders), withPolicy(newLock("fragile"), v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop}), newJob("fragile", "fragile"))
	fragile := e.awaitStart("job/fragile")
	e.create(newJob("first", orders))
	run := e.awaitStart("job/first")
	for i := range jobs {
		e.create(newJob(fmt.Sprint("queued-", i), orders, brief))
	}

	second := postgres.Database(t)
	options := e.controllerOptions()
	options.DatabaseURL, options.Install = second.URL(), e.namespace
	e.cluster.Controller(t, options)
	e.awaitRemark(orders, "another install of dblock")
	e.create(newLock("later"), newJob("later", "later", brief))
	e.wantNoStartFor(timing.Rebind+2*grace, "job/queued-0")
	e.exit(run, 0)
	for i := range jobs {
		e.awaitJob(fmt.Sprint("queued-", i), batchv1.JobComplete)
	}
	e.awaitJob("later", batchv1.JobComplete)
	e.wantRunning(fragile)
	if granted := queryOne[int](e, second, "SELECT count(*) FROM dblock.past"); granted > 0 {
		t.Errorf("the second install gave %d turns", granted)
	}

	e.must(e.controller.Kill())
	e.create(newJob("last", orders))
	e.awaitStart("job/last")
}

func TestTwoInstallsThatHaveEachBoundALockAgreeOnOne(t *testing.T) {
	e := setup(t)
	e.create(newLock("backup", orders))
	e.awaitBound("backup")
	var backup v1alpha1.DBLock
	e.must(e.get("backup", &backup))
	e.must(e.controller.Kill())
	e.delete(newLock("backup"))

	first := e.controller
	options := e.controllerOptions()
	options.DatabaseURL, options.Install = postgres.Database(t).URL(), e.namespace
	e.startController(options)
	e.create(newLock("migrate", orders))
	e.awaitBound("migrate")
	e.must(e.controller.Kill())
	again := newLock("backup", orders)
	e.create(again)
	again.Status = backup.Status
	e.must(e.client.Status().Update(e.Context(), again))

	e.must(first.Start())
	e.must(e.controller.Start())
	// Each may grant until it has noticed the other.
	for lock, wasFirsts := range map[string]bool{"backup": true, "migrate": false} {
		e.awaitStatus(lock, "a move by the other install", func(s v1alpha1.DBLockStatus) bool {
			isFirsts := s.Binding.Ledger == backup.Status.Binding.Ledger
			return s.Binding.Next != nil || isFirsts != wasFirsts
		})
	}
	e.create(newJob("first", "backup"))
	run := e.awaitStart("job/first")
	e.create(newJob("next", "migrate"))
	e.handOver(run, 0)
}

func TestASecondInstallLeavesAFinishedHolderToTheFirst(t *testing.T) {
	e := setup(t)
	first := newPod("first", orders)
	run := e.holdOrders(first)
	e.awaitLetIn()
	e.must(e.controller.Kill())
	e.exit(run, 0)
	e.delete(first)

	options := e.controllerOptions()
	options.DatabaseURL, options.Install = postgres.Database(t).URL(), e.namespace
	second := e.cluster.Controller(t, options)
	e.awaitStatus(orders, "a move", func(s v1alpha1.DBLockStatus) bool { return s.Binding.Next != nil })
	e.consistently(func() error { return e.get("first", &corev1.Pod{}) })
	e.must(second.Kill())
	e.must(e.controller.Start())
	e.awaitStart("job/next")
}
