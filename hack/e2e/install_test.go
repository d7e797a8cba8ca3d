//go:build e2e

package e2e

import (
	"context"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"dblock.dev/dblock/hack/kindenv"
	"dblock.dev/dblock/hack/kindenv/shell"
)

const releaseVersion = "v1.2.3"

// An installer is a user who has a release, a git repository of config/ and a
// database, and no checkout.
type installer struct {
	terminal
	databaseURL string
}

// in returns the same user, for a subtest.
func (user installer) in(t *testing.T) installer {
	user.t = t
	return user
}

// Not parallel: it removes dblock from the cluster, and puts it back at the end.
func TestInstalling(t *testing.T) {
	user := newInstaller(t)
	suite := filepath.Dir(cluster.Kubectl.Kubeconfig)
	t.Cleanup(func() {
		user.run(`kubectl apply -k "$1"`, suite)
		user.awaitController(kindenv.ControllerNamespace)
	})
	user.uninstall(`kubectl delete -k "$1" --timeout $PATIENCE`, suite)

	for _, way := range []struct {
		name string
		test func(installer)
	}{{"README", followReadme}, {"chart", installChart}, {"git URL", installFromGit}, {"install.yaml", installManifest}} {
		// What a failure leaves would only confuse the next.
		if !t.Run(way.name, func(t *testing.T) { way.test(user.in(t)) }) {
			return
		}
	}
}

func newInstaller(t *testing.T) installer {
	user, ns := installer{terminal: newTerminal(t)}, newNamespace(t)
	user.databaseURL = ns.newDatabase(kindenv.ControllerDatabase)
	image := user.run(`kubectl get deployment "$1" -n "$2" -o jsonpath='{.spec.template.spec.containers[0].image}'`,
		kindenv.ControllerDeployment, kindenv.ControllerNamespace)
	// From git, the image has the short name that config/default gives it. The
	// node expands that as it did PostgreSQL's.
	expanded := user.run(`kubectl get pods -n postgres -o jsonpath='{.items[0].status.containerStatuses[0].image}'`)
	ns.onNode("ctr", "--namespace=k8s.io", "images", "tag", "--force", image, path.Dir(expanded)+"/dblock-controller:dev")

	// Without -trimpath, the plugin shares compiled packages with the controller.
	ns.must(shell.Run(t.Context(), "make", "-C", cluster.Root, "dist", "DIST="+filepath.Join(user.home, "dist"), "DIST_GOFLAGS=",
		"VERSION="+releaseVersion, "IMAGE="+image, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH))
	user.run(`cd dist; if command -v sha256sum; then sha256sum -c checksums.txt; else shasum -c checksums.txt; fi`)
	user.run(`tar -xzf "dist/kubectl-dblock_$1_$2_$3.tar.gz" -C bin`, releaseVersion, runtime.GOOS, runtime.GOARCH)
	user.wantOutput(releaseVersion, "kubectl dblock --version")

	user.run(`mkdir repo; cp -R "$1/config" repo; cd repo; git init; git add .
		git -c user.name=test -c user.email=test@localhost commit -m Release; git tag "$2"`, cluster.Root, releaseVersion)
	return user
}

func installManifest(user installer) {
	user.createSecret(kindenv.ControllerNamespace, "dblock-database")
	user.run("kubectl apply -f dist/install.yaml")
	user.trySamples()
	user.uninstall("kubectl delete -f dist/install.yaml --timeout $PATIENCE")
}

func installFromGit(user installer) {
	url := func(dir string) string {
		return "file://" + user.home + "/repo//config/" + dir + "?ref=" + releaseVersion
	}
	user.createSecret(kindenv.ControllerNamespace, "dblock-database")
	user.run(`kubectl apply -k "$1"`, url("default"))
	user.trySamples()

	overlay := url("with-mutating/v1beta1")
	if strings.Contains(user.run("kubectl get --raw /apis/admissionregistration.k8s.io/v1"), "MutatingAdmissionPolicy") {
		overlay = url("with-mutating/v1")
	}
	user.run(`kubectl apply -k "$1"`, overlay)
	ns := newNamespace(user.t)
	ns.eventually(func() error { return ns.tryCreate(newJob("job", labelOnly())) })
	user.uninstall(`kubectl delete -k "$1" --timeout $PATIENCE`, overlay)
}

func (user installer) wantOutput(want, script string, args ...string) {
	user.t.Helper()
	if out := user.run(script, args...); !strings.Contains(out, want) {
		user.t.Errorf("%s does not say %q:\n%.2000s", script, want, out)
	}
}

func (user installer) createSecret(namespace, name string) {
	user.t.Helper()
	user.run(`kubectl create namespace "$1"; kubectl create secret generic "$2" -n "$1" --from-literal=uri="$3"`,
		namespace, name, user.databaseURL)
}

func (user installer) awaitController(namespace string) {
	user.t.Helper()
	if err := cluster.AwaitRollout(context.Background(), namespace, kindenv.ControllerDeployment); err != nil {
		user.t.Fatal(err)
	}
}

// trySamples runs two samples on an install that uses the suite's database.
func (user installer) trySamples() {
	user.awaitController(kindenv.ControllerNamespace)
	user.t.Run("runs", func(t *testing.T) {
		for _, name := range []string{"pod.yaml", "request.yaml"} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				ns := newNamespace(t)
				samples[name](t, ns, func() { user.in(t).run(`kubectl apply -n "$1" -f "repo/config/samples/$2"`, ns.name, name) })
			})
		}
	})
	user.wantHealthy(kindenv.ControllerNamespace)
}

// wantHealthy asks after the controller in home, once it has granted something.
func (user installer) wantHealthy(home string) {
	user.wantOutput("dblock_wait_seconds_count",
		`kubectl get --raw "/api/v1/namespaces/$1/services/dblock-metrics:metrics/proxy/metrics"`, home)
	user.wantOutput("is usable", `kubectl dblock doctor -n "$1"`, home)
	user.wantOutput("controller  "+kindenv.ControllerVersion+", in namespace "+home, "kubectl dblock version")
}

// uninstall drains, checks that the ledger is empty, and runs the script.
func (user installer) uninstall(script string, args ...string) {
	user.t.Helper()
	user.run("kubectl dblock drain --timeout $PATIENCE")
	if rows, err := cluster.SQL(user.t.Context(), kindenv.ControllerDatabase, "TABLE dblock.locks"); rows != "" || err != nil {
		user.t.Errorf("after draining, the ledger has (error: %v):\n%s", err, rows)
	}
	user.run(script, args...)
}
