package integration

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dblock.dev/dblock/api/v1alpha1"
)

const toSuspend, toResume = `{"spec": {"suspend": true}}`, `{"spec": {"suspend": false}}`

func TestARunWhosePodsWereCollectedIsNoNewcomer(t *testing.T) {
	e := setup(t)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip}))
	owner := e.createOwner(jobSet, "train")
	first := e.step(owner, "first")
	e.exit(e.awaitStart("pod/first"), 0)
	e.delete(first)
	e.awaitGone(first)
	e.patch(owner, toSuspend)
	e.awaitLedger(e.db)
	e.create(newJob("holder", orders))
	holder := e.awaitStart("job/holder")
	e.restartController()
	e.patch(owner, toResume)
	e.step(owner, "second")
	e.awaitQueue(orders, "job/holder", nameOf(owner))
	e.create(newJob("newcomer", orders))
	e.awaitVerdict("newcomer", batchv1.JobComplete, v1alpha1.ReasonSkipped)
	e.exit(holder, 0)
	e.awaitStart("pod/second")
}

func TestASuspendedWaiterKeepsItsPlaceAndItsTimeout(t *testing.T) {
	e := setup(t)
	patient, hurried := newJob("patient", orders), newJob("hurried", orders, annotated(v1alpha1.AnnotationWaitTimeout, "3600"))
	e.create(newLock(orders), newJob("holder", orders))
	e.awaitStart("job/holder")
	for _, job := range []*batchv1.Job{patient, hurried, newJob("later", orders)} {
		e.enqueue(job)
	}
	for _, job := range []*batchv1.Job{patient, hurried} {
		e.patch(job, toSuspend)
		e.awaitPods(job.Name, 0)
	}
	e.awaitQueue(orders, "job/holder", "job/later")
	_, err := e.db.Connect(t).Exec(t.Context(), "update dblock.claims set queued_at = queued_at - interval '2 hours'")
	e.must(err)
	e.restartController()
	e.patch(hurried, toResume)
	e.patch(patient, toResume)
	e.awaitVerdict("hurried", batchv1.JobFailed, v1alpha1.ReasonWaitTimeout)
	e.awaitQueue(orders, "job/holder", "job/patient", "job/later")
}

func TestASuspendedOwnerTakesNoTurnAndOneThatStopsItsPodsGivesItUp(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	flow := e.createOwner(workflow, "deploy")
	e.patch(flow, toSuspend)
	e.step(flow, "build")
	e.wantMention(e.awaitPodReason("build", v1alpha1.ReasonWaitingForWorkload).Message, "workflow/deploy is suspended")

	spark := e.createOwner(sparkApplication, "report")
	driver := e.step(spark, "driver")
	e.awaitStart("pod/driver")
	e.patch(flow, toResume)
	e.awaitQueue(orders, nameOf(spark), nameOf(flow))
	e.patch(spark, toSuspend)
	e.delete(driver)

	// A workflow that has begun only waits to be resumed, as for an approval.
	e.exit(e.awaitStart("pod/build"), 0)
	e.patch(flow, toSuspend)
	e.create(newJob("next", orders))
	e.awaitHoldersNote(orders, "between steps")
	e.wantNoStart("job/next")
}

func TestEachAttemptOfASparkApplicationIsANewClaim(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), newJob("holder", orders))
	holder, spark := e.awaitStart("job/holder"), e.createOwner(sparkApplication, "stream")
	e.patch(spark, `{"spec": {"restartPolicy": {"type": "Always"}}}`)
	e.step(spark, "first", annotated(v1alpha1.AnnotationWaitTimeout, "1"))
	e.awaitTurnedAway("first", corev1.PodFailed, v1alpha1.ReasonWaitTimeout)
	e.step(spark, "second")
	e.awaitQueue(orders, "job/holder", nameOf(spark))
	e.exit(holder, 0)
	e.awaitStart("pod/second")
}

func TestAChildSharesTheTurnOfAnAncestorThatHasItsLock(t *testing.T) {
	t.Parallel()
	for _, s := range []system{workflow, pipelineRun} {
		t.Run(s.Kind, func(t *testing.T) {
			e := setup(t)
			e.create(newLock(orders), newLock("other"))
			parent := e.createOwner(s, "parent", holdFor(s.Kind))
			first := e.step(parent, "first")
			run := e.awaitStart("pod/first")
			e.exit(run, 0)
			e.delete(first)
			e.awaitGone(first)
			e.enqueue(newJob("next", orders))

			child := e.createOwner(s, "child", holdFor(s.Kind), e.ownedBy(parent))
			e.step(e.createOwner(s, "grandchild", e.ownedBy(child)), "deep")
			e.share(nameOf(parent), "pod/deep")
			deep := e.awaitStart("pod/deep")
			if deep.Token != run.Token {
				t.Errorf("the parent has the token %d, and its grandchild %d", run.Token, deep.Token)
			}
			// The parent's hold-for is on its pods alone, and this child has none.
			e.patch(parent, `{"metadata": {"annotations": null}}`)
			e.create(newPod("plain", orders, e.ownedBy(e.createOwner(s, "plain", e.ownedBy(parent)))))
			e.share(nameOf(parent), "pod/plain")
			e.exit(e.awaitStart("pod/plain"), 0)
			apart := e.createOwner(s, "apart", holdFor(s.Kind), e.ownedBy(parent))
			e.create(newPod("elsewhere", "other", e.ownedBy(apart)))
			e.awaitQueue("other", nameOf(apart))
			e.setStatus(parent, s.succeeded)
			e.handOver(deep, 0)
		})
	}
}

