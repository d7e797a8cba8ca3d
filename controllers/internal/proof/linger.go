package proof

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/internal/ledger"
)

// UnreadyPatience is how long a pod may be [Unready] before its Node is looked at, and then how
// often. Most pods are ready sooner, and Kubernetes takes longer to give up on a node.
const UnreadyPatience = 20 * time.Second

// Unready reports a pod whose node could go silent with no change to the pod: the node
// controller marks only those that are ready.
func Unready(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && !object.Terminal(pod) && !object.PodIs(pod, corev1.PodReady)
}

// LongUnready reports a pod whose Node may be the reason that it lingers.
func LongUnready(pod *corev1.Pod, now time.Time) bool {
	since := pod.CreationTimestamp.Time
	if scheduled := object.PodCondition(pod, corev1.PodScheduled); scheduled != nil {
		since = scheduled.LastTransitionTime.Time
	}
	return Unready(pod) && !ContainersEnded(pod) && now.Sub(since) >= UnreadyPatience
}

// Lingering explains a hold that its pods keep although they do no work, or returns "".
func Lingering(running Pods) string {
	for _, pod := range running {
		node := pod.Spec.NodeName
		cure := fmt.Sprintf("if the node is off for good, run: kubectl taint node %s %s=nodeshutdown:NoExecute", node, corev1.TaintNodeOutOfService)
		scheduled := object.PodCondition(pod.Pod, corev1.PodScheduled)
		switch waiting := stuckContainer(pod.Pod); {
		case pod.Node == NodeDead:
			return fmt.Sprintf("node %s of pod %s is declared dead; waiting for Kubernetes to fail the pod", node, pod.Name)
		case pod.Node == NodeSilent:
			return fmt.Sprintf("pod %s may still be running on node %s, which has stopped reporting; %s", pod.Name, node, cure)
		case object.Deleting(pod) || object.Terminal(pod.Pod):
			return fmt.Sprintf("pod %s is terminating, and the kubelet of node %s has not yet reported it stopped", pod.Name, node)
		case len(pod.Spec.SchedulingGates) > 0:
			return fmt.Sprintf("pod %s still has the scheduling gate %s; delete it or its Job to free the lock", pod.Name, pod.Spec.SchedulingGates[0].Name)
		case scheduled != nil && scheduled.Reason == corev1.PodReasonUnschedulable:
			return fmt.Sprintf("pod %s can't be scheduled; see kubectl describe pod %[1]s, and delete it or its Job to free the lock", pod.Name)
		case waiting != "":
			return fmt.Sprintf("pod %s can't start (%s); see kubectl describe pod %[1]s, and delete it or its Job to free the lock", pod.Name, waiting)
		}
		if ended, runs := outlived(pod.Pod); ended != "" && runs != "" && !isStep(pod.Pod) {
			return fmt.Sprintf("container %s of pod %s has ended, and %s runs on; if that is a sidecar, stop it or delete the pod, "+
				"and list it under initContainers with restartPolicy: Always, so that it ends by itself", ended, pod.Name, runs)
		}
	}
	return ""
}

func stuckContainer(pod *corev1.Pod) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason) {
			return waiting.Reason
		}
	}
	return ""
}

// outlived names a container that has ended for good, and one that runs on.
func outlived(pod *corev1.Pod) (ended, runs string) {
	for _, status := range pod.Status.ContainerStatuses {
		if end := status.State.Terminated; end != nil && final(pod, end) {
			ended = status.Name
		} else if status.State.Running != nil {
			runs = status.Name
		}
	}
	return ended, runs
}

// isStep reports a pod of Argo Workflows or Tekton. Its containers end one after another by design, as
// when Argo saves a step's outputs, and the engine stops its sidecars itself.
func isStep(pod *corev1.Pod) bool {
	return slices.ContainsFunc(object.OwnersOf(pod), func(owner ledger.Ref) bool {
		return owner.Owner.Group == "argoproj.io" || owner.Owner.Group == "tekton.dev"
	})
}
