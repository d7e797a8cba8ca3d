package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"dblock.dev/dblock/hack/kindenv/shell"
)

// publish tags a copy of the sources, and has git find it under the name that the manual uses.
const publish = `
mkdir "$1/repo" "$1/app"
tar --create --exclude=./.git --exclude=./.cache --exclude=./bin --exclude=./dist . | tar --extract --directory="$1/repo"
git config --global "url.file://$1/repo.insteadOf" https://git.example/team/dblock
cd "$1/repo"; git init --quiet; git add .
git -c user.name=test -c user.email=test@localhost commit --quiet --message=Release; git tag v0.1.0
cd ../app; go mod init app
echo 'package main; import "dblock.dev/dblock/pglock"; func main() { println(pglock.GlobalKey("orders").String()) }' >main.go
`

func TestAnOutsideModuleBuildsFromAGitURL(t *testing.T) {
	manual, err := os.ReadFile(checkout + "/docs/library.md")
	must(t, err)
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(manual)[1]
	settings, err := shell.Output(exec.CommandContext(t.Context(), "go", "env", "GOMODCACHE", "GOPROXY"))
	must(t, err)
	cache, proxy, _ := strings.Cut(settings, "\n")

	dir := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", publish+string(steps)+"go run . 2>&1", "sh", dir)
	cmd.Dir = checkout
	// The tag has other contents each time, so the modules go in a cache of their own, which the usual one feeds.
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+dir+"/gitconfig", "GIT_ALLOW_PROTOCOL=file:https", "GOSUMDB=off",
		"GOMODCACHE="+dir+"/modules", "GOPROXY=file://"+cache+"/cache/download,"+proxy, "GOFLAGS=-modcacherw -trimpath")
	if out, err := shell.Output(cmd); err != nil || !strings.HasSuffix(out, "-253040153346876107") {
		t.Errorf("the program printed %q, with the error %v", out, err)
	}
}
