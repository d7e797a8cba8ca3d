package controllers

import (
	"cmp"
	"context"
	"maps"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

// CacheOptions returns the cache settings that the controller needs. It watches
// every pod and Job, since a request may name any and a label can be removed,
// and keeps only the fields that it reads. So it must patch them, never update.
func CacheOptions(namespaces []string) cache.Options {
	options := cache.Options{
		NewInformer: newInformer,
		DefaultTransform: func(object any) (any, error) {
			trim(object)
			return object, nil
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

// trim may be applied to an object twice.
func trim(object any) {
	switch o := object.(type) {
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
	if !involved(pod) {
		if jobOwner(pod) == nil {
			pod.OwnerReferences = nil
		}
		return
	}
	pod.Spec.RestartPolicy = spec.RestartPolicy
	pod.Spec.Containers, pod.Spec.InitContainers = trimContainers(spec.Containers), trimContainers(spec.InitContainers)
	pod.Spec.EphemeralContainers = make([]corev1.EphemeralContainer, len(spec.EphemeralContainers))
	pod.Status.Conditions = status.Conditions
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
		return !strings.HasPrefix(key, "dblock.dev/") && key != batchv1.ControllerUidLabel && key != batchv1.JobCompletionIndexAnnotation
	})
	if len(all) == 0 {
		return nil
	}
	return maps.Clone(all)
}

// The cache's indexes. Each is also by namespace.
const (
	// Pods.
	byClaim    = "claim"    // the UID of the claim
	byLock     = "lock"     // the DBLock that it names; requests too
	byWorkload = "workload" // the UID of its Job; for a request, of its holder
	// DBLocks.
	byHolder   = "holder"   // a request's holder, as KIND/NAME
	byKey      = "key"      // a lock's advisory keys
	byDatabase = "database" // the Secret that it names; pods too
)

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	pods := map[string]func(*corev1.Pod) []string{
		byClaim:    func(pod *corev1.Pod) []string { return unlessEmpty(claimOf(pod).UID) },
		byLock:     func(pod *corev1.Pod) []string { return unlessEmpty(cmp.Or(lockOf(pod), electionOf(pod))) },
		byWorkload: func(pod *corev1.Pod) []string { return unlessEmpty(jobUIDOf(pod)) },
		byDatabase: func(pod *corev1.Pod) []string {
			if s := stampOf(pod); s != nil && (hasFinalizer(pod) || !terminal(pod)) {
				return []string{s.database().String()}
			}
			return nil
		},
	}
	dblocks := map[string]func(*v1alpha1.DBLock) []string{
		byLock: func(l *v1alpha1.DBLock) []string {
			if l.Spec.LockRef == nil || l.Status.Phase.Final() {
				return nil
			}
			return []string{l.Spec.LockRef.Name}
		},
		byWorkload: func(l *v1alpha1.DBLock) []string {
			if s := stampOf(l); s != nil {
				return unlessEmpty(s.Workload)
			}
			return nil
		},
		byHolder: func(l *v1alpha1.DBLock) []string {
			if !l.IsRequest() || l.Spec.Holder.Kind == v1alpha1.HolderExternal {
				return nil
			}
			return []string{holderKey(l.Spec.Holder.Kind, l.Spec.Holder.Name)}
		},
		byKey: func(l *v1alpha1.DBLock) (keys []string) {
			if !l.IsRequest() {
				for _, key := range fixedKeys(l) {
					keys = append(keys, key.String())
				}
			}
			return keys
		},
		byDatabase: func(l *v1alpha1.DBLock) []string {
			if s := stampOf(l); s != nil && hasFinalizer(l) {
				return []string{s.database().String()}
			} else if l.Spec.LockRef != nil || l.Status.Phase.Final() {
				return nil
			}
			return []string{databaseOf(l).String()}
		},
	}
	if err := index(ctx, indexer, &corev1.Pod{}, pods); err != nil {
		return err
	}
	return index(ctx, indexer, &v1alpha1.DBLock{}, dblocks)
}

func index[T client.Object](ctx context.Context, indexer client.FieldIndexer, kind T, indexes map[string]func(T) []string) error {
	for name, values := range indexes {
		if err := indexer.IndexField(ctx, kind, name, func(o client.Object) []string { return values(o.(T)) }); err != nil {
			return err
		}
	}
	return nil
}

func holderKey(kind v1alpha1.HolderKind, name string) string { return string(kind) + "/" + name }

func unlessEmpty(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}

// podsBy looks pods up in the cache. The caller must not change them.
func (c *controller) podsBy(ctx context.Context, namespace, index, value string) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := c.client.List(ctx, &list, client.InNamespace(namespace), client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// dblocksBy looks DBLocks up in the cache. The caller must not change them.
func (c *controller) dblocksBy(ctx context.Context, namespace, index, value string) ([]v1alpha1.DBLock, error) {
	var list v1alpha1.DBLockList
	err := c.client.List(ctx, &list, client.InNamespace(namespace), client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}
