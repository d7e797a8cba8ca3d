// Package objects reads what the controller has written on DBLocks and pods. It does no I/O.
package objects

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
)

// Unseen stands in for the conditions of an object that the controller has not looked at.
var Unseen = metav1.Condition{
	Status: metav1.ConditionUnknown, Reason: "Unseen",
	Message: "the controller has not looked at it: it may be down, or not serve this namespace",
}

// Condition returns one of a DBLock's conditions, or Unseen if it is missing or out of date.
func Condition(dblock *v1alpha1.DBLock, kind string) metav1.Condition {
	if dblock.Status.ObservedGeneration != dblock.Generation {
		return Unseen
	}
	return ptr.Deref(meta.FindStatusCondition(dblock.Status.Conditions, kind), Unseen)
}

// Ready returns the condition Ready. A Released or Skipped request has none, so for that it returns Acquired.
func Ready(dblock *v1alpha1.DBLock) metav1.Condition {
	if dblock.Status.Phase.Final() && meta.FindStatusCondition(dblock.Status.Conditions, v1alpha1.ConditionReady) == nil {
		return Condition(dblock, v1alpha1.ConditionAcquired)
	}
	return Condition(dblock, v1alpha1.ConditionReady)
}

// Stopping returns the condition that tells an acquired request's holder to stop, or nil.
// That is never taken back, so it counts whatever its generation.
func Stopping(request *v1alpha1.DBLock) *metav1.Condition {
	// An older controller sets only Replaced.
	for _, kind := range []string{v1alpha1.ConditionStopping, v1alpha1.ConditionReplaced} {
		if request.Status.Phase == v1alpha1.PhaseAcquired && meta.IsStatusConditionTrue(request.Status.Conditions, kind) {
			return meta.FindStatusCondition(request.Status.Conditions, kind)
		}
	}
	return nil
}

// Gap returns what a request says of a time when its hold kept no plain SQL client out, or "".
func Gap(request *v1alpha1.DBLock) string {
	acquired := ptr.Deref(meta.FindStatusCondition(request.Status.Conditions, v1alpha1.ConditionAcquired), Unseen)
	// A request that has ended keeps the reason for that, so only its message can tell.
	if acquired.Reason == v1alpha1.ReasonSessionLost || acquired.Reason == v1alpha1.ReasonReasserted || strings.Contains(acquired.Message, "its hold had a gap") {
		return acquired.Message
	}
	return ""
}

// Queued reports whether a reason is that of a waiter with which nothing is wrong.
func Queued(reason string) bool {
	return slices.Contains([]string{v1alpha1.ReasonWaiting, v1alpha1.ReasonWaitingForSQL, v1alpha1.ReasonLockChanged, v1alpha1.ReasonPaused, v1alpha1.ReasonDeadlock}, reason)
}

// AcquiredCondition returns what the controller says of a pod, or Unseen.
func AcquiredCondition(pod *corev1.Pod) metav1.Condition {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1alpha1.PodConditionAcquired {
			return metav1.Condition{Status: metav1.ConditionStatus(c.Status), Reason: c.Reason, Message: c.Message}
		}
	}
	return Unseen
}

// Finished reports whether a pod has succeeded or failed.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// HasGate reports whether a pod has dblock's scheduling gate.
func HasGate(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate})
}

// AtGate reports whether a pod is gated and could still start.
func AtGate(pod *corev1.Pod) bool {
	return HasGate(pod) && !Finished(pod) && pod.DeletionTimestamp == nil
}

// Unguarded reports a pod that has the label, and never waited for the lock.
func Unguarded(pod *corev1.Pod) bool {
	return pod.Labels[v1alpha1.LabelLock] != "" && !HasGate(pod) && !Finished(pod) &&
		(pod.Annotations[v1alpha1.AnnotationClaim] == "" || AcquiredCondition(pod).Reason == v1alpha1.ReasonGateMissing)
}

// LockOf returns the DBLock that a pod's labels name, or "".
func LockOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels[v1alpha1.LabelLock], pod.Labels[v1alpha1.LabelElect])
}

// ContenderOf returns the name that a lock's status knows a pod's claim by.
func ContenderOf(pod *corev1.Pod) string {
	if part := v1alpha1.PartOfFor(pod); part != nil {
		return strings.ToLower(part.Kind) + "/" + part.Name
	}
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "Job" && pod.Labels[v1alpha1.LabelElect] == "" {
		return "job/" + owner.Name
	}
	return "pod/" + pod.Name
}

// Here reports whether a contender is in the cluster and namespace of the lock that lists it.
func Here(contender v1alpha1.Contender) bool {
	return contender.Cluster == "" && contender.Namespace == ""
}

// HasFinalizer reports whether an object has dblock's finalizer.
func HasFinalizer(object metav1.Object) bool {
	return slices.Contains(object.GetFinalizers(), v1alpha1.Finalizer)
}
