package kindenv

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"sigs.k8s.io/kind/pkg/cluster/nodeutils"

	"dblock.dev/dblock/hack/kindenv/shell"
)

// Where config/default puts the controller.
const (
	ControllerNamespace  = "dblock-system"
	ControllerDeployment = "dblock-controller"
)

// ControllerVersion is what the checkout's controller calls itself.
const ControllerVersion = "checkout"

const controllerRepository = "localhost/dblock-controller"

// overlay is config/default with our image and database. Its path is relative
// to Cluster.dir.
const overlay = `resources: [../../../config/default]
images: [{name: dblock-controller, newName: %s, newTag: %q}]
secretGenerator:
  - {name: dblock-database, namespace: dblock-system, literals: [%q], options: {disableNameSuffixHash: true}}
`

func (c *Cluster) imageArchive() string { return filepath.Join(c.dir(), "controller.tar") }

// buildController builds the Dockerfile into imageArchive and returns its tag.
// The host compiles in place of the first stage: it has a warm cache, and needs
// no image of Go.
func (c *Cluster) buildController(ctx context.Context) (string, error) {
	log.Print("Building the controller")
	stage := filepath.Join(c.dir(), "build")
	binary := filepath.Join(stage, "out", "dblock-controller")
	err := shell.Run(ctx, "env", "CGO_ENABLED=0", "GOOS=linux",
		"go", "build", "-C", c.Root, "-ldflags=-s -w -X main.version="+ControllerVersion, "-o", binary, "./cmd/dblock-controller")
	if err != nil {
		return "", err
	}
	// The image's user is not the file's owner, whatever the umask.
	if err := os.Chmod(binary, 0o755); err != nil {
		return "", err
	}

	// A tag that follows the content rolls a reused cluster's Deployment just when it must.
	hash := sha256.New()
	for _, path := range []string{binary, filepath.Join(c.Root, "Dockerfile")} {
		data, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		hash.Write(data)
	}
	tag := fmt.Sprintf("%s-%.6x", c.name, hash.Sum(nil))
	image := controllerRepository + ":" + tag

	if err := os.RemoveAll(c.imageArchive()); err != nil {
		return "", err
	}
	return tag, c.buildImage(ctx, image, c.imageArchive(), "--build-context", "build="+stage, c.Root)
}

func (c *Cluster) deployController(ctx context.Context) error {
	log.Print("Deploying config/default")
	url, err := c.CreateDatabase(ctx, ControllerDatabase)
	if err != nil {
		return err
	}
	err = os.WriteFile(filepath.Join(c.dir(), "kustomization.yaml"), fmt.Appendf(nil, overlay, controllerRepository, c.tag, "uri="+url), 0o644)
	if err != nil {
		return err
	}
	if _, err := c.Kubectl.Run(ctx, "apply", "--kustomize", c.dir()); err != nil {
		return err
	}
	return c.AwaitRollout(ctx, ControllerNamespace, ControllerDeployment)
}

func (c *Cluster) loadImage(path string) error {
	nodes, err := c.Nodes()
	if err != nil {
		return err
	}
	for _, node := range nodes {
		archive, err := os.Open(path)
		if err != nil {
			return err
		}
		err = nodeutils.LoadImageArchive(node, archive)
		archive.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// AwaitRollout waits until all of a Deployment's pods are current and ready. Its
// error shows the pods and their last words.
func (c *Cluster) AwaitRollout(ctx context.Context, namespace, deployment string) error {
	kubectl := c.Kubectl.In(namespace)
	_, err := kubectl.Run(ctx, "rollout", "status", "--timeout=5m", "deployment/"+deployment)
	if err == nil {
		return nil
	}
	pods, _ := kubectl.Run(ctx, "get", "pods")
	logs, _ := kubectl.Run(ctx, "logs", "--tail=20", "deployment/"+deployment)
	return fmt.Errorf("%w\n%s\n%s", err, pods, logs)
}
