package lockstatus

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
)

// restate keeps a request that has ended from reading as work in progress, as it would after
// an edit of its spec, or if an older controller wrote its status. Its claim is not looked at again.
func (r *Reconciler) restate(ctx context.Context, request *v1alpha1.DBLock) error {
	status := restated(request, r.Cluster.Now())
	if object.Deleting(request) || equality.Semantic.DeepEqual(request.Status, status) {
		return nil
	}
	return r.Cluster.Routine.Run(ctx, func() error {
		change := effect.Edit("restate", request, func(request *v1alpha1.DBLock) { request.Status = status })
		_, err := r.Cluster.SetStatus(ctx, effect.Status(change), request.ResourceVersion)
		return err
	})
}

func restated(request *v1alpha1.DBLock, now time.Time) v1alpha1.DBLockStatus {
	status := *request.Status.DeepCopy()
	last := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionAcquired)
	if !status.Phase.Final() || last == nil {
		return status
	}
	status.ObservedGeneration = request.Generation
	for i := range status.Conditions {
		status.Conditions[i].ObservedGeneration = request.Generation
	}
	object.SetReady(&status, false, &cause.Cause{Reason: last.Reason, Message: last.Message}, now)
	return status
}
