package controllers

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

// guardedPatch applies edit to o, unless o has changed since it was read. It
// leaves o alone, and returns the new version.
func guardedPatch[T client.Object](ctx context.Context, c *controller, o T, edit func(T)) (T, error) {
	edited := o.DeepCopyObject().(T)
	edit(edited)
	err := c.client.Patch(ctx, edited, client.MergeFromWithOptions(o, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		c.written.note(edited)
	}
	return edited, err
}

// void changes an object's version, so that no guarded write that is still in
// flight, from this controller or a deposed one, can land on it.
func void[T client.Object](ctx context.Context, c *controller, o T) (T, error) {
	return guardedPatch(ctx, c, o, func(o T) { markVoid(o) })
}

func markVoid(o client.Object) { annotate(o, v1alpha1.AnnotationVoided, string(uuid.NewUUID())) }

func annotate(o client.Object, key, value string) {
	annotations := o.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	o.SetAnnotations(annotations)
}

// The next two patches are guarded by UID alone, unless an update has a version,
// so that they don't lose races with the kubelet, and can't land on a new pod of
// the same name.

const dropFinalizer = `,"$deleteFromPrimitiveList/finalizers":["` + v1alpha1.Finalizer + `"]`

func (c *controller) updatePod(ctx context.Context, update *podUpdate) error {
	condition, err := json.Marshal(update.condition)
	if err != nil {
		return err
	}
	metadata := fmt.Sprintf(`"uid":%q`, update.uid)
	if update.version != "" {
		metadata += fmt.Sprintf(`,"resourceVersion":%q`, update.version)
	}
	if update.unfinalize {
		metadata += dropFinalizer
	}
	patch := fmt.Appendf(nil, `{"metadata":{%s},"status":{"conditions":[%s]}}`, metadata, condition)
	patched := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: update.namespace, Name: update.name}}
	return c.notePatch(patched, c.client.Status().Patch(ctx, patched, client.RawPatch(types.StrategicMergePatchType, patch)))
}

func (c *controller) unfinalizePod(ctx context.Context, pod *corev1.Pod) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q%s}}`, pod.UID, dropFinalizer)
	patched := podNamed(pod)
	return c.notePatch(patched, c.client.Patch(ctx, patched, client.RawPatch(types.StrategicMergePatchType, patch)))
}

// notePatch takes the outcome of a patch that a pod no longer needs once it is gone.
func (c *controller) notePatch(patched *corev1.Pod, err error) error {
	if err == nil {
		c.written.note(patched)
	}
	return client.IgnoreNotFound(err)
}

func (c *controller) deletePod(ctx context.Context, pod *corev1.Pod) error {
	err := c.client.Delete(ctx, podNamed(pod), client.Preconditions{UID: &pod.UID})
	if err == nil {
		c.written.noteDeleted(pod)
	}
	return client.IgnoreNotFound(err)
}

func podNamed(pod *corev1.Pod) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
}
