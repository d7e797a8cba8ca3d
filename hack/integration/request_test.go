package integration

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

func TestExternalRequestsTakeTurns(t *testing.T) {
	e := setup(t)
	first, second := newRequest("first", orders), newRequest("second", orders)
	first.Spec.Holder.Name = "ci-run-42"
	e.create(first)
	_, err := e.kubectl("wait", "--for=condition=Acquired", "dblock/first", "--timeout", patience.String())
	e.must(err)
	held := e.awaitPhase("first", v1alpha1.PhaseAcquired)
	if held.Holder != "ci-run-42" {
		t.Errorf("the holder is %q, want ci-run-42", held.Holder)
	}
	e.awaitEvent("first", v1alpha1.ReasonAcquired)

	e.create(second)
	e.awaitWaiting("second")
	_, err = e.kubectl("wait", "--for=condition=Acquired", "dblock/second", "--timeout", grace.String())
	e.wantMention(fmt.Sprint(err), "timed out")

	e.delete(first)
	e.awaitGone(first)
	if next := e.awaitPhase("second", v1alpha1.PhaseAcquired); next.Token <= held.Token {
		t.Errorf("the token went from %d to %d", held.Token, next.Token)
	}
}

func TestRequestByLockRefQueuesWithThatLocksPods(t *testing.T) {
	e := setup(t)
	request := newRequest("deploy")
	request.Spec.LockRef = &v1alpha1.LocalRef{Name: orders}
	e.create(request)
	e.wantMention(e.awaitNotReady("deploy", v1alpha1.ReasonLockNotFound), orders)

	e.create(newLock(orders, "a", "b"))
	held := e.awaitPhase("deploy", v1alpha1.PhaseAcquired)
	e.create(newJob("next", orders))
	lock := e.awaitQueue(orders, "deploy", "job/next")
	if toJSON(held.Mutexes) != toJSON(lock.Mutexes) || held.Token != lock.Token || lock.Holders[0].Request != "deploy" {
		t.Errorf("the request and its lock disagree:\n%s\n%s", toJSON(held), toJSON(lock))
	}
	e.wantNoStart("job/next")
	e.delete(request)
	e.awaitStart("job/next")
}

// forEachWorkload runs a test with a request named "request", and its Job or
// Pod. Neither has been created.
func forEachWorkload(t *testing.T, test func(e *env, request *v1alpha1.DBLock, workload client.Object, claim string)) {
	t.Parallel()
	for _, tc := range []struct {
		kind     v1alpha1.HolderKind
		workload client.Object
		claim    string
	}{
		{v1alpha1.HolderJob, newJob("work", "", lingering), "job/work"},
		{v1alpha1.HolderPod, newPod("work", "", lingering), "pod/work"},
	} {
		t.Run(string(tc.kind), func(t *testing.T) {
			request := newLock("request", orders)
			request.Spec.Holder = &v1alpha1.Holder{Kind: tc.kind, Name: "work"}
			test(setup(t), request, tc.workload, tc.claim)
		})
	}
}

func TestRequestLastsAsLongAsItsWorkload(t *testing.T) {
	forEachWorkload(t, func(e *env, request *v1alpha1.DBLock, workload client.Object, claim string) {
		again := workload.DeepCopyObject().(client.Object)
		e.create(newLock(orders), request)
		e.awaitNotReady("request", v1alpha1.ReasonWaitingForWorkload)
		e.awaitQueue(orders, "")

		e.create(workload)
		e.awaitPhase("request", v1alpha1.PhaseAcquired)
		e.create(newJob("next", orders))
		e.awaitQueue(orders, claim, "job/next")
		e.exit(e.handOver(e.awaitStart(claim), 0), 0)
		e.awaitPhase("request", v1alpha1.PhaseReleased)

		// The request is bound to the first workload's UID, not to its name.
		e.delete(workload)
		e.awaitGone(workload)
		e.create(again)
		e.awaitRuns(claim, 2)
		e.wantPhase("request", v1alpha1.PhaseReleased)
	})
}

