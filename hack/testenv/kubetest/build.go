package kubetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
)

// Build builds a command of the checkout, such as "kubectl-dblock", and returns
// its path, which lasts as long as the Cluster.
func (c *Cluster) Build(command string, race bool) (string, error) {
	dir, err := os.MkdirTemp(c.dir, "build-")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, command)
	// go build would link every time, for seconds. go run keeps what it links in the
	// build cache, and here it runs "cp PROGRAM PATH" in place of the program.
	cmd := exec.Command("go", "run", fmt.Sprintf("-race=%t", race), "-buildvcs=false", "-exec=cp", "./cmd/"+command, path)
	cmd.Dir = c.root
	if race {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", command, err, out)
	}
	return path, nil
}

// ShareBuild makes c run the controller that other builds, so other must not be
// closed first. It must be called before NewController.
func (c *Cluster) ShareBuild(other *Cluster) { c.controllerBinary = other.controllerBinary }

// hasRaceDetector reports whether this process has it. If so, its controllers get it too.
func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
