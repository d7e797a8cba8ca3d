package workload

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
)

// withoutReplacements holds back each gated pod that replaces one that may still
// be running, as a Job or a ReplicaSet makes as soon as the old one is terminating.
func withoutReplacements(gated, running proof.Pods) proof.Pods {
	for _, old := range running {
		if outlivesItsDriver(old, running) {
			// The driver's retry would do the same work again.
			gated = gated.Where(func(p proof.Pod) bool { return p.Joined })
		}
		gated = withoutReplacementOf(old, gated)
	}
	// A pod that has joined stays in the claim when it loses its Job, even at the gate.
	for _, old := range gated {
		if old.Joined && gated.Has(old) {
			gated = withoutReplacementOf(old, gated)
		}
	}
	return gated
}

func withoutReplacementOf(old proof.Pod, gated proof.Pods) proof.Pods {
	its := makerOf(old)
	sibling := func(p proof.Pod) bool {
		return p.UID != old.UID && (!p.Joined && !old.Joined || its.uid != "" && makerOf(p) == its)
	}
	index, indexed := old.Annotations[batchv1.JobCompletionIndexAnnotation]
	retries := func(p proof.Pod) bool {
		return indexed && sibling(p) && p.Annotations[batchv1.JobCompletionIndexAnnotation] == index
	}
	// Its Job was deleted and applied again, and the garbage collector may have yet to get to it.
	gated = gated.Where(func(p proof.Pod) bool { return !makerOf(p).namesakeOf(its) })
	switch {
	case gated.Any(retries):
		return gated.Where(func(p proof.Pod) bool { return !retries(p) })
	case object.Deleting(old) || object.Terminal(old.Pod) || metav1.GetControllerOfNoCopy(old) == nil:
		// Its place in the Job's parallelism goes to another pod, even one of another index.
		if siblings := gated.Where(sibling); len(siblings) > 0 {
			return gated.Where(func(p proof.Pod) bool { return p.UID != siblings[len(siblings)-1].UID })
		}
	}
	return gated
}

// outlivesItsDriver reports whether a pod was made by another pod, which has stopped.
func outlivesItsDriver(worker proof.Pod, running proof.Pods) bool {
	ownerStopped := slices.ContainsFunc(worker.OwnerReferences, func(driver metav1.OwnerReference) bool {
		return driver.Kind == "Pod" && !running.Any(func(p proof.Pod) bool { return p.UID == driver.UID })
	})
	// One that was orphaned, or made through a Job, doesn't name its driver.
	allStopped := names(object.HoldFor(worker), object.TypePod) && len(running.Own()) == 0
	return worker.Joined && (ownerStopped || allStopped)
}

// maker is the Job or other controller that made a pod.
type maker struct{ kind, name, uid string }

// makerOf returns the zero maker for a pod that has none. A Job's orphan still has its Job's labels.
func makerOf(p proof.Pod) maker {
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		return maker{owner.Kind, owner.Name, string(owner.UID)}
	} else if uid := object.JobUIDOf(p.Pod); uid != "" {
		return maker{"Job", p.Labels[batchv1.JobNameLabel], uid}
	}
	return maker{}
}

func (m maker) namesakeOf(other maker) bool {
	return m.kind == other.kind && m.name == other.name && m.uid != other.uid
}
