package workload

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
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
	backoff := first << min(max(failedPods(job), 1)-1, 6)
	if ignoresFailures(job) && row != nil {
		// Nothing counts those, though each doubles the back-off. So it is at most all
		// the earlier ones together, and doubles again for each pod that failed at once.
		lived := min(max(row.PodsAt.Sub(job.CreationTimestamp.Time), 0).Round(time.Second), longest)
		backoff = max(backoff, (lived+first)<<min(max(ptr.Deref(job.Spec.Parallelism, 1), 1)-1, 6))
	}
	return min(backoff, longest) + margin
}

func failedPods(job *batchv1.Job) int {
	return int(job.Status.Failed) + len(ptr.Deref(job.Status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{}).Failed)
}

func ignoresFailures(job *batchv1.Job) bool {
	return job.Spec.PodFailurePolicy != nil && slices.ContainsFunc(job.Spec.PodFailurePolicy.Rules, func(rule batchv1.PodFailurePolicyRule) bool {
		return rule.Action == batchv1.PodFailurePolicyActionIgnore
	})
}
