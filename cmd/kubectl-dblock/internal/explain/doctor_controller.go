package explain

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
)

const noStatus = "has only just started, or has a ConfigMap " + v1alpha1.ControllerStatusName + " that it can't write or you can't read"

// judgeControllers covers those that serve a namespace, or given "", all.
func (d *diagnosis) judgeControllers(all controllers, namespace string, anyDBLock bool) {
	switch {
	case len(all.leading()) > 0:
	case len(all) > 0:
		d.add("controller", levelProblem, "no replica leads, so nothing is granted or released: see kubectl get pods -n %s", all[0].namespace)
	case anyDBLock:
		d.add("controller", levelNote, "it has no Lease: it has never run, or runs with --leader-elect=false")
	default:
		d.add("controller", levelProblem, "no sign of it: it has no Lease, and there is no DBLock for it to answer on")
	}
	for _, c := range all.serving(namespace) {
		d.add("controller", levelOK, "%s leads, in namespace %s", c.leader, c.namespace)
		if c.status == nil {
			d.add("databases", levelNote, "the controller's own is not checked: the controller %s", noStatus)
			continue
		}
		for _, unreadable := range c.status.Unreadable {
			d.add("controller", levelNote, "it leaves out namespace %s, where it has no rights: that may have been deleted", unreadable)
		}
		switch c.status.Reason {
		case v1alpha1.ReasonAvailable:
			d.add("databases", levelOK, "the controller's own, %s, is usable", c.status.Database)
		case v1alpha1.ReasonNoDatabase, v1alpha1.ReasonConnecting:
			d.add("databases", levelNote, "%s", c.status.Message)
		default:
			d.add("databases", levelProblem, "the controller's own: %s", c.status.Message)
		}
	}
}

// judgeNamespaces reports those that have DBLocks or gated pods, and that no controller serves.
func (d *diagnosis) judgeNamespaces(all controllers, dblocks []v1alpha1.DBLock, pods []corev1.Pod) {
	stuck := map[string]bool{}
	for _, l := range dblocks {
		// What was drained or has ended misleads nobody.
		stuck[l.Namespace] = stuck[l.Namespace] || objects.HasFinalizer(&l) || !l.Status.Phase.Final() && objects.Ready(&l).Reason != v1alpha1.ReasonDraining
	}
	for _, pod := range pods {
		stuck[pod.Namespace] = true
	}
	for _, namespace := range slices.Sorted(maps.Keys(stuck)) {
		if why := all.unserved(namespace); why != "" && stuck[namespace] {
			d.add("namespaces", levelProblem, "%s", why)
		} else if why != "" {
			d.add("namespaces", levelNote, "%s", why)
		}
	}
}
