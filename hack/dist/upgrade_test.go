package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"dblock.dev/dblock/hack/testenv/kubetest"
)

// An installation is a Helm release on a real API server, where no pod runs.
type installation struct {
	t         *testing.T
	cluster   *kubetest.Cluster
	namespace string
}

func install(t *testing.T, cluster *kubetest.Cluster, chart, values string) installation {
	t.Helper()
	in := installation{t, cluster, cluster.Namespace(t)}
	// Every release has the same admission policies.
	must(t, in.upgrade(chart, "--install", "--take-ownership", "--set", values))
	return in
}

// upgrade leaves out the CRD and the roles, which the cluster has already.
func (in installation) upgrade(chart string, flags ...string) error {
	_, err := helm(in.t, append([]string{"upgrade", "dblock", chart, "--kubeconfig", in.cluster.Kubeconfig, "--namespace", in.namespace,
		"--set=crds.enabled=false,rbac.create=false"}, flags...)...)
	return err
}

func (in installation) kubectl(args ...string) string {
	in.t.Helper()
	out, err := in.cluster.Kubectl(in.t.Context(), "", append(args, "--namespace", in.namespace)...)
	must(in.t, err)
	return strings.TrimSpace(out)
}

func newCluster(t *testing.T) *kubetest.Cluster {
	t.Helper()
	cluster, err := kubetest.New(t.Context(), kubetest.Options{APIOnly: true, InMemory: true})
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Close()) })
	return cluster
}

func TestAnUpgradeLeavesItsDatabaseOnlyWhenToldOfTheMove(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	const bundled, ownURL = "postgresql.enabled=true", "extraEnv[0].name=DBLOCK_DATABASE_URL,extraEnv[0].value=postgres://app:hunter2@pg"
	const forgetful = "globalNamespaces={shop}"
	for name, test := range map[string]struct {
		before, secret, after string
		// left is the database that the refusal names, if there is one.
		left string
	}{
		"its PostgreSQL is forgotten":      {bundled, "", forgetful, "dblock-postgresql"},
		"its names are forgotten too":      {bundled + ",fullnameOverride=locks", "", forgetful, "locks-postgresql"},
		"its PostgreSQL is renamed":        {bundled, "", bundled + ",fullnameOverride=locks", "dblock-postgresql"},
		"a Secret is forgotten":            {"database.secretName=mine", "mine", forgetful, "mine"},
		"hosts are forgotten":              {`database.host=a\,b,database.name=locks`, "dblock-database", forgetful, "dblock-database/a+b/locks"},
		"a URL is forgotten":               {ownURL, "", forgetful, "DBLOCK_DATABASE_URL"},
		"its PostgreSQL replaces a Secret": {forgetful, "dblock-database", bundled, "dblock-database"},
		"there was no database":            {forgetful, "", bundled, ""},
		"only the password's Secret moves": {bundled, "", bundled + ",postgresql.existingSecret=mine," + forgetful, ""},
	} {
		t.Run(name, func(t *testing.T) {
			in := install(t, cluster, chart, test.before)
			if test.secret != "" {
				in.kubectl("create", "secret", "generic", test.secret)
			}
			err := in.upgrade(chart, "--set", test.after)
			if test.left == "" {
				must(t, err)
				return
			}
			cure := regexp.MustCompile(`--set (database.moveFrom=\S+)`).FindStringSubmatch(fmt.Sprint(err))
			if cure == nil || cure[1] != "database.moveFrom="+test.left {
				t.Fatalf("got %v, want a refusal that names %s", err, test.left)
			}
			must(t, in.upgrade(chart, "--set", test.after, "--set", cure[1]))
		})
	}

	t.Run("one move does not excuse the next", func(t *testing.T) {
		in := install(t, cluster, chart, bundled)
		in.kubectl("create", "secret", "generic", "mine")
		must(t, in.upgrade(chart, "--set=database.secretName=mine,database.moveFrom=dblock-postgresql"))
		if err := in.upgrade(chart, "--reuse-values", "--set=database.secretName=other"); !strings.Contains(fmt.Sprint(err), "moveFrom=mine") {
			t.Errorf("got %v, want a refusal", err)
		}
	})
}

func TestTheImageFollowsTheChartUnlessItIsSet(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	packaged := func(version string) string {
		r := release{dir: t.TempDir(), version: version, image: "dblock:" + version}
		must(t, r.packageChart(t.Context(), checkout, t.TempDir()))
		return filepath.Join(r.dir, "dblock-"+version+".tgz")
	}
	older, newer := packaged("1.0.0"), packaged("2.0.0")
	for values, want := range map[string]string{"replicas=1": "dblock:2.0.0", "image=mine:1": "mine:1"} {
		in := install(t, cluster, older, values)
		must(t, in.upgrade(newer, "--reuse-values"))
		wantEqual(t, "the image with "+values, in.kubectl("get", "deployment/dblock-controller", "--output=jsonpath={..image}"), want)
	}
}
