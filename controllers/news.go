package controllers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/kube"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/route"
	"dblock.dev/dblock/internal/ledger"
)

// news follows the watches on every replica, and lets work through once this one leads.
type news struct {
	cache     cache.Cache
	elected   <-chan struct{}
	standby   *route.Standby
	databases *database.Registry
	cluster   *kube.Cluster
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (news) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (n news) Start(ctx context.Context) error {
	r := n.standby.Router
	sources := []source.TypedSyncingSource[ledger.Ref]{
		watch(n, &corev1.Pod{}, r.PodChanged), watch(n, &batchv1.Job{}, r.JobChanged), watch(n, &v1alpha1.DBLock{}, r.DBLockChanged),
	}
	for _, s := range sources {
		if err := s.Start(ctx, nil); err != nil {
			return err
		}
	}
	// No pass may run before every hold and waiter has been heard of.
	synced, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for _, s := range sources {
		if err := s.WaitForSync(synced); err != nil && ctx.Err() == nil {
			return fmt.Errorf("wait for the cache: %w", err)
		}
	}
	_ = wait.PollUntilContextCancel(wait.ContextForChannel(n.elected), time.Second, false, func(standing context.Context) (bool, error) {
		n.standby.Tidy(standing)
		return ctx.Err() != nil, nil
	})
	if ctx.Err() == nil {
		n.databases.Use(database.Ref{})
		r.UseHeld(ctx)
		n.standby.Lead(slices.ContainsFunc(slices.Collect(maps.Values(n.databases.States())), database.State.Connecting))
	}
	return nil
}

// watch calls changed with an object before and after. The one is nil on creation, the other on deletion.
func watch[T any, P read.Pointer[T]](n news, kind P, changed func(ctx context.Context, before, after P)) source.TypedSyncingSource[ledger.Ref] {
	type queue = workqueue.TypedRateLimitingInterface[ledger.Ref]
	tell := func(ctx context.Context, before, after P) { n.standby.Hear(func() { changed(ctx, before, after) }) }
	return source.TypedKind(n.cache, kind, handler.TypedFuncs[P, ledger.Ref]{
		CreateFunc: func(ctx context.Context, e event.TypedCreateEvent[P], _ queue) { tell(ctx, nil, e.Object) },
		DeleteFunc: func(ctx context.Context, e event.TypedDeleteEvent[P], _ queue) {
			if !e.DeleteStateUnknown {
				n.cluster.NoteDeleted(e.Object)
			}
			tell(ctx, e.Object, nil)
		},
		UpdateFunc: func(ctx context.Context, e event.TypedUpdateEvent[P], _ queue) {
			// After a lost watch, a new object of the same name arrives as an update.
			if e.ObjectOld.GetUID() != e.ObjectNew.GetUID() {
				tell(ctx, e.ObjectOld, nil)
				tell(ctx, nil, e.ObjectNew)
				return
			}
			tell(ctx, e.ObjectOld, e.ObjectNew)
		},
	})
}
