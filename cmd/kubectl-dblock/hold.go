package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/hold"
)

func runCommand(k *kubectl) *cobra.Command {
	var options hold.Options
	command := &cobra.Command{
		Use:   "run LOCK -- COMMAND [ARG...]",
		Short: "Run a command here while holding a lock",
		Long: `Wait for a lock, run a command with DBLOCK_TOKEN and DBLOCK_REQUEST set, and release the lock
once the command and every process that it started have stopped. On a lock with a limit, DBLOCK_SLOT is set too.
Pods with the label dblock.dev/lock=$DBLOCK_REQUEST share the hold, and so does a run within this one.
Signals go to all of them. They are stopped if the lock is lost, or this program is killed or frozen.

The exit code is the command's, or:
    0  the lock's policy skipped the command
   75  the lock was busy or paused (--no-wait), or a newer claim superseded this one
   76  the lock was lost, or its holder was told to stop, as by a newer claim
  124  no turn in time (--timeout)
  125  any other failure of dblock
  126  the command can't be run
  127  the command was not found`,
		Example:           "  kubectl dblock run production --timeout 10m -- ./deploy.sh",
		ValidArgsFunction: k.completeDBLocks,
		RunE: coded(k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			if command.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("usage: kubectl dblock run LOCK -- COMMAND [ARG...]")
			}
			return hold.Run(command.Context(), c, command.ErrOrStderr(), options, args[0], args[1:])
		})),
	}
	addWaitFlags(command, &options, 30*time.Second)
	return command
}

func acquireCommand(k *kubectl) *cobra.Command {
	var options hold.Options
	var name string
	command := &cobra.Command{
		Use:   "acquire LOCK [--name NAME]",
		Short: "Wait for a lock, print the name of the request that holds it, and leave it held",
		Long: `Wait for a lock, print the name of the request that holds it, and leave it held until release.
Pods with the label dblock.dev/lock=NAME share the hold. With --lease, keep it with renew.
With --name and --holder it is safe to repeat. All who give the same two share one turn,
so make the holder unique to one attempt of one pipeline.

The exit code is:
    0  the lock is held
   75  the lock was busy or paused (--no-wait), or this turn was skipped, superseded or told to stop
  124  no turn in time (--timeout)
  125  any other failure`,
		Example:           "  kubectl dblock acquire production --name deploy-42 --holder ci-run-42-attempt-1",
		ValidArgsFunction: k.completeDBLocks,
		RunE: coded(k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			if len(args) != 1 {
				return errors.New("usage: kubectl dblock acquire LOCK [--name NAME]")
			}
			return hold.Acquire(command.Context(), c, command.OutOrStdout(), command.ErrOrStderr(), options, args[0], cluster.BareName(name))
		})),
	}
	addWaitFlags(command, &options, 0)
	command.Flags().StringVar(&name, "name", "", "the request's name (default: a new one)")
	return command
}

func renewCommand(k *kubectl) *cobra.Command {
	var holder string
	command := &cobra.Command{
		Use:               "renew REQUEST",
		Short:             "Renew a request's lease",
		Long:              "Renew a request's lease. It exits with 76 if the request has ended, and with 125 on any other failure.",
		ValidArgsFunction: k.completeDBLocks,
		RunE: coded(k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			if len(args) != 1 {
				return errors.New("usage: kubectl dblock renew REQUEST")
			}
			return hold.Renew(command.Context(), c, command.ErrOrStderr(), args[0], holder)
		})),
	}
	command.Flags().StringVar(&holder, "holder", "", "fail unless the request is this holder's")
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return exit.With(exit.Failure, err) })
	return command
}

func releaseCommand(k *kubectl) *cobra.Command {
	var options hold.ReleaseOptions
	command := &cobra.Command{
		Use:   "release (REQUEST [--failed] | LOCK --force --token N)",
		Short: "End a request, or force one hold free with no proof that it has stopped",
		Long: "End a request that acquire made. It is safe to repeat. Any run under the request is stopped first.\n" +
			"It exits with 76 if the hold had been lost or told to stop, and deletes the request all the same.\n\n" +
			"With --force, free one hold of this namespace, in any cluster. That needs the right to patch the DBLock.\n\n" + hold.ReleaseRisk,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: k.completeDBLocks,
		RunE: k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			return hold.Release(command.Context(), c, command.OutOrStdout(), command.ErrOrStderr(), options, args[0])
		}),
	}
	command.Flags().BoolVar(&options.Failed, "failed", false, "the work failed, so a lock with once records no success")
	command.Flags().StringVar(&options.Holder, "holder", "", "leave the request alone unless it is this holder's")
	command.Flags().BoolVar(&options.Force, "force", false, "accept the risk")
	command.Flags().Var(decimal[int64]{&options.Token}, "token", "the token of the hold, which keeps a later holder from being released by mistake")
	addAnswerTimeout(command, &options.Timeout)
	return command
}

// addWaitFlags adds the flags that run and acquire share.
func addWaitFlags(command *cobra.Command, options *hold.Options, lease time.Duration) {
	flags := command.Flags()
	flags.DurationVar(&options.Timeout, "timeout", 0, "give up after waiting this long (0: never)")
	flags.BoolVar(&options.NoWait, "no-wait", false, "give up at once if the lock is busy")
	flags.DurationVar(&options.Lease, "lease", lease, "how long others are kept waiting if the holder is killed or cut off")
	flags.StringVar(&options.Holder, "holder", "", "the name that others see (default: HOST:PID)")
	flags.StringVar(&options.ID, "id", "", "what fills {id} in the lock")
	flags.Var(decimal[int32]{&options.Priority}, "priority", "higher goes first")
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return exit.With(exit.Failure, err) })
}

// coded gives exit.Failure to any error of a command's body that has no code of its own.
func coded(body func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		err := body(command, args)
		if _, coded := errors.AsType[exit.Error](err); err != nil && !coded {
			return exit.With(exit.Failure, err)
		}
		return err
	}
}
