package object

import (
	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
)

// HasTurn reports whether a request's holder may be working under it. Deleting a request ends
// an External holder's turn, though its status never says so. A Job or a Pod may
// still run, and so may the command of a kubectl dblock run, which has to learn of it.
func HasTurn(request *v1alpha1.DBLock) bool {
	if !request.IsRequest() || request.Status.Phase != v1alpha1.PhaseAcquired {
		return false
	}
	if !Deleting(request) || request.Spec.Holder.Kind != v1alpha1.HolderExternal {
		return true
	}
	_, releasing := request.Annotations[v1alpha1.AnnotationReleasing]
	return request.RunLease() > 0 && !releasing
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
