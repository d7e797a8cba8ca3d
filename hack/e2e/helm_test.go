//go:build e2e

package e2e

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func chartPath(name string) string {
	return filepath.Join(cluster.Root, "hack", "e2e", "testdata", name)
}

// wantHelmWaiting gives a Helm that does not really wait the time to end.
func (ns *namespace) wantHelmWaiting(done <-chan error) {
	ns.t.Helper()
	select {
	case err := <-done:
		ns.t.Fatalf("helm ended while the lock was another's (error: %v)", err)
	case <-time.After(5 * time.Second):
	}
}

func TestTheHelmSampleThroughATimeoutAndARollback(t *testing.T) {
	t.Parallel()
	ns, term := newNamespace(t), newTerminal(t)
	wantVersion := func(want string) {
		t.Helper()
		var app corev1.ConfigMap
		if ns.must(ns.get("app", &app)); app.Data["version"] != want {
			t.Errorf("the application is at %s, want %s", app.Data["version"], want)
		}
	}
	upgrade := func(flags string) <-chan error {
		return term.start(`helm upgrade shop "$1" -n "$2" `+flags, samplePath("helm"), ns.name)
	}
	if out := term.run(`helm install shop "$1" -n "$2" --wait --timeout $PATIENCE 2>&1`, samplePath("helm"), ns.name); strings.Contains(out, "dblock-hooks") {
		t.Errorf("the sample draws a warning:\n%s", out)
	}
	ns.awaitPods("job/migrate", 1, succeeded)
	ns.create(newJob("backup", newTemplate("orders")))
	ns.awaitPods("job/backup", 1, running)

	// First Helm gives up, and then the hook does.
	for _, flags := range []string{"--timeout 10s", "--timeout 10m --set waitSeconds=3"} {
		if err := <-upgrade("--set version=v2 " + flags); err == nil || !strings.Contains(err.Error(), "pre-upgrade") {
			t.Fatalf("with %s, the upgrade behind a backup ended with %v", flags, err)
		}
	}
	term.run(`helm rollback shop 1 -n "$1"`, ns.name)
	ns.awaitGone(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: ns.name, Name: "migrate"}})
	ns.awaitLock("orders", heldBy("job/backup", 0))
	wantVersion("v1")

	done := upgrade("--set version=v3,waitSeconds=600 --timeout 15m")
	ns.awaitLock("orders", heldBy("job/backup", 1))
	ns.wantHelmWaiting(done)
	wantVersion("v1")
	ns.finish("job/backup", 0)
	ns.must(<-done)
	wantVersion("v3")
	ns.wantOrder(ns.judge(ns.pods("job/*")...), "job/backup", "job/migrate")
	ns.wantMigration("v3")
}

func (ns *namespace) wantMigration(version string) {
	ns.t.Helper()
	if out := ns.kubectl("logs", "job/migrate"); !strings.Contains(out, "migrating to "+version) {
		ns.t.Errorf("the migration that ran is not to %s:\n%s", version, out)
	}
}

func TestHelmWaitsForARequest(t *testing.T) {
	t.Parallel()
	ns, term := newNamespace(t), newTerminal(t)
	ns.create(newLock("orders"), newRequest("first", "orders"))
	ns.awaitLock("orders", heldBy("first", 0))

	install := term.start(`helm install second "$1" -n "$2" --wait --timeout 10m`, chartPath("request"), ns.name)
	ns.awaitLock("orders", heldBy("first", 1))
	ns.wantHelmWaiting(install)

	term.run(`helm install skipped "$1" -n "$2" --set whenBusy=Skip --wait --timeout $PATIENCE`, chartPath("request"), ns.name)

	ns.kubectl("delete", "dblock/first", "--timeout", patience.String())
	ns.must(<-install)
	var second v1alpha1.DBLock
	if ns.must(ns.get("second", &second)); second.Status.Phase != v1alpha1.PhaseAcquired {
		t.Errorf("helm ended with the request in the phase %q", second.Status.Phase)
	}
	term.run(`helm uninstall second -n "$1" --wait --timeout $PATIENCE`, ns.name)
	ns.awaitLock("orders", heldBy("", 0))
}
