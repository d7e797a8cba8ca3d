package object

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
)

// stallAfter is how long a fault that may heal counts as work in progress. It is longer than
// a failover, and shorter than Helm's default timeout, so that Helm ends with the cause.
const stallAfter = 3 * time.Minute

// SetReady sets Ready and Stalled, by which Helm, Flux and Argo CD tell whether to wait, go on or give up.
// They take Ready=False as work in progress, so a request that has ended well has no Ready.
func SetReady(status *v1alpha1.DBLockStatus, ready bool, c *cause.Cause, now time.Time) {
	if status.Phase == v1alpha1.PhaseReleased || status.Phase == v1alpha1.PhaseSkipped {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionReady)
	} else {
		SetCondition(status, v1alpha1.ConditionReady, Truth(ready), c, now)
	}
	switch {
	case status.Phase == v1alpha1.PhaseFailed:
		SetCondition(status, v1alpha1.ConditionStalled, metav1.ConditionTrue, c, now)
	case ready || !waits(status.Phase) || !c.IsFault():
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionStalled)
	default:
		// The time of Stalled=False is when the fault began. Ready can't tell that of a request that was waiting already.
		SetCondition(status, v1alpha1.ConditionStalled, Truth(!c.MayHeal() || overdue(status, now)), c, now)
	}
}

// overdue reports that faults which may heal have lasted for stallAfter.
func overdue(status *v1alpha1.DBLockStatus, now time.Time) bool {
	stalled := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionStalled)
	if stalled == nil || !(&cause.Cause{Reason: stalled.Reason}).MayHeal() {
		return false
	}
	return stalled.Status == metav1.ConditionTrue || now.Sub(stalled.LastTransitionTime.Time) >= stallAfter
}

// StallsIn returns how long it is until SetReady would turn Stalled from False to True, or zero if it is not False.
func StallsIn(status v1alpha1.DBLockStatus, now time.Time) time.Duration {
	stalled := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionStalled)
	if stalled == nil || stalled.Status != metav1.ConditionFalse {
		return 0
	}
	return max(stalled.LastTransitionTime.Add(stallAfter).Sub(now), time.Second)
}