func TestDeletedRequestHoldsUntilItsWorkloadStops(t *testing.T) {
	forEachWorkload(t, func(e *env, request *v1alpha1.DBLock, workload client.Object, claim string) {
		e.create(newLock(orders), request, workload)
		run := e.awaitStart(claim)
		e.awaitPhase("request", v1alpha1.PhaseAcquired)
		e.create(newJob("next", orders))
		e.awaitQueue(orders, claim, "job/next")

		e.delete(request)
		e.handOver(run, 0)
		e.awaitGone(request)
	})
}

func TestRequestHoldsUntilItsDeletedWorkloadStops(t *testing.T) {
	forEachWorkload(t, func(e *env, request *v1alpha1.DBLock, workload client.Object, claim string) {
		e.create(newLock(orders), workload)
		run := e.awaitStart(claim)
		e.create(request)
		e.awaitPhase("request", v1alpha1.PhaseAcquired)
		e.create(newJob("next", orders))

		e.delete(workload, client.GracePeriodSeconds(0))
		e.awaitQueue(orders, claim, "job/next")
		e.awaitTerminating(run)
		e.handOver(run, 1)
		e.awaitPhase("request", v1alpha1.PhaseReleased)
		e.awaitGone(newPod(run.Pod, ""))
	})
}

func TestRequestLeavesTheQueueWhenItsWorkloadEnds(t *testing.T) {
	forEachWorkload(t, func(e *env, request *v1alpha1.DBLock, workload client.Object, claim string) {
		e.create(newLock(orders), newRequest("holder", orders))
		e.awaitPhase("holder", v1alpha1.PhaseAcquired)
		e.create(request, workload)
		e.awaitQueue(orders, "holder", claim)

		e.exit(e.awaitStart(claim), 1)
		e.awaitQueue(orders, "holder")
		e.awaitStatus("request", "a final phase", func(s v1alpha1.DBLockStatus) bool { return s.Phase.Final() })
	})
}

func TestRequestOfASuspendedJobReleasesAndQueuesAgain(t *testing.T) {
	e := setup(t)
	request, job := newLock("request", orders), newJob("work", "", lingering)
	request.Spec.Holder = &v1alpha1.Holder{Kind: v1alpha1.HolderJob, Name: "work"}
	job.Spec.BackoffLimit = new(int32(3))
	e.create(newLock(orders), request, job)
	run := e.awaitStart("job/work")
	first := e.awaitPhase("request", v1alpha1.PhaseAcquired).Token
	e.enqueue(newJob("next", orders))

	// It holds until its pod has stopped, and then has no place in the queue.
	e.patch(job, `{"spec": {"suspend": true}}`)
	e.awaitTerminating(run)
	e.wantPhase("request", v1alpha1.PhaseAcquired)
	next := e.handOver(run, 1)
	e.wantMention(e.awaitNotReady("request", v1alpha1.ReasonWaitingForWorkload), "job/work is suspended")
	e.enqueue(newJob("last", orders))
	e.awaitQueue(orders, "job/next", "job/last")

	e.patch(job, `{"spec": {"suspend": false}}`)
	e.awaitQueue(orders, "job/next", "job/last", "job/work")
	e.exit(next, 0)
	last := e.awaitStart("job/last")
	e.wantPhase("request", v1alpha1.PhaseWaiting)
	e.exit(last, 0)
	second := e.awaitPhase("request", v1alpha1.PhaseAcquired).Token
	e.wantFencedOut(kubetest.Run{Token: first}, kubetest.Run{Token: second})

	e.exit(e.awaitRuns("job/work", 2)[1], 0)
	e.awaitPhase("request", v1alpha1.PhaseReleased)
	e.awaitLedger(e.db)
}

