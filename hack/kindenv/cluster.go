// Package kindenv runs this checkout's dblock in a kind cluster, from config/default
// or from the chart. It uses Docker or Podman with stock images, or builds the
// images itself where none can be pulled. Each cluster has a kubeconfig of its
// own, under .cache/kind in the checkout.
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

// Cluster is a running kind cluster.
type Cluster struct {
	// Kubectl acts as the cluster's administrator.
	Kubectl Kubectl
	// Root is the checkout's top directory.
	Root string

	name string
	// tag is that of the controller's image.
	tag string
	platform
}

// Up is Start, and then deploys config/default with a throwaway PostgreSQL.
func Up(ctx context.Context, name string) (*Cluster, error) {
	c, err := Start(ctx, name)
	if err != nil {
		return nil, err
	}
	if err := c.deployPostgres(ctx); err != nil {
		return nil, err
	}
	return c, c.deployController(ctx)
}

// Start creates the named cluster, or reuses it if it answers, and gives it an
// image of the controller as the checkout now has it.
func Start(ctx context.Context, name string) (*Cluster, error) {
	root, err := Root(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Root: root, name: name}
	if c.platform, err = choosePlatform(ctx, filepath.Dir(c.dir())); err != nil {
		return nil, err
	}
	c.Kubectl.Kubeconfig = filepath.Join(c.dir(), "kubeconfig")
	if c.Kubectl.Path, err = c.FindProgram("kubectl"); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(c.dir(), 0o755); err != nil {
		return nil, err
	}

	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		c.tag, err = c.buildController(groupCtx)
		return err
	})
	group.Go(func() error { return c.start(groupCtx) })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return c, c.loadImage(c.imageArchive())
}

// Root returns the top directory of the checkout that holds the working directory.
func Root(ctx context.Context) (string, error) {
	return shell.Output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}"))
}

// dir holds the cluster's files.
func (c *Cluster) dir() string { return filepath.Join(c.Root, ".cache", "kind", c.name) }

// FindProgram returns the path of kubectl or helm.
func (c *Cluster) FindProgram(name string) (string, error) {
	// A laptop is likelier to have it than the means to install ours.
	if path, err := exec.LookPath(name); err == nil && !c.local {
		return path, nil
	}
	return programs.Path(name)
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
