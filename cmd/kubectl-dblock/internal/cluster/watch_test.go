package cluster

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

var (
	errForbidden = apierrors.NewForbidden(v1alpha1.GroupVersion.WithResource("dblocks").GroupResource(), "orders", errors.New("no right"))
	errNotFound  = apierrors.NewNotFound(v1alpha1.GroupVersion.WithResource("dblocks").GroupResource(), "orders")
)

// oneDBLock serves the DBLock orders, to a caller who may not list.
type oneDBLock struct {
	client.WithWatch
	watchErr error
	// deleteOnWatch deletes it just before a watch starts.
	deleteOnWatch bool
	// refuse answers a watch from a resourceVersion with an error event.
	refuse map[string]*apierrors.StatusError

	mu      sync.Mutex
	dblock  v1alpha1.DBLock
	getErr  error
	watcher *watch.RaceFreeFakeWatcher
}

func (o *oneDBLock) List(context.Context, client.ObjectList, ...client.ListOption) error {
	return errForbidden
}

func (o *oneDBLock) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.dblock.Name, o.dblock.ResourceVersion = key.Name, "10"
	o.dblock.DeepCopyInto(into.(*v1alpha1.DBLock))
	return o.getErr
}

func (o *oneDBLock) Watch(_ context.Context, _ client.ObjectList, options ...client.ListOption) (watch.Interface, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watcher = watch.NewRaceFreeFake()
	from := new(client.ListOptions).ApplyOptions(options).Raw.ResourceVersion
	if o.deleteOnWatch {
		o.getErr = errNotFound
		// A watch from the present misses it.
		if from != "" {
			o.watcher.Delete(o.dblock.DeepCopy())
		}
	}
	if refusal := o.refuse[from]; refusal != nil {
		o.watcher.Error(&refusal.ErrStatus)
		o.watcher.Stop()
	}
	return o.watcher, o.watchErr
}

func (o *oneDBLock) grant() {
	o.dblock.Status.Token = 7
	o.watcher.Modify(o.dblock.DeepCopy())
}

func (o *oneDBLock) delete() {
	o.getErr = errNotFound
	o.watcher.Delete(o.dblock.DeepCopy())
}

func (o *oneDBLock) revoke() {
	o.getErr, o.watchErr = errForbidden, errForbidden
	o.watcher.Stop()
}

// changeAt falls between two polls.
const changeAt = 20*time.Second + PollEvery/2

func (o *oneDBLock) later(change func(*oneDBLock)) {
	time.AfterFunc(changeAt, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		change(o)
	})
}

func TestAwait(t *testing.T) {
	const timeout, nextPoll = time.Minute, changeAt + PollEvery/2
	type refusals = map[string]*apierrors.StatusError
	oldEtcd, expired := apierrors.NewInternalError(errors.New("no progress notices")), apierrors.NewResourceExpired("too old")
	for name, test := range map[string]struct {
		server  *oneDBLock
		change  func(*oneDBLock)
		wantErr error
		after   time.Duration
	}{
		"done already":              {&oneDBLock{dblock: v1alpha1.DBLock{Status: v1alpha1.DBLockStatus{Token: 7}}}, nil, nil, 0},
		"done later":                {&oneDBLock{}, (*oneDBLock).grant, nil, changeAt},
		"done later, with no watch": {&oneDBLock{watchErr: errForbidden}, (*oneDBLock).grant, nil, nextPoll},
		"an old etcd":               {&oneDBLock{refuse: refusals{"": oldEtcd}}, (*oneDBLock).grant, nil, changeAt},
		"an old DBLock":             {&oneDBLock{refuse: refusals{"10": expired}}, (*oneDBLock).grant, nil, changeAt},
		"every watch fails":         {&oneDBLock{refuse: refusals{"10": oldEtcd, "": oldEtcd}}, (*oneDBLock).grant, nil, nextPoll},
		"never done":                {&oneDBLock{}, nil, context.DeadlineExceeded, timeout},
		"no right to get":           {&oneDBLock{getErr: errForbidden}, nil, errForbidden, 0},
		"rights revoked":            {&oneDBLock{}, (*oneDBLock).revoke, errForbidden, changeAt},
		"missing":                   {&oneDBLock{getErr: errNotFound}, nil, errNotFound, 0},
		"deleted before the watch":  {&oneDBLock{deleteOnWatch: true}, nil, errNotFound, 0},
		"deleted later":             {&oneDBLock{}, (*oneDBLock).delete, errNotFound, changeAt},
		"deleted, with no watch":    {&oneDBLock{watchErr: errForbidden}, (*oneDBLock).delete, errNotFound, nextPoll},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				if test.change != nil {
					test.server.later(test.change)
				}
				start := time.Now()
				got, err := (&Client{WithWatch: test.server}).Await(ctx, "orders", func(l *v1alpha1.DBLock) bool { return l.Status.Token == 7 })
				if test.wantErr == nil && (err != nil || got.Status.Token != 7) || test.wantErr != nil && (err == nil || err.Error() != test.wantErr.Error()) {
					t.Errorf("got %v and error %v, want error %v", got, err, test.wantErr)
				}
				if took := time.Since(start); took != test.after {
					t.Errorf("took %s, want %s", took, test.after)
				}
			})
		})
	}
}

func TestChanges(t *testing.T) {
	for name, test := range map[string]struct {
		server *oneDBLock
		change func(*oneDBLock)
		// want counts the signals in 30 seconds and a bit. The first comes at the start.
		want int
	}{
		"one change":     {&oneDBLock{}, (*oneDBLock).grant, 2},
		"a deletion":     {&oneDBLock{}, (*oneDBLock).delete, 2},
		"rights revoked": {&oneDBLock{}, (*oneDBLock).revoke, 11},
		"no watch":       {&oneDBLock{watchErr: errForbidden}, (*oneDBLock).grant, 31},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test.server.later(test.change)
				changed := (&Client{WithWatch: test.server}).Changes(t.Context(), "orders")
				signalled := map[time.Time]bool{}
				for end := time.After(30*time.Second + PollEvery/4); end != nil; {
					select {
					case <-changed:
						signalled[time.Now()] = true
					case <-end:
						end = nil
					}
				}
				if len(signalled) != test.want {
					t.Errorf("signals at %d moments, want %d", len(signalled), test.want)
				}
			})
		})
	}
}

// noDBLocks serves an empty namespace.
type noDBLocks struct{ *oneDBLock }

func (noDBLocks) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }

func TestChangesSignalsThatTheLastDBLockWentWhileThereWasNoWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		select {
		case <-(&Client{WithWatch: noDBLocks{&oneDBLock{}}}).Changes(t.Context(), ""):
		case <-time.After(time.Minute):
			t.Error("no signal")
		}
	})
}

func TestChangesWatchesAgainAtOnceWhenAWatchTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &oneDBLock{}
		server.later(func(o *oneDBLock) { o.dblock.Status.Token = 7; o.watcher.Stop() })
		start := time.Now()
		changed := (&Client{WithWatch: server}).Changes(t.Context(), "orders")
		for version := <-changed; version == nil || version.Status.Token != 7; {
			version = <-changed
		}
		if took := time.Since(start); took != changeAt {
			t.Errorf("took %s, want %s", took, changeAt)
		}
	})
}
