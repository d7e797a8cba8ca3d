package kindenv

import (
	"context"
	"fmt"
	"log"
	"path/filepath"

	"dblock.dev/dblock/hack/kindenv/shell"
)

// InstallChart installs or upgrades the checkout's chart with its own PostgreSQL, as the README does.
func (c *Cluster) InstallChart(ctx context.Context) error {
	helm, err := c.FindProgram("helm")
	if err != nil {
		return err
	}
	log.Print("Installing the chart, with its PostgreSQL")
	// A node that was built here has only hostPath volumes, which belong to root.
	values := fmt.Sprintf("postgresql.enabled=true,postgresql.chownVolume=%t,image=%s:%s", c.local, controllerRepository, c.tag)
	err = shell.Run(ctx, helm, "upgrade", "--install", "dblock", filepath.Join(c.Root, "config", "chart"), "--set", values, "--wait",
		"--namespace", ControllerNamespace, "--create-namespace", "--kubeconfig", c.Kubectl.Kubeconfig)
	if err != nil {
		pods, _ := c.Kubectl.In(ControllerNamespace).Run(ctx, "get", "pods")
		return fmt.Errorf("%w\n%s", err, pods)
	}
	return nil
}
