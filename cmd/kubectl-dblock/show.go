package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/explain"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/show"
)

func statusCommand(k *kubectl) *cobra.Command {
	var output render.Format
	var watch bool
	command := &cobra.Command{
		Use:               "status [NAME]",
		Short:             "Show who holds, for how long, and who waits, in every cluster",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: k.completeDBLocks,
		RunE: k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			if len(args) > 0 && k.allNamespaces {
				return errors.New("a NAME is in one namespace: use -n, not -A")
			}
			explain.WarnIfUnserved(command.Context(), c, command.ErrOrStderr())
			return show.Status(command.Context(), c, command.OutOrStdout(), output, strings.Join(args, ""), watch)
		}),
	}
	addOutputFlag(command, &output)
	k.addAllNamespacesFlag(command)
	command.Flags().BoolVarP(&watch, "watch", "w", false, "print it again at every change")
	return command
}

func historyCommand(k *kubectl) *cobra.Command {
	var output render.Format
	var since model.Duration
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "history LOCK [--since 24h]",
		Short: "Show who had a lock, for how long, and whether it worked",
		Long: fmt.Sprintf("Show the last %d turns that came through a lock and have ended, in any cluster, and the waiters that got none.\n"+
			"It asks the controller, which takes the right to patch the DBLock.", v1alpha1.MaxTurns),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: k.completeDBLocks,
		RunE: k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			history, err := show.History(command.Context(), c, args[0], timeout)
			if err != nil {
				return err
			}
			out := command.OutOrStdout()
			return output.Print(out, render.Timeline(cluster.BareName(args[0]), history, time.Duration(since), render.WidthOf(out), time.Local))
		}),
	}
	addOutputFlag(command, &output)
	command.Flags().Var(&since, "since", "leave out those that ended longer ago than this, such as 12h or 7d")
	addAnswerTimeout(command, &timeout)
	return command
}
