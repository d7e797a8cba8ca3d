package controllers

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// object is a pointer to an API type.
type object[T any] interface {
	*T
	client.Object
}

// get returns an object, or nil if there is none. With a uid, another object
// of the same name counts as none.
func get[T any, P object[T]](ctx context.Context, from client.Reader, namespace, name, uid string) (P, error) {
	found := P(new(T))
	if err := from.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, found); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if uid != "" && string(found.GetUID()) != uid {
		return nil, nil
	}
	return found, nil
}

// getOrConfirm is get from the cache, except that nil comes only from the API
// server: the cache may just not have the object yet.
func getOrConfirm[T any, P object[T]](ctx context.Context, c *controller, namespace, name, uid string) (P, error) {
	found, err := get[T, P](ctx, c.client, namespace, name, uid)
	if found == nil && err == nil {
		return get[T, P](ctx, c.live, namespace, name, uid)
	}
	return found, err
}

// written remembers the versions of the controller's own recent writes, so that
// it doesn't decide a thing twice from a cache that has not seen the first time.
type written struct{ versions *cache.Expiring }

func newWritten() written { return written{cache.NewExpiring()} }

func (w written) note(o client.Object) {
	w.versions.Set(o.GetUID(), o.GetResourceVersion(), time.Minute)
}

// deletedVersion stands for the version that a deletion wrote, which its reply doesn't tell.
const deletedVersion = "deleted"

func (w written) noteDeleted(o client.Object) {
	w.versions.Set(o.GetUID(), deletedVersion, time.Minute)
}

// check returns errStale if o is older than the controller's last write to it.
func (w written) check(o client.Object) error {
	version, ok := w.versions.Get(o.GetUID())
	if ok && (version == deletedVersion && !deleting(o) || compareVersions(o.GetResourceVersion(), version.(string)) < 0) {
		return errStale
	}
	return nil
}

// wrote reports whether this version of o is the controller's last write to it.
func (w written) wrote(o client.Object) bool {
	version, _ := w.versions.Get(o.GetUID())
	return version == o.GetResourceVersion()
}

func compareVersions(a, b string) int {
	// Pods, Jobs and custom resources all have versions that compare.
	order, _ := resourceversion.CompareResourceVersion(a, b)
	return order
}
