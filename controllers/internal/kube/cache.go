package kube

import (
	"context"
	"maps"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
)

// CacheOptions returns the cache settings that the controller needs. It watches
// every pod and Job, since a request may name any and a label can be removed,
// and keeps only the fields that it reads. So it must patch them, never update.
func CacheOptions(namespaces []string) cache.Options {
	options := cache.Options{
		NewInformer: newInformer,
		DefaultTransform: func(item any) (any, error) {
			Trim(item)
			return item, nil
		},
	}
	if len(namespaces) > 0 {
		options.DefaultNamespaces = map[string]cache.Config{}
		for _, namespace := range namespaces {
			options.DefaultNamespaces[namespace] = cache.Config{}
		}
	}
	return options
}

// Trim drops all of an object that the cache doesn't keep. It may be applied to an object twice.
func Trim(item any) {
	switch o := item.(type) {
	case *corev1.Pod:
		trimPod(o)
	case *batchv1.Job:
		trimJob(o)
	case *v1alpha1.DBLock:
		o.ManagedFields = nil
	}
}

func trimPod(pod *corev1.Pod) {
	trimMeta(&pod.ObjectMeta)
	spec, status := pod.Spec, pod.Status
	pod.Spec = corev1.PodSpec{NodeName: spec.NodeName, SchedulingGates: spec.SchedulingGates}
	pod.Status = corev1.PodStatus{Phase: status.Phase}
	if !object.Involved(pod) {
		if object.JobOwner(pod) == nil {
			pod.OwnerReferences = nil
		}
		return
	}
	pod.Spec.RestartPolicy = spec.RestartPolicy
	pod.Spec.Containers, pod.Spec.InitContainers = trimContainers(spec.Containers), trimContainers(spec.InitContainers)
	pod.Spec.EphemeralContainers = make([]corev1.EphemeralContainer, len(spec.EphemeralContainers))
	pod.Status.Conditions, pod.Status.ObservedGeneration = status.Conditions, status.ObservedGeneration
	pod.Status.ContainerStatuses = trimStatuses(status.ContainerStatuses)
	pod.Status.InitContainerStatuses = trimStatuses(status.InitContainerStatuses)
	pod.Status.EphemeralContainerStatuses = trimStatuses(status.EphemeralContainerStatuses)
}

func trimContainers(containers []corev1.Container) []corev1.Container {
	for i, c := range containers {
		containers[i] = corev1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules}
	}
	return containers
}

func trimStatuses(statuses []corev1.ContainerStatus) []corev1.ContainerStatus {
	for i, s := range statuses {
		statuses[i] = corev1.ContainerStatus{Name: s.Name, State: s.State}
	}
	return statuses
}

func trimJob(job *batchv1.Job) {
	trimMeta(&job.ObjectMeta)
	job.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: trimKeys(job.Spec.Template.Labels)}}
}

func trimMeta(meta *metav1.ObjectMeta) {
	meta.ManagedFields, meta.GenerateName = nil, ""
	meta.Labels, meta.Annotations = trimKeys(meta.Labels), trimKeys(meta.Annotations)
}

func trimKeys(all map[string]string) map[string]string {
	maps.DeleteFunc(all, func(key, _ string) bool {
		ofJob := key == batchv1.ControllerUidLabel || key == batchv1.JobNameLabel || key == batchv1.JobCompletionIndexAnnotation
		return !ofJob && !strings.HasPrefix(key, "dblock.dev/")
	})
	if len(all) == 0 {
		return nil
	}
	return maps.Clone(all)
}

// AddIndexes gives the cache the indexes of package read.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	if err := index(ctx, indexer, &corev1.Pod{}, read.PodIndexes); err != nil {
		return err
	}
	return index(ctx, indexer, &v1alpha1.DBLock{}, read.DBLockIndexes)
}

func index[T client.Object](ctx context.Context, indexer client.FieldIndexer, kind T, indexes map[read.Index]func(T) []string) error {
	for name, values := range indexes {
		if err := indexer.IndexField(ctx, kind, string(name), func(o client.Object) []string { return values(o.(T)) }); err != nil {
			return err
		}
	}
	return nil
}
