// Demo installs the chart in a kind cluster, shows three Jobs taking turns on a
// DBLock, and leaves the cluster running. With the argument "clean" it removes the cluster.
//
// DBLOCK_IMAGES says where images come from: stock, local, or none to do without
// containers. Unset, the demo uses the first of these that works.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"dblock.dev/dblock/hack/kindenv"
)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// kind takes no context, so let a second signal end the process.
	context.AfterFunc(ctx, stop)

	var err error
	switch args := os.Args[1:]; {
	case len(args) == 0:
		err = demo(ctx)
	case slices.Equal(args, []string{"clean"}):
		err = errors.Join(kindenv.Delete(ctx, kindenv.DemoCluster), kindenv.Delete(ctx, kindenv.E2ECluster),
			kindenv.Delete(ctx, kindenv.BenchCluster))
	default:
		err = errors.New("usage: go run ./hack/demo [clean]")
	}
	if err != nil {
		log.Fatal(err)
	}
}

func demo(ctx context.Context) error {
	cluster, err := kindenv.Start(ctx, kindenv.DemoCluster)
	if errors.Is(err, kindenv.ErrNoContainers) {
		log.Printf("Note: %v\nNo pod can run, so requests will take turns instead, on a local API server and PostgreSQL.", err)
		return withoutContainers(ctx)
	}
	if err != nil {
		return err
	}
	helm, err := cluster.FindProgram("helm")
	if err != nil {
		return err
	}
	if err := cluster.InstallChart(ctx); err != nil {
		return err
	}
	if err := takeTurns(ctx, cluster); err != nil {
		return err
	}
	fmt.Printf(`
The cluster is still up. To play with it:

  export KUBECONFIG=%s
  alias kubectl=%s helm=%s
  kubectl apply -f config/samples/cronjobs.yaml
  kubectl get dblocks --watch

To remove it: make clean
`, cluster.Kubectl.Kubeconfig, cluster.Kubectl.Path, helm)
	return nil
}

// withoutContainers runs a program of its own, so that the usual demo does not
// wait minutes for the Kubernetes client libraries to compile.
func withoutContainers(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "go", "run", "dblock.dev/dblock/hack/demo/embedded")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
