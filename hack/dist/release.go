package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"dblock.dev/dblock/hack/kindenv/shell"
	"dblock.dev/dblock/hack/testenv/programs"
)

// A release is the files that one version of dblock is installed from.
type release struct {
	dir, version, image string
	// platforms are the plugin's, as OS/ARCH.
	platforms []string
	// buildFlags are more flags for go build.
	buildFlags string
}

// artifacts match the files of a release, whatever its version.
var artifacts = []string{"dblock-*.tgz", "install.yaml", "kubectl-dblock_*.tar.gz"}

var (
	imagePattern    = regexp.MustCompile(`^[a-zA-Z0-9][\w.:/@-]*$`)
	platformPattern = regexp.MustCompile(`^\w+/\w+$`)
)

func (r release) check() error {
	if _, err := version.ParseSemantic(r.version); err != nil {
		return fmt.Errorf("the version %q is not semantic, as a chart's must be: try v1.2.3", r.version)
	}
	if !imagePattern.MatchString(r.image) {
		return fmt.Errorf("%q is not the name of an image", r.image)
	}
	for _, platform := range r.platforms {
		if !platformPattern.MatchString(platform) {
			return fmt.Errorf("the platform %q is not OS/ARCH", platform)
		}
	}
	return nil
}

// build replaces any earlier release in r.dir with one of the checkout at root.
func (r release) build(ctx context.Context, root string) error {
	if err := r.check(); err != nil {
		return err
	}
	if err := os.MkdirAll(r.dir, 0o755); err != nil {
		return err
	}
	if err := r.eachArtifact(os.Remove); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "dblock-dist-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	if err := errors.Join(r.writeManifest(root), r.packageChart(ctx, root, scratch)); err != nil {
		return err
	}
	for _, platform := range r.platforms {
		if err := r.buildPlugin(ctx, root, scratch, platform); err != nil {
			return err
		}
	}
	return r.writeChecksums()
}

func (r release) eachArtifact(do func(path string) error) error {
	entries, err := os.ReadDir(r.dir)
	for _, entry := range entries {
		for _, pattern := range artifacts {
			if ours, _ := filepath.Match(pattern, entry.Name()); ours {
				err = errors.Join(err, do(filepath.Join(r.dir, entry.Name())))
			}
		}
	}
	return err
}

// writeWithImage writes YAML to path, with the release's image in place of the base's.
func (r release) writeWithImage(path string, text []byte) error {
	line := []byte("image: " + baseImage + "\n")
	if n := bytes.Count(text, line); n != 1 {
		return fmt.Errorf("%s: found the image %s %d times, want once", filepath.Base(path), baseImage, n)
	}
	return os.WriteFile(path, bytes.Replace(text, line, fmt.Appendf(nil, "image: %q\n", r.image), 1), 0o644)
}

func (r release) writeManifest(root string) error {
	objects, err := kustomize(root, "default")
	if err != nil {
		return err
	}
	text, err := objects.AsYaml()
	if err != nil {
		return err
	}
	return r.writeWithImage(filepath.Join(r.dir, "install.yaml"), append([]byte("# dblock "+r.version+"\n"), text...))
}

func (r release) packageChart(ctx context.Context, root, scratch string) error {
	helm, err := programs.Path("helm")
	if err != nil {
		return err
	}
	chart := filepath.Join(scratch, "dblock")
	if err := os.CopyFS(chart, os.DirFS(filepath.Join(root, "config", "chart"))); err != nil {
		return err
	}
	path := filepath.Join(chart, "Chart.yaml")
	metadata, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := r.writeWithImage(path, metadata); err != nil {
		return err
	}
	return shell.Run(ctx, helm, "package", chart, "--destination", r.dir,
		"--version", strings.TrimPrefix(r.version, "v"), "--app-version", r.version)
}

func (r release) buildPlugin(ctx context.Context, root, scratch, platform string) error {
	log.Printf("Building kubectl-dblock for %s", platform)
	goos, goarch, _ := strings.Cut(platform, "/")
	binary := filepath.Join(scratch, "kubectl-dblock")
	args := slices.Concat(
		[]string{"CGO_ENABLED=0", "GOOS=" + goos, "GOARCH=" + goarch, "go", "build", "-C", root},
		strings.Fields(r.buildFlags),
		[]string{"-ldflags=-s -w -X main.version=" + r.version, "-o", binary, "./cmd/kubectl-dblock"})
	if err := shell.Run(ctx, "env", args...); err != nil {
		return err
	}
	return archive(binary, filepath.Join(r.dir, fmt.Sprintf("kubectl-dblock_%s_%s_%s.tar.gz", r.version, goos, goarch)))
}

// archive packs one program, with no trace of who built it or when.
func archive(program, path string) error {
	data, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	files := tar.NewWriter(zipped)
	header := &tar.Header{Name: filepath.Base(program), Mode: 0o755, Size: int64(len(data)), ModTime: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
	if err := files.WriteHeader(header); err != nil {
		return err
	}
	_, err = files.Write(data)
	if err := errors.Join(err, files.Close(), zipped.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, packed.Bytes(), 0o644)
}

// writeChecksums writes what sha256sum --check reads.
func (r release) writeChecksums() error {
	var sums []byte
	err := r.eachArtifact(func(path string) error {
		data, err := os.ReadFile(path)
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), filepath.Base(path))
		return err
	})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(r.dir, "checksums.txt"), sums, 0o644)
}
