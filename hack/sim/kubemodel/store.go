// Package kubemodel is a model of the parts of Kubernetes that dblock depends on:
// the API server, the Job controller, kubelets, and the collectors of garbage, pods
// and namespaces. TestTheModelBehavesAsKubernetesDoes compares it with the real ones.
//
// It has no goroutines. All that it does by itself is scheduled through a Clock.
package kubemodel

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Clock runs a function later, and never two at once.
type Clock interface {
	After(d time.Duration, name string, do func())
}

// Cluster is one cluster. Stored objects never change: a write replaces them.
type Cluster struct {
	Name string
	// Admit, if set, may refuse a client's change to an object.
	Admit func(before, after client.Object) error
	// Program says what a pod's process does.
	Program func(*corev1.Pod) Program

	clock     Clock
	version   int
	objects   map[reflect.Type]map[client.ObjectKey]client.Object
	watchers  []func(before, after client.Object)
	scheduled map[string]bool
	// podsOf has the names of each Job's pods, by its UID.
	podsOf map[types.UID][]client.ObjectKey

	jobs    jobController
	kubelet kubelet
}

// New returns a cluster with two nodes.
func New(name string, clock Clock) *Cluster {
	c := &Cluster{Name: name, clock: clock, objects: map[reflect.Type]map[client.ObjectKey]client.Object{}, scheduled: map[string]bool{}}
	c.podsOf = map[types.UID][]client.ObjectKey{}
	c.jobs = jobController{Cluster: c, failures: map[types.UID]failures{}}
	c.kubelet = kubelet{Cluster: c, sandboxes: map[types.UID]*sandbox{}}
	c.watchers = append(c.watchers, c.jobs.changed, c.kubelet.changed, c.collect)
	c.AddNode()
	c.AddNode()
	return c
}

// Watch has every change passed to watcher, at once. before is nil for a creation,
// and after for a removal. The watcher must not write.
func (c *Cluster) Watch(watcher func(before, after client.Object)) {
	c.watchers = append(c.watchers, watcher)
}

// Find returns a stored object, or nil. The caller must not change it.
func Find[P client.Object](c *Cluster, namespace, name string) (found P) {
	found, _ = c.objects[reflect.TypeFor[P]()][client.ObjectKey{Namespace: namespace, Name: name}].(P)
	return found
}

// All returns the stored objects that match, by name. The caller must not change them.
func All[P client.Object](c *Cluster, match func(P) bool) (found []P) {
	for _, o := range c.objects[reflect.TypeFor[P]()] {
		if match == nil || match(o.(P)) {
			found = append(found, o.(P))
		}
	}
	slices.SortFunc(found, func(a, b P) int { return byName(a, b) })
	return found
}

func (c *Cluster) indexByJob(pod *corev1.Pod) {
	job, key := types.UID(pod.Labels[batchv1.ControllerUidLabel]), client.ObjectKeyFromObject(pod)
	if job != "" && !slices.Contains(c.podsOf[job], key) {
		c.podsOf[job] = append(c.podsOf[job], key)
	}
}

// podsOfJob returns, by name, the pods that a Job has made and that still exist.
func (c *Cluster) podsOfJob(uid types.UID) (pods []*corev1.Pod) {
	for _, key := range c.podsOf[uid] {
		if pod := Find[*corev1.Pod](c, key.Namespace, key.Name); pod != nil {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return byName(a, b) })
	return pods
}

func byName(a, b client.Object) int {
	return cmp.Or(strings.Compare(a.GetNamespace(), b.GetNamespace()), strings.Compare(a.GetName(), b.GetName()))
}

// Edit changes the stored version of o, if that still exists, with no checks.
func Edit[P client.Object](c *Cluster, o P, change func(P)) {
	if before := c.stored(o); before != nil && before.GetUID() == o.GetUID() {
		after := before.DeepCopyObject().(P)
		change(after)
		c.replace(before, after)
	}
}

func (c *Cluster) stored(o client.Object) client.Object {
	return c.objects[reflect.TypeOf(o)][client.ObjectKeyFromObject(o)]
}

