package controllers

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/database"
	"dblock.dev/dblock/pglock/ledger"
)

func (c *controller) watches(from cache.Cache) []source.TypedSource[ledger.Ref] {
	return []source.TypedSource[ledger.Ref]{
		watch(from, &corev1.Pod{}, c.podChanged),
		watch(from, &batchv1.Job{}, c.jobChanged),
		watch(from, &v1alpha1.DBLock{}, c.dblockChanged),
	}
}

// watch calls changed with an object before and after. The one is nil on creation, the other on deletion.
func watch[T any, P object[T]](from cache.Cache, kind P, changed func(ctx context.Context, before, after P)) source.TypedSource[ledger.Ref] {
	type queue = workqueue.TypedRateLimitingInterface[ledger.Ref]
	return source.TypedKind(from, kind, handler.TypedFuncs[P, ledger.Ref]{
		CreateFunc: func(ctx context.Context, e event.TypedCreateEvent[P], _ queue) { changed(ctx, nil, e.Object) },
		DeleteFunc: func(ctx context.Context, e event.TypedDeleteEvent[P], _ queue) { changed(ctx, e.Object, nil) },
		UpdateFunc: func(ctx context.Context, e event.TypedUpdateEvent[P], _ queue) {
			// After a lost watch, a new object of the same name arrives as an update.
			if e.ObjectOld.GetUID() != e.ObjectNew.GetUID() {
				changed(ctx, e.ObjectOld, nil)
				changed(ctx, nil, e.ObjectNew)
				return
			}
			changed(ctx, e.ObjectOld, e.ObjectNew)
		},
	})
}

// Wake puts a claim ahead of routine work, because a handoff may be waiting on it.
func (c *controller) Wake(ref ledger.Ref) { c.enqueue(ref, urgent) }

func (c *controller) enqueue(ref ledger.Ref, priority int) {
	if ref != (ledger.Ref{}) {
		c.claims.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, ref)
	}
}

func (c *controller) enqueuePod(pod *corev1.Pod) {
	priority := priorityOf(pod)
	c.enqueue(claimOf(pod), priority)
	c.enqueue(candidacyOf(pod), priority)
}

func (c *controller) podChanged(ctx context.Context, before, after *corev1.Pod) {
	if before == nil && hasGate(after) {
		c.arrivals.add(claimOf(after), door{namespace: after.Namespace, lock: lockOf(after)}, after)
	}
	if before != nil && after != nil && lockOf(before) != lockOf(after) {
		c.arrivals.leave(claimOf(before))
	}
	var pod *corev1.Pod
	for _, version := range []*corev1.Pod{before, after} {
		if version != nil {
			pod = version
			c.enqueuePod(pod)
		}
	}
	c.enqueueRequests(ctx, pod.Namespace, byHolder, holderKey(v1alpha1.HolderPod, pod.Name))
	if job := jobUIDOf(pod); job != "" {
		c.enqueueRequests(ctx, pod.Namespace, byWorkload, job)
	}
}

func (c *controller) jobChanged(ctx context.Context, before, after *batchv1.Job) {
	job := after
	if job == nil {
		job = before
	}
	// The label may be added to the pods alone, by an admission policy.
	pods, _ := c.podsBy(ctx, job.Namespace, byClaim, string(job.UID))
	if ref := refTo(ledger.KindJob, job); len(pods) > 0 || hasFinalizer(job) || len(c.databases.Find(ref)) > 0 {
		c.claims.Add(ref)
	}
	c.enqueueRequests(ctx, job.Namespace, byHolder, holderKey(v1alpha1.HolderJob, job.Name))
}

func (c *controller) dblockChanged(ctx context.Context, before, after *v1alpha1.DBLock) {
	dblock := after
	if dblock == nil {
		dblock = before
	}
	if before == nil || after == nil || before.Generation != after.Generation || draining(before) != draining(after) || asksForRelease(after) {
		c.enqueueUsers(ctx, dblock)
		priority := 0
		if asksForRelease(dblock) || !dblock.IsRequest() && dblock.Status.ObservedGeneration != dblock.Generation {
			priority = urgent
		}
		c.locks.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, client.ObjectKeyFromObject(dblock))
	}
	if !dblock.IsRequest() {
		if !c.written.wrote(dblock) {
			c.locks.AddAfter(client.ObjectKeyFromObject(dblock), statusDelay)
		}
		return
	}

	ref := refTo(ledger.KindRequest, dblock)
	if before == nil {
		c.arrivals.add(ref, doorOf(dblock), dblock)
	}
	if hasFinalizer(dblock) && deleting(dblock) {
		c.Wake(ref)
	} else {
		c.claims.Add(ref)
	}
	// Its workload's pods keep their finalizers while it is acquired.
	if s := stampOf(dblock); s != nil && s.Workload != "" && (after == nil || dblock.Status.Phase != v1alpha1.PhaseAcquired) {
		holder := dblock.Spec.Holder
		c.claims.Add(ledger.Ref{Kind: ledger.Kind(holder.Kind), Namespace: dblock.Namespace, Name: holder.Name, UID: s.Workload})
	}
}

