//go:build sim

package sim

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/kube"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/hack/sim/kubemodel"
)

// cache is a process's informers. Each type's events come in order, and late by themselves.
type cache struct {
	p       *process
	pending map[reflect.Type][]change
	objects map[cacheKey]client.Object
	indexes map[indexKey]map[string]client.Object
}

// change is an object before and after. It is listed if no watch shows it, and only a new list does.
type change struct {
	before, after client.Object
	listed        bool
}

type cacheKey struct {
	kind reflect.Type
	client.ObjectKey
}

type indexKey struct {
	kind  reflect.Type
	index read.Index
	value string
}

var watched = []reflect.Type{reflect.TypeFor[*corev1.Pod](), reflect.TypeFor[*batchv1.Job](), reflect.TypeFor[*v1alpha1.DBLock](), reflect.TypeFor[*unstructured.Unstructured]()}

func newCache(p *process) *cache {
	return &cache{p: p, pending: map[reflect.Type][]change{}, objects: map[cacheKey]client.Object{}, indexes: map[indexKey]map[string]client.Object{}}
}

// list fills the cache, and then announces all that is in it.
func (c *cache) list() {
	all := slices.Concat(objectsOf[*corev1.Pod](c.p.site), objectsOf[*batchv1.Job](c.p.site), objectsOf[*v1alpha1.DBLock](c.p.site), objectsOf[*unstructured.Unstructured](c.p.site))
	for i, o := range all {
		_, all[i] = c.store(nil, o)
	}
	for _, o := range all {
		c.announce(nil, o)
	}
}

func objectsOf[P client.Object](s *site) (all []client.Object) {
	for _, o := range kubemodel.All[P](s.Cluster, nil) {
		all = append(all, o)
	}
	return all
}

func (c *cache) send(before, after client.Object) {
	kind := reflect.TypeOf(cmp.Or(after, before))
	if c.p.dead || !slices.Contains(watched, kind) {
		return
	}
	c.pending[kind] = append(c.pending[kind], change{before, after, c.p.abandoned != nil})
	c.deliver(kind)
}

func (c *cache) deliver(kind reflect.Type) {
	c.p.e.After(max(0, time.Until(c.p.lagUntil[kind])), c.p.Name+" watches "+kind.String(), func() {
		switch {
		case c.p.dead:
		case time.Now().Before(c.p.lagUntil[kind]):
			c.deliver(kind)
		default:
			next := c.pending[kind][0]
			c.pending[kind] = c.pending[kind][1:]
			was, is := c.store(next.before, next.after)
			if is == nil && !next.listed {
				c.p.Controller.Cluster.NoteDeleted(was)
			}
			c.announce(was, is)
		}
	})
}

// store applies a change, and returns it as the cache has it.
func (c *cache) store(before, after client.Object) (was, is client.Object) {
	key := cacheKey{reflect.TypeOf(cmp.Or(after, before)), client.ObjectKeyFromObject(cmp.Or(after, before))}
	was = c.objects[key]
	for _, index := range indexKeys(was) {
		delete(c.indexes[index], key.String())
	}
	if delete(c.objects, key); after == nil {
		return was, nil
	}
	is = after.DeepCopyObject().(client.Object)
	kube.Trim(is)
	c.objects[key] = is
	for _, index := range indexKeys(is) {
		if c.indexes[index] == nil {
			c.indexes[index] = map[string]client.Object{}
		}
		c.indexes[index][key.String()] = is
	}
	return was, is
}

func indexKeys(o client.Object) []indexKey {
	switch o := o.(type) {
	case *corev1.Pod:
		return keysIn(read.PodIndexes, o)
	case *v1alpha1.DBLock:
		return keysIn(read.DBLockIndexes, o)
	default:
		return nil
	}
}

func keysIn[P client.Object](indexes map[read.Index]func(P) []string, o P) (keys []indexKey) {
	for index, values := range indexes {
		for _, value := range values(o) {
			keys = append(keys, indexKey{reflect.TypeFor[P](), index, value})
		}
	}
	return keys
}

func (c *cache) announce(before, after client.Object) {
	switch router := c.p.Router; cmp.Or(after, before).(type) {
	case *corev1.Pod:
		router.PodChanged(c.p.ctx, as[*corev1.Pod](before), as[*corev1.Pod](after))
	case *unstructured.Unstructured:
		router.Wake(object.RunOf(pipelineRun, cmp.Or(after, before)))
	case *batchv1.Job:
		router.JobChanged(c.p.ctx, as[*batchv1.Job](before), as[*batchv1.Job](after))
	case *v1alpha1.DBLock:
		router.DBLockChanged(c.p.ctx, as[*v1alpha1.DBLock](before), as[*v1alpha1.DBLock](after))
	}
}

func as[P client.Object](o client.Object) P {
	typed, _ := o.(P)
	return typed
}

func (c *cache) get(key client.ObjectKey, into client.Object) error {
	return kubemodel.CopyInto(into, c.objects[cacheKey{reflect.TypeOf(into), key}], key)
}

func (c *cache) lookUp(into client.ObjectList, options []client.ListOption) error {
	asked := (&client.ListOptions{}).ApplyOptions(options)
	by := asked.FieldSelector.Requirements()[0]
	index := c.indexes[indexKey{kubemodel.ItemType(into), read.Index(by.Field), by.Value}]
	var found []runtime.Object
	for _, name := range slices.Sorted(maps.Keys(index)) {
		if asked.Namespace == "" || asked.Namespace == index[name].GetNamespace() {
			found = append(found, index[name])
		}
	}
	return meta.SetList(into, found)
}
