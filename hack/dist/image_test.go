package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"dblock.dev/dblock/hack/kindenv/shell"
)

// The kind suite compiles the controller outside the Dockerfile, and so would not notice.
func TestTheImagesContextHasEveryPackageOfTheController(t *testing.T) {
	ignore, err := os.ReadFile(checkout + "/.dockerignore")
	must(t, err)
	packages, err := shell.Output(exec.CommandContext(t.Context(), "go", "list", "-C", checkout, "-deps", "./cmd/dblock-controller"))
	must(t, err)
	for name := range strings.FieldsSeq(packages) {
		path, ours := strings.CutPrefix(name, "dblock.dev/dblock/")
		folder, _, _ := strings.Cut(path, "/")
		if ours && !strings.Contains(string(ignore), "\n!"+folder+"\n") {
			t.Errorf(".dockerignore leaves out %s", path)
		}
	}
}
