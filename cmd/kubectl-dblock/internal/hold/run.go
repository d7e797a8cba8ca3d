// Package hold takes a lock and gives it back: run, acquire, renew and release.
// It creates and deletes requests, renews their leases, and supervises the command of run.
package hold

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/family"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// Run waits for a lock, runs a command under it, and releases it once all that the command started has stopped.
func Run(ctx context.Context, c *cluster.Client, progress io.Writer, options Options, lockName string, argv []string) error {
	if options.Lease < leastLease || options.Timeout < 0 {
		return fmt.Errorf("--lease is at least %s, and --timeout is not negative", leastLease)
	}
	// Look for the command before queueing, so that a typo in it fails now and not after the wait.
	if _, err := exec.LookPath(argv[0]); errors.Is(err, os.ErrPermission) {
		return exit.With(exit.CannotExec, err)
	} else if err != nil {
		return exit.With(exit.NotFound, err)
	}
	lock, err := c.DBLock(ctx, lockName)
	if err != nil {
		return err
	}
	signals, around := catchSignals(), enclosingHolds(os.Getenv)
	if outer, err := findOuter(ctx, c, around, lock, options); err != nil {
		return err
	} else if outer != nil {
		return runInside(ctx, c, progress, outer, around, options.Lease, argv, signals)
	}
	request, self := newRequest(lock, options), newRunAnnotation()
	request.Annotations[self] = leaseOf(request).String()
	if err := around.declare(ctx, c, request); err != nil {
		return err
	}
	l, err := startLease(ctx, c, request, self)
	if err != nil {
		return err
	}
	const undeleted = "dblock: can't delete dblock/%s, so the lock is free only once its lease runs out: %v"
	held, err := waitForTurn(ctx, c, progress, l, lock.Name, options, signals)
	if held == nil {
		if err := l.giveUp(ctx, progress, outcomeOfWait(err)); err != nil {
			render.Sayf(progress, undeleted, l.name, err)
		}
		return err
	}
	render.Sayf(progress, "dblock: acquired %s, token %d", lock.Name, held.Status.Token)
	warn := warnOfGap(progress)
	warn(held)
	end := supervise(progress, argv, environment(os.Environ(), around, held), signals, l, warn)
	l.stop()

	r := release{cluster: c, progress: progress, request: held, run: self, failed: end.code != 0 || end.cutShort}
	if err := r.do(ctx); err != nil {
		render.Sayf(progress, undeleted, l.name, err)
	}
	warn(r.request)
	return end.unless(r.lost).exit()
}

// runInside runs a command under a hold that it is within already, and leaves that held.
// It has a lease even if the hold has none, since a release can't wait for it for ever.
func runInside(ctx context.Context, c *cluster.Client, progress io.Writer, outer *v1alpha1.DBLock, around holds, duration time.Duration, argv []string, signals <-chan os.Signal) error {
	self, sent := newRunAnnotation(), family.Now()
	duration = min(duration, leaseOf(outer))
	entry := renewal()
	entry[self] = new(duration.String())
	if err := renewRequest(ctx, c, outer, entry); err != nil {
		// The patch may have landed, so take the annotation off. If that fails too, a release waits for the lease.
		_, _ = annotate(ctx, c, outer, map[string]*string{self: nil})
		return err
	}
	l, warn := keepLease(ctx, c, outer, self, sent, duration), warnOfGap(progress)
	warn(outer)
	end := ending{exit.Lost, true, toldToStop(outer)}
	if end.err == nil {
		render.Sayf(progress, "dblock: going ahead under dblock/%s, token %d", outer.Name, outer.Status.Token)
		end = supervise(progress, argv, environment(os.Environ(), around, outer), signals, l, warn)
	}
	l.stop()

	leaving := map[string]*string{self: nil}
	if _, ok := errors.AsType[stopError](end.err); ok {
		// A later release, as in a step that always runs, must not say that the work is done.
		leaving[v1alpha1.AnnotationFailed] = new("true")
	}
	switch left, err := annotate(ctx, c, outer, leaving); {
	case err == nil:
		warn(left)
		end = end.unless(lostByRun(left))
	case apierrors.IsNotFound(err):
		end = end.unless(deleted(l.name))
	default:
		render.Sayf(progress, "dblock: can't tell dblock/%s that this run has ended, so its release will wait for %s and record no success: %v", l.name, duration, err)
	}
	return end.exit()
}

// warnOfGap returns a function that prints the first gap that it finds in a request's versions.
func warnOfGap(progress io.Writer) func(*v1alpha1.DBLock) {
	warned := false
	return func(request *v1alpha1.DBLock) {
		if gap := objects.Gap(request); gap != "" && !warned {
			warned = true
			render.Sayf(progress, "dblock: warning: a gap in the hold of dblock/%s: %s", request.Name, gap)
		}
	}
}
