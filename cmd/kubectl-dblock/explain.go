package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/explain"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

func whyCommand(k *kubectl) *cobra.Command {
	var output render.Format
	command := &cobra.Command{
		Use:               "why KIND/NAME",
		Short:             "Say what something waits for, who holds that, and what to type next",
		Long:              "Say what a DBLock, a pod, or any owner of pods waits for, who holds that, and what to type next.",
		Example:           "  kubectl dblock why job/migrate\n  kubectl dblock why pipelinerun/deploy-42",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: k.completeSubjects,
		RunE: k.connected(func(command *cobra.Command, c *cluster.Client, args []string) error {
			explanation, err := explain.Why(command.Context(), c, strings.Join(args, "/"))
			if err != nil {
				return err
			}
			explain.WarnIfUnserved(command.Context(), c, command.ErrOrStderr())
			return output.Print(command.OutOrStdout(), explanation)
		}),
	}
	addOutputFlag(command, &output)
	return command
}

func doctorCommand(k *kubectl) *cobra.Command {
	var output render.Format
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check the installation, and find pods that are unguarded or wait for no lock",
		Long:  "Check the CRD, policies, controller, databases, mutex names, labels, annotations and pods, in every namespace unless given -n. It exits with 1 on a problem.",
		Args:  cobra.NoArgs,
		RunE: k.wholeCluster(func(command *cobra.Command, c *cluster.Client, _ []string) error {
			diagnosis, healthy := explain.Doctor(command.Context(), c)
			if err := output.Print(command.OutOrStdout(), diagnosis); err != nil {
				return err
			}
			if !healthy {
				return exit.With(1, nil)
			}
			return nil
		}),
	}
	addOutputFlag(command, &output)
	k.addAllNamespacesFlag(command)
	return command
}

func versionCommand(k *kubectl) *cobra.Command {
	var output render.Format
	var clientOnly bool
	command := &cobra.Command{
		Use:   "version",
		Short: "Print the versions of this plugin and of the controller",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, args []string) (err error) {
			v := explain.Versions{Plugin: version}
			if !clientOnly {
				err = k.wholeCluster(func(command *cobra.Command, c *cluster.Client, _ []string) error {
					return v.AddControllers(command.Context(), c)
				})(command, args)
			}
			if err != nil {
				err = fmt.Errorf("the controller's version is unknown: %w", err)
			}
			return cmp.Or(output.Print(command.OutOrStdout(), v), err)
		},
	}
	addOutputFlag(command, &output)
	command.Flags().BoolVar(&clientOnly, "client", false, "print only the plugin's, and ask no cluster")
	return command
}