func TestChildrenWithIDsOfTheirOwnTakeTurnsOfTheirOwn(t *testing.T) {
	e := setup(t)
	e.mayOverlap(orders)
	e.create(lockOn(orders, v1alpha1.Mutex{Name: "shop-{id}"}))
	parent := e.createOwner(pipelineRun, "parent", holdFor("PipelineRun"))
	e.patch(parent, `{"metadata": {"labels": {"dblock.dev/lock": "orders"}}}`)
	for _, id := range []string{"eu", "us"} {
		e.step(e.createOwner(pipelineRun, id, withID(id), e.ownedBy(parent)), id)
		e.awaitStart("pod/" + id)
	}
}

func TestAChildThatOutlastsItsAncestorIsNotSkippedHalfway(t *testing.T) {
	e := setup(t)
	lock := onceLock("{id}")
	lock.Spec.WhenBusy = v1alpha1.WhenBusySkip
	e.create(lock)
	parent := e.createOwner(pipelineRun, "parent", withID("v1"))
	child := e.createOwner(pipelineRun, "child", withID("v1"), e.ownedBy(parent))
	runAndCollect := func(step *corev1.Pod) {
		e.share(nameOf(parent), "pod/"+step.Name)
		e.exit(e.awaitStart("pod/"+step.Name), 0)
		e.delete(step)
		e.awaitGone(step)
	}
	runAndCollect(e.step(parent, "launch"))
	runAndCollect(e.step(child, "first"))
	e.setStatus(parent, pipelineRun.succeeded)
	e.awaitLedger(e.db)
	e.create(newJob("holder", orders, withID("v2")))
	holder := e.awaitStart("job/holder")
	e.step(child, "second")
	e.awaitQueue(orders, "job/holder", nameOf(child))
	e.wantNoStart("pod/second")
	e.exit(holder, 0)
	e.awaitStart("pod/second")
}

func TestAnAnnotationThatReachesItsOwnerLateCounts(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	// The first run's affinity assistant finds the lock free, and the second's task has to wait.
	first, second := e.createOwner(pipelineRun, "first"), e.createOwner(pipelineRun, "second")
	assistant := newStatefulSet("assistant", orders)
	assistant.OwnerReferences = newPod("", "", e.ownedBy(first)).OwnerReferences
	e.create(assistant)
	e.share(nameOf(first), "pod/assistant-0")
	e.awaitStart("pod/assistant-0")
	e.create(newPod("task", orders, e.ownedBy(second)))
	e.awaitQueue(orders, nameOf(first), "pod/task")
	for _, owner := range []*unstructured.Unstructured{first, second} {
		e.annotate(owner, v1alpha1.AnnotationHoldFor, "PipelineRun")
	}
	e.awaitQueue(orders, nameOf(first), nameOf(second))
	e.step(first, "build")
	e.awaitStart("pod/build")
}

func TestAnAcquireThatIsKilledWhileItWaitsDoesNotHoldForEver(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.startPlugin("acquire", orders, "--name", "holder", "--holder", "holder").wantExit(0)
	killed := e.startPlugin("acquire", orders, "--name", "killed", "--holder", "killed")
	e.awaitWaiting("killed")
	e.must(killed.Process.Kill())
	e.create(newJob("next", orders))
	e.awaitQueue(orders, "holder", "killed", "job/next")

	var holder v1alpha1.DBLock
	if e.must(e.get("holder", &holder)); holder.Lease() != 0 {
		t.Errorf("an acquire that has returned leaves a lease of %s", holder.Lease())
	}
	e.delete(&holder)
	e.awaitEnd("killed", v1alpha1.PhaseFailed, v1alpha1.ReasonLeaseExpired)
	e.awaitStart("job/next")
}

func TestAnAcquireThatNeverReturnedIsNeitherLiveNorASuccess(t *testing.T) {
	e := setup(t)
	dead := requestOn("dead", orders)
	dead.Annotations = keys{v1alpha1.AnnotationAcquiring: "1h"}
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip}), dead)
	e.awaitPhase("dead", v1alpha1.PhaseAcquired)
	e.enqueue(newJob("next", orders))
	e.startPlugin("release", "dead").wantExit(0)
	e.awaitStart("job/next")
	e.awaitOutcomes(orders, "dead Released")
}
