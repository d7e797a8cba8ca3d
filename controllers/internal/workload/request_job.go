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
// pass the same wait, and run beside it. The Job also gets an annotation, by which admission refuses
// to change that policy back. Under once the Job gets the finalizer too, or ttlSecondsAfterFinished could remove it before its success was seen.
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

// discountDeleted keeps an evicted or deleted pod from completing the holder's Job. Under podReplacementPolicy: Failed,
// a Job takes its exit code of 0 for a success, though the work was cut short.
// So the pod loses the finalizer by which its Job would count it, or the Job fails if it has no retry left.
func (q request) discountDeleted() (effects effect.List) {
	job := q.holder.job
	// A Job with a policy of its own for failures says how its pods count.
	if jobOver(job) || job.Spec.PodFailurePolicy != nil || job.Spec.BackoffLimitPerIndex != nil {
		return nil
	}
	for _, pod := range q.holder.pods {
		misleads := object.Deleting(pod) && !pod.Stopped() || pod.Succeeded() && pod.CutShort()
		// Without our finalizer, the Job's is all that keeps a running pod in sight.
		if !misleads || !object.HasFinalizer(pod) || !slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) {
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
