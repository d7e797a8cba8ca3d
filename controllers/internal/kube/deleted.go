package kube

import (
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
)

// mostDeletions is how many are remembered, in about 3 MB. A hold that comes back
// with a pod or a request from before those needs a force release.
const mostDeletions = 1 << 14

// NoteDeleted takes an object whose deletion a watch has delivered. It must not be given
// one that a new list merely lacks, as happens when etcd is restored.
func (c *Cluster) NoteDeleted(o object.Object) {
	// A copy that still waits says nothing of the one that was let in.
	var letIn bool
	switch o := o.(type) {
	case *corev1.Pod:
		letIn = object.Involved(o) && !object.HasGate(o)
	case *v1alpha1.DBLock:
		letIn = o.IsRequest() && !object.NeverAcquired(o)
	}
	if letIn {
		c.deleted.Add(string(o.GetUID()), nil)
	}
}

// SawDeleted implements [read.Reader].
func (c *Cluster) SawDeleted(uid string) bool {
	_, seen := c.deleted.Get(uid)
	return seen
}
