//go:build e2e

package e2e

import "strings"

// followReadme installs the chart as the demo does, and types the README's commands after that.
// The user has built the image and the release already.
func followReadme(user installer) {
	ns := newNamespace(user.t)
	user.t.Cleanup(func() {
		user.run(`helm uninstall dblock -n dblock-system --ignore-not-found
			kubectl delete namespace/dblock-system crd/dblocks.dblock.dev --ignore-not-found --timeout $PATIENCE`)
	})
	ns.must(cluster.InstallChart(user.t.Context()))

	_, helm, _ := strings.Cut(ns.fromManual("README.md", "# dblock", "sh")[1], "\nhelm ")
	user.run("helm " + strings.ReplaceAll(helm, "0.1.0", strings.TrimPrefix(releaseVersion, "v")))
	user.run(`echo "$1" | kubectl apply -n "$2" -f -`, ns.fromManual("README.md", "# dblock", "yaml")[0], ns.name)
	ns.awaitPods("job/backup", 1, succeeded)
	user.wantOutput("Available", `kubectl get dblocks -n "$1"`, ns.name)
	user.run("kubectl dblock drain --timeout $PATIENCE")
}
