package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

func runCommand(c *cluster) *cobra.Command {
	var options runOptions
	command := &cobra.Command{
		Use:   "run LOCK -- COMMAND [ARG...]",
		Short: "Run a command here while holding a lock",
		Long: `Wait for a lock, run a command with DBLOCK_TOKEN and DBLOCK_REQUEST set, and release the lock
once the command and every process that it started have stopped. On a lock with a limit, DBLOCK_SLOT is set too.
Pods with the label dblock.dev/lock=$DBLOCK_REQUEST share the hold, and so does a run within this one.
Signals go to all of them. They are stopped if the lock is lost, or this program is killed.

The exit code is the command's, or:
    0  the lock's policy skipped the command
   75  the lock was busy or paused (--no-wait), or a newer claim superseded this one
   76  the lock was lost, or a newer claim replaced this one, and the command was stopped
  124  no turn in time (--timeout)
  125  any other failure of dblock
  126  the command can't be run
  127  the command was not found`,
		Example:           "  kubectl dblock run production --timeout 10m -- ./deploy.sh",
		ValidArgsFunction: c.completeDBLocks,
		RunE: coded(c.connected(func(command *cobra.Command, args []string) error {
			if command.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("usage: kubectl dblock run LOCK -- COMMAND [ARG...]")
			}
			return c.run(command.Context(), command.ErrOrStderr(), options, args[0], args[1:])
		})),
	}
	options.addFlags(command, 30*time.Second)
	return command
}

func (c *cluster) run(ctx context.Context, progress io.Writer, options runOptions, lockName string, argv []string) error {
	if options.lease < leastLease || options.timeout < 0 {
		return fmt.Errorf("--lease is at least %s, and --timeout is not negative", leastLease)
	}
	// Look for the command before queueing, so that a typo in it fails now and not after the wait.
	if _, err := exec.LookPath(argv[0]); errors.Is(err, os.ErrPermission) {
		return exitError{exitCannotExec, err}
	} else if err != nil {
		return exitError{exitNotFound, err}
	}
	lock, err := c.dblock(ctx, lockName)
	if err != nil {
		return err
	}
	signals, around := catchSignals(), enclosingHolds(os.Getenv)
	if outer, err := c.findOuter(ctx, around, lock, options); err != nil {
		return err
	} else if outer != nil {
		return c.runInside(ctx, progress, outer, around, argv, signals)
	}
	l, err := c.startLease(ctx, newRequest(lock, options))
	if err != nil {
		return err
	}
	var outcome ledger.Outcome
	defer func() {
		if err := l.end(ctx, outcome); err != nil {
			sayf(progress, "dblock: can't delete dblock/%s, so the lock is free only once its lease runs out: %v", l.name, err)
		}
	}()
	held, err := c.waitForTurn(ctx, progress, l, lock.Name, options, signals)
	if held == nil {
		outcome = outcomeOfWait(err)
		return err
	}
	sayf(progress, "dblock: acquired %s, token %d", lock.Name, held.Status.Token)
	end := supervise(progress, argv, environment(os.Environ(), around, held), signals, l)
	if end.code == 0 && !end.cutShort {
		outcome = ledger.OutcomeSucceeded
	}
	return end.exit()
}

// runInside runs a command under a hold that it is within already, and leaves that held.
func (c *cluster) runInside(ctx context.Context, progress io.Writer, outer *v1alpha1.DBLock, around holds, argv []string, signals <-chan os.Signal) error {
	l, err := c.resumeLease(ctx, outer)
	if err != nil {
		return err
	}
	defer l.stop()
	end := ending{exitLost, true, replaced(outer)}
	if end.err == nil {
		sayf(progress, "dblock: going ahead under dblock/%s, token %d", outer.Name, outer.Status.Token)
		end = supervise(progress, argv, environment(os.Environ(), around, outer), signals, l)
	}
	if _, ok := errors.AsType[replacedError](end.err); ok {
		// A later release, as in a step that always runs, must not say that the work is done.
		ctx, cancel := context.WithTimeout(ctx, answerWithin)
		defer cancel()
		end.err = errors.Join(end.err, client.IgnoreNotFound(c.annotate(ctx, outer, map[string]*string{v1alpha1.AnnotationFailed: new("true")})))
	}
	return end.exit()
}
