package main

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

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

// The exit codes of run, acquire and renew, after those of timeout(1), env(1) and sysexits.h.
const (
	exitBusy       = 75
	exitLost       = 76
	exitTimeout    = 124
	exitFailure    = 125
	exitCannotExec = 126
	exitNotFound   = 127
	exitSignalled  = 128
)

const (
	leastLease = 3 * time.Second
	// answerWithin is how long the API server, or under --no-wait the controller, may take.
	answerWithin  = 30 * time.Second
	progressEvery = 30 * time.Second
)

type runOptions struct {
	timeout, lease time.Duration
	noWait         bool
	holder, id     string
	priority       int32
}

func (o *runOptions) addFlags(command *cobra.Command, lease time.Duration) {
	flags := command.Flags()
	flags.DurationVar(&o.timeout, "timeout", 0, "give up after waiting this long (0: never)")
	flags.BoolVar(&o.noWait, "no-wait", false, "give up at once if the lock is busy")
	flags.DurationVar(&o.lease, "lease", lease, "how long others are kept waiting if the holder is killed or cut off")
	flags.StringVar(&o.holder, "holder", "", "the name that others see (default: HOST:PID)")
	flags.StringVar(&o.id, "id", "", "what fills {id} in the lock")
	flags.Int32Var(&o.priority, "priority", 0, "higher goes first")
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return exitError{exitFailure, err} })
}

// coded gives exitFailure to any error of a command's body that has no code of its own.
func coded(body func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		err := body(command, args)
		if _, coded := errors.AsType[exitError](err); err != nil && !coded {
			return exitError{exitFailure, err}
		}
		return err
	}
}

// catchSignals returns those that would end the program.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	// Ctrl-C also ends whatever reads our output, and a write must not end us then.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

// unfinished is the value of AnnotationFailed on a request whose work has yet to end.
const unfinished = "unfinished"

func newRequest(lock *v1alpha1.DBLock, options runOptions) *v1alpha1.DBLock {
	host, _ := os.Hostname()
	request := &v1alpha1.DBLock{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: lock.Namespace, GenerateName: "run-",
			Labels: map[string]string{v1alpha1.LabelRun: "true"},
			// Marked as failed until the command is seen to succeed, so that a run that is
			// killed never counts as the success that a once policy records.
			Annotations: map[string]string{v1alpha1.AnnotationFailed: unfinished, v1alpha1.AnnotationPriority: fmt.Sprint(options.priority)},
		},
		Spec: v1alpha1.DBLockSpec{
			LockRef: &v1alpha1.LocalRef{Name: lock.Name},
			Holder: &v1alpha1.Holder{
				Name:         cmp.Or(options.holder, fmt.Sprintf("%s:%d", host, os.Getpid())),
				LeaseSeconds: int32(min(math.Ceil(options.lease.Seconds()), math.MaxInt32)),
			},
		},
	}
	if len(validation.IsValidLabelValue(lock.Name)) == 0 {
		request.Labels[v1alpha1.LabelLock] = lock.Name
	}
	if options.id != "" {
		request.Annotations[v1alpha1.AnnotationID] = options.id
	}
	if options.noWait {
		request.Spec.WhenBusy = v1alpha1.WhenBusyFail
	}
	return request
}

