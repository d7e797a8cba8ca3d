package hold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
	"dblock.dev/dblock/internal/ledger"
)

const (
	leastLease    = 3 * time.Second
	progressEvery = 30 * time.Second
	// noWaitFor is how long --no-wait stays in the queue, while the holder is asked whether it is live, or is stopping.
	noWaitFor = 5 * time.Second
)

// Options are the flags that run and acquire share.
type Options struct {
	Timeout, Lease time.Duration
	NoWait         bool
	Holder, ID     string
	Priority       int32
}

// catchSignals returns those that would end the program.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	// Ctrl-C also ends whatever reads our output, and a write must not end us then.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

func newRequest(lock *v1alpha1.DBLock, options Options) *v1alpha1.DBLock {
	host, _ := os.Hostname()
	request := &v1alpha1.DBLock{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: lock.Namespace, GenerateName: "run-",
			Labels:      map[string]string{v1alpha1.LabelRun: "true"},
			Annotations: map[string]string{v1alpha1.AnnotationPriority: fmt.Sprint(options.Priority)},
		},
		Spec: v1alpha1.DBLockSpec{
			LockRef: &v1alpha1.LocalRef{Name: lock.Name},
			Holder: &v1alpha1.Holder{
				Name:         cmp.Or(options.Holder, fmt.Sprintf("%s:%d", host, os.Getpid())),
				LeaseSeconds: int32(min(math.Ceil(options.Lease.Seconds()), math.MaxInt32)),
			},
		},
	}
	if len(validation.IsValidLabelValue(lock.Name)) == 0 {
		request.Labels[v1alpha1.LabelLock] = lock.Name
	}
	if options.ID != "" {
		request.Annotations[v1alpha1.AnnotationID] = options.ID
	}
	if options.NoWait {
		request.Spec.WhenBusy = v1alpha1.WhenBusyFail
	}
	return request
}

// waitForTurn returns the request once it is acquired, or nil with the reason to give up, which is nil for a skip.
func waitForTurn(ctx context.Context, c *cluster.Client, progress io.Writer, l *lease, lock string, options Options, signals <-chan os.Signal) (*v1alpha1.DBLock, error) {
	var deadline <-chan time.Time
	late := exit.With(exit.Timeout, fmt.Errorf("no turn on %s within %s", lock, options.Timeout))
	if options.Timeout > 0 {
		deadline = time.After(options.Timeout)
	} else if options.NoWait {
		deadline, late = time.After(cluster.AnswerWithin), exit.With(exit.Failure, errors.New("no answer from the controller: try kubectl dblock doctor"))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lockChanged, reminder := c.Changes(ctx, lock), time.Tick(progressEvery)

	var request *v1alpha1.DBLock
	var said string
	var queued bool
	for start := time.Now(); ; {
		select {
		case request = <-l.updates:
		case <-lockChanged:
		case <-reminder:
			render.Sayf(progress, "dblock: still waiting for %s after %s", lock, render.Age(start))
		case <-deadline:
			return nil, late
		case received := <-signals:
			return nil, exit.With(exit.Signalled+int(received.(syscall.Signal)), nil)
		case <-l.gone:
			return nil, fmt.Errorf("dblock/%s was deleted while it waited", l.name)
		}
		if request == nil || objects.Ready(request) == objects.Unseen {
			continue
		}

		state := objects.Ready(request)
		switch {
		case toldToStop(request) != nil:
			return nil, exit.With(exit.Busy, toldToStop(request))
		case request.Status.Phase == v1alpha1.PhaseAcquired && l.fresh():
			return request, nil
		case request.Status.Phase == v1alpha1.PhaseAcquired:
			continue
		case request.Status.Phase == v1alpha1.PhaseSkipped:
			render.Sayf(progress, "dblock: %s", state.Message)
			return nil, nil
		case state.Reason == v1alpha1.ReasonSuperseded, state.Reason == v1alpha1.ReasonReplaced:
			return nil, exit.With(exit.Busy, errors.New(state.Message))
		case state.Reason == v1alpha1.ReasonPaused && options.NoWait:
			return nil, exit.With(exit.Busy, errors.New(pauseText(ctx, c, lock)))
		case state.Reason == v1alpha1.ReasonPaused:
			state.Message = pauseText(ctx, c, lock)
		// A request that was taken over has its own policy, and may wait.
		case state.Reason == v1alpha1.ReasonLockBusy, options.NoWait && request.Spec.WhenBusy != v1alpha1.WhenBusyFail && objects.Queued(state.Reason):
			return nil, exit.With(exit.Busy, fmt.Errorf("%s is busy%s", lock, holdersText(ctx, c, lock)))
		case state.Reason == v1alpha1.ReasonWaiting && options.NoWait:
			if !queued && options.Timeout == 0 {
				deadline, late = time.After(noWaitFor), exit.With(exit.Busy, fmt.Errorf("%s is not free yet: see kubectl dblock why %[1]s", lock))
			}
			queued = true
			continue
		case state.Reason == v1alpha1.ReasonDeadlock && options.NoWait:
			return nil, exit.With(exit.Busy, errors.New(state.Message))
		case state.Reason == v1alpha1.ReasonWaitTimeout:
			return nil, exit.With(exit.Timeout, errors.New(state.Message))
		case state.Reason == v1alpha1.ReasonInvalidAnnotation && options.ID == "":
			return nil, fmt.Errorf("%s, with --id", state.Message)
		case request.Status.Phase.Final(), options.NoWait && !objects.Queued(state.Reason), hopeless(state.Reason):
			return nil, errors.New(state.Message)
		case state.Reason == v1alpha1.ReasonLockChanged:
			// Only the lock names those that it waits for.
			if ready := objects.Ready(glance(ctx, c, lock)); ready.Reason == state.Reason {
				state.Message = ready.Message
			}
		case state.Reason == v1alpha1.ReasonWaiting:
			state.Message = "waiting for " + lock + holdersText(ctx, c, lock)
		}
		if state.Message != said {
			said = state.Message
			render.Sayf(progress, "dblock: %s", said)
		}
	}
}

// outcomeOfWait tells the history what it can't see for itself: that --timeout ended a wait.
func outcomeOfWait(err error) ledger.Outcome {
	if coded, ok := errors.AsType[exit.Error](err); ok && coded.Code == exit.Timeout {
		return ledger.OutcomeTimedOut
	}
	return ""
}

// hopeless reports a fault in the command line, which no wait would cure.
func hopeless(reason string) bool {
	return reason == v1alpha1.ReasonInvalidAnnotation || reason == v1alpha1.ReasonNotALock
}

// glance reads a lock for the sake of a message, and returns an empty one if it can't.
func glance(ctx context.Context, c *cluster.Client, name string) *v1alpha1.DBLock {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	lock, _ := c.DBLock(ctx, name)
	return lock
}

func pauseText(ctx context.Context, c *cluster.Client, name string) string {
	if pause := glance(ctx, c, name).Status.Pause; pause != nil {
		return name + " is " + pause.String()
	}
	return name + " is paused"
}

func holdersText(ctx context.Context, c *cluster.Client, name string) string {
	lock := glance(ctx, c, name)
	if busy := objects.Condition(lock, v1alpha1.ConditionBusy); busy.Status == metav1.ConditionTrue {
		return fmt.Sprintf(": %s; %d waiting", busy.Message, ptr.Deref(lock.Status.Waiting, 0))
	}
	return ""
}
