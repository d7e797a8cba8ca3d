// Command kubectl-dblock shows, takes and unsticks DBLocks. It talks to the
// Kubernetes API only, with the caller's own rights.
//
// This package has the flags and the wiring. The work is under internal/, where
// a package imports only those on the lines below its own:
//
//	hold, explain, show, admin   what the commands do
//	render                       text, JSON and YAML
//	cluster, family              the Kubernetes API, and a command's processes
//	objects, exit                what objects say, and the exit codes
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/family"
)

var version = "dev"

func main() {
	family.BeGuardIfAsked()
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	root := newRoot()
	// kubectl completes a plugin's arguments by running a program of this name.
	if filepath.Base(os.Args[0]) == "kubectl_complete-dblock" {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	code, err := 0, root.ExecuteContext(context.Background())
	if coded, ok := errors.AsType[exit.Error](err); ok {
		code, err = coded.Code, coded.Err
	} else if err != nil {
		code = 1
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", printers.EscapeTerminal(err.Error()))
	}
	os.Exit(code)
}

func newRoot() *cobra.Command {
	k := &kubectl{flags: genericclioptions.NewConfigFlags(true)}
	root := &cobra.Command{
		Use:           "kubectl-dblock",
		Short:         "Show, take and unstick DBLocks",
		Version:       version,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl dblock"},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	k.flags.AddFlags(root.PersistentFlags())
	root.AddCommand(statusCommand(k), whyCommand(k), runCommand(k), acquireCommand(k), renewCommand(k), releaseCommand(k),
		pauseCommand(k), resumeCommand(k), historyCommand(k), forgetCommand(k), drainCommand(k), doctorCommand(k), versionCommand(k), schemaCommand())
	return root
}
