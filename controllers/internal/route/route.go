// Package route turns news, from watches and from databases, into the claims and
// locks that need another look.
package route

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/claim"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// Priority orders a queue of work. Higher goes first.
type Priority int

const (
	// Urgent work may have a handoff, or a person, waiting on it.
	Urgent Priority = 1
	// Normal is all other work.
	Normal Priority = 0
	// Background work is on a holder that runs on. A restart brings it for all of them.
	Background Priority = -1
)

// Router passes news on. None of its methods blocks.
type Router struct {
	*claim.Runner
	// Claim and Lock queue a pass over a claim, and a write of a lock's status.
	Claim func(ledger.Ref, Priority)
	Lock  func(key types.NamespacedName, priority Priority, after time.Duration)
	// Wrote reports whether a version of an object is the controller's own write.
	Wrote func(object.Object) bool

	// held has the database.Ref of each stamp that has been seen.
	held sync.Map
}

// Wake puts a claim ahead of routine work, because a handoff may be waiting on it.
func (r *Router) Wake(ref ledger.Ref) { r.Claim(ref, Urgent) }

func priorityOf(pod *corev1.Pod) Priority {
	switch held := object.HasFinalizer(pod); {
	case object.Leads(pod) || held && (object.Deleting(pod) || object.Terminal(pod) || proof.ContainersEnded(pod)):
		return Urgent
	case held:
		return Background
	default:
		return Normal
	}
}

func requestPriority(request *v1alpha1.DBLock) Priority {
	if object.HasFinalizer(request) && object.Deleting(request) {
		return Urgent
	}
	return Normal
}

// lockPriority is that of a write of the status of a DBLock, which may be nil.
func lockPriority(l *v1alpha1.DBLock) Priority {
	if l == nil {
		return Normal
	}
	asked := object.AsksForRelease(l) || object.AsksForPause(l) || object.AsksToForget(l) || object.AsksForHistory(l)
	changed := !l.IsRequest() && l.Status.ObservedGeneration != l.Generation || l.Status.Binding != nil && l.Status.Binding.Next != nil
	if asked || changed {
		return Urgent
	}
	return Normal
}

func (r *Router) pod(pod *corev1.Pod) {
	for _, ref := range []ledger.Ref{object.ClaimOf(pod), object.CandidacyOf(pod)} {
		if ref != (ledger.Ref{}) {
			r.Claim(ref, priorityOf(pod))
		}
	}
}

func keyOf(dblock *v1alpha1.DBLock) types.NamespacedName {
	return types.NamespacedName{Namespace: dblock.Namespace, Name: dblock.Name}
}

// The lookups below read indexes of a cache that has synced. They fail only for
// a namespace that isn't served, where there is nothing to queue.

func (r *Router) requests(ctx context.Context, namespace string, by read.Index, value string) {
	requests, _ := r.Cluster.DBLocks(ctx, namespace, by, value)
	for i := range requests {
		r.Claim(object.RefTo(ledger.KindRequest, &requests[i]), Normal)
	}
}

func (r *Router) pods(ctx context.Context, namespace string, by read.Index, value string) {
	pods, _ := r.Cluster.Pods(ctx, namespace, by, value)
	for i := range pods {
		if !object.Terminal(&pods[i]) || object.HasFinalizer(&pods[i]) {
			r.pod(&pods[i])
		}
	}
}

// users queues the claims that name a DBLock. Its waiters arrive again, so that they
// keep their order if it now leads to another ledger.
func (r *Router) users(ctx context.Context, lock *v1alpha1.DBLock) {
	pods, _ := r.Cluster.Pods(ctx, lock.Namespace, read.ByLock, lock.Name)
	for i := range pods {
		if object.HasGate(&pods[i]) && !object.Terminal(&pods[i]) {
			r.arrive(&pods[i])
		}
	}
	requests, _ := r.Cluster.DBLocks(ctx, lock.Namespace, read.ByLock, lock.Name)
	for i := range requests {
		r.Arrivals.Add(object.RefTo(ledger.KindRequest, &requests[i]), doorOf(&requests[i]), &requests[i])
	}
	r.pods(ctx, lock.Namespace, read.ByLock, lock.Name)
	r.requests(ctx, lock.Namespace, read.ByLock, lock.Name)
}
