package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// result is how a workload's work stands. Under once a success is recorded for good,
// so it must be exact. Otherwise it only says that no more pods will come, and the
// earliest sign of that makes the quickest handoff.
type result struct {
	succeeded bool
	// pending, if set, says whose word it has yet to wait for.
	pending string
}

func podResult(pods proof.Pods, once bool) result {
	if !once {
		return result{succeeded: pods.Any(func(p proof.Pod) bool { return p.Succeeded() && !p.CutShort() })}
	}
	return result{succeeded: pods.Any(proof.Pod.Finished), pending: awaitedPhase(pods)}
}

// podOutcome says how a pod has ended, or returns "".
func podOutcome(pods proof.Pods, r result) ledger.Outcome {
	switch {
	case r.succeeded:
		return ledger.OutcomeSucceeded
	case r.pending != "":
		return ""
	case pods.Any(func(p proof.Pod) bool { return p.Stopped() && p.Spec.NodeName != "" }):
		return ledger.OutcomeFailed
	default:
		return ""
	}
}

// jobOutcome is the same for a Job, which is nil if it is gone.
func jobOutcome(job *batchv1.Job, r result) ledger.Outcome {
	switch judged := judgementOf(job).causeIf(v1alpha1.PhaseFailed); {
	case judged != nil && (!r.succeeded || !jobIs(job, batchv1.JobComplete, batchv1.JobSuccessCriteriaMet)):
		return judged.Outcome()
	case job != nil && jobIs(job, batchv1.JobFailed, batchv1.JobFailureTarget):
		return ledger.OutcomeFailed
	case r.succeeded:
		return ledger.OutcomeSucceeded
	default:
		return ""
	}
}

func awaitedPhase(pods proof.Pods) string {
	i := slices.IndexFunc(pods, proof.Pod.AwaitsPhase)
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("pod %s has ended, and whether that is a success under once waits for the kubelet of node %s to report its phase",
		pods[i].Name, pods[i].Spec.NodeName)
}

// jobResult takes a Job, which is nil if it is gone, the pods that ran, and the last of those.
func jobResult(job *batchv1.Job, pods, last proof.Pods, once bool) result {
	if job == nil {
		return result{}
	}
	complete, over := jobIs(job, batchv1.JobComplete, batchv1.JobSuccessCriteriaMet), jobOver(job)
	var r result
	if !over && (once || !jobSuspended(job)) && (pods.Any(uncounted) || once && counting(job)) {
		r.pending = "its pods have ended, and whether that is a success under once waits for the Job controller to count them"
	}
	// By default a Job doesn't count a pod that it saw terminating, whatever that exits with.
	switch kept := pods.Where(func(p proof.Pod) bool { return !object.Deleting(p) }); {
	case !once && (complete || completes(job, kept, proof.Pod.Succeeded)):
		return result{succeeded: true}
	case !once:
		return r
	case over && job.Spec.Completions == nil && last.Any(func(p proof.Pod) bool { return !p.Stopped() || p.CutShort() }):
		// A work queue is Complete with one good pod, even if another was stopped in the middle of an item.
		return result{}
	case complete:
		// One that it first saw terminated does count, even if its deletion cut it short.
		spoilt := last.Any(func(p proof.Pod) bool { return p.Succeeded() && p.CutShort() })
		return result{succeeded: !spoilt || object.Deleting(job) || completes(job, pods, proof.Pod.Finished) || meetsSuccessPolicy(job, pods)}
	case jobIs(job, batchv1.JobFailed, batchv1.JobFailureTarget) || judgementOf(job).causeIf(v1alpha1.PhaseFailed) != nil:
		return result{}
	case over:
		// It is being deleted, and nothing will count its pods any more.
		return result{succeeded: completes(job, pods, proof.Pod.Finished), pending: awaitedPhase(pods)}
	}
	r.succeeded = completes(job, pods, proof.Pod.Finished)
	beyondDoubt := job.Spec.ActiveDeadlineSeconds == nil && !pods.Any(func(p proof.Pod) bool { return object.Deleting(p) || uncounted(p) && !p.Finished() })
	if r.succeeded && beyondDoubt {
		return result{succeeded: true}
	} else if r.succeeded && r.pending == "" {
		// The Job has counted them, and not as a success.
		return result{}
	}
	r.pending = cmp.Or(awaitedPhase(pods), r.pending)
	return r
}

// uncounted reports a pod that has stopped, and that its Job has yet to count.
func uncounted(p proof.Pod) bool {
	return p.Stopped() && slices.Contains(p.Finalizers, batchv1.JobTrackingFinalizer)
}

// counting reports that the Job controller has begun to count pods, and not finished.
func counting(job *batchv1.Job) bool {
	pods := job.Status.UncountedTerminatedPods
	return pods != nil && len(pods.Succeeded)+len(pods.Failed) > 0
}

// completes reports whether enough of the pods are good to complete the Job.
func completes(job *batchv1.Job, pods proof.Pods, good func(proof.Pod) bool) bool {
	parts := map[string]bool{}
	for _, pod := range pods.Where(good) {
		// A Job that is scaled down drops its last indexes.
		if index, indexed := indexOf(pod); !indexed || index < int(ptr.Deref(job.Spec.Completions, 1)) {
			parts[cmp.Or(pod.Annotations[batchv1.JobCompletionIndexAnnotation], string(pod.UID))] = true
		}
	}
	return len(parts) >= max(1, int(ptr.Deref(job.Spec.Completions, 1)))
}

// latest reads a Job live, unless it is over. The cache may show its pods counted, and not the count.
func latest(ctx context.Context, r read.Reader, job *batchv1.Job) (*batchv1.Job, error) {
	if jobOver(job) {
		return job, nil
	}
	return read.Get[batchv1.Job](ctx, r, read.Live, job.Namespace, job.Name, string(job.UID))
}

// witness records, on the pods of a run-once hold, that they exited 0 before anyone
// deleted them. One that is deleted before its phase is in has nothing else to show that.
func witness(v View, pods proof.Pods) (effects effect.List) {
	if !v.Row.Granted() || v.Row.Claim.Once == nil {
		return nil
	}
	for _, pod := range pods {
		if pod.AwaitsPhase() && !pod.Joined && !object.Deleting(pod) && !object.PodIs(pod.Pod, v1alpha1.PodConditionFinished) {
			effects = append(effects, effect.Condition{Pod: pod.Pod, Condition: corev1.PodCondition{
				Type: v1alpha1.PodConditionFinished, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(v.Now),
			}})
		}
	}
	return effects
}

// awaitsRecord reports a deleted pod that is kept as the evidence of its own end.
func awaitsRecord(p proof.Pod) bool {
	return p.Stamp != nil && object.Deleting(p) && object.HasFinalizer(p) && p.Stopped()
}

// canRecord reports whether an outage may end with the object still there. It can't
// once the Secret is gone, and may not once the namespace is doomed: the database
// may have been in it, and pods go before Secrets.
func (v View) canRecord(doomed bool) bool {
	return !doomed && !v.Outage.Is(v1alpha1.ReasonSecretNotFound)
}

// terminating reports whether a namespace is being deleted.
func terminating(ctx context.Context, r read.Reader, name string) (bool, error) {
	namespace, err := read.Get[corev1.Namespace](ctx, r, read.Live, "", name, "")
	return namespace != nil && object.Deleting(namespace), err
}