// Add creates an object, and gives o its UID.
func (c *Cluster) Add(o client.Object) error {
	if o.GetName() == "" {
		o.SetName(o.GetGenerateName() + strconv.Itoa(c.version))
	}
	if c.stored(o) != nil {
		return apierrors.NewAlreadyExists(resourceOf(o), o.GetName())
	}
	if namespace := Find[*corev1.Namespace](c, "", o.GetNamespace()); namespace != nil && namespace.DeletionTimestamp != nil {
		return apierrors.NewForbidden(resourceOf(o), o.GetName(), errors.New("its namespace is being terminated"))
	}
	o.SetUID(types.UID(fmt.Sprintf("%s-%d", c.Name, c.version+1)))
	o.SetCreationTimestamp(now())
	o.SetGeneration(1)
	switch o := o.(type) {
	case *corev1.Pod:
		o.Status.Phase = corev1.PodPending
		c.indexByJob(o)
	case *batchv1.Job:
		defaultJob(o)
	}
	c.replace(nil, o.DeepCopyObject().(client.Object))
	return nil
}

// replace stores after, or removes the object once nothing keeps it.
func (c *Cluster) replace(before, after client.Object) {
	if reflect.DeepEqual(before, after) {
		return
	}
	c.version++
	after.SetResourceVersion(strconv.Itoa(c.version))
	kind, key := reflect.TypeOf(after), client.ObjectKeyFromObject(after)
	if c.objects[kind] == nil {
		c.objects[kind] = map[client.ObjectKey]client.Object{}
	}
	if grace := after.GetDeletionGracePeriodSeconds(); grace != nil && *grace == 0 && len(after.GetFinalizers()) == 0 {
		delete(c.objects[kind], key)
		after = nil
	} else {
		c.objects[kind][key] = after
	}
	for _, watcher := range c.watchers {
		watcher(before, after)
	}
}

// Remove begins an object's deletion. For a Job the default is to orphan its pods.
func (c *Cluster) Remove(o client.Object, options ...client.DeleteOption) {
	asked := (&client.DeleteOptions{}).ApplyOptions(options)
	Edit(c, o, func(o client.Object) {
		grace, began := gracePeriod(o, asked.GracePeriodSeconds), now().Time
		if at := o.GetDeletionTimestamp(); at != nil {
			// A second deletion can only shorten the first, and not into the past.
			before := *o.GetDeletionGracePeriodSeconds()
			if grace, began = min(grace, before), at.Add(-time.Duration(before)*time.Second); asked.GracePeriodSeconds == nil {
				grace = before
			}
		} else {
			o.SetGeneration(o.GetGeneration() + 1)
			if finalizer := deletionFinalizer(o, asked.PropagationPolicy); finalizer != "" {
				o.SetFinalizers(append(o.GetFinalizers(), finalizer))
			}
		}
		deadline := metav1.NewTime(began.Add(time.Duration(grace) * time.Second))
		if shortened := o.GetDeletionTimestamp() != nil && grace < *o.GetDeletionGracePeriodSeconds(); shortened && deadline.Before(new(now())) {
			deadline = now()
		} else if o.GetDeletionTimestamp() != nil && !shortened {
			return
		}
		o.SetDeletionTimestamp(&deadline)
		o.SetDeletionGracePeriodSeconds(&grace)
	})
}

func gracePeriod(o client.Object, asked *int64) int64 {
	pod, ok := o.(*corev1.Pod)
	switch {
	case !ok || pod.Spec.NodeName == "" || terminal(pod):
		return 0
	case asked != nil:
		return *asked
	default:
		return corev1.DefaultTerminationGracePeriodSeconds
	}
}

// soon schedules do, unless the same is scheduled already.
func (c *Cluster) soon(name string, do func()) {
	if name = c.Name + " " + name; !c.scheduled[name] {
		c.scheduled[name] = true
		c.clock.After(5*time.Millisecond, name, func() {
			delete(c.scheduled, name)
			do()
		})
	}
}

// now has whole seconds, as every time in the API does.
func now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

func terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func resourceOf(o client.Object) schema.GroupResource {
	return schema.GroupResource{Resource: strings.ToLower(reflect.TypeOf(o).Elem().Name()) + "s"}
}

func dropFinalizer(o client.Object, name string) {
	o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(other string) bool { return other == name }))
}
