package integration

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

func TestAMoveThatIsCalledOffOpensTheOldLedgerAgain(t *testing.T) {
	east, west := setupTwo(t)
	old, run := shareThroughSecrets(east, west)
	east.repoint("credentials", east.tenantDatabase().URL())
	west.awaitChange(orders, "cluster east has moved DBLock")
	east.repoint("credentials", old.URL())
	west.exit(run, 0)
	east.exit(east.awaitStart("job/next"), 0)
	west.create(newJob("last", orders))
	west.awaitStart("job/last")
}

func TestAClusterThatIsToStayBehindCanOpenTheOldLedger(t *testing.T) {
	east, west := setupTwo(t)
	_, run := shareThroughSecrets(east, west)
	east.repoint("credentials", east.tenantDatabase().URL())
	west.awaitChange(orders, "cluster east has moved DBLock")
	west.exit(run, 0)
	east.exit(east.awaitStart("job/next"), 0)
	west.create(newJob("last", orders))
	west.override(orders)
	west.awaitStart("job/last")
}

func TestAClusterThatHasCalledItsMoveOffHasNotArrived(t *testing.T) {
	east, west := setupTwo(t)
	old, _ := shareThroughSecrets(east, west)
	west.create(withSecret(newLock("other"), "credentials"), newJob("long", "other"))
	west.awaitStart("job/long")
	moved := east.tenantDatabase()
	west.repoint("credentials", moved.URL())
	west.awaitSQL(moved, "SELECT to_regclass('dblock.locks') IS NOT NULL")
	west.awaitSQL(moved, "SELECT EXISTS (SELECT FROM dblock.members WHERE settled)")
	west.repoint("credentials", old.URL())
	west.awaitSQL(moved, "SELECT EXISTS (SELECT FROM dblock.members WHERE origin IS NULL AND cluster_name <> '')")

	east.repointWhileDown(moved.URL())
	east.awaitChange(orders, "where cluster west")
}

func TestAHoldThatEndedElsewhereStopsNobodyWhenItsSecretIsPointedBack(t *testing.T) {
	e := setup(t)
	old := e.tenantDatabase()
	e.workThrough(old.URL())
	run := e.awaitStart("pod/work")
	e.enqueue(newJob("next", orders))
	e.repointWhileDown(e.tenantDatabase().URL())
	next := e.handOver(run, 0)

	e.repoint("credentials", old.URL())
	e.awaitLedger(old, "job/next")
	e.awaitQueue(orders, "job/next")
	e.wantRunning(next)
	e.awaitHolding(next, v1alpha1.ReasonReasserted)
}

func TestAClusterCanFollowARenameThatWasMadeDuringAMoveThatWasCalledOff(t *testing.T) {
	east, west := setupTwo(t)
	old := finishSharing(east, west)
	west.repoint("credentials", west.tenantDatabase().URL())
	west.patch(newLock(orders), rename)
	east.awaitChange(orders, "cluster west has moved DBLock")
	west.create(newJob("away", orders))
	west.exit(west.awaitStart("job/away"), 0)

	west.repoint("credentials", old.URL())
	east.awaitChange(orders, "cluster west has given DBLock")
	east.patch(newLock(orders), rename)
	east.create(newJob("last", orders))
	east.awaitStart("job/last")
}

func TestASecretThatIsPointedBackLeavesNoHoldBehind(t *testing.T) {
	e := setup(t)
	home, away := e.tenantDatabase(), e.tenantDatabase()
	e.workThrough(home.URL())
	run := e.awaitStart("pod/work")
	e.repoint("credentials", away.URL())
	e.awaitLedger(away, "pod/work")
	back := time.Now()
	e.repoint("credentials", home.URL())
	e.awaitSQL(home, "SELECT EXISTS (SELECT FROM dblock.members JOIN pg_stat_activity USING (pid) WHERE backend_start > $1)", back)
	e.exit(run, 0)
	e.awaitLedger(home)
	e.awaitLedger(away)
}

func TestAMoveBackAfterACutoverWaitsForTheOtherCluster(t *testing.T) {
	t.Parallel()
	// Each of these stops the old database's writes, and leaves its sessions connected.
	for name, stopWrites := range map[string]func(*env, *pgtest.Server, pgtest.Database) (undo func()){
		"ReadOnly": func(e *env, server *pgtest.Server, _ pgtest.Database) func() {
			e.setReadOnly(server, "on")
			return func() { e.setReadOnly(server, "off") }
		},
		"Revoked": func(e *env, server *pgtest.Server, db pgtest.Database) func() {
			e.exec(server.Superuser(db.Name), "REVOKE USAGE ON SCHEMA dblock FROM PUBLIC, "+db.User)
			return func() { e.exec(server.Superuser(db.Name), "GRANT USAGE ON SCHEMA dblock TO PUBLIC, "+db.User) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			east, west := setupTwo(t)
			server := pgtest.ForTest(t, pgtest.Options{})
			old, moved := server.Database(t), east.tenantDatabase()
			for _, e := range []*env{east, west} {
				e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"))
				e.awaitBound(orders)
			}
			// Its hold keeps west's session on the old database.
			west.create(withSecret(newLock("other"), "credentials"), newPod("long", "other"))
			west.awaitStart("pod/long")
			undo := stopWrites(east, server, old)
			for _, e := range []*env{east, west} {
				e.awaitStatus(orders, "a refusal", func(s v1alpha1.DBLockStatus) bool {
					return meta.IsStatusConditionFalse(s.Conditions, v1alpha1.ConditionReady)
				})
				e.repoint("credentials", moved.URL())
			}
			west.create(newJob("first", orders))
			west.awaitStart("job/first")
			east.enqueue(newJob("next", orders))

			undo()
			east.repointWhileDown(old.URL())
			east.wantChangeToWaitFor(orders, "cluster west", "next")
		})
	}
}

func TestAHolderWhoseMoveWasCalledOffHasNotMoved(t *testing.T) {
	east, west := setupTwo(t)
	old, _ := shareThroughSecrets(east, west)
	moved := east.tenantDatabase()
	west.repoint("credentials", moved.URL())
	west.awaitLedger(moved, "job/first")
	west.repoint("credentials", old.URL())
	west.awaitSQL(moved, "SELECT origin IS NULL FROM dblock.members")

	east.repoint("credentials", moved.URL())
	east.wantChangeToWaitFor(orders, west.seenFromAfar("job/first"), "next")
}
