package cluster

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

// PollEvery is how often to read again when a watch is not to be had. That is
// no rare case: release and why don't ask for the right to watch.
const PollEvery = time.Second

var errCannotWatch = errors.New("can't watch")

// Await returns the first version of a DBLock that done accepts. A read that
// fails ends the wait at once, and so does the DBLock's deletion, as NotFound.
func (c *Client) Await(ctx context.Context, name string, done func(*v1alpha1.DBLock) bool) (dblock *v1alpha1.DBLock, err error) {
	err = c.watchUntil(ctx, name, func(event watch.Event) (bool, error) {
		if event.Type == watch.Deleted {
			return false, apierrors.NewNotFound(v1alpha1.GroupVersion.WithResource("dblocks").GroupResource(), name)
		}
		dblock = event.Object.(*v1alpha1.DBLock)
		return done(dblock), nil
	})
	if errors.Is(err, errCannotWatch) {
		err = wait.PollUntilContextCancel(ctx, PollEvery, true, func(ctx context.Context) (_ bool, err error) {
			dblock, err = c.DBLock(ctx, name)
			return err == nil && done(dblock), err
		})
	}
	if err != nil {
		return nil, err
	}
	return dblock, nil
}

// AwaitGone follows a DBLock from the given version until it is gone or ctx ends. It returns the
// last version that it saw, which may have been written a moment before the DBLock went.
func (c *Client) AwaitGone(ctx context.Context, dblock *v1alpha1.DBLock) (last *v1alpha1.DBLock, gone bool) {
	last = dblock
	since := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: dblock.ResourceVersion}}
	watcher, err := c.Watch(ctx, &v1alpha1.DBLockList{}, since, client.InNamespace(c.Namespace), client.MatchingFields{metav1.ObjectNameField: dblock.Name})
	if err == nil {
		_, err = watchtools.UntilWithoutRetry(ctx, watcher, func(event watch.Event) (bool, error) {
			version, ok := event.Object.(*v1alpha1.DBLock)
			if !ok {
				return false, errCannotWatch
			}
			last = version
			return event.Type == watch.Deleted, nil
		})
	}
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

// Changes signals whenever the named DBLock, or any given "", may have changed. A burst
// of changes gives one signal, with the last version. A deletion gives nil, and so does a failure,
// once a second, so that the caller's own read meets the error and decides whether it matters.
func (c *Client) Changes(ctx context.Context, name string) <-chan *v1alpha1.DBLock {
	changed := make(chan *v1alpha1.DBLock, 1)
	signal := func(version *v1alpha1.DBLock) { SendLatest(changed, version) }
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		_ = c.watchUntil(ctx, name, func(event watch.Event) (bool, error) {
			if event.Type == watch.Deleted {
				signal(nil)
			} else {
				signal(event.Object.(*v1alpha1.DBLock))
			}
			return false, nil
		})
		signal(nil)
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

// watchUntil passes done the events of the named DBLock, or of all given "". It
// gives up at the first call that fails, which an informer left to itself would
// retry in silence, with pauses of up to a minute.
func (c *Client) watchUntil(ctx context.Context, name string, done watchtools.ConditionFunc) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	_, err := watchtools.UntilWithSync(ctx, &dblockSource{cluster: c, ctx: ctx, name: name, fail: fail}, &v1alpha1.DBLock{}, nil, done)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// dblockSource is the cache.ListerWatcher of watchUntil.
type dblockSource struct {
	cluster *Client
	ctx     context.Context
	name    string
	fail    context.CancelCauseFunc
	// expired: a resourceVersion has turned out to be too old to watch from.
	expired bool
}

// List reads a named DBLock with a get, because run has no right to list. The watch starts from that DBLock's
// resourceVersion if it can, since a watch with none fails where etcd sends no progress notices.
func (s *dblockSource) List(metav1.ListOptions) (runtime.Object, error) {
	var list v1alpha1.DBLockList
	var err error
	if s.name == "" {
		err = s.cluster.List(s.ctx, &list, client.InNamespace(s.cluster.Namespace))
	} else {
		list.Items = make([]v1alpha1.DBLock, 1)
		err = s.cluster.GetNamed(s.ctx, s.name, &list.Items[0])
		if !s.expired {
			list.ResourceVersion = list.Items[0].ResourceVersion
		}
	}
	if err != nil {
		s.fail(err)
	}
	return &list, err
}

func (s *dblockSource) Watch(options metav1.ListOptions) (watch.Interface, error) {
	selection := []client.ListOption{&client.ListOptions{Raw: &options}, client.InNamespace(s.cluster.Namespace)}
	if s.name != "" {
		selection = append(selection, client.MatchingFields{metav1.ObjectNameField: s.name})
	}
	watcher, err := s.cluster.Watch(s.ctx, &v1alpha1.DBLockList{}, selection...)
	if err != nil {
		s.fail(errCannotWatch)
		return nil, err
	}
	// A watch with no resourceVersion starts at the present, and would never
	// report a deletion since the last read. Reading again does, as NotFound.
	if options.ResourceVersion == "" {
		_, _ = s.List(options)
	}
	return watch.Filter(watcher, s.noteFailure), nil
}

// noteFailure handles the errors that come as events. The informer lists again after one that has expired.
func (s *dblockSource) noteFailure(event watch.Event) (watch.Event, bool) {
	if event.Type != watch.Error {
		// Nobody reads the events of a wait that is over.
		return event, s.ctx.Err() == nil
	}
	if apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
		s.expired = true
		return event, true
	}
	s.fail(errCannotWatch)
	return event, false
}

// IsWatchListSemanticsUnSupported keeps the informer from trying a streaming list
// first. An older API server refuses one, and Watch would take that for a failure.
func (*dblockSource) IsWatchListSemanticsUnSupported() bool { return true }
