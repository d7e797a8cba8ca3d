package integration

import (
	"fmt"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestFinishedJobReleases(t *testing.T) {
	t.Parallel()
	for outcome, code := range map[batchv1.JobConditionType]int32{batchv1.JobComplete: 0, batchv1.JobFailed: 1} {
		t.Run(string(outcome), func(t *testing.T) {
			e := setup(t)
			run := e.holdOrders(newJob("holder", orders))
			e.handOver(run, code)
			e.awaitJob("holder", outcome)
			e.awaitLetGo(run)
		})
		t.Run(string(outcome)+"WithZeroTTL", func(t *testing.T) {
			e := setup(t)
			job := newJob("holder", orders)
			job.Spec.TTLSecondsAfterFinished = new(int32(0))
			e.handOver(e.holdOrders(job), code)
			e.awaitGone(job)
			e.awaitPods("holder", 0)
		})
	}
}

func TestDeletedJobHoldsUntilItsPodStops(t *testing.T) {
	t.Parallel()
	for _, propagation := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(propagation), func(t *testing.T) {
			e := setup(t)
			job := newJob("holder", orders, lingering)
			run := e.holdOrders(job)
			e.delete(job, client.PropagationPolicy(propagation))
			e.awaitTerminating(run)
			e.handOver(run, 1)
			e.awaitGone(job)
			e.awaitPods("holder", 0)
		})
	}
}

func TestOrphanedPodHoldsUntilItStops(t *testing.T) {
	e := setup(t)
	job := newJob("holder", orders)
	run := e.holdOrders(job)
	e.delete(job, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	e.awaitGone(job)
	e.handOver(run, 0)
	e.awaitLetGo(run)
}

func TestARequestWaitsForItsPodThatAnotherJobHasAdopted(t *testing.T) {
	t.Parallel()
	for name, adopter := range map[string]string{"OfTheSameName": "upgrade", "OfAnotherName": "upgrade-2"} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			selecting := func(name string) *batchv1.Job {
				job, labels := newJob(name, ""), keys{batchv1.JobNameLabel: "chosen"}
				job.Spec.ManualSelector, job.Spec.Selector, job.Spec.Template.Labels = new(true), &metav1.LabelSelector{MatchLabels: labels}, labels
				return job
			}
			request, job := requestOnOrders("upgrade"), selecting("upgrade")
			request.Spec.Holder.Kind = v1alpha1.HolderJob
			e.create(newLock(orders), request, job)
			run := e.awaitStart("job/chosen")
			e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)
			e.enqueue(newJob("next", orders))

			e.delete(job, client.PropagationPolicy(metav1.DeletePropagationOrphan))
			e.awaitPhase("upgrade", v1alpha1.PhaseReleased)
			e.awaitGone(job)
			e.create(selecting(adopter))
			e.awaitPod(run, "adopted", func(pod *corev1.Pod) bool { return len(pod.OwnerReferences) > 0 })
			e.restartController()
			e.awaitNote(e.db, "free once its pod "+run.Pod)
			e.wantNoStartFor(2*grace, "job/next")
			e.handOver(run, 0)
		})
	}
}

func TestOrphanedPodThatHasLostItsStampHoldsUntilItStops(t *testing.T) {
	e := setup(t)
	job := newJob("holder", orders)
	run := e.holdOrders(job)
	e.patch(&e.awaitPods("holder", 1)[0], `{"metadata": {"annotations": {"dblock.dev/claim": null}}}`)
	e.delete(job, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	e.awaitGone(job)
	e.handOver(run, 0)
}

func TestJobPastItsDeadlineHoldsUntilItsPodStops(t *testing.T) {
	e := setup(t)
	job := newJob("holder", orders, lingering)
	run := e.holdOrders(job)
	e.patch(job, `{"spec": {"activeDeadlineSeconds": 1}}`)
	e.awaitTerminating(run)
	e.handOver(run, 1)
	e.awaitJob("holder", batchv1.JobFailed)
}

func TestSuspendedJobReleasesAndQueuesAgain(t *testing.T) {
	e := setup(t)
	job := newJob("holder", orders, lingering)
	job.Spec.BackoffLimit = new(int32(3))
	run := e.holdOrders(job)
	e.patch(job, `{"spec": {"suspend": true}}`)
	e.awaitTerminating(run)
	next := e.handOver(run, 1)

	e.patch(job, `{"spec": {"suspend": false}}`)
	e.awaitQueue(orders, "job/next", "job/holder")
	e.exit(next, 0)
	e.awaitRuns("job/holder", 2)
}

func TestRecreatedJobIsANewClaim(t *testing.T) {
	e := setup(t)
	job := newJob("holder", orders, lingering)
	run := e.holdOrders(job)
	e.delete(job)
	e.create(newJob("holder", orders))
	e.awaitQueue(orders, "job/holder", "job/next", "job/holder")
	e.exit(e.handOver(run, 1), 0)
	e.awaitRuns("job/holder", 2)
}

func TestDeletedPodHoldsUntilItStops(t *testing.T) {
	t.Parallel()
	for _, seconds := range []int64{30, 0} {
		t.Run(fmt.Sprint("Grace", seconds), func(t *testing.T) {
			e := setup(t)
			pod := newPod("holder", orders, lingering)
			run := e.holdOrders(pod)
			e.delete(pod, client.GracePeriodSeconds(seconds))
			e.handOver(run, 1)
			e.awaitGone(pod)
		})
	}
}

func TestRestartingPodKeepsItsTurn(t *testing.T) {
	e := setup(t)
	pod := newPod("holder", orders)
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	e.exit(e.holdOrders(pod), 0)
	e.awaitRuns("pod/holder", 2)
	e.wantNoStart("job/next")
	e.delete(pod)
	e.awaitStart("job/next")
}

func TestWaitersThatLeaveBlockNobody(t *testing.T) {
	e := setup(t)
	holder := e.holdOrders(newJob("holder", orders))
	pod, request, suspended := newPod("pod", orders), newRequest("request", orders), newJob("suspended", orders)
	e.create(pod, request, suspended, newJob("last", orders))
	e.awaitStatus(orders, "5 waiting", func(s v1alpha1.DBLockStatus) bool { return orZero(s.Waiting) == 5 })

	e.delete(newJob("next", orders))
	e.delete(pod)
	e.delete(request)
	e.patch(suspended, `{"spec": {"suspend": true}}`)
	e.awaitQueue(orders, "job/holder", "job/last")
	e.awaitPods("next", 0)
	e.awaitGone(pod)
	e.awaitGone(request)

	e.exit(holder, 0)
	e.awaitStart("job/last")
}