func TestARequestWhoseIDIsEditedAtItsGrantWaitsForTheNewID(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	caught := e.startControllerCatching("/dblocks/deploy/status", `"phase":"Acquired"`)
	e.create(newLock(orders, "shop-{id}"), newJob("holder", orders, withID("us")))
	run := e.awaitStart("job/holder")
	request := requestOnOrders(deploy)
	request.Annotations = keys{v1alpha1.AnnotationID: "eu"}
	e.create(request)
	grant := <-caught
	if grant == nil {
		t.Fatal("the controller never tried to tell the request of its grant")
	}

	e.annotate(request, v1alpha1.AnnotationID, "us")
	grant.Deliver()
	e.awaitQueue(orders, "job/holder", deploy)
	e.wantPhase(deploy, v1alpha1.PhaseWaiting)
	e.exit(run, 0)
	e.awaitPhase(deploy, v1alpha1.PhaseAcquired)
}

func TestAJobThatIsSuspendedAndResumedInAnOutageGetsItsTurn(t *testing.T) {
	e := setup(t)
	request, job := requestOnOrders("work"), newJob("work", "")
	request.Spec.Holder.Kind, job.Spec.BackoffLimit = v1alpha1.HolderJob, new(int32(3))
	e.create(newLock(orders), request, job)
	e.awaitPhase("work", v1alpha1.PhaseAcquired)
	e.awaitSQL(e.db, "select exists (select from dblock.claims where claim ? 'letIn')")

	endOutage := e.beginOutage()
	e.patch(job, `{"spec": {"suspend": true}}`)
	e.awaitNotReady("work", v1alpha1.ReasonWaitingForWorkload)
	e.patch(job, `{"spec": {"suspend": false}}`)
	e.awaitStatus("work", "another reason", func(status v1alpha1.DBLockStatus) bool {
		return status.Conditions[0].Reason != v1alpha1.ReasonWaitingForWorkload
	})
	endOutage()
	e.awaitPhase("work", v1alpha1.PhaseAcquired)
}

func TestARequestThatIsDeletedWhileSuspendedInAnOutageFreesItsLock(t *testing.T) {
	e := setup(t)
	request, job, first := e.holdWithAPendingPod()

	endOutage := e.beginOutage()
	e.patch(job, `{"spec": {"suspend": true}}`)
	e.awaitNotReady("work", v1alpha1.ReasonWaitingForWorkload)
	e.delete(request)
	e.patch(job, `{"spec": {"suspend": false}}`)
	e.awaitPodAfter(first)
	endOutage()
	e.awaitStart("job/next")
}

// holdWithAPendingPod has job/work hold through a request, with job/next behind it.
// Its pods stay Pending, as they would in an init container.
func (e *env) holdWithAPendingPod() (*v1alpha1.DBLock, *batchv1.Job, *corev1.Pod) {
	e.Helper()
	request, job := requestOnOrders("work"), newJob("work", "", unscheduled)
	request.Spec.Holder.Kind, job.Spec.BackoffLimit = v1alpha1.HolderJob, new(int32(3))
	e.create(newLock(orders), request, job)
	e.awaitPhase("work", v1alpha1.PhaseAcquired)
	first := &e.awaitPods("work", 1)[0]
	e.enqueue(newJob("next", orders))
	return request, job, first
}

// awaitPodAfter waits until a pod's Job has made another.
func (e *env) awaitPodAfter(first *corev1.Pod) {
	e.Helper()
	e.eventually(func() error {
		var pods corev1.PodList
		e.must(e.client.List(e.Context(), &pods, client.MatchingLabels{batchv1.JobNameLabel: first.Labels[batchv1.JobNameLabel]}))
		if !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.UID != first.UID }) {
			return errors.New("the Job has yet to make its next pod")
		}
		return nil
	})
}

func TestAPodThatComesAfterItsRequestsEndDoesNotKeepTheHold(t *testing.T) {
	e := setup(t)
	request, _, first := e.holdWithAPendingPod()
	e.delete(request)

	endOutage := e.beginOutage()
	e.delete(first)
	e.awaitPhase("work", v1alpha1.PhaseReleased)
	e.awaitPodAfter(first)
	endOutage()
	e.awaitStart("job/next")
}
