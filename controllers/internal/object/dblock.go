package object

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/internal/ledger"
)

// SetCondition sets one of a DBLock's conditions. now is used if its value changes.
func SetCondition(status *v1alpha1.DBLockStatus, kind string, value metav1.ConditionStatus, c *cause.Cause, now time.Time) {
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: kind, Status: value, Reason: c.Reason, Message: c.Message,
		ObservedGeneration: status.ObservedGeneration, LastTransitionTime: metav1.NewTime(now),
	})
}

// RepairedStatus makes a status that could be read only in part into one that the API server
// accepts. It keeps all that was read, since a request's phase is stored nowhere else.
func RepairedStatus(dblock *v1alpha1.DBLock, now time.Time) v1alpha1.DBLockStatus {
	status := *dblock.Status.DeepCopy()
	// A history that is still asked for is answered again.
	status.Unreadable, status.History = "", nil
	require := func(t *metav1.Time) {
		if t.IsZero() {
			*t = metav1.NewTime(now)
		}
	}
	for i := range status.Conditions {
		require(&status.Conditions[i].LastTransitionTime)
	}
	for i := range status.Holders {
		require(&status.Holders[i].Since)
	}
	for i := range status.Queue {
		require(&status.Queue[i].Since)
	}
	if status.Pause != nil {
		require(&status.Pause.Since)
	}
	if status.Binding != nil && status.Binding.Next != nil && status.Binding.Next.Since.IsZero() {
		status.Binding.Next = nil
	}
	return status
}

// Truth converts a bool to a condition's value.
func Truth(value bool) metav1.ConditionStatus {
	if value {
		return metav1.ConditionTrue
	}
	return metav1.ConditionFalse
}

// ReadyIsNews reports whether a new cause for a DBLock's condition Ready deserves an event.
func ReadyIsNews(dblock *v1alpha1.DBLock, ready *cause.Cause) bool {
	kind := v1alpha1.ConditionReady
	if dblock.IsRequest() {
		kind = v1alpha1.ConditionAcquired
	}
	if before := meta.FindStatusCondition(dblock.Status.Conditions, kind); before != nil {
		return before.Reason != ready.Reason
	}
	return !ready.Is(v1alpha1.ReasonAvailable)
}

// PauseOf returns the pause in a lock's status, or nil.
func PauseOf(lock *v1alpha1.DBLock) *ledger.Pause {
	shown := lock.Status.Pause
	if shown == nil {
		return nil
	}
	return &ledger.Pause{Reason: shown.Reason, Since: shown.Since.Time, Until: ptr.Deref(shown.Until, metav1.Time{}).Time}
}

// AsksForPause reports whether an operator has asked to pause or resume a DBLock.
func AsksForPause(dblock *v1alpha1.DBLock) bool {
	_, ok := dblock.Annotations[v1alpha1.AnnotationPause]
	return ok
}

// AsksToForget reports whether a DBLock has a question from kubectl dblock forget.
func AsksToForget(dblock *v1alpha1.DBLock) bool {
	_, ok := dblock.Annotations[v1alpha1.AnnotationForget]
	return ok
}

// AsksForHistory reports whether somebody has asked for a lock's history, and has yet to get it.
func AsksForHistory(lock *v1alpha1.DBLock) bool {
	asked := lock.Annotations[v1alpha1.AnnotationHistory]
	return asked != "" && !lock.IsRequest() && (lock.Status.History == nil || lock.Status.History.Asked != asked)
}

// AsksForRebind reports whether an operator has asked a lock to stop waiting for a ledger's other users.
func AsksForRebind(lock *v1alpha1.DBLock) bool {
	_, ok := lock.Annotations[v1alpha1.AnnotationRebind]
	return ok
}

// AsksForRelease reports whether an operator has asked for a force release through a DBLock.
func AsksForRelease(dblock *v1alpha1.DBLock) bool {
	_, ok := dblock.Annotations[v1alpha1.AnnotationForceRelease]
	return ok
}
