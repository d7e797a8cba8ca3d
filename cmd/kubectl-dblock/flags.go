package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// kubectl has the flags that select a cluster and a namespace.
type kubectl struct {
	flags         *genericclioptions.ConfigFlags
	allNamespaces bool
}

// clientBody is the body of a command that needs a cluster.
type clientBody func(*cobra.Command, *cluster.Client, []string) error

// connected wraps a command's body, so that it runs with a client.
func (k *kubectl) connected(body clientBody) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		c, err := cluster.Connect(k.flags, k.allNamespaces)
		if err == nil {
			err = body(command, c, args)
		}
		if meta.IsNoMatchError(err) {
			return fmt.Errorf("%w: dblock is not installed in this cluster", err)
		}
		return err
	}
}

// wholeCluster is connected for commands that cover every namespace unless given one.
func (k *kubectl) wholeCluster(body clientBody) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		k.allNamespaces = k.allNamespaces || *k.flags.Namespace == ""
		return k.connected(body)(command, args)
	}
}

func (k *kubectl) addAllNamespacesFlag(command *cobra.Command) {
	command.Flags().BoolVarP(&k.allNamespaces, "all-namespaces", "A", false, "cover every namespace")
}

func addOutputFlag(command *cobra.Command, output *render.Format) {
	command.Flags().VarP(output, "output", "o", "output format")
	_ = command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
}

func addAnswerTimeout(command *cobra.Command, timeout *time.Duration) {
	command.Flags().DurationVar(timeout, "timeout", cluster.AnswerWithin, "how long to wait for the controller")
}

// decimal is an integer flag in base 10. pflag's integer flags would read 010 as 8.
type decimal[T int32 | int64] struct{ value *T }

func (d decimal[T]) Type() string   { return "int" }
func (d decimal[T]) String() string { return fmt.Sprint(*d.value) }

func (d decimal[T]) Set(text string) error {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || int64(T(n)) != n {
		return fmt.Errorf("not a whole number that fits an %T", *d.value)
	}
	*d.value = T(n)
	return nil
}

// completionClient returns nil if the first argument is typed already, or there is no cluster to ask.
func (k *kubectl) completionClient(args []string) *cluster.Client {
	if len(args) > 0 {
		return nil
	}
	c, _ := cluster.Connect(k.flags, k.allNamespaces)
	return c
}

// completeDBLocks completes a first argument with the names of DBLocks.
func (k *kubectl) completeDBLocks(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if c := k.completionClient(args); c != nil {
		dblocks, _ := c.DBLocks(command.Context())
		for _, dblock := range dblocks {
			names = append(names, dblock.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeSubjects completes the argument of why with DBLocks, and with what holds or waits for one.
func (k *kubectl) completeSubjects(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	names, directive := k.completeDBLocks(command, args, typed)
	for i, name := range names {
		names[i] = "dblock/" + name
	}
	if c := k.completionClient(args); c != nil {
		pods, _ := c.Pods(command.Context(), func(pod *corev1.Pod) bool { return !objects.Finished(pod) }, client.HasLabels{v1alpha1.LabelLock})
		for _, pod := range pods {
			names = append(names, objects.ContenderOf(&pod))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), directive
}
