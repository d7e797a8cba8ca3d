package workload

import (
	"context"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// holder is who a request is for. For an External one, and until its Job or Pod
// exists, it has only what the spec says.
type holder struct {
	v1alpha1.Holder
	namespace string
	// uid and selector bind the request to one Job or Pod.
	uid, selector string
	job           *batchv1.Job
	pods          proof.Pods
	// over: it will start no more pods. Those it has may still be running.
	over, suspended bool
}

// holderOf returns the Job or Pod that a row's request was bound to, or the zero holder.
func holderOf(claim ledger.Claim) holder {
	if claim.Workload == "" {
		return holder{}
	}
	h := holder{namespace: claim.Namespace, uid: claim.Workload, selector: claim.Selector}
	h.Kind = v1alpha1.HolderJob
	if _, h.Name, _ = strings.Cut(claim.Holder, "/"); claim.Selector == "" {
		h.Kind = v1alpha1.HolderPod
	}
	return h
}

// result says how its work stands.
func (h holder) result(once bool) result {
	if h.Kind == v1alpha1.HolderPod {
		return podResult(h.pods, once)
	}
	return jobResult(h.job, h.pods, h.pods, once)
}

// outcome is how a Job or Pod says that it has ended, or "".
func (h holder) outcome(once bool) ledger.Outcome {
	if h.Kind == v1alpha1.HolderPod {
		return podOutcome(h.pods, h.result(once))
	}
	return jobOutcome(h.job, h.result(once))
}

func (h holder) external() bool { return h.Kind == v1alpha1.HolderExternal }

// String is how people know the holder.
func (h holder) String() string {
	if h.external() {
		return cause.Printable(h.Name)
	}
	return strings.ToLower(string(h.Kind)) + "/" + h.Name
}

func (h holder) observe(ctx context.Context, r read.Reader) (holder, error) {
	switch h.Kind {
	case v1alpha1.HolderJob:
		return h.observeJob(ctx, r)
	case v1alpha1.HolderPod:
		return h.observePod(ctx, r)
	default:
		return h, nil
	}
}

// find returns the object that a holder is bound to or, before that, one to bind to.
func find[T any, P read.Pointer[T]](ctx context.Context, r read.Reader, h holder) (P, error) {
	if h.uid != "" {
		return read.Surely[T, P](ctx, r, h.namespace, h.Name, h.uid)
	}
	found, err := read.Get[T, P](ctx, r, read.Cache, h.namespace, h.Name, "")
	if found == nil || object.Deleting(found) {
		return nil, err
	}
	return found, nil
}

func (h holder) observeJob(ctx context.Context, r read.Reader) (_ holder, err error) {
	if h.job, err = find[batchv1.Job](ctx, r, h); h.job != nil {
		h.uid, h.selector = string(h.job.UID), metav1.FormatLabelSelector(h.job.Spec.Selector)
	}
	if err != nil || h.uid == "" {
		return h, err
	}
	pods, err := r.Pods(ctx, h.namespace, read.ByWorkload, h.uid)
	if err != nil {
		return h, err
	}
	h.pods, err = weigh(ctx, r, pods...)
	return h.with(h.job), err
}

func (h holder) with(job *batchv1.Job) holder {
	h.job = job
	h.over, h.suspended = jobOver(job) || h.result(false).succeeded, jobSuspended(job)
	return h
}

func (h holder) observePod(ctx context.Context, r read.Reader) (holder, error) {
	pod, err := find[corev1.Pod](ctx, r, h)
	if pod == nil {
		h.over = h.uid != ""
		return h, err
	}
	h.uid = string(pod.UID)
	h.pods, err = weigh(ctx, r, *pod)
	h.over = h.pods.Any(proof.Pod.Stopped)
	return h, err
}

// stillRunning asks the API server for the holder's pods that may be running.
// Unlike gated pods they are not recorded, and the cache may lack one.
func (h holder) stillRunning(ctx context.Context, r read.Reader) (proof.Pods, error) {
	var pods []corev1.Pod
	var err error
	if h.Kind == v1alpha1.HolderPod {
		var pod *corev1.Pod
		if pod, err = read.Get[corev1.Pod](ctx, r, read.Live, h.namespace, h.Name, h.uid); pod != nil {
			pods = []corev1.Pod{*pod}
		}
	} else {
		pods, err = r.Select(ctx, h.namespace, h.selector)
	}
	if err != nil {
		return nil, err
	}
	weighed, err := weigh(ctx, r, pods...)
	if err != nil {
		return nil, err
	}
	var running proof.Pods
	for _, pod := range weighed.Unstopped() {
		if own, err := h.made(ctx, r, pod); err != nil {
			return nil, err
		} else if own {
			running = append(running, pod)
		}
	}
	return running, nil
}

// made reports whether a pod that the holder selects may be its own. A hand-written
// selector also matches the pods of a later Job, and that Job can adopt the holder's.
func (h holder) made(ctx context.Context, r read.Reader, pod proof.Pod) (bool, error) {
	owner := object.JobOwner(pod.Pod)
	if h.Kind == v1alpha1.HolderPod || owner == nil || string(owner.UID) == h.uid {
		return true, nil
	}
	job, err := read.Get[batchv1.Job](ctx, r, read.Live, h.namespace, owner.Name, string(owner.UID))
	// Timestamps are in seconds. Within one, a pod that has begun its work is the likelier to be adopted.
	return job == nil || pod.CreationTimestamp.Before(&job.CreationTimestamp) ||
		pod.CreationTimestamp.Equal(&job.CreationTimestamp) && pod.Status.Phase != corev1.PodPending, err
}

// namesakes asks the API server for the pods that may be running although they are
// those of a later Job or Pod of the holder's name. One that waits only for the
// condition Acquired has passed on this request's turn, if it was there before closed.
func (h holder) namesakes(ctx context.Context, r read.Reader, closed time.Time) (proof.Pods, error) {
	requests, err := r.DBLocks(ctx, h.namespace, read.ByHolder, read.HolderKey(h.Kind, h.Name))
	if err != nil {
		return nil, err
	}
	requested := slices.ContainsFunc(requests, func(other v1alpha1.DBLock) bool { return !other.Status.Phase.Final() })
	var pods []corev1.Pod
	if h.Kind == v1alpha1.HolderJob {
		var job *batchv1.Job
		if job, err = read.Get[batchv1.Job](ctx, r, read.Live, h.namespace, h.Name, ""); job != nil && ptr.Deref(job.Spec.ManualSelector, false) {
			// Its pods lack the label with its name.
			pods, err = r.Select(ctx, h.namespace, metav1.FormatLabelSelector(job.Spec.Selector))
		} else if err == nil {
			pods, err = r.Select(ctx, h.namespace, batchv1.JobNameLabel+"="+h.Name)
		}
	} else {
		var pod *corev1.Pod
		if pod, err = read.Get[corev1.Pod](ctx, r, read.Live, h.namespace, h.Name, ""); pod != nil {
			pods = []corev1.Pod{*pod}
		}
	}
	if err != nil {
		return nil, err
	}
	weighed, err := weigh(ctx, r, pods...)
	return weighed.Where(func(p proof.Pod) bool {
		if requested && p.Status.Phase == corev1.PodPending {
			// It waits for that other request.
			return false
		}
		return p.MayRun() && object.JobUIDOf(p.Pod) != h.uid && string(p.UID) != h.uid && !p.CreationTimestamp.After(closed.Add(time.Second))
	}), err
}

// gone reports whether the Job or Pod that it was bound to has left its name to others.
func (h holder) gone() bool {
	return h.uid != "" && h.job == nil && (h.Kind == v1alpha1.HolderJob || len(h.pods) == 0)
}

func suspended(holder string) *cause.Cause {
	return cause.New(v1alpha1.ReasonWaitingForWorkload, "%s is suspended, and gets no turn until it is resumed", holder)
}
