//go:build e2e

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/hack/kindenv/shell"
)

// A shop is a user with a copy of the sample chart in ./chart, whose commands go to the test's namespace.
type shop struct {
	terminal
	ns *namespace
}

func newShop(t *testing.T) shop {
	t.Helper()
	user := shop{newTerminal(t), newNamespace(t)}
	user.run(`cp -R "$1" chart; cp "$KUBECONFIG" kubeconfig; kubectl config set-context --kubeconfig kubeconfig --current --namespace "$2"`,
		samplePath("helm"), user.ns.name)
	user.kubeconfig = filepath.Join(user.home, "kubeconfig")
	return user
}

func (user shop) wantFailedHook(done <-chan error) {
	user.t.Helper()
	if err := <-done; err == nil || !strings.Contains(err.Error(), "pre-upgrade") {
		user.t.Fatalf("the upgrade ended with %v, want its hook to fail", err)
	}
}

func (user shop) wantVersion(want string) {
	user.t.Helper()
	var app corev1.ConfigMap
	if user.ns.must(user.ns.get("app", &app)); app.Data["version"] != want {
		user.t.Errorf("the application is at %s, want %s", app.Data["version"], want)
	}
}

// migration waits until the hook of a revision has succeeded, and checks that it did its work.
func (user shop) migration(revision, version string) corev1.Pod {
	user.t.Helper()
	pod := user.ns.awaitPods("job/migrate-"+revision+"-*", 1, succeeded)[0]
	if out := user.ns.kubectl("logs", pod.Name); !strings.Contains(out, "migrating to "+version) {
		user.t.Errorf("the migration that ran is not to %s:\n%s", version, out)
	}
	return pod
}

// behindBackup runs a command while a backup holds the lock. Its hook must run once the backup has ended.
func (user shop) behindBackup(command, revision, version string) {
	user.t.Helper()
	ns, job := user.ns, newJob("", newTemplate("orders"))
	job.GenerateName = "backup-"
	ns.create(job)
	backup := "job/" + job.Name
	ns.awaitPods(backup, 1, running)
	done := user.start(`sh -ec "$1"`, command)
	ns.awaitPods("job/migrate-"+revision+"-*", 1, gated)
	ns.awaitLock("orders", heldBy(backup, 1))
	ns.finish(backup, 0)
	ns.must(<-done)
	user.wantVersion(version)
	hook := user.migration(revision, version)
	ns.wantOrder(ns.judge(hook, ns.pods(backup)[0]), backup, holderOf(hook))
}

func TestAHookThatTimesOutDoesNotRunAfterARollback(t *testing.T) {
	t.Parallel()
	user := newShop(t)
	ns := user.ns
	if out := user.run(`helm install shop ./chart --wait --timeout $PATIENCE 2>&1`); strings.Contains(out, "Warning") {
		t.Errorf("the sample draws a warning:\n%s", out)
	}
	user.migration("1", "v1")
	ns.create(newJob("backup", newTemplate("orders")))
	ns.awaitPods("job/backup", 1, running)

	user.wantFailedHook(user.start("helm upgrade shop ./chart --set version=v2,waitSeconds=3 --rollback-on-failure"))
	ns.awaitLock("orders", heldBy("job/backup", 0))
	ns.finish("job/backup", 0)
	user.wantVersion("v1")

	// The failed hook would have come before this one. The rollback was revision 3.
	user.run("helm upgrade shop ./chart --set version=v3")
	user.migration("4", "v3")
	for _, pod := range ns.pods("job/migrate-2-*") {
		if pod.Spec.NodeName != "" {
			t.Errorf("pod/%s ran after the rollback", pod.Name)
		}
	}
}

func TestAMigrationOutlastsHelmsTimeoutAndARetry(t *testing.T) {
	t.Parallel()
	user := newShop(t)
	ns := user.ns
	// Under once, hooks of one name would be skipped.
	user.run(`echo 'spec: {once: {key: "{job}"}}' >>chart/templates/lock.yaml; helm install shop ./chart --timeout $PATIENCE`)
	untilFinished := newTemplate("").Spec.Containers[0].Command[2]
	user.run(`printf %s "$1" >script`, untilFinished)

	user.wantFailedHook(user.start("helm upgrade shop ./chart --set version=v2 --set-file script=script --timeout 20s"))
	slow := ns.awaitPods("job/migrate-2-*", 1, running)[0]
	ns.create(newJob("backup", newTemplate("orders")))
	ns.awaitLock("orders", heldBy(holderOf(slow), 1))
	retry := user.start("helm upgrade shop ./chart --set version=v2,waitSeconds=600 --timeout 15m")
	ns.awaitPods("job/migrate-3-*", 1, gated)
	ns.awaitLock("orders", heldBy(holderOf(slow), 2))

	ns.exit(slow, 0)
	ns.awaitPods(holderOf(slow), 1, succeeded)
	ns.finish("job/backup", 0)
	ns.must(<-retry)
	user.wantVersion("v2")
	ns.wantOrder(ns.judge(ns.pods("job/*")...), holderOf(user.migration("1", "v1")), holderOf(slow), "job/backup", holderOf(user.migration("3", "v2")))
}

func TestHelmInAPipelineAndThenByHand(t *testing.T) {
	t.Parallel()
	user := newShop(t)
	user.ns.must(shell.Run(t.Context(), "go", "build", "-C", cluster.Root, "-o", filepath.Join(user.home, "bin"), "./cmd/kubectl-dblock"))
	edit := `sed "$1" "$2" >edited; mv edited "$2"`
	user.run(edit, "s/pre-upgrade/pre-upgrade,pre-rollback/", "chart/templates/migrate.yaml")
	pipeline := user.ns.fromManual("docs/recipes.md", "### Helm in a pipeline", "sh")[0]

	user.run(pipeline)
	user.migration("1", "v1")
	user.run(edit, "s/version: v1/version: v2/", "chart/values.yaml")
	user.behindBackup(pipeline, "2", "v2")
	user.behindBackup("helm upgrade shop ./chart --reuse-values --set version=v3 --wait", "3", "v3")
	user.behindBackup("helm rollback shop 2 --wait", "2", "v2")
}
