//go:build e2e

package e2e

import (
	"errors"
	"strings"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/kindenv"
)

// volume is for the chart's PostgreSQL, since not every kind cluster provisions one that it can write.
const volume = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: locks}, spec: {
	storageClassName: manual, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /var/locks}}}`

// installCommand has PostgreSQL run as a user that its image doesn't know, as OpenShift would.
const installCommand = `helm install dblock dist/dblock-1.2.3.tgz -n locks --wait --timeout $PATIENCE --set postgresql.podSecurityContext.runAsUser=12345 \
	--set postgresql.enabled=true,postgresql.storageClass=manual,replicas=1,clusterName=east,maxClaimsPerNamespace=100,logVerbosity=1 \
	--set 'globalNamespaces={*}' --set monitoring.dashboard=true,podDisruptionBudget.enabled=true,networkPolicy.enabled=true`

// installChart starts with no database, and keeps one hold through a reinstall, an upgrade and a move to another.
func installChart(user installer) {
	user.createSecret("locks", "locks-app")
	user.t.Cleanup(func() {
		// A failed test may have left the release.
		user.run(`helm uninstall dblock -n locks --ignore-not-found
			kubectl delete namespace/locks crd/dblocks.dblock.dev pv/locks --ignore-not-found --timeout $PATIENCE`)
	})
	ns := newNamespace(user.t)
	ns.onNode("sh", "-ec", "rm -rf /var/locks; mkdir -m 755 /var/locks")
	user.run(`kubectl label namespace locks pod-security.kubernetes.io/enforce=restricted; echo "$1" | kubectl create -f -`, strings.ReplaceAll(volume, "\t", ""))
	install := user.start(installCommand + " >notes")
	ns.eventually(func() error {
		log, err := user.try(user.t.Context(), "kubectl logs dblock-postgresql-0 -n locks")
		if err == nil && !strings.Contains(log, "--set postgresql.chownVolume=true") {
			return errors.New("on a volume that belongs to root, the log says: " + log)
		}
		return err
	})
	// That cure runs as root, which this namespace forbids.
	ns.onNode("chmod", "777", "/var/locks")
	user.run("kubectl delete pod dblock-postgresql-0 -n locks")
	ns.must(<-install)
	if notes := user.run("cat notes"); strings.Contains(notes, "schedulingGates") {
		user.t.Errorf("the notes ask for a gate that the chart's policy adds:\n%s", notes)
	}
	user.holdByLabelAlone(ns)
	user.wantHealthy("locks")
	for values, refusal := range map[string]string{
		"namespaces={locks}":                         "kubectl dblock drain -n " + ns.name,
		"fullnameOverride=other":                     "database.moveFrom=dblock-postgresql",
		"postgresql.enabled=false":                   "database.moveFrom=dblock-postgresql",
		"fullnameOverride=dblock,nameOverride=other": "selectors",
	} {
		_, err := user.try(user.t.Context(), `helm upgrade dblock dist/dblock-1.2.3.tgz -n locks --reset-then-reuse-values --set "$1"`, values)
		if err == nil || !strings.Contains(err.Error(), refusal) {
			user.t.Fatalf("an upgrade to %s ended with %v, want a refusal that mentions %q", values, err, refusal)
		}
	}

	kept := func() string {
		return user.run(`kubectl get secret dblock-postgresql -n locks -o jsonpath={.data.password} | cksum
			kubectl exec dblock-postgresql-0 -n locks -- psql -Atc 'select id from dblock.ledger' -c 'select token from dblock.locks where token > 0'`)
	}
	before := kept()
	user.run(`helm uninstall dblock -n locks --wait --timeout $PATIENCE
		kubectl wait --for=delete pods --all -n locks --timeout $PATIENCE; ` + installCommand)
	// The next version's CRD has one more short name.
	user.run(`tar -xzf dist/dblock-1.2.3.tgz; crd=dblock/templates/generated/crd.yaml
		awk '{print} /- dbl$/ {print $0 "next"}' $crd >next; mv next $crd
		helm upgrade dblock ./dblock -n locks --reset-then-reuse-values`)
	user.wantOutput("dblnext", "kubectl get crd dblocks.dblock.dev -o jsonpath={.spec.names.shortNames}")
	if after := kept(); after != before {
		user.t.Errorf("the password's checksum, the ledger and the hold were\n%s\nand are now\n%s", before, after)
	}

	user.moveDatabase(ns)
	ns.awaitPods("job/second", 1, gatedBecause(v1alpha1.ReasonWaiting))
	ns.finish("job/first", 0)
	ns.finish("job/second", 0)
	ns.wantOrder(ns.judge(ns.awaitPods("job/*", 2, succeeded)...), "job/first", "job/second")

	user.uninstall("helm uninstall dblock -n locks --wait --timeout $PATIENCE")
	var lock v1alpha1.DBLock
	if ns.must(ns.get("orders", &lock)); lock.DeletionTimestamp != nil {
		user.t.Error("uninstalling is deleting the DBLocks")
	}
}

// holdByLabelAlone leaves one turn in the history, and a holder and a waiter, both of which were written with no gate.
func (user installer) holdByLabelAlone(ns *namespace) {
	ns.eventually(func() error { return ns.tryCreate(newJob("first", labelOnly())) })
	ns.create(newLock("orders"))
	user.run(`kubectl dblock run orders -n "$1" -- true`, ns.name)
	ns.create(newJob("first", labelOnly()))
	ns.awaitPods("job/first", 1, running)
	ns.create(newJob("second", labelOnly()))
	ns.awaitLock("orders", heldBy("job/first", 1))
	user.wantOutput("job/second", `kubectl dblock status orders -n "$1"`, ns.name)
	user.wantOutput("job/first", `kubectl dblock why job/second -n "$1"`, ns.name)
}

// moveDatabase follows the manual. The suite's own server stands for CloudNativePG's.
func (user installer) moveDatabase(ns *namespace) {
	blocks := ns.fromManual("docs/install.md", "## Moving to another database", "sh")
	// Like a terminal, this shell goes on after a command that fails.
	steps := "set +e\n" + strings.NewReplacer(
		"locks-1 -n dblock-system -c postgres", "deployment/postgres -n postgres", "role app", "role dblock", "--dbname app", "--dbname dblock",
		"dblock-system", "locks", "dist/dblock-0.1.0.tgz", "./dblock", "replicas=2", "replicas=1",
	).Replace(blocks[0]+blocks[1])
	const history = "select count(*) from dblock.past"
	before := user.run(`kubectl exec dblock-postgresql-0 -n locks -- psql -Atc "$1"`, history)

	// The suite's own ledger is in the way.
	revisions := user.run("helm history dblock -n locks")
	if _, err := user.try(user.t.Context(), steps); err == nil || !strings.Contains(err.Error(), `schema "dblock" already exists`) {
		user.t.Fatalf("a move into a database that has a ledger ended with %v", err)
	}
	if now := user.run("helm history dblock -n locks"); now != revisions {
		user.t.Fatalf("a move that could not work changed the release:\n%s", now)
	}

	ns.sql(kindenv.ControllerDatabase, "drop schema dblock cascade")
	user.run(steps)
	ns.awaitLock("orders", func(s v1alpha1.DBLockStatus) bool {
		return strings.HasPrefix(s.Database, "postgres.postgres") && heldBy("job/first", 1)(s)
	})
	if after := ns.sql(kindenv.ControllerDatabase, history); after != before || before == "0" {
		user.t.Errorf("the history had %s turns, and now has %s", before, after)
	}
}
