package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
)

// Patch writes a change, unless the object's version is no longer this one. It
// returns the new version.
func (c *Cluster) Patch(ctx context.Context, change effect.Patch, version string) (string, error) {
	defer c.traffic.Begin()()
	to := at(change.To, version)
	return c.wrote(to, c.client.Patch(ctx, to, guarded(change.From, to)))
}

// SetStatus is Patch for a status.
func (c *Cluster) SetStatus(ctx context.Context, change effect.Status, version string) (string, error) {
	defer c.traffic.Begin()()
	to := at(change.To, version)
	if _, whole := to.(*v1alpha1.DBLock); whole {
		// The cache has all of a DBLock, but too little of a pod to update it.
		return c.wrote(to, c.client.Status().Update(ctx, to))
	}
	return c.wrote(to, c.client.Status().Patch(ctx, to, guarded(change.From, to)))
}

// PatchRegardless writes a change whatever has happened to the object since it was read.
func (c *Cluster) PatchRegardless(ctx context.Context, change effect.Patch) error {
	to := at(change.To, change.From.GetResourceVersion())
	_, err := c.wrote(to, c.client.Patch(ctx, to, client.MergeFrom(keepingOthers(change.From, to))))
	return err
}

func (c *Cluster) wrote(o object.Object, err error) (string, error) {
	if err != nil {
		return "", err
	}
	c.written.note(o)
	return o.GetResourceVersion(), nil
}

// at returns a copy, since the client decodes its reply into the object that it sends.
func at(o object.Object, version string) object.Object {
	o = o.DeepCopyObject().(object.Object)
	o.SetResourceVersion(version)
	return o
}

func guarded(from, to object.Object) client.Patch {
	if from.GetResourceVersion() != to.GetResourceVersion() {
		from = at(from, to.GetResourceVersion())
	}
	return client.MergeFromWithOptions(keepingOthers(from, to), client.MergeFromWithOptimisticLock{})
}

// keepingOthers returns the base for a patch. The cache has only dblock's labels and annotations, so a
// patch that removed the last of them would set the whole map to null, and erase everyone else's.
// To prevent that, it adds one stand-in key to both the base and the target, which the patch then leaves out.
func keepingOthers(from, to object.Object) object.Object {
	emptied := func(was, is map[string]string) bool { return len(was) > 0 && len(is) == 0 }
	if !emptied(from.GetLabels(), to.GetLabels()) && !emptied(from.GetAnnotations(), to.GetAnnotations()) {
		return from
	}
	from = from.DeepCopyObject().(object.Object)
	for _, o := range []object.Object{from, to} {
		standIn := labels.Set{"others": ""}
		o.SetLabels(labels.Merge(o.GetLabels(), standIn))
		o.SetAnnotations(labels.Merge(o.GetAnnotations(), standIn))
	}
	return from
}
