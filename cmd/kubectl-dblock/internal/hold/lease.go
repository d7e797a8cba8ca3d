package hold

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/family"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
)

// lease keeps a request alive, and reports on it.
type lease struct {
	cluster  *cluster.Client
	name     string
	request  metav1.ObjectMeta
	duration time.Duration
	// run is the annotation of the kubectl dblock run that keeps it, if one does.
	run  string
	stop context.CancelFunc

	// updates has the request's latest version. gone is closed when the request is deleted,
	// unless the controller keeps the hold for this run.
	updates chan *v1alpha1.DBLock
	gone    chan struct{}
	// renewed is when the last renewal that got through was sent, by family.Now. The controller
	// counts from when it saw it, which is later, so the lease ends here first.
	renewed atomic.Pointer[time.Duration]
}

func startLease(ctx context.Context, c *cluster.Client, request *v1alpha1.DBLock, run string) (*lease, error) {
	sent := family.Now()
	create, cancel := context.WithTimeout(ctx, cluster.AnswerWithin)
	defer cancel()
	if err := c.Create(create, request); err != nil {
		return nil, err
	}
	go sweepExpired(ctx, c)
	return keepLease(ctx, c, request, run, sent, leaseOf(request)), nil
}

// resumeLease is for a request that was there already. It renews it first, to know how much is left.
func resumeLease(ctx context.Context, c *cluster.Client, request *v1alpha1.DBLock) (*lease, error) {
	sent := family.Now()
	if request.Lease() > 0 {
		if err := renewRequest(ctx, c, request, renewal()); err != nil {
			return nil, err
		}
	}
	return keepLease(ctx, c, request, "", sent, leaseOf(request)), nil
}

// noLease stands in for the duration of a request that has none.
const noLease = 100 * 365 * 24 * time.Hour

func leaseOf(request *v1alpha1.DBLock) time.Duration {
	return cmp.Or(request.Lease(), noLease)
}

// keepLease takes a request as it was just after its lease began, at sent or later.
func keepLease(ctx context.Context, c *cluster.Client, request *v1alpha1.DBLock, run string, sent, duration time.Duration) *lease {
	l := &lease{
		cluster: c, name: request.Name, request: request.ObjectMeta, duration: duration, run: run,
		updates: make(chan *v1alpha1.DBLock, 1), gone: make(chan struct{}),
	}
	l.renewed.Store(&sent)
	ctx, l.stop = context.WithCancel(ctx)
	go l.keep(ctx)
	return l
}

// at returns when, by family.Now, this share of the lease will have passed, unless it is renewed.
func (l *lease) at(share float64) time.Duration {
	return *l.renewed.Load() + time.Duration(share*float64(l.duration))
}

func (l *lease) until(share float64) time.Duration { return l.at(share) - family.Now() }

// fresh reports whether enough of the lease is left to start the command.
func (l *lease) fresh() bool { return l.until(0.5) > 0 }

// stands reports false once the lease has run out, or has news that the hold has ended. It uses that news up.
func (l *lease) stands() bool {
	select {
	case request := <-l.updates:
		return request.Status.Phase == v1alpha1.PhaseAcquired
	case <-l.gone:
		return false
	default:
		return l.until(1) > 0
	}
}

// keep renews the request and reads it back. Calls overlap, so that a slow one
// holds up no renewal.
func (l *lease) keep(ctx context.Context) {
	type reply struct {
		request *v1alpha1.DBLock
		err     error
		// known was the latest resourceVersion when the call was made.
		known string
	}
	replies, latest := make(chan reply), l.request.ResourceVersion
	ask := func(call func(context.Context) (*v1alpha1.DBLock, error)) {
		go func(known string) {
			bounded, cancel := context.WithTimeout(ctx, l.duration)
			defer cancel()
			request, err := call(bounded)
			select {
			case replies <- reply{request, err, known}:
			case <-ctx.Done():
			}
		}(latest)
	}

	for changed, due := l.cluster.Changes(ctx, l.name), time.Tick(l.duration/8); ; {
		select {
		case version := <-changed:
			current := version != nil && version.UID == l.request.UID && !older(version, latest)
			ask(func(ctx context.Context) (*v1alpha1.DBLock, error) {
				if current {
					return version, nil
				}
				return l.cluster.DBLock(ctx, l.name)
			})
		case <-due:
			ask(l.renew)
		case r := <-replies:
			if apierrors.IsNotFound(r.err) || r.err == nil && l.isGone(r.request) {
				close(l.gone)
				return
			}
			// Drop a reply that a newer one overtook. But a version below the one that we knew when we asked means that etcd was restored.
			if r.err != nil || older(r.request, latest) && !older(r.request, r.known) {
				continue
			}
			news := r.request.ResourceVersion != latest
			latest = r.request.ResourceVersion
			cluster.SendLatest(l.updates, r.request)
			if news && l.run != "" && !metav1.HasAnnotation(r.request.ObjectMeta, l.run) {
				ask(l.addRun)
			}
		case <-ctx.Done():
			return
		}
	}
}

func older(request *v1alpha1.DBLock, than string) bool {
	order, _ := resourceversion.CompareResourceVersion(request.ResourceVersion, than)
	return order < 0
}

func (l *lease) isGone(request *v1alpha1.DBLock) bool {
	awaited := request.Status.Phase == v1alpha1.PhaseAcquired && metav1.HasAnnotation(request.ObjectMeta, l.run)
	return request.UID != l.request.UID || request.DeletionTimestamp != nil && !awaited
}

func (l *lease) renew(ctx context.Context) (*v1alpha1.DBLock, error) {
	sent, request := family.Now(), &v1alpha1.DBLock{ObjectMeta: l.request}
	err := l.cluster.Annotate(ctx, request, renewal())
	// The API server accepts a renewal even after the lease has run out. The reply
	// then has a final phase, and such a renewal must not count.
	counts := err == nil && !request.Status.Phase.Final()
	if last := l.renewed.Load(); counts && sent > *last {
		l.renewed.CompareAndSwap(last, &sent)
	}
	return request, err
}

// addRun puts back the annotation that kubectl replace, or a restore of etcd, has dropped. Without it, a release would not wait for the run.
func (l *lease) addRun(ctx context.Context) (*v1alpha1.DBLock, error) {
	return annotate(ctx, l.cluster, &v1alpha1.DBLock{ObjectMeta: l.request}, map[string]*string{l.run: new(l.duration.String())})
}

func renewal() map[string]*string {
	return map[string]*string{v1alpha1.AnnotationRenewed: new(time.Now().UTC().Format(time.RFC3339Nano))}
}

// sweepExpired deletes the requests of runs that were killed. They block nobody,
// so a failure here doesn't matter.
func sweepExpired(ctx context.Context, c *cluster.Client) {
	var requests v1alpha1.DBLockList
	_ = c.List(ctx, &requests, client.InNamespace(c.Namespace), client.HasLabels{v1alpha1.LabelRun})
	for _, request := range requests.Items {
		if objects.Ready(&request).Reason == v1alpha1.ReasonLeaseExpired {
			_ = c.Delete(ctx, &request, client.Preconditions{UID: &request.UID})
		}
	}
}