func doorOf(request *v1alpha1.DBLock) door {
	if request.Spec.LockRef != nil {
		return door{namespace: request.Namespace, lock: request.Spec.LockRef.Name}
	}
	return door{namespace: request.Namespace, secret: databaseOf(request).Secret, mutex: request.EffectiveMutexes()[0].Name}
}

// The lookups below read indexes of a cache that has synced. They fail only for
// a namespace that isn't served, where there is nothing to queue.

func (c *controller) enqueueRequests(ctx context.Context, namespace, index, value string) {
	requests, _ := c.dblocksBy(ctx, namespace, index, value)
	for i := range requests {
		c.claims.Add(refTo(ledger.KindRequest, &requests[i]))
	}
}

func (c *controller) enqueuePods(ctx context.Context, namespace, index, value string) {
	pods, _ := c.podsBy(ctx, namespace, index, value)
	for i := range pods {
		if !terminal(&pods[i]) || hasFinalizer(&pods[i]) {
			c.enqueuePod(&pods[i])
		}
	}
}

// enqueueUsers queues the claims that name a DBLock.
func (c *controller) enqueueUsers(ctx context.Context, lock *v1alpha1.DBLock) {
	c.enqueuePods(ctx, lock.Namespace, byLock, lock.Name)
	c.enqueueRequests(ctx, lock.Namespace, byLock, lock.Name)
}

// InUse implements [database.Listener].
func (c *controller) InUse(ctx context.Context, db database.Ref) bool {
	dblocks, _ := c.dblocksBy(ctx, db.Namespace, byDatabase, db.String())
	pods, _ := c.podsBy(ctx, db.Namespace, byDatabase, db.String())
	return len(pods) > 0 || slices.ContainsFunc(dblocks, func(l v1alpha1.DBLock) bool { return !draining(&l) })
}

// StateChanged implements [database.Listener]: it queues all that depends on the database.
func (c *controller) StateChanged(ctx context.Context, db database.Ref, state database.State) {
	if state.Member != nil {
		for _, row := range state.Member.Rows() {
			switch {
			case len(row.Pods) > 0:
				// Any of its pods that has stopped makes it urgent, below.
				c.enqueue(row.Claim.Ref, background)
			case row.Granted():
				c.Wake(row.Claim.Ref)
			default:
				c.claims.Add(row.Claim.Ref)
			}
		}
	}
	c.enqueuePods(ctx, db.Namespace, byDatabase, db.String())
	dblocks, _ := c.dblocksBy(ctx, db.Namespace, byDatabase, db.String())
	for i := range dblocks {
		if dblock := &dblocks[i]; dblock.IsRequest() {
			c.claims.Add(refTo(ledger.KindRequest, dblock))
		} else {
			c.locks.Add(client.ObjectKeyFromObject(dblock))
			c.enqueueUsers(ctx, dblock)
		}
	}
}

// SessionLost implements [database.Listener].
func (*controller) SessionLost() { sessionLosses.Inc() }

// LocksChanged implements [database.Listener].
func (c *controller) LocksChanged(ctx context.Context, db database.Ref, change ledger.Change) {
	refresh := func(index, value string) {
		dblocks, _ := c.dblocksBy(ctx, db.Namespace, index, value)
		for i := range dblocks {
			if !dblocks[i].IsRequest() {
				c.locks.AddAfter(client.ObjectKeyFromObject(&dblocks[i]), statusDelay)
			}
		}
	}
	if change.Lock == "" {
		refresh(byDatabase, db.String())
		return
	}
	if c.serves(change.Namespace) {
		c.locks.AddAfter(client.ObjectKey{Namespace: change.Namespace, Name: change.Lock}, statusDelay)
	}
	for _, key := range change.Keys {
		refresh(byKey, key.String())
	}
}
