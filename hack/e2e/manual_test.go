//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// fromManual returns the blocks of code in one language that follow a heading of a page.
func (ns *namespace) fromManual(page, heading, language string) (blocks []string) {
	ns.t.Helper()
	text, err := os.ReadFile(filepath.Join(cluster.Root, page))
	ns.must(err)
	_, rest, _ := strings.Cut(string(text), heading+"\n")
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(rest, -1) {
		blocks = append(blocks, match[1])
	}
	if blocks == nil {
		ns.t.Fatalf("%s has no %s after %q", page, language, heading)
	}
	return blocks
}
