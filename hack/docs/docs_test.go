package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

// read returns the text of each file that matches a pattern.
func read(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(root, pattern))
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			files[path] = string(text)
		}
	}
	return files
}

// mentions calls check with the first group of each match in the manual.
func mentions(t *testing.T, pattern string, check func(page, mention string)) {
	t.Helper()
	found := false
	for page, text := range read(t, "README.md", "CHANGELOG.md", "docs/*.md") {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = true
			check(page, match[1])
		}
	}
	if !found {
		t.Errorf("the manual has nothing like %s", pattern)
	}
}

func TestEveryManifestIsFromASample(t *testing.T) {
	samples := read(t, "config/samples/*.yaml", "config/samples/*/*.yaml", "config/samples/helm/templates/*.yaml")
	mentions(t, "(?s)```yaml\n(.*?)```", func(page, manifest string) {
		for _, sample := range samples {
			if strings.Contains(sample, manifest) {
				return
			}
		}
		t.Errorf("%s has a manifest that is in no sample:\n%s", page, manifest)
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	mentions(t, `\]\(([^)]+)\)`, func(page, link string) {
		file, anchor, _ := strings.Cut(link, "#")
		target := filepath.Join(filepath.Dir(page), file)
		if file == "" {
			target = page
		}
		if _, err := os.Stat(target); err != nil {
			t.Errorf("%s: %v", page, err)
		} else if text, _ := os.ReadFile(target); anchor != "" && !strings.Contains(strings.ToLower(string(text)), "# "+strings.ReplaceAll(anchor, "-", " ")+"\n") {
			t.Errorf("%s: %s has no heading for #%s", page, file, anchor)
		}
	})
}

func TestNamedTestsExist(t *testing.T) {
	var sources []string
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != "." && strings.HasPrefix(entry.Name(), ".") && entry.IsDir() {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, "_test.go") {
			sources = append(sources, read(t, path)[filepath.Join(root, path)])
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	mentions(t, "`(Test\\w+)`", func(page, name string) {
		if !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, "func "+name+"(") }) {
			t.Errorf("%s names %s, which does not exist", page, name)
		}
	})
}
