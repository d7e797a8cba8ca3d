//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"
	"time"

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
