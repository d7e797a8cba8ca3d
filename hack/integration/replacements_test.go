package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/await"
)

func TestARequestsJobMakesNoPodBesideOneThatIsTerminating(t *testing.T) {
	e := setup(t)
	request, job := requestOnOrders("upgrade"), newJob("upgrade", "", lingering)
	request.Spec.Holder.Kind, job.Spec.BackoffLimit = v1alpha1.HolderJob, new(int32(3))
	e.create(newLock(orders), request, job)
	old := e.awaitStart("job/upgrade")
	e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)

	e.delete(newPod(old.Pod, ""))
	e.awaitTerminating(old)
	// A Job that replaces a terminating pod does so after a back-off of 10 seconds.
	e.wantOneRunFor(13*grace, "job/upgrade")
	e.exit(old, 1)
	e.awaitRuns("job/upgrade", 2)
}

func TestARequestsJobCountsNoSuccessForAPodThatExitsZeroOnItsDeletion(t *testing.T) {
	t.Parallel()
	for name, retries := range map[string]int32{"ItRetries": 1, "ItFails": 0} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			request, job := requestOnOrders("upgrade"), newJob("upgrade", "", lingering)
			request.Spec.Holder.Kind, job.Spec.BackoffLimit = v1alpha1.HolderJob, &retries
			e.create(newLock(orders), request, job)
			old := e.awaitStart("job/upgrade")
			e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)
			e.awaitPod(old, "our finalizer", func(pod *corev1.Pod) bool { return slices.Contains(pod.Finalizers, v1alpha1.Finalizer) })
			e.enqueue(newJob("next", orders))

			e.delete(newPod(old.Pod, ""))
			e.awaitPod(old, "no finalizer of its Job's", func(pod *corev1.Pod) bool {
				return !slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
			})
			e.wantOneRunFor(3*grace, "job/upgrade")
			e.wantNoStart("job/next")
			e.exit(old, 0)
			if retries == 0 {
				e.awaitJob("upgrade", batchv1.JobFailed)
			} else {
				e.exit(e.awaitRuns("job/upgrade", 2)[1], 0)
				e.awaitJob("upgrade", batchv1.JobComplete)
			}
			e.awaitStart("job/next")
		})
	}
}

func TestARequestsJobKeepsItsReplacementPolicyInAnOutage(t *testing.T) {
	e := setup(t)
	request, job := requestOnOrders("upgrade"), newJob("upgrade", "")
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	e.create(newLock(orders), request, job)
	e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)
	e.beginOutage()

	e.patch(job, `{"spec":{"podReplacementPolicy":"TerminatingOrFailed"}}`)
	e.eventually(func() error {
		if err := e.get("upgrade", job); err != nil || *job.Spec.PodReplacementPolicy == batchv1.Failed {
			return err
		}
		return fmt.Errorf("its policy is %s", *job.Spec.PodReplacementPolicy)
	})
}

func TestAJoinedJobThatIsAppliedAgainWaitsForItsNamesakesPod(t *testing.T) {
	t.Parallel()
	for _, cascade := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationOrphan} {
		t.Run(string(cascade), func(t *testing.T) {
			e := setup(t)
			job := newJob("migrate", deploy, lingering)
			e.create(newLock(orders), e.newPipeline("job/migrate", "job/other"), job)
			old := e.awaitStart("job/migrate")

			e.delete(job, client.PropagationPolicy(cascade))
			e.awaitGone(job)
			e.create(newJob("migrate", deploy))
			e.create(newJob("other", deploy))
			e.awaitStart("job/other")
			e.awaitPods("migrate", 2)
			e.wantOneRunFor(2*grace, "job/migrate")

			// The new pod goes on waiting when it loses its own Job.
			e.delete(job, client.PropagationPolicy(metav1.DeletePropagationOrphan))
			e.awaitGone(job)
			e.wantOneRunFor(2*grace, "job/migrate")
			e.exit(old, 1)
			e.awaitRuns("job/migrate", 2)
		})
	}
}

func TestAJoinedJobThatIsAppliedAgainWhileItWaitsDoesNotStartBesideItsOrphan(t *testing.T) {
	e := setup(t)
	backup := e.holdOrders(newJob("backup", orders))
	e.delete(newJob("next", orders))
	job := newJob("migrate", deploy)
	e.create(e.newPipeline("job/migrate"), job)
	e.awaitPodReason(e.awaitPods("migrate", 1)[0].Name, v1alpha1.ReasonWaiting)
	e.delete(job, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	e.awaitGone(job)
	e.create(newJob("migrate", deploy))
	for _, pod := range e.awaitPods("migrate", 2) {
		e.awaitPodReason(pod.Name, v1alpha1.ReasonWaiting)
	}

	e.exit(backup, 0)
	first := e.awaitRuns("job/migrate", 1)[0]
	e.wantOneRunFor(2*grace, "job/migrate")
	e.exit(first, 0)
	e.awaitRuns("job/migrate", 2)
}

func (e *env) wantOneRunFor(chance time.Duration, claim string) {
	e.Helper()
	await.Poll{Every: poll, For: chance}.Consistently(e.T, func() error {
		if runs := e.runs(claim); len(runs) != 1 {
			return fmt.Errorf("%s has had %d runs", claim, len(runs))
		}
		return nil
	})
}
