package proof

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/internal/ledger"
)

// Pod is a pod with what has been worked out about it.
type Pod struct {
	*corev1.Pod
	// Stamp is the one that it got at the gate, or nil.
	Stamp *object.Stamp
	// Joined: it is part of another claim than its own or its Job's.
	Joined bool
	Node   NodeState
	Life   Life
}

// Of weighs the evidence on a pod. node is NodeFine unless [NodeMatters] or [LongUnready].
func Of(pod *corev1.Pod, node NodeState) Pod {
	return Pod{Pod: pod, Stamp: object.GateStampOf(pod), Joined: object.PartOf(pod) != ledger.Ref{}, Node: node, Life: LifeOf(pod, node)}
}

// Gated reports whether the pod waits at dblock's gate.
func (p Pod) Gated() bool { return p.Life == Gated }

// MayRun reports whether the pod is past the gate, with no proof of stop.
func (p Pod) MayRun() bool { return p.Life == MayRun }

// Stopped reports whether there is proof of stop.
func (p Pod) Stopped() bool { return p.Life == Stopped || p.Life == DeclaredDead }

// Succeeded reports whether the pod has stopped with the exit code 0. See also [Pod.Finished].
func (p Pod) Succeeded() bool {
	if p.Life != Stopped || object.Terminal(p.Pod) {
		return p.Life == Stopped && p.Status.Phase == corev1.PodSucceeded
	}
	return ContainersEnded(p.Pod) &&
		!slices.ContainsFunc(p.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated.ExitCode != 0 })
}

// RunsAContainer reports whether the kubelet last said that one of the pod's containers runs.
func (p Pod) RunsAContainer() bool { return anyRunning(p.Pod) }

// In reports whether the pod is recorded in a row, which may be nil.
func (p Pod) In(row *ledger.Row) bool { return row.HasPod(string(p.UID)) }

// Pods is a list of pods.
type Pods []Pod

// Where returns the pods that match.
func (all Pods) Where(match func(Pod) bool) Pods {
	var kept Pods
	for _, pod := range all {
		if match(pod) {
			kept = append(kept, pod)
		}
	}
	return kept
}

// Any reports whether a pod matches.
func (all Pods) Any(match func(Pod) bool) bool { return slices.ContainsFunc(all, match) }

// Has reports whether a pod is in the list.
func (all Pods) Has(pod Pod) bool {
	return all.Any(func(other Pod) bool { return other.UID == pod.UID })
}

// Unstopped returns the pods that have no proof of stop, gated ones included.
func (all Pods) Unstopped() Pods { return all.Where(func(p Pod) bool { return !p.Stopped() }) }

// Own returns the pods that have not joined.
func (all Pods) Own() Pods { return all.Where(func(p Pod) bool { return !p.Joined }) }

// Records returns the pods as the ledger lists them.
func (all Pods) Records() []ledger.Pod {
	records := make([]ledger.Pod, len(all))
	for i, pod := range all {
		records[i] = ledger.Pod{UID: string(pod.UID), Name: pod.Name, Joined: pod.Joined}
	}
	return records
}
