package route

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/report"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

var _ interface {
	database.Listener
} = (*Router)(nil)

func indexKey(db database.Ref) string { return read.DatabaseKey(terms.Database(db.Secret)) }

// InUse implements [database.Listener].
func (r *Router) InUse(ctx context.Context, db database.Ref) bool {
	if !db.Own() && !r.Serves(db.Namespace) {
		// For all that this controller can see.
		return true
	}
	dblocks, _ := r.Cluster.DBLocks(ctx, db.Namespace, read.ByDatabase, indexKey(db))
	pods, _ := r.Cluster.Pods(ctx, db.Namespace, read.ByDatabase, indexKey(db))
	return len(pods) > 0 || slices.ContainsFunc(dblocks, func(l v1alpha1.DBLock) bool { return !drained(&l) })
}

// BoundTo implements [database.Listener].
func (r *Router) BoundTo(ctx context.Context, db database.Ref, address string) bool {
	locks, _ := r.Cluster.DBLocks(ctx, db.Namespace, read.ByAddress, address)
	return slices.ContainsFunc(locks, func(l v1alpha1.DBLock) bool { return l.Status.Binding.Secret == db.Secret })
}

// RecordedMembers implements [database.Listener].
func (r *Router) RecordedMembers(ctx context.Context, db database.Ref, cluster, address, ledgerID string) ([]ledger.MemberName, error) {
	locks, err := r.Cluster.DBLocks(ctx, "", read.ByAddress, address)
	members := sets.New[ledger.MemberName]()
	for i := range locks {
		lock, bound := &locks[i], locks[i].Status.Binding
		switch lockDB := backend.RefOf(lock.Namespace, terms.Database(bound.Secret)); {
		case bound.Ledger != ledgerID || terms.Database(bound.Secret) != terms.DatabaseOf(lock):
			// A lock that is on another ledger, or is leaving its Secret, doesn't keep its peers up to date.
		case lockDB == db:
			for _, peer := range bound.Peers {
				if !peer.Unlisted {
					members.Insert(ledger.MemberName{Cluster: peer.Cluster, Reference: peer.Reference})
				}
			}
		case !drained(lock):
			// The member for this other Secret will name its own peers as it joins.
			members.Insert(ledger.MemberName{Cluster: cluster, Reference: lockDB.String()})
		}
	}
	return members.UnsortedList(), err
}

func (r *Router) noteHeld(o object.Object) {
	if stamp := object.StampOf(o); stamp != nil {
		r.held.LoadOrStore(backend.RefOf(o.GetNamespace(), stamp.Database), nil)
	}
}

// UseHeld starts connecting to each database that may have a hold, ahead of the passes that would.
func (r *Router) UseHeld(ctx context.Context) {
	for key := range r.held.Range {
		if db := key.(database.Ref); r.InUse(ctx, db) {
			r.Ledger.Use(db.Namespace, terms.Database(db.Secret))
		}
	}
}

// StateChanged implements [database.Listener]: it queues all that depends on the database.
// That takes a while with many locks, so it begins with what a grant may be waiting on.
func (r *Router) StateChanged(ctx context.Context, db database.Ref, state database.State) {
	var rows []*ledger.Row
	if state.Member != nil {
		rows = state.Member.Rows()
	}
	pods, _ := r.Cluster.Pods(ctx, db.Namespace, read.ByDatabase, indexKey(db))
	for i := range pods {
		if priorityOf(&pods[i]) != Background {
			r.pod(&pods[i])
		}
	}
	for _, row := range rows {
		if len(row.Pods) == 0 && row.Granted() {
			r.Wake(row.Claim.Ref)
		}
	}
	awaited := r.awaitedLocks(ctx, db.Namespace)
	dblocks, _ := r.Cluster.DBLocks(ctx, db.Namespace, read.ByDatabase, indexKey(db))
	for _, first := range []bool{true, false} {
		for i := range dblocks {
			if dblock := &dblocks[i]; dblock.IsRequest() && first {
				r.Claim(object.RefTo(ledger.KindRequest, dblock), Normal)
			} else if !dblock.IsRequest() && awaited[keyOf(dblock)] == first {
				r.users(ctx, dblock)
				if first && !terms.Bound(dblock, backend.LedgerOf(terms.Database(db.Secret), state)) {
					r.Lock(keyOf(dblock), Urgent, 0)
				}
			}
		}
	}

	for _, row := range rows {
		if len(row.Pods) > 0 {
			r.Claim(row.Claim.Ref, Background)
		} else if !row.Granted() {
			r.Claim(row.Claim.Ref, Normal)
		}
	}
	for i := range pods {
		if priorityOf(&pods[i]) == Background {
			r.pod(&pods[i])
		}
	}
	for i := range dblocks {
		if !dblocks[i].IsRequest() {
			r.Lock(keyOf(&dblocks[i]), Normal, report.Delay)
		}
	}
}

// awaitedLocks returns those that a pod waits for at the gate.
func (r *Router) awaitedLocks(ctx context.Context, namespace string) map[types.NamespacedName]bool {
	awaited := map[types.NamespacedName]bool{}
	gated, _ := r.Cluster.Pods(ctx, namespace, read.ByGate, v1alpha1.SchedulingGate)
	for i := range gated {
		awaited[types.NamespacedName{Namespace: gated[i].Namespace, Name: object.LockOf(&gated[i])}] = true
	}
	return awaited
}

// SessionLost implements [database.Listener].
func (*Router) SessionLost() { report.SessionLost() }

// LocksChanged implements [database.Listener].
func (r *Router) LocksChanged(ctx context.Context, db database.Ref, change ledger.Change) {
	refresh := func(namespace string, by read.Index, value string) {
		dblocks, _ := r.Cluster.DBLocks(ctx, namespace, by, value)
		for i := range dblocks {
			if !dblocks[i].IsRequest() {
				r.Lock(keyOf(&dblocks[i]), Normal, report.Delay)
			}
		}
	}
	if change.Lock == "" {
		refresh(cmp.Or(db.Namespace, change.Namespace), read.ByDatabase, indexKey(db))
		return
	}
	if r.Serves(change.Namespace) {
		r.Lock(types.NamespacedName{Namespace: change.Namespace, Name: change.Lock}, Normal, report.Delay)
	}
	for _, key := range change.Keys {
		refresh(db.Namespace, read.ByKey, key.String())
	}
}
