package object

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
)

// HasTurn reports whether a request's holder may be working under it. Deleting a request ends
// an External holder's turn, though its status never says so. A Job or a Pod may still run.
func HasTurn(request *v1alpha1.DBLock) bool {
	if !request.IsRequest() || request.Status.Phase != v1alpha1.PhaseAcquired {
		return false
	}
	return !Deleting(request) || request.Spec.Holder.Kind != v1alpha1.HolderExternal || awaitsRun(request)
}

// awaitsRun reports that kubectl dblock run is at work under a request. It stops its command if someone else deletes that.
func awaitsRun(request *v1alpha1.DBLock) bool {
	_, releasing := request.Annotations[v1alpha1.AnnotationReleasing]
	isRun := func(key string) bool { return strings.HasPrefix(key, v1alpha1.AnnotationRunPrefix) }
	return request.Spec.Holder.LeaseSeconds > 0 && !releasing && slices.ContainsFunc(slices.Collect(maps.Keys(request.Annotations)), isRun)
}

// NeverAcquired reports whether a request still waits for its turn. One whose Job is
// suspended is left out, since it may have had a turn, which it is giving up.
func NeverAcquired(request *v1alpha1.DBLock) bool {
	if request.Status.Phase != v1alpha1.PhaseWaiting {
		return request.Status.Phase == ""
	}
	acquired := meta.FindStatusCondition(request.Status.Conditions, v1alpha1.ConditionAcquired)
	return acquired == nil || acquired.Reason != v1alpha1.ReasonWaitingForWorkload
}
