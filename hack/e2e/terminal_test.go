//go:build e2e

package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"dblock.dev/dblock/hack/kindenv/shell"
	"dblock.dev/dblock/hack/testenv/programs"
)

// A terminal is a user's shell outside the checkout. Its home starts with only
// kubectl and helm, in a bin that is on the PATH.
type terminal struct {
	t    *testing.T
	home string
	// kubeconfig starts as the administrator's.
	kubeconfig string
}

func newTerminal(t *testing.T) terminal {
	t.Helper()
	term := terminal{t, t.TempDir(), cluster.Kubectl.Kubeconfig}
	helm, err := programs.Path("helm")
	if err != nil {
		t.Fatal(err)
	}
	term.run(`mkdir bin; ln -s "$1" bin/kubectl; ln -s "$2" bin/helm`, cluster.Kubectl.Path, helm)
	return term
}

// try runs a script, with args as $1 and on, and returns its output.
func (term terminal) try(ctx context.Context, script string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = term.home
	cmd.Env = []string{
		"HOME=" + term.home,
		"PATH=" + filepath.Join(term.home, "bin") + ":" + os.Getenv("PATH"),
		"KUBECONFIG=" + term.kubeconfig,
		"PATIENCE=" + patience.String(),
	}
	return shell.Output(cmd)
}

// run is try, and fails the test on error. It works in a cleanup too.
func (term terminal) run(script string, args ...string) string {
	term.t.Helper()
	out, err := term.try(context.Background(), script, args...)
	if err != nil {
		term.t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// start runs one command in the background, until the test ends at the latest.
func (term terminal) start(command string, args ...string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := term.try(term.t.Context(), "exec "+command, args...)
		done <- err
	}()
	return done
}
