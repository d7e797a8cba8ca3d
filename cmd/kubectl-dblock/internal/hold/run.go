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

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
	"dblock.dev/dblock/internal/ledger"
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
		return runInside(ctx, c, progress, outer, around, argv, signals)
	}
	l, err := startLease(ctx, c, newRequest(lock, options))
	if err != nil {
		return err
	}
	var outcome ledger.Outcome
	defer func() {
		if err := l.end(ctx, outcome); err != nil {
			render.Sayf(progress, "dblock: can't delete dblock/%s, so the lock is free only once its lease runs out: %v", l.name, err)
		}
	}()
	held, err := waitForTurn(ctx, c, progress, l, lock.Name, options, signals)
	if held == nil {
		outcome = outcomeOfWait(err)
		return err
	}
	render.Sayf(progress, "dblock: acquired %s, token %d", lock.Name, held.Status.Token)
	end := supervise(progress, argv, environment(os.Environ(), around, held), signals, l)
	if end.code == 0 && !end.cutShort {
		outcome = ledger.OutcomeSucceeded
	}
	return end.exit()
}

// runInside runs a command under a hold that it is within already, and leaves that held.
func runInside(ctx context.Context, c *cluster.Client, progress io.Writer, outer *v1alpha1.DBLock, around holds, argv []string, signals <-chan os.Signal) error {
	l, err := resumeLease(ctx, c, outer)
	if err != nil {
		return err
	}
	defer l.stop()
	end := ending{exit.Lost, true, replaced(outer)}
	if end.err == nil {
		render.Sayf(progress, "dblock: going ahead under dblock/%s, token %d", outer.Name, outer.Status.Token)
		end = supervise(progress, argv, environment(os.Environ(), around, outer), signals, l)
	}
	if _, ok := errors.AsType[replacedError](end.err); ok {
		// A later release, as in a step that always runs, must not say that the work is done.
		ctx, cancel := context.WithTimeout(ctx, cluster.AnswerWithin)
		defer cancel()
		end.err = errors.Join(end.err, client.IgnoreNotFound(c.Annotate(ctx, outer, map[string]*string{v1alpha1.AnnotationFailed: new("true")})))
	}
	return end.exit()
}
