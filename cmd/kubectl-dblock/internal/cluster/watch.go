package cluster

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

// PollEvery is how often to read again when a watch is not to be had. That is
// no rare case: the commands release and why don't ask for the right to watch.
const PollEvery = time.Second

// watchFor limits the harm of a watch that has gone silent.
const watchFor = 5 * time.Minute

// errNoWatch: a watch was refused, failed or ended. Reading again may still work.
var errNoWatch = errors.New("no watch")

// A visitor is shown versions of a DBLock, and returns true when it has seen enough.
type visitor func(version *v1alpha1.DBLock, deleted bool) bool

// Await returns the first version of a DBLock that done accepts. A read that
// fails ends the wait at once, and so does the DBLock's deletion, as NotFound.
func (c *Client) Await(ctx context.Context, name string, done func(*v1alpha1.DBLock) bool) (*v1alpha1.DBLock, error) {
	var last *v1alpha1.DBLock
	var gone bool
	err := wait.PollUntilContextCancel(ctx, PollEvery, true, func(ctx context.Context) (bool, error) {
		err := c.readAndWatch(ctx, name, func(version *v1alpha1.DBLock, deleted bool) bool {
			last, gone = version, deleted
			return deleted || done(version)
		})
		if errors.Is(err, errNoWatch) {
			return false, nil
		}
		return true, err
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, err
	case gone:
		return nil, apierrors.NewNotFound(v1alpha1.GroupVersion.WithResource("dblocks").GroupResource(), name)
	}
	return last, nil
}

// AwaitGone follows a DBLock from the given version until it is gone or ctx ends. It returns the
// last version that it saw, which may have been written a moment before the DBLock went.
func (c *Client) AwaitGone(ctx context.Context, dblock *v1alpha1.DBLock) (last *v1alpha1.DBLock, gone bool) {
	last = dblock
	err := c.watchSince(ctx, dblock.Name, dblock.ResourceVersion, func(version *v1alpha1.DBLock, deleted bool) bool {
		last = version
		return deleted
	})
	if err != nil && ctx.Err() == nil {
		_, err = c.Await(ctx, dblock.Name, func(version *v1alpha1.DBLock) bool {
			if version.UID == dblock.UID {
				last = version
			}
			return version.UID != dblock.UID
		})
	}
	return last, client.IgnoreNotFound(err) == nil
}

// Changes signals whenever the named DBLock may have changed, or any DBLock if name is empty.
// A burst of changes gives one signal, with the last version. A deletion gives nil. So does a watch
// that fails or ends, at most once a second, so that the caller's own read meets any error.
func (c *Client) Changes(ctx context.Context, name string) <-chan *v1alpha1.DBLock {
	changed := make(chan *v1alpha1.DBLock, 1)
	go wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		_ = c.readAndWatch(ctx, name, func(version *v1alpha1.DBLock, deleted bool) bool {
			if deleted {
				version = nil
			}
			SendLatest(changed, version)
			return false
		})
		SendLatest(changed, nil)
	}, PollEvery)
	return changed
}

// SendLatest sends a version, and drops an earlier one that nobody has read. The
// channel must have room for one, and no other sender.
func SendLatest(latest chan *v1alpha1.DBLock, version *v1alpha1.DBLock) {
	select {
	case <-latest:
	default:
	}
	latest <- version
}

// readAndWatch shows visit the named DBLock, or all if name is empty, and then each change. It returns a
// read's error, or errNoWatch. An informer would retry both in silence, with pauses of up to a minute.
func (c *Client) readAndWatch(ctx context.Context, name string, visit visitor) error {
	list, err := c.read(ctx, name)
	if err != nil {
		return err
	}
	// The last one may have been deleted while there was no watch.
	if len(list.Items) == 0 && visit(nil, true) {
		return nil
	}
	for i := range list.Items {
		if visit(&list.Items[i], false) {
			return nil
		}
	}
	// One DBLock's resourceVersion may be too old to watch from. It is tried first,
	// because a watch with none fails where etcd sends no progress notifications.
	err = c.watchSince(ctx, name, list.ResourceVersion, visit)
	if apierrors.IsResourceExpired(err) && name != "" {
		err = c.watchSince(ctx, name, "", visit)
	}
	return err
}

// read fetches a named DBLock with a get, because a user of kubectl dblock run needs no right to list.
func (c *Client) read(ctx context.Context, name string) (list v1alpha1.DBLockList, err error) {
	if name == "" {
		err = c.List(ctx, &list, client.InNamespace(c.Namespace))
		return list, err
	}
	list.Items = make([]v1alpha1.DBLock, 1)
	err = c.GetNamed(ctx, name, &list.Items[0])
	list.ResourceVersion = list.Items[0].ResourceVersion
	return list, err
}

// watchSince shows visit each change after a resourceVersion, or from the present if since is empty.
func (c *Client) watchSince(ctx context.Context, name, since string, visit visitor) error {
	options := &metav1.ListOptions{ResourceVersion: since, TimeoutSeconds: new(int64(watchFor.Seconds()))}
	selection := []client.ListOption{&client.ListOptions{Raw: options}, client.InNamespace(c.Namespace)}
	if name != "" {
		selection = append(selection, client.MatchingFields{metav1.ObjectNameField: name})
	}
	watcher, err := c.Watch(ctx, &v1alpha1.DBLockList{}, selection...)
	if err != nil {
		return errors.Join(errNoWatch, err)
	}
	defer watcher.Stop()
	// A watch from the present would never report a deletion since the last read. Reading again does, as NotFound.
	if since == "" {
		if _, err := c.read(ctx, name); err != nil {
			return err
		}
	}
	_, err = watchtools.UntilWithoutRetry(ctx, watcher, func(event watch.Event) (bool, error) {
		version, ok := event.Object.(*v1alpha1.DBLock)
		if !ok {
			return false, apierrors.FromObject(event.Object)
		}
		return visit(version, event.Type == watch.Deleted), nil
	})
	if err != nil {
		return errors.Join(errNoWatch, err)
	}
	return nil
}
