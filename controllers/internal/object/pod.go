package object

import (
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

func isOurGate(gate corev1.PodSchedulingGate) bool { return gate.Name == v1alpha1.SchedulingGate }

// HasGate reports whether a pod has dblock's scheduling gate.
func HasGate(pod *corev1.Pod) bool { return slices.ContainsFunc(pod.Spec.SchedulingGates, isOurGate) }

// RemoveGate takes dblock's scheduling gate away, and leaves any other.
func RemoveGate(pod *corev1.Pod) {
	pod.Spec.SchedulingGates = slices.DeleteFunc(pod.Spec.SchedulingGates, isOurGate)
}

// OtherGate names a scheduling gate that must go before the pod queues, or returns "".
// annotations are the pod's, with those that it inherits.
func OtherGate(pod *corev1.Pod, annotations map[string]string) string {
	i := slices.IndexFunc(pod.Spec.SchedulingGates, func(gate corev1.PodSchedulingGate) bool { return !isOurGate(gate) })
	if i < 0 || strings.EqualFold(strings.TrimSpace(annotations[v1alpha1.AnnotationIgnoreOtherGates]), "true") {
		return ""
	}
	return pod.Spec.SchedulingGates[i].Name
}

// QueuedAt is when a pod lost its other scheduling gates, or else when it was created.
func QueuedAt(pod *corev1.Pod) time.Time {
	if since, err := time.Parse(time.RFC3339, pod.Annotations[v1alpha1.AnnotationQueued]); err == nil && since.After(pod.CreationTimestamp.Time) {
		return since
	}
	return pod.CreationTimestamp.Time
}

// Terminal reports whether a pod's phase is final, which alone is no proof that it has stopped.
func Terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// LockOf returns the name of the DBLock that a pod asks for.
func LockOf(pod *corev1.Pod) string { return pod.Labels[v1alpha1.LabelLock] }

// ElectionOf returns the name of the DBLock that a pod stands for election on.
func ElectionOf(pod *corev1.Pod) string { return pod.Labels[v1alpha1.LabelElect] }

// Leads reports whether a pod has the leader's label.
func Leads(pod *corev1.Pod) bool { return pod.Labels[v1alpha1.LabelLeader] != "" }

// Involved reports whether a pod has anything of dblock's on it.
func Involved(pod *corev1.Pod) bool {
	return LockOf(pod) != "" || ElectionOf(pod) != "" || HasGate(pod) || HasFinalizer(pod) || pod.Annotations[v1alpha1.AnnotationClaim] != ""
}

// CandidacyOf returns a pod's claim to be leader, or the zero Ref.
func CandidacyOf(pod *corev1.Pod) ledger.Ref {
	if s := StampOf(pod); ElectionOf(pod) != "" || s != nil && s.Claim.Kind == ledger.KindCandidate {
		return RefTo(ledger.KindCandidate, pod)
	}
	return ledger.Ref{}
}

// GateStampOf returns the stamp that a pod got at the gate, or nil.
func GateStampOf(pod *corev1.Pod) *Stamp {
	if s := StampOf(pod); s != nil && slices.Contains([]ledger.Kind{ledger.KindJob, ledger.KindPod, ledger.KindRequest, ledger.KindRun}, s.Claim.Kind) {
		return s
	}
	return nil
}

// ClaimOf returns the claim that a pod is part of, or the zero Ref. A pod stays
// with the claim that let it in, even if it is orphaned.
func ClaimOf(pod *corev1.Pod) ledger.Ref {
	if s := GateStampOf(pod); s != nil {
		return s.Claim.Ref
	}
	if LockOf(pod) == "" && !HasGate(pod) && !HasFinalizer(pod) {
		return ledger.Ref{}
	}
	if joined := PartOf(pod); joined != (ledger.Ref{}) {
		return joined
	}
	if job := JobOwner(pod); job != nil {
		return ledger.Ref{Kind: ledger.KindJob, Namespace: pod.Namespace, Name: job.Name, UID: string(job.UID)}
	}
	return RefTo(ledger.KindPod, pod)
}

// ComesBack reports whether a pod's controller would make another for ever, if it were failed.
func ComesBack(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && metav1.GetControllerOfNoCopy(pod) != nil
}

// JobOwner returns the Job that controls a pod, or nil.
func JobOwner(pod *corev1.Pod) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" && owner.APIVersion == batchv1.SchemeGroupVersion.String() {
		return owner
	}
	return nil
}

// JobUIDOf returns the UID of the Job that made a pod. The label outlasts orphaning.
func JobUIDOf(pod *corev1.Pod) string {
	if owner := JobOwner(pod); owner != nil {
		return string(owner.UID)
	}
	return pod.Labels[batchv1.ControllerUidLabel]
}

// PodCondition returns one of a pod's conditions, or nil.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &pod.Status.Conditions[i]
	}
	return nil
}

// PodIs reports whether one of a pod's conditions is true.
func PodIs(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	condition := PodCondition(pod, kind)
	return condition != nil && condition.Status == corev1.ConditionTrue
}
