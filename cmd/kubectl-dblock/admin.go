package main

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/admin"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
)

const longestPause = 365 * 24 * time.Hour

func pauseCommand(k *kubectl) *cobra.Command {
	var reason string
	var lasts model.Duration
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "pause LOCK --reason TEXT [--for 2h]",
		Short: "Let nobody new start through a lock, in any cluster",
		Long: "Let nobody new start through a lock, in any cluster. Holders finish, and leaders stay.\n" +
			"Waiters keep their order, and their wait timeouts go on counting. Of two pauses, the one that ends later stands.",
		Example:           "  kubectl dblock pause production --reason 'incident 4711' --for 2h",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: k.completeDBLocks,
		RunE: k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			if reason = strings.TrimSpace(reason); reason == "" || utf8.RuneCountInString(reason) > v1alpha1.MaxPauseReason {
				return fmt.Errorf("give --reason, of at most %d characters: it is what those who wait will see", v1alpha1.MaxPauseReason)
			}
			if command.Flags().Changed("for") && (lasts <= 0 || time.Duration(lasts) > longestPause) {
				return errors.New("--for must be above zero, and at most 1y: leave it out to pause until resume")
			}
			asked := v1alpha1.PauseRequest{Reason: reason, Seconds: int32(math.Ceil(time.Duration(lasts).Seconds()))}
			return admin.SetPause(command.Context(), c, command.OutOrStdout(), args[0], asked, timeout)
		}),
	}
	command.Flags().StringVar(&reason, "reason", "", "why, for those who wait")
	command.Flags().Var(&lasts, "for", "resume by itself after this long, such as 1h30m or 2d; without it, never")
	addAnswerTimeout(command, &timeout)
	return command
}

func forgetCommand(k *kubectl) *cobra.Command {
	var key, id string
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "forget LOCK --key KEY",
		Short: "Forget one success, so that work with that once key runs again",
		Long: "Forget one success, in every cluster. KEY is the lock's once.key with {job} and {id} filled in,\n" +
			"as the message of a skipped Job quotes it. Work that was skipped already has to be created again.",
		Example:           "  kubectl dblock forget migrations --key migrate-v42",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: k.completeDBLocks,
		RunE: k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			if key = strings.TrimSpace(key); key == "" {
				return errors.New("give --key: the lock's once.key, with {job} and {id} filled in")
			}
			return admin.Forget(command.Context(), c, command.OutOrStdout(), args[0], key, strings.TrimSpace(id), timeout)
		}),
	}
	command.Flags().StringVar(&key, "key", "", "the once key")
	command.Flags().StringVar(&id, "id", "", "what filled {id}, if the lock's mutexes have that")
	addAnswerTimeout(command, &timeout)
	return command
}

func resumeCommand(k *kubectl) *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:               "resume LOCK",
		Short:             "End a lock's pause",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: k.completeDBLocks,
		RunE: k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			return admin.SetPause(command.Context(), c, command.OutOrStdout(), args[0], v1alpha1.PauseRequest{Resume: true}, timeout)
		}),
	}
	addAnswerTimeout(command, &timeout)
	return command
}

func drainCommand(k *kubectl) *cobra.Command {
	var undo bool
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "drain",
		Short: "Stop granting and let holders finish, so that uninstalling leaves nothing behind",
		Long: "Stop granting in this cluster, and wait until it has no holder, no finalizer and no claim in any ledger.\n" +
			"It stops no holder. Waiters stay gated, and keep their places. It covers every namespace unless given -n.",
		Args: cobra.NoArgs,
		RunE: k.wholeCluster(func(command *cobra.Command, c *cluster.Client, _ []string) error {
			if undo {
				return admin.UndoDrain(command.Context(), c, command.OutOrStdout())
			}
			return admin.Drain(command.Context(), c, command.OutOrStdout(), timeout)
		}),
	}
	k.addAllNamespacesFlag(command)
	command.Flags().BoolVar(&undo, "undo", false, "grant again")
	command.Flags().DurationVar(&timeout, "timeout", 10*time.Minute, "how long to wait for holders (0: for ever)")
	return command
}
