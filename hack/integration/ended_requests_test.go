package integration

import (
	"errors"
	"strings"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

// endRequestUnderItsPod has the request upgrade hold orders, which is on db, and end in a phase. It returns the pod that runs on.
func (e *env) endRequestUnderItsPod(db pgtest.Database, phase v1alpha1.Phase) kubetest.Run {
	e.Helper()
	job := newJob("upgrade", "", lingering)
	e.create(upgradeRequest(), job)
	last := e.awaitStart("job/upgrade")
	e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)
	if phase == v1alpha1.PhaseReleased {
		last = e.replaceJob(job, last)
	} else {
		e.dropSessions(db)
		e.awaitTerminating(last)
	}
	e.awaitPhase("upgrade", phase)
	return last
}

func upgradeRequest() *v1alpha1.DBLock {
	request := withPolicy(requestOnOrders("upgrade"), v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop})
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	return request
}

func TestALockMadeAgainElsewhereDuringARestartWaitsForTheLastPodOfAnEndedRequest(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		phase   v1alpha1.Phase
		deleted bool
	}{
		"Released":           {v1alpha1.PhaseReleased, false},
		"ReleasedAndDeleted": {v1alpha1.PhaseReleased, true},
		"Failed":             {v1alpha1.PhaseFailed, false},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			old := e.tenantDatabase()
			e.create(newSecret("old", keys{"uri": old.URL()}), withSecret(newLock(orders), "old"))
			last := e.endRequestUnderItsPod(old, test.phase)

			e.must(e.controller.Kill())
			if test.deleted {
				e.delete(upgradeRequest())
			}
			e.delete(newSecret("old", nil))
			e.delete(newLock(orders))
			e.create(newSecret("new", keys{"uri": e.tenantDatabase().URL()}), withSecret(newLock(orders), "new"), newJob("next", orders))
			e.must(e.controller.Start())
			e.wantChangeToWaitFor(orders, "job/upgrade", "next")
			e.handOver(last, 0)
			if test.deleted {
				e.awaitGone(upgradeRequest())
			}
		})
	}
}

func TestASecondInstallThatTakesOverWaitsForTheLastPodOfAnEndedRequest(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.awaitBound(orders)
	options := e.controllerOptions()
	options.DatabaseURL, options.Install = postgres.Database(t).URL(), e.namespace
	e.cluster.Controller(t, options)
	e.awaitRemark(orders, "another install of dblock")
	last := e.endRequestUnderItsPod(e.db, v1alpha1.PhaseReleased)
	e.enqueue(newJob("next", orders))

	e.must(e.controller.Kill())
	e.awaitChange(orders, "job/upgrade")
	e.wantChangeToWaitFor(orders, "job/upgrade", "next")
	e.handOver(last, 0)
	e.delete(upgradeRequest())
	e.awaitGone(upgradeRequest())
}

func TestAnEndedRequestGetsItsFinalizerBackWhileItsPodRuns(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	last := e.endRequestUnderItsPod(e.db, v1alpha1.PhaseFailed)
	// As kubectl replace does.
	request := upgradeRequest()
	e.patch(request, `{"metadata": {"finalizers": null, "annotations": null}}`)
	e.eventually(func() error {
		if err := e.get("upgrade", request); err != nil || len(request.Finalizers) > 0 {
			return err
		}
		return errors.New("the request has no finalizer")
	})

	e.loseLedger()
	e.awaitQueue(orders, "job/upgrade", "job/next")
	e.handOver(last, 143)
}

func TestAnEndedRequestThatLosesItsFinalizerUnseenKeepsItsHoldThroughARestore(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	last := e.endRequestUnderItsPod(e.db, v1alpha1.PhaseFailed)
	e.must(e.controller.Kill())
	// As kubectl replace does.
	e.patch(upgradeRequest(), `{"metadata": {"finalizers": null, "annotations": null}}`)
	e.exec(e.db, "drop schema dblock cascade")
	e.create(newJob("next", orders))
	e.must(e.controller.Start())
	e.awaitQueue(orders, "job/upgrade", "job/next")
	e.handOver(last, 143)
	e.awaitStatus("upgrade", "no claim", func(s v1alpha1.DBLockStatus) bool { return s.Claim == "" })
}

func TestARequestOfAnEarlierReleaseThatIsStoppedAtOnceKeepsItsHoldThroughARestore(t *testing.T) {
	e := setup(t)
	request := upgradeRequest()
	e.create(newLock(orders), request, newJob("upgrade", "", lingering))
	last := e.awaitStart("job/upgrade")
	e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)
	e.must(e.controller.Kill())
	e.must(e.get("upgrade", request))
	request.Status.Claim = ""
	e.must(e.client.Status().Update(e.Context(), request))
	e.must(e.controller.Start())
	e.awaitPhase("upgrade", v1alpha1.PhaseFailed)
	e.awaitTerminating(last)

	e.loseLedger()
	e.awaitQueue(orders, "job/upgrade", "job/next")
	e.handOver(last, 143)
}

func TestAnEndedRequestThatIsForceReleasedAfterAMoveStaysReleased(t *testing.T) {
	e := setup(t)
	old, moved := e.tenantDatabase(), e.tenantDatabase()
	e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"))
	e.endRequestUnderItsPod(old, v1alpha1.PhaseReleased)
	e.repointWhileDown(moved.URL())
	e.awaitStatus(orders, "the new database", func(s v1alpha1.DBLockStatus) bool { return strings.HasSuffix(s.Database, moved.Name) })
	e.awaitSQL(moved, "select coalesce(bool_or(dblock.force_release(token)), false) from dblock.claims")
	e.awaitSQL(moved, "select not exists (select from dblock.claims)")

	e.restartController()
	e.create(newJob("next", orders))
	e.mayOverlap(orders)
	e.awaitStart("job/next")
	e.delete(upgradeRequest())
	e.awaitGone(upgradeRequest())
}

func TestANewRequestForAReplacedJobLeavesItsRunningPodTheOldHold(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	last := e.endRequestUnderItsPod(e.db, v1alpha1.PhaseReleased)
	e.enqueue(newJob("next", orders))
	again := upgradeRequest()
	again.Name = "again"
	e.create(again)
	e.awaitWaiting("again")
	e.wantNoStartFor(4*grace, "job/next")
	e.handOver(last, 0)
}