// waitForTurn returns the request once it is acquired, or nil with the reason to give up, which is nil for a skip.
func (c *cluster) waitForTurn(ctx context.Context, progress io.Writer, l *lease, lock string, options runOptions, signals <-chan os.Signal) (*v1alpha1.DBLock, error) {
	var deadline <-chan time.Time
	late := exitError{exitTimeout, fmt.Errorf("no turn on %s within %s", lock, options.timeout)}
	if options.timeout > 0 {
		deadline = time.After(options.timeout)
	} else if options.noWait {
		deadline, late = time.After(answerWithin), exitError{exitFailure, errors.New("no answer from the controller: try kubectl dblock doctor")}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lockChanged, reminder := c.changes(ctx, lock), time.Tick(progressEvery)

	var request *v1alpha1.DBLock
	var said string
	for start := time.Now(); ; {
		select {
		case request = <-l.updates:
		case <-lockChanged:
		case <-reminder:
			sayf(progress, "dblock: still waiting for %s after %s", lock, age(start))
		case <-deadline:
			return nil, late
		case received := <-signals:
			return nil, exitError{code: exitSignalled + int(received.(syscall.Signal))}
		case <-l.gone:
			return nil, fmt.Errorf("dblock/%s was deleted while it waited", l.name)
		}
		if request == nil || ready(request) == unseen {
			continue
		}

		state := ready(request)
		switch {
		case replaced(request) != nil:
			return nil, exitError{exitBusy, replaced(request)}
		case request.Status.Phase == v1alpha1.PhaseAcquired && l.fresh():
			return request, nil
		case request.Status.Phase == v1alpha1.PhaseAcquired:
			continue
		case request.Status.Phase == v1alpha1.PhaseSkipped:
			sayf(progress, "dblock: %s", state.Message)
			return nil, nil
		case state.Reason == v1alpha1.ReasonSuperseded, state.Reason == v1alpha1.ReasonReplaced:
			return nil, exitError{exitBusy, errors.New(state.Message)}
		case state.Reason == v1alpha1.ReasonPaused && options.noWait:
			return nil, exitError{exitBusy, errors.New(c.pauseText(ctx, lock))}
		case state.Reason == v1alpha1.ReasonPaused:
			state.Message = c.pauseText(ctx, lock)
		// A request that was taken over has its own policy, and may wait.
		case state.Reason == v1alpha1.ReasonLockBusy, options.noWait && request.Spec.WhenBusy != v1alpha1.WhenBusyFail && queued(state.Reason):
			return nil, exitError{exitBusy, fmt.Errorf("%s is busy%s", lock, c.holdersText(ctx, lock))}
		case state.Reason == v1alpha1.ReasonWaitTimeout:
			return nil, exitError{exitTimeout, errors.New(state.Message)}
		case state.Reason == v1alpha1.ReasonInvalidAnnotation && options.id == "":
			return nil, fmt.Errorf("%s, with --id", state.Message)
		case request.Status.Phase.Final(), options.noWait && !queued(state.Reason), hopeless(state.Reason):
			return nil, errors.New(state.Message)
		case state.Reason == v1alpha1.ReasonWaiting:
			state.Message = "waiting for " + lock + c.holdersText(ctx, lock)
		}
		if state.Message != said {
			said = state.Message
			sayf(progress, "dblock: %s", said)
		}
	}
}

// outcomeOfWait tells the history what it can't see for itself: that --timeout ended a wait.
func outcomeOfWait(err error) ledger.Outcome {
	if exit, ok := errors.AsType[exitError](err); ok && exit.code == exitTimeout {
		return ledger.OutcomeTimedOut
	}
	return ""
}

// hopeless reports a fault in the command line, which no wait would cure.
func hopeless(reason string) bool {
	return reason == v1alpha1.ReasonInvalidAnnotation || reason == v1alpha1.ReasonNotALock
}

// glance reads a lock for the sake of a message, and returns an empty one if it can't.
func (c *cluster) glance(ctx context.Context, name string) *v1alpha1.DBLock {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	lock, _ := c.dblock(ctx, name)
	return lock
}

func (c *cluster) pauseText(ctx context.Context, name string) string {
	if pause := c.glance(ctx, name).Status.Pause; pause != nil {
		return name + " is " + pause.String()
	}
	return name + " is paused"
}

func (c *cluster) holdersText(ctx context.Context, name string) string {
	lock := c.glance(ctx, name)
	if busy := condition(lock, v1alpha1.ConditionBusy); busy.Status == metav1.ConditionTrue {
		return fmt.Sprintf(": %s; %d waiting", busy.Message, ptr.Deref(lock.Status.Waiting, 0))
	}
	return ""
}
