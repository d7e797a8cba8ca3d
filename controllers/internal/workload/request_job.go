package workload

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
)

// prepareJob keeps the holder's Job from replacing a pod that is still terminating: the new pod would
// pass the same wait, and run beside it. Its annotation has admission refuse an edit, which we would undo
// too late. Under once the Job gets the finalizer too, or ttlSecondsAfterFinished could remove it before its success was seen.
func (q request) prepareJob(v View) effect.List {
	job := q.holder.job
	if job == nil || object.Deleting(job) {
		return nil
	}
	keep := v.Row.Granted() && v.Row.Claim.Once != nil && !object.HasFinalizer(job)
	if !keep && ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed && job.Annotations[v1alpha1.AnnotationRequest] != "" {
		return nil
	}
	return effect.List{effect.Edit("prepare", job, func(job *batchv1.Job) {
		job.Spec.PodReplacementPolicy = new(batchv1.Failed)
		object.Annotate(job, v1alpha1.AnnotationRequest, q.ref.Name)
		if keep {
			object.AddFinalizer(job)
		}
	})}
}

// discountDeleted makes up for what prepareJob's policy costs. By default a Job gives up on a pod that is
// being deleted. Under that policy it waits, and takes an exit code of 0 for a success, though the work was cut short.
// So the pod loses the finalizer by which its Job would count it, or the Job fails if it has no retry left.
func (q request) discountDeleted() (effects effect.List) {
	job := q.holder.job
	// A Job with a policy of its own for failures says how its pods count.
	if jobOver(job) || job.Spec.PodFailurePolicy != nil || job.Spec.BackoffLimitPerIndex != nil {
		return nil
	}
	for _, pod := range q.holder.pods.Unstopped() {
		// Without our finalizer, the Job's is all that keeps a running pod in sight.
		if !object.Deleting(pod) || !object.HasFinalizer(pod) || !slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) {
			continue
		}
		if failedPods(job) >= int(ptr.Deref(job.Spec.BackoffLimit, 0)) {
			return judge(job, v1alpha1.PhaseFailed, cause.New(v1alpha1.ReasonBackoffLimitExceeded,
				"pod %s was deleted before it had finished, and the Job has no retry left", pod.Name))
		}
		effects = append(effects, effect.Edit("discount", pod.Pod, func(pod *corev1.Pod) {
			pod.Finalizers = slices.DeleteFunc(pod.Finalizers, func(name string) bool { return name == batchv1.JobTrackingFinalizer })
		}))
	}
	return effects
}
