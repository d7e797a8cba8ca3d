// Package read is the reading half of the Kubernetes API, as an interface.
//
// The cache can prove that something has stopped, since that is never undone. It
// can't prove that something is gone or has not happened: that takes a live read.
package read

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/internal/ledger"
)

// ErrStale means that the cache is behind what the controller knows to be true.
var ErrStale = errors.New("the cache is behind")

// Source is where a read goes.
type Source int

// The sources.
const (
	Cache Source = iota
	Live
)

// Reader reads a cluster. Callers must not change the objects that lists return.
type Reader interface {
	// Get fills in an object, and reports whether there is one.
	Get(ctx context.Context, from Source, namespace, name string, into object.Object) (bool, error)
	// Pods and DBLocks look a value up in an index of the cache.
	Pods(ctx context.Context, namespace string, by Index, value string) ([]corev1.Pod, error)
	DBLocks(ctx context.Context, namespace string, by Index, value string) ([]v1alpha1.DBLock, error)
	// Select asks the API server for the pods that match a label selector.
	Select(ctx context.Context, namespace, selector string) ([]corev1.Pod, error)
	// Quotas and Warnings ask the API server for a namespace's ResourceQuotas, and for the events of that type about one object.
	Quotas(ctx context.Context, namespace string) ([]corev1.ResourceQuota, error)
	Warnings(ctx context.Context, namespace, uid string) ([]corev1.Event, error)
	Owners
	// Current returns ErrStale if an object is older than this controller's last write to it.
	Current(object.Object) error
	// SawDeleted reports whether a watch has delivered the deletion of this pod or request, after it was let in.
	SawDeleted(uid string) bool
	// Now is the controller's clock, by which an object's state is aged.
	Now() time.Time
}

// ErrForbidden means that the controller has no right to read a type of owner.
var ErrForbidden = errors.New("the controller may not read it")

// ErrNotServed means that the API server knows no such type just now, which says nothing of its objects.
var ErrNotServed = errors.New("the API server does not serve its kind")

// Owners reads objects of any type, each named as the run that it would own. Nil is
// one that is gone, by the API server's word.
type Owners interface {
	// Owner asks the API server.
	Owner(context.Context, ledger.Ref) (*object.Owner, error)
	// Follow also has the run woken when its owner ends. It may answer from a watch while the owner goes on.
	Follow(context.Context, ledger.Ref) (*object.Owner, error)
}

// Pointer is a pointer to an API type.
type Pointer[T any] interface {
	*T
	object.Object
}

// Get returns an object, or nil if there is none. With a uid, another object
// of the same name counts as none.
func Get[T any, P Pointer[T]](ctx context.Context, r Reader, from Source, namespace, name, uid string) (P, error) {
	found := P(new(T))
	if ok, err := r.Get(ctx, from, namespace, name, found); !ok || uid != "" && string(found.GetUID()) != uid {
		return nil, err
	}
	return found, nil
}

// Surely is Get from the cache, except that nil comes only from the API server:
// the cache may just not have the object yet.
func Surely[T any, P Pointer[T]](ctx context.Context, r Reader, namespace, name, uid string) (P, error) {
	found, err := Get[T, P](ctx, r, Cache, namespace, name, uid)
	if found == nil && err == nil {
		return Get[T, P](ctx, r, Live, namespace, name, uid)
	}
	return found, err
}

// Fresh is a Reader that gets each object and each owner from the API server, and checks the cache's pods against it.
type Fresh struct{ Reader }

// Get implements [Reader].
func (f Fresh) Get(ctx context.Context, _ Source, namespace, name string, into object.Object) (bool, error) {
	return f.Reader.Get(ctx, Live, namespace, name, into)
}

// Follow implements [Reader].
func (f Fresh) Follow(ctx context.Context, run ledger.Ref) (*object.Owner, error) {
	if owner, err := f.Reader.Follow(ctx, run); owner == nil || owner.Over {
		return owner, err
	}
	owner, err := f.Owner(ctx, run)
	if owner == nil && err == nil {
		// The watch has yet to show how it ended.
		err = ErrStale
	}
	return owner, err
}

// Pods implements [Reader]. One pod at work makes a holder live, so it checks only the first that seems to be.
func (f Fresh) Pods(ctx context.Context, namespace string, by Index, value string) ([]corev1.Pod, error) {
	pods, err := f.Reader.Pods(ctx, namespace, by, value)
	atWork := func(pod *corev1.Pod) bool {
		return pod != nil && !object.HasGate(pod) && !object.Deleting(pod) && !object.Terminal(pod)
	}
	var first *corev1.Pod
	for i := range pods {
		if atWork(&pods[i]) && (first == nil || pods[i].Name < first.Name) {
			first = &pods[i]
		}
	}
	if first == nil {
		return pods, err
	}
	live, err := Get[corev1.Pod](ctx, f.Reader, Live, namespace, first.Name, string(first.UID))
	if err == nil && !atWork(live) {
		err = ErrStale
	}
	return pods, err
}
