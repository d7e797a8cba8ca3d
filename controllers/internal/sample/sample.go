// Package sample builds pods for the pure tests of the packages beside it.
package sample

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// The moment, the Job and the token that all samples share.
var (
	Noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	Job  = ledger.Ref{Kind: ledger.KindJob, Namespace: "shop", Name: "backup", UID: "job-uid"}
)

// Token is that of every sample grant.
const Token = 7

// Claim returns a claim on the lock orders.
func Claim(ref ledger.Ref) ledger.Claim {
	return ledger.Claim{Ref: ref, Lock: "orders", Mutexes: []ledger.Mutex{{Name: "orders", Key: pglock.NamedKey(ref.Namespace, "orders")}}}
}

// Meta returns the metadata of an object whose UID is its name.
func Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: Job.Namespace, Name: name, UID: types.UID(name), ResourceVersion: "1", CreationTimestamp: metav1.NewTime(Noon)}
}

// Edit changes a sample pod.
type Edit func(*corev1.Pod)

// Pod returns a gated pod of Job, after edits.
func Pod(name string, edits ...Edit) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: Meta(name), Spec: corev1.PodSpec{
		SchedulingGates: []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}},
		RestartPolicy:   corev1.RestartPolicyNever,
		Containers:      []corev1.Container{{Name: "main"}},
	}}
	pod.Labels = map[string]string{v1alpha1.LabelLock: "orders"}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: Job.Name, UID: types.UID(Job.UID), Controller: new(true)}}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

// Opened lets the pod past the gate.
func Opened(pod *corev1.Pod) {
	object.Stamp{Claim: Claim(object.ClaimOf(pod)), Token: Token}.ApplyTo(pod)
	pod.Spec.SchedulingGates, pod.Finalizers = nil, []string{v1alpha1.Finalizer}
}

// Running opens the pod and starts it.
func Running(pod *corev1.Pod) {
	Opened(pod)
	pod.Spec.NodeName, pod.Status.Phase = "node", corev1.PodRunning
	pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
}

// Exited runs the pod until its container has ended, before its phase says so.
func Exited(code int32) Edit {
	return func(pod *corev1.Pod) {
		Running(pod)
		pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}
	}
}

// InPhase sets the pod's phase.
func InPhase(phase corev1.PodPhase) Edit { return func(pod *corev1.Pod) { pod.Status.Phase = phase } }

// Restarts sets the pod's restart policy.
func Restarts(policy corev1.RestartPolicy) Edit {
	return func(pod *corev1.Pod) { pod.Spec.RestartPolicy = policy }
}

// Annotated sets an annotation.
func Annotated(key, value string) Edit {
	return func(pod *corev1.Pod) { object.Annotate(pod, key, value) }
}

// Indexed makes the pod one of an Indexed Job.
func Indexed(index string) Edit { return Annotated(batchv1.JobCompletionIndexAnnotation, index) }

// Deleted begins the pod's deletion.
func Deleted(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(Noon)) }

// Orphaned takes the pod's Job away.
func Orphaned(pod *corev1.Pod) { pod.OwnerReferences = nil }
