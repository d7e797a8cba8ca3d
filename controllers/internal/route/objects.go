package route

import (
	"cmp"
	"context"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/claim"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/report"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// PodChanged takes a pod before and after a change. The one is nil on creation,
// the other on deletion, here and for the other kinds.
func (r *Router) PodChanged(ctx context.Context, before, after *corev1.Pod) {
	if before == nil && object.HasGate(after) {
		r.arrive(after)
	}
	if after != nil && object.HasFinalizer(after) {
		r.noteHeld(after)
	}
	if before != nil && after != nil {
		joined := object.PartOf(before) != object.PartOf(after)
		if joined && object.HasGate(after) {
			r.arrive(after)
		}
		if joined || object.LockOf(before) != object.LockOf(after) {
			r.Arrivals.Leave(object.ClaimOf(before))
		}
		if object.HoldFor(before) != object.HoldFor(after) {
			r.pods(ctx, after.Namespace, read.ByLock, object.LockOf(after))
		}
	}
	for _, version := range []*corev1.Pod{before, after} {
		if version != nil {
			r.pod(version)
		}
	}
	pod := cmp.Or(after, before)
	if run := object.RunOf(object.TypePod, pod); (after == nil || object.Terminal(pod) || object.Deleting(pod)) && len(r.Ledger.Find(run)) > 0 {
		r.Wake(run)
	}
	r.requests(ctx, pod.Namespace, read.ByHolder, read.HolderKey(v1alpha1.HolderPod, pod.Name))
	if job := object.JobUIDOf(pod); job != "" {
		r.requests(ctx, pod.Namespace, read.ByWorkload, job)
	}
}

// JobChanged takes a Job before and after a change.
func (r *Router) JobChanged(ctx context.Context, before, after *batchv1.Job) {
	job := cmp.Or(after, before)
	// The label may be added to the pods alone, by an admission policy.
	pods, _ := r.Cluster.Pods(ctx, job.Namespace, read.ByClaim, string(job.UID))
	if ref := object.RefTo(ledger.KindJob, job); len(pods) > 0 || object.HasFinalizer(job) || object.HasForcedDeadline(job) || len(r.Ledger.Find(ref)) > 0 {
		r.Claim(ref, Normal)
	}
	if before != nil && after != nil && object.HoldFor(before) != object.HoldFor(after) {
		r.pods(ctx, job.Namespace, read.ByLock, job.Spec.Template.Labels[v1alpha1.LabelLock])
	}
	r.requests(ctx, job.Namespace, read.ByHolder, read.HolderKey(v1alpha1.HolderJob, job.Name))
}

// DBLockChanged takes a lock or a request before and after a change.
func (r *Router) DBLockChanged(ctx context.Context, before, after *v1alpha1.DBLock) {
	dblock := cmp.Or(after, before)
	if before == nil || after == nil || before.Generation != after.Generation || drained(before) != drained(after) || rebound(before, after) || object.AsksForRelease(after) {
		r.users(ctx, dblock)
		r.Lock(keyOf(dblock), lockPriority(dblock), 0)
	} else if object.AsksForPause(dblock) || object.AsksToForget(dblock) || object.AsksForHistory(dblock) || object.AsksForRebind(dblock) || dblock.Status.Unreadable != "" {
		r.Lock(keyOf(dblock), Urgent, 0)
	}
	if !dblock.IsRequest() {
		if !r.Wrote(dblock) {
			r.Lock(keyOf(dblock), Normal, report.Delay)
		}
		return
	}

	ref := object.RefTo(ledger.KindRequest, dblock)
	if before == nil {
		r.Arrivals.Add(ref, doorOf(dblock), dblock)
	}
	r.noteHeld(dblock)
	r.Claim(ref, requestPriority(dblock))
	// Its holder's pods keep their finalizers for as long as it is acquired.
	if s := object.StampOf(dblock); s != nil && s.Workload != "" && (after == nil || dblock.Status.Phase != v1alpha1.PhaseAcquired) {
		holder := dblock.Spec.Holder
		r.Claim(ledger.Ref{Kind: ledger.Kind(holder.Kind), Namespace: dblock.Namespace, Name: holder.Name, UID: s.Workload}, Normal)
	}
}

// rebound reports a change of status that may let a lock's waiters in, or keep them out.
func rebound(before, after *v1alpha1.DBLock) bool {
	return terms.Rebound(before.Status.Binding, after.Status.Binding) || terms.Changing(before) != terms.Changing(after)
}

// arrive leaves out a pod that has joined a request. Its label names the request, which arrives at its own lock.
func (r *Router) arrive(pod *corev1.Pod) {
	if ref := object.ClaimOf(pod); ref.Kind != ledger.KindRequest {
		r.Arrivals.Add(ref, claim.Door{Namespace: pod.Namespace, Lock: object.LockOf(pod)}, pod)
	}
}

func drained(dblock *v1alpha1.DBLock) bool { return terms.Draining(dblock) != nil }

func doorOf(request *v1alpha1.DBLock) claim.Door {
	if request.Spec.LockRef != nil {
		return claim.Door{Namespace: request.Namespace, Lock: request.Spec.LockRef.Name}
	}
	return claim.Door{
		Namespace: request.Namespace, Database: terms.DatabaseOf(request),
		Mutex: request.EffectiveMutexes()[0].Name, MySQL: strings.Join(terms.MySQLSecrets(request), " "),
	}
}
