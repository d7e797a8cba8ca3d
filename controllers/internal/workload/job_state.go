package workload

import (
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/internal/ledger"
)

func jobIs(job *batchv1.Job, kinds ...batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && slices.Contains(kinds, c.Type)
	})
}

// jobOver reports whether a Job, which is nil if it is gone, will make no more pods.
func jobOver(job *batchv1.Job) bool {
	if job == nil || object.Deleting(job) {
		return true
	}
	if judgementOf(job).causeIf(v1alpha1.PhaseFailed) != nil {
		return true
	}
	return jobIs(job, batchv1.JobComplete, batchv1.JobSuccessCriteriaMet, batchv1.JobFailed, batchv1.JobFailureTarget)
}

func jobSuspended(job *batchv1.Job) bool { return job != nil && ptr.Deref(job.Spec.Suspend, false) }

// jobPatience is how long a Job with no pod keeps its hold: the longest that the
// Job controller could be backing off, and a margin. After that, something keeps
// it from creating pods, perhaps a quota that its own waiters have filled.
func jobPatience(job *batchv1.Job, row *ledger.Row) time.Duration {
	const first, longest, margin = 10 * time.Second, 10 * time.Minute, 20 * time.Second
	failures := int(job.Status.Failed)
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		failures += len(uncounted.Failed)
	}
	backoff := first << min(max(failures, 1)-1, 6)
	if ignoresFailures(job) && row != nil {
		// Nothing counts those, though each doubles the back-off. So it is at most all
		// the earlier ones together, and doubles again for each pod that failed at once.
		lived := min(max(row.PodsAt.Sub(job.CreationTimestamp.Time), 0).Round(time.Second), longest)
		backoff = max(backoff, (lived+first)<<min(max(ptr.Deref(job.Spec.Parallelism, 1), 1)-1, 6))
	}
	return min(backoff, longest) + margin
}

func ignoresFailures(job *batchv1.Job) bool {
	return job.Spec.PodFailurePolicy != nil && slices.ContainsFunc(job.Spec.PodFailurePolicy.Rules, func(rule batchv1.PodFailurePolicyRule) bool {
		return rule.Action == batchv1.PodFailurePolicyActionIgnore
	})
}

// withoutReplacements holds back each gated pod that replaces one that may still
// be running, as a Job or a ReplicaSet makes as soon as the old one is terminating.
func withoutReplacements(gated, running proof.Pods) proof.Pods {
	for _, old := range running {
		maker := makerOf(old)
		sibling := func(p proof.Pod) bool { return !p.Joined && !old.Joined || maker != "" && makerOf(p) == maker }
		index, indexed := old.Annotations[batchv1.JobCompletionIndexAnnotation]
		// Its Job was deleted and applied again, and the garbage collector may have yet to get to it.
		gated = gated.Where(func(p proof.Pod) bool { return !madeByANamesake(p, old) })
		if outlivesItsDriver(old, running) {
			// The driver's retry would do the same work again.
			gated = gated.Where(func(p proof.Pod) bool { return p.Joined })
		}
		retries := func(p proof.Pod) bool {
			return indexed && sibling(p) && p.Annotations[batchv1.JobCompletionIndexAnnotation] == index
		}
		switch {
		case gated.Any(retries):
			gated = gated.Where(func(p proof.Pod) bool { return !retries(p) })
		case object.Deleting(old) || object.Terminal(old.Pod) || metav1.GetControllerOfNoCopy(old) == nil:
			// Its place in the Job's parallelism goes to another pod, even one of another index.
			if siblings := gated.Where(sibling); len(siblings) > 0 {
				gated = gated.Where(func(p proof.Pod) bool { return p.UID != siblings[len(siblings)-1].UID })
			}
		}
	}
	return gated
}

// outlivesItsDriver reports whether a pod was made by another pod, which has stopped.
func outlivesItsDriver(worker proof.Pod, running proof.Pods) bool {
	ownerStopped := slices.ContainsFunc(worker.OwnerReferences, func(driver metav1.OwnerReference) bool {
		return driver.Kind == "Pod" && !running.Any(func(p proof.Pod) bool { return p.UID == driver.UID })
	})
	// One that was orphaned, or made through a Job, doesn't name its driver.
	allStopped := names(object.HoldFor(worker), object.TypePod) && len(running.Own()) == 0
	return worker.Joined && (ownerStopped || allStopped)
}

// makerOf returns the UID of the Job or other controller that made a pod, or "".
func makerOf(p proof.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		return string(owner.UID)
	}
	return object.JobUIDOf(p.Pod)
}

func madeByANamesake(p, old proof.Pod) bool {
	a, b := metav1.GetControllerOfNoCopy(p), metav1.GetControllerOfNoCopy(old)
	if a != nil && b == nil && object.JobUIDOf(old.Pod) != "" {
		// An orphan's name begins with its Job's, which Kubernetes cuts short if it is long.
		return a.Kind == "Job" && string(a.UID) != object.JobUIDOf(old.Pod) && strings.HasPrefix(old.Name, fmt.Sprintf("%.50s", a.Name+"-"))
	}
	return a != nil && b != nil && a.Kind == b.Kind && a.Name == b.Name && a.UID != b.UID
}
