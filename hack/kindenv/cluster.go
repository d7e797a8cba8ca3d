// Package kindenv runs dblock in a kind cluster: PostgreSQL, and this checkout's
// controller deployed from config/default. It uses Docker or Podman with stock
// images, or builds the images itself where none can be pulled. Each cluster has
// a kubeconfig of its own, under .cache/kind in the checkout.
package kindenv

import (
	"context"
	_ "embed"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/kind/pkg/apis/config/defaults"
	"sigs.k8s.io/kind/pkg/cluster"
	"sigs.k8s.io/kind/pkg/cluster/nodes"

	"dblock.dev/dblock/hack/kindenv/offline"
	"dblock.dev/dblock/hack/kindenv/shell"
	"dblock.dev/dblock/hack/testenv/programs"
)

// The project's clusters.
const (
	DemoCluster  = "dblock-demo"
	E2ECluster   = "dblock-e2e"
	BenchCluster = "dblock-bench"
)

var (
	//go:embed cluster.yaml
	stockConfig string
	//go:embed cluster-local.yaml
	localConfig string
)

// Cluster is a running kind cluster with dblock deployed.
type Cluster struct {
	// Kubectl acts as the cluster's administrator.
	Kubectl Kubectl
	// Root is the checkout's top directory.
	Root string

	name string
	platform
}

// Up creates the named cluster, or reuses it if it answers, and deploys the
// controller as the checkout now has it.
func Up(ctx context.Context, name string) (*Cluster, error) {
	root, err := Root(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Root: root, name: name}
	if c.platform, err = choosePlatform(ctx, filepath.Dir(c.dir())); err != nil {
		return nil, err
	}
	c.Kubectl.Kubeconfig = filepath.Join(c.dir(), "kubeconfig")
	if c.Kubectl.Path, err = c.findKubectl(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(c.dir(), 0o755); err != nil {
		return nil, err
	}

	var image string
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		image, err = c.buildController(groupCtx)
		return err
	})
	group.Go(func() error {
		if err := c.start(groupCtx); err != nil {
			return err
		}
		return c.deployPostgres(groupCtx)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return c, c.deployController(ctx, image)
}

// Root returns the top directory of the checkout that holds the working directory.
func Root(ctx context.Context) (string, error) {
	return shell.Output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}"))
}

// dir holds the cluster's files.
func (c *Cluster) dir() string { return filepath.Join(c.Root, ".cache", "kind", c.name) }

func (c *Cluster) findKubectl() (string, error) {
	// A laptop is likelier to have kubectl than the means to install ours.
	if path, err := exec.LookPath("kubectl"); err == nil && !c.local {
		return path, nil
	}
	return programs.Path("kubectl")
}

func (c *Cluster) start(ctx context.Context) error {
	provider := c.engine.provider()
	existing, err := provider.List()
	if err != nil {
		return err
	}
	if slices.Contains(existing, c.name) {
		if c.answers(ctx, provider) {
			log.Printf("Reusing the cluster %s", c.name)
			return nil
		}
		if err := provider.Delete(c.name, c.Kubectl.Kubeconfig); err != nil {
			return err
		}
	}

	image, config := defaults.Image, stockConfig
	if c.local {
		config += localConfig
		if image, err = offline.NodeImage(ctx, filepath.Join(c.Root, "hack/kindenv/offline")); err != nil {
			return err
		}
	}
	return provider.Create(c.name,
		cluster.CreateWithRawConfig([]byte(config)),
		cluster.CreateWithNodeImage(image),
		cluster.CreateWithKubeconfigPath(c.Kubectl.Kubeconfig))
}

func (c *Cluster) answers(ctx context.Context, provider *cluster.Provider) bool {
	if provider.ExportKubeConfig(c.name, c.Kubectl.Kubeconfig, false) != nil {
		return false
	}
	_, err := c.Kubectl.Run(ctx, "get", "--raw=/readyz", "--request-timeout=20s")
	return err == nil
}

// Nodes returns the cluster's nodes, which can run commands such as
// "systemctl stop kubelet".
func (c *Cluster) Nodes() ([]nodes.Node, error) {
	return c.engine.provider().ListInternalNodes(c.name)
}

// Delete removes the named cluster and its files, if there are any. Images stay.
func Delete(ctx context.Context, name string) error {
	root, err := Root(ctx)
	if err != nil {
		return err
	}
	dir := (&Cluster{Root: root, name: name}).dir()
	var errs []error
	for _, e := range []engine{docker, podman} {
		// An engine that does not answer runs no cluster.
		if names, err := e.provider().List(); err == nil && slices.Contains(names, name) {
			errs = append(errs, e.provider().Delete(name, filepath.Join(dir, "kubeconfig")))
		}
	}
	return errors.Join(append(errs, os.RemoveAll(dir))...)
}
