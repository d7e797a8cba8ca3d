package integration

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/await"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/internal/timing"
)

// The tests of internal/ledger/member migrate each released ledger. These show what users see of a migration.
// Version 11 is followed by a migration that alters dblock.members, and so waits for a dump of that.
const lowerVersion = "update dblock.ledger set version = 11"

func TestAMigrationThatWaitsForADumpDisturbsNoHolder(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	// The dump outlasts both the bridge's timeout and a new controller's trust in a bridge that it can't see.
	e.startController(e.controllerOptions("--bridge-timeout=12s"))
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop}), newJob("holder", orders, lingering))
	run := e.awaitStart("job/holder")
	e.enqueue(newJob("next", orders))
	client, dump := e.waitInSQL(orders), e.db.Connect(t)

	e.must(e.controller.Stop())
	e.exec(e.db, lowerVersion)
	_, err := dump.Exec(t.Context(), "set application_name = pg_dump; begin; lock table dblock.ledger, dblock.members, dblock.claims in access share mode")
	e.must(err)
	e.must(e.controller.Start())
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonLedgerOutdated), fmt.Sprintf("pid %d (pg_dump)", dump.PgConn().PID()))
	await.Poll{Every: poll, For: timing.Session + 3*grace}.Consistently(t, func() error {
		var pod corev1.Pod
		if e.must(e.get(run.Pod, &pod)); pod.DeletionTimestamp != nil {
			return fmt.Errorf("%s is being stopped", run)
		}
		return nil
	})

	e.rejoin(func() error { return dump.Close(t.Context()) })
	e.wantNoGap()
	e.wantKeptOut(client)
	e.handOver(run, 0)
	e.awaitClient(client)
}

func TestAControllerWithoutDDLGrantsNothingUntilTheScriptHasRun(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	role, login := postgres.Database(t), e.db
	login.User, login.Password = role.User, role.Password
	script := schema.Current().Script(login.User)
	e.exec(e.db, script)
	opts := e.controllerOptions()
	opts.DatabaseURL = login.URL()
	e.startController(opts)
	run := e.holdOrders(newJob("holder", orders))

	e.must(e.controller.Stop())
	e.exec(e.db, lowerVersion)
	e.must(e.controller.Start())
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonLedgerOutdated),
		fmt.Sprintf("kubectl dblock schema --role %s | psql -v ON_ERROR_STOP=1 %s", login.User, login.Name))
	e.exit(run, 0)
	e.wantNoStartFor(2*grace, "job/next")
	e.awaitLedger(e.db, "job/holder", "job/next")

	e.exec(e.db, script)
	e.awaitStart("job/next")
}

func TestAClusterThatHasYetToBeUpgradedKeepsItsHoldAndStatusSaysSo(t *testing.T) {
	east, west := setupTwo(t)
	west.create(withPolicy(newLock(orders), v1alpha1.Policy{TakeoverAfterSeconds: 1}), newJob("holder", orders))
	run := west.awaitStart("job/holder")
	east.create(newLock(orders), newJob("next", orders))
	east.awaitQueue(orders, west.seenFromAfar("job/holder"), "job/next")

	east.must(east.controller.Stop())
	west.must(west.controller.Kill())
	east.exec(east.db, lowerVersion+"; update dblock.members set version = version - 1")
	east.must(east.controller.Start())
	east.awaitRemark(orders, "upgrade dblock in cluster west")
	east.awaitStatus(orders, "no word of a takeover", func(s v1alpha1.DBLockStatus) bool { return !strings.Contains(toJSON(s), "seconds after") })
	east.wantNoStartFor(4*grace, "job/next")

	east.must(east.controller.Stop())
	west.must(west.controller.Start())
	west.exit(run, 0)
	west.awaitLedger(east.db, "job/next")
	east.must(east.controller.Start())
	east.awaitStart("job/next")
}
