package integration

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestAPauseHoldsInEveryClusterThroughARestartAndALockMadeAgain(t *testing.T) {
	east, west := setupTwo(t)
	holder := newJob("holder", orders)
	holder.Spec.Completions = new(int32(2))
	west.create(newLock(orders))
	east.create(newLock(orders), newLock("backups", orders), holder)
	run := east.awaitStart("job/holder")
	west.enqueue(newJob("first", orders))
	east.enqueue(newJob("second", orders))
	east.enqueue(newJob("backup", "backups"))

	east.startPlugin("pause", orders).wantExit(1, "--reason")
	east.startPlugin("pause", orders, "--reason", "incident\n4711", "--for", "2h").wantExit(0, "paused until 20", "Holders go on")
	west.awaitPodReason(west.awaitPods("first", 1)[0].Name, v1alpha1.ReasonPaused)
	west.awaitNotReady(orders, v1alpha1.ReasonPaused)
	table, err := west.kubectl("get", "dblocks")
	west.must(err)
	for _, shown := range []string{table, west.startPlugin("status").wantExit(0), west.startPlugin("why", "job/first").wantExit(0, "dblock resume")} {
		west.wantMention(shown, `incident\n4711`)
	}

	east.delete(newLock(orders))
	east.restartController()
	east.create(newLock(orders))
	east.awaitNotReady(orders, v1alpha1.ReasonPaused)
	east.exit(run, 0)
	east.exit(east.awaitRuns("job/holder", 2)[1], 0)
	east.exit(east.awaitStart("job/backup"), 0)
	east.awaitStatus(orders, "two waiters and no holder", func(s v1alpha1.DBLockStatus) bool { return orZero(s.HolderCount) == 0 && orZero(s.Waiting) == 2 })
	west.wantNoStart("job/first")

	west.startPlugin("resume", orders).wantExit(0, "is resumed")
	west.startPlugin("resume", orders).wantExit(0, "is not paused")
	west.exit(west.awaitStart("job/first"), 0)
	east.awaitStart("job/second")
}

func TestAPauseIsNoSkipAndWaitTimeoutsGoOn(t *testing.T) {
	e := setup(t)
	e.create(ordersUnder(v1alpha1.WhenBusySkip))
	e.startPlugin("pause", orders, "--reason", "freeze").wantExit(0, "until it is resumed")
	e.create(newJob("patient", orders), newJob("hasty", orders, annotated(v1alpha1.AnnotationWaitTimeout, "3")))
	e.awaitVerdict("hasty", batchv1.JobFailed, v1alpha1.ReasonWaitTimeout)
	e.startPlugin("run", orders, "--no-wait", "--", "true").wantExit(75, "freeze")
	e.startPlugin("pause", orders, "--reason", "a moment", "--for", "1s").wantExit(0, "freeze", "That earlier pause stands")
	e.wantNoStartFor(3*grace, "job/patient")
	e.startPlugin("resume", orders).wantExit(0)
	e.awaitStart("job/patient")
	e.awaitStatus(orders, "no pause", func(s v1alpha1.DBLockStatus) bool { return s.Pause == nil })
}

func TestAShorterPauseWithTheSameReasonSaysThatTheEarlierStands(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.startPlugin("pause", orders, "--reason", "freeze", "--for", "2h").wantExit(0)
	e.startPlugin("pause", orders, "--reason", "freeze", "--for", "10m").wantExit(0, "That earlier pause stands")
}

func TestAPauseThatGetsNoAnswerNeverTakesEffect(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.must(e.controller.Stop())
	e.startPlugin("pause", orders, "--reason", "freeze", "--timeout", "1s").wantExit(1, "no answer")
	e.must(e.controller.Start())
	e.create(newJob("first", orders))
	e.awaitStart("job/first")

	e.annotate(newLock(orders), v1alpha1.AnnotationPause, "true")
	e.eventually(func() error {
		var lock v1alpha1.DBLock
		if e.must(e.get(orders, &lock)); !strings.Contains(lock.Annotations[v1alpha1.AnnotationPauseResult], "use kubectl dblock pause") {
			return fmt.Errorf("the annotations are %v", lock.Annotations)
		}
		return nil
	})
}

func TestAResumeDoesNotOverwriteAPauseThatHasYetToBeAnswered(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.must(e.controller.Stop())
	e.annotate(newLock(orders), v1alpha1.AnnotationPause, toJSON(v1alpha1.PauseRequest{ID: "earlier", Reason: "freeze"}))
	e.startPlugin("resume", orders, "--timeout", "1s").wantExit(1, "has yet to answer an earlier")
	e.must(e.controller.Start())
	e.awaitStatus(orders, "a pause", func(s v1alpha1.DBLockStatus) bool { return s.Pause != nil })
}

func TestAPauseOutlastsARestoreFromBeforeIt(t *testing.T) {
	e := setup(t)
	dump := e.backUpUnderTheLock()
	e.startPlugin("pause", orders, "--reason", "restoring").wantExit(0)
	e.create(newLock("other"), newJob("witness", "other"), newJob("early", orders))
	run := e.awaitStart("job/witness")
	e.tool("pg_restore", "--clean", "--dbname="+e.db.URL(), dump)
	e.awaitHolding(run, v1alpha1.ReasonReasserted)
	e.awaitStatus(orders, "a paused waiter and no holder", func(s v1alpha1.DBLockStatus) bool {
		return s.Pause != nil && orZero(s.HolderCount) == 0 && orZero(s.Waiting) == 1
	})
	e.wantNoStart("job/early")

	// A pause that has ended stays so, whatever a status that is out of date says.
	e.must(e.controller.Stop())
	e.exec(e.db, fmt.Sprintf("select dblock.resume('%s', '%s')", e.namespace, orders))
	e.must(e.controller.Start())
	e.awaitStart("job/early")
}
