package proof_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/controllers/internal/kube"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/sample"
)

func TestProofOfStop(t *testing.T) {
	failed := sample.InPhase(corev1.PodFailed)
	sidecar := func(state corev1.ContainerState) sample.Edit {
		return func(pod *corev1.Pod) {
			pod.Spec.InitContainers = []corev1.Container{{Name: "proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
			pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "proxy", State: state}}
		}
	}
	isRunning := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	ended := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
	for name, test := range map[string]struct {
		edits []sample.Edit
		node  proof.NodeState
		want  proof.Life
	}{
		"at the gate":                 {nil, proof.NodeFine, proof.Gated},
		"deleted at the gate":         {[]sample.Edit{sample.Deleted}, proof.NodeFine, proof.Stopped},
		"opened, not yet bound":       {[]sample.Edit{sample.Opened}, proof.NodeFine, proof.MayRun},
		"deleted before it was bound": {[]sample.Edit{sample.Opened, sample.Deleted}, proof.NodeFine, proof.Stopped},
		"terminating":                 {[]sample.Edit{sample.Running, sample.Deleted}, proof.NodeFine, proof.MayRun},
		"terminating on a dead node":  {[]sample.Edit{sample.Running, sample.Deleted}, proof.NodeDead, proof.MayRun},
		"containers ended":            {[]sample.Edit{sample.Exited(1)}, proof.NodeFine, proof.Stopped},
		"OnFailure, succeeded":        {[]sample.Edit{sample.Exited(0), sample.Restarts(corev1.RestartPolicyOnFailure)}, proof.NodeFine, proof.Stopped},
		"OnFailure, failed":           {[]sample.Edit{sample.Exited(1), sample.Restarts(corev1.RestartPolicyOnFailure)}, proof.NodeFine, proof.MayRun},
		"Always":                      {[]sample.Edit{sample.Exited(0), sample.Restarts(corev1.RestartPolicyAlways)}, proof.NodeFine, proof.MayRun},
		"Always, terminal":            {[]sample.Edit{sample.Exited(1), sample.Restarts(corev1.RestartPolicyAlways), sample.Deleted, failed}, proof.NodeFine, proof.Stopped},
		"sidecar running":             {[]sample.Edit{sample.Exited(0), sidecar(isRunning)}, proof.NodeFine, proof.MayRun},
		"sidecar may restart":         {[]sample.Edit{sample.Exited(0), sidecar(ended)}, proof.NodeFine, proof.MayRun},
		"terminal, sidecar running":   {[]sample.Edit{sample.Exited(0), sidecar(isRunning), sample.InPhase(corev1.PodSucceeded)}, proof.NodeFine, proof.MayRun},
		"terminal, sidecar ended":     {[]sample.Edit{sample.Exited(0), sidecar(ended), sample.InPhase(corev1.PodSucceeded)}, proof.NodeFine, proof.Stopped},
		"restart rules": {[]sample.Edit{sample.Exited(42), func(pod *corev1.Pod) {
			pod.Spec.Containers[0].RestartPolicyRules = []corev1.ContainerRestartRule{{Action: corev1.ContainerRestartRuleActionRestart}}
		}}, proof.NodeFine, proof.MayRun},
		"ephemeral container": {[]sample.Edit{sample.Exited(0), func(pod *corev1.Pod) {
			pod.Spec.EphemeralContainers = make([]corev1.EphemeralContainer, 1)
		}}, proof.NodeFine, proof.MayRun},
		"second container unreported": {[]sample.Edit{sample.Exited(0), func(pod *corev1.Pod) {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "other"})
		}}, proof.NodeFine, proof.MayRun},
		"container lost from sight": {[]sample.Edit{sample.Exited(137), func(pod *corev1.Pod) {
			pod.Status.ContainerStatuses[0].State.Terminated.Reason = "ContainerStatusUnknown"
		}}, proof.NodeFine, proof.MayRun},
		"failed by hand while running": {[]sample.Edit{sample.Running, failed}, proof.NodeDead, proof.MayRun},
		"failed on a silent node":      {[]sample.Edit{sample.Running, failed, sample.Deleted}, proof.NodeSilent, proof.MayRun},
		"failed on a dead node":        {[]sample.Edit{sample.Running, failed, sample.Deleted}, proof.NodeDead, proof.DeclaredDead},
		"collected with its node": {[]sample.Edit{sample.Running, failed, func(pod *corev1.Pod) {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByPodGC"}}
		}}, proof.NodeFine, proof.DeclaredDead},
	} {
		// The cache must keep all that the proof reads.
		pod := sample.Pod("p", test.edits...)
		if kube.Trim(pod); !proof.NodeMatters(pod) {
			test.node = proof.NodeFine
		}
		if got := proof.LifeOf(pod, test.node); got != test.want {
			t.Errorf("%s: life %d, want %d", name, got, test.want)
		}
	}
}

func TestANodeIsLookedAtOnlyForAPodThatStaysUnready(t *testing.T) {
	bound := time.Unix(1e9, 0)
	pod := sample.Pod("a", sample.Opened)
	pod.Spec.NodeName = "node"
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, LastTransitionTime: metav1.NewTime(bound)}}
	if proof.LongUnready(pod, bound.Add(time.Second)) || !proof.LongUnready(pod, bound.Add(proof.UnreadyPatience)) {
		t.Error("the time does not count from when it got its node")
	}
	pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
	if proof.LongUnready(pod, bound.Add(time.Hour)) {
		t.Error("a ready pod costs a read of its Node")
	}
}

func TestAClassicSidecarThatOutlivesTheWorkIsNamed(t *testing.T) {
	pod := sample.Pod("a", sample.Exited(0))
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "proxy"})
	pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
		corev1.ContainerStatus{Name: "proxy", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}})
	if note := proof.Lingering(proof.Pods{proof.Of(pod, proof.NodeFine)}); !strings.Contains(note, "container main of pod a has ended, and proxy runs on") {
		t.Errorf("the note is %q", note)
	}
	for kind, version := range map[string]string{"Workflow": "argoproj.io/v1alpha1", "TaskRun": "tekton.dev/v1"} {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Kind: kind}}
		if note := proof.Lingering(proof.Pods{proof.Of(pod, proof.NodeFine)}); note != "" {
			t.Errorf("a step of a %s is still at work, and its note is %q", kind, note)
		}
	}
}
