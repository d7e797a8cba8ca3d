package workload

import (
	"fmt"
	"slices"
	"strings"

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
	maker := makerOf(old)
	sibling := func(p proof.Pod) bool {
		return p.UID != old.UID && (!p.Joined && !old.Joined || maker != "" && makerOf(p) == maker)
	}
	index, indexed := old.Annotations[batchv1.JobCompletionIndexAnnotation]
	retries := func(p proof.Pod) bool {
		return indexed && sibling(p) && p.Annotations[batchv1.JobCompletionIndexAnnotation] == index
	}
	// Its Job was deleted and applied again, and the garbage collector may have yet to get to it.
	gated = gated.Where(func(p proof.Pod) bool { return !madeByANamesake(p, old) })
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

// makerOf returns the UID of the Job or other controller that made a pod, or "".
func makerOf(p proof.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		return string(owner.UID)
	}
	return object.JobUIDOf(p.Pod)
}

func madeByANamesake(p, old proof.Pod) bool {
	a, b := metav1.GetControllerOfNoCopy(p), metav1.GetControllerOfNoCopy(old)
	if a != nil && b == nil && object.JobUIDOf(old.Pod) != "" {
		// An orphan's name begins with its Job's, which Kubernetes cuts short if it is long.
		return a.Kind == "Job" && string(a.UID) != object.JobUIDOf(old.Pod) && strings.HasPrefix(old.Name, fmt.Sprintf("%.50s", a.Name+"-"))
	}
	return a != nil && b != nil && a.Kind == b.Kind && a.Name == b.Name && a.UID != b.UID
}
