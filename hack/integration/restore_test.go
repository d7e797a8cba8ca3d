package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/hack/testenv/programs"
)

// tool runs one of PostgreSQL's programs, which must report no error.
func (e *env) tool(name string, args ...string) {
	e.Helper()
	path, err := programs.Path(name)
	e.must(err)
	if out, err := exec.CommandContext(e.Context(), path, args...).CombinedOutput(); err != nil {
		e.Fatalf("%s: %v\n%s", name, err, out)
	}
}

// backUpUnderTheLock has job/backup dump the database, and finish.
func (e *env) backUpUnderTheLock(args ...string) (dump string) {
	e.Helper()
	e.exec(e.db, "CREATE TABLE invoices AS SELECT 1 AS id")
	e.create(newLock(orders), newJob("backup", orders))
	run := e.awaitStart("job/backup")
	dump = filepath.Join(e.TempDir(), "dump")
	e.tool("pg_dump", append(args, "--format=custom", "--file="+dump, e.db.URL())...)
	e.exit(run, 0)
	e.awaitQueue(orders, "")
	return dump
}

func (e *env) dropAndCreateDatabase() {
	e.Helper()
	admin := postgres.Superuser("postgres")
	e.exec(admin, fmt.Sprintf("DROP DATABASE %s WITH (FORCE)", e.db.Name))
	e.exec(admin, fmt.Sprintf("CREATE DATABASE %s OWNER %s", e.db.Name, e.db.User))
}

// wantHoldPutBack starts west's controller, and checks that east's job/next waits for west's job/holder to end.
func wantHoldPutBack(east, west *env, holder kubetest.Run) {
	east.Helper()
	west.must(west.controller.Start())
	east.awaitQueue(orders, west.seenFromAfar("job/holder"), "job/next")
	west.exit(holder, 0)
	east.awaitStart("job/next")
}

func TestARestoreUnderTheControllerHeals(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"InOneTransaction": {"--clean", "-1"}, "StepByStep": {"--clean"}} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			dump := e.backUpUnderTheLock()
			e.create(newJob("restore", orders))
			run := e.awaitStart("job/restore")
			e.enqueue(newJob("next", orders))
			e.tool("pg_restore", append(args, "--dbname="+e.db.URL(), dump)...)
			e.awaitHolding(run, v1alpha1.ReasonReasserted)
			e.awaitQueue(orders, "job/restore", "job/next")
			e.handOver(run, 0)
		})
	}
}

func TestARestoreIntoANewDatabaseMeetsNoLedger(t *testing.T) {
	e := setup(t)
	dump := e.backUpUnderTheLock()
	e.dropAndCreateDatabase()
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonLedgerMissing), "once a claim needs it")
	e.tool("pg_restore", "--section=pre-data", "--section=data", "--dbname="+e.db.URL(), dump)
	e.awaitRemark(orders, "only a part of the ledger")
	e.create(newJob("next", orders))
	e.wantNoStartFor(2*time.Second, "job/next")
	e.tool("pg_restore", "--section=post-data", "--dbname="+e.db.URL(), dump)
	e.awaitStart("job/next")
}

func TestADumpWithoutTheLedgerRestoresAndAClaimGetsANewOne(t *testing.T) {
	e := setup(t)
	dump := e.backUpUnderTheLock("--exclude-schema=dblock")
	e.create(newJob("restore", orders))
	run := e.awaitStart("job/restore")
	e.tool("pg_restore", "--clean", "-1", "--dbname="+e.db.URL(), dump)
	e.consistently(func() error { return e.fence(run.Token) })

	e.enqueue(newJob("next", orders))
	e.dropAndCreateDatabase()
	e.tool("pg_restore", "--dbname="+e.db.URL(), dump)
	e.awaitHolding(run, v1alpha1.ReasonReasserted)
	e.handOver(run, 0)
}

func TestASnapshotOfTheDiskIsALoss(t *testing.T) {
	east, west := newEnvs(t)
	server := pgtest.ForTest(t, pgtest.Options{})
	db := server.Database(t)
	for _, e := range []*env{east, west} {
		e.db = db
		e.startController(e.controllerOptions())
		e.create(newLock(orders))
		e.awaitQueue(orders, "")
	}
	goBack, err := server.Snapshot()
	east.must(err)
	west.create(newJob("holder", orders))
	run := west.awaitStart("job/holder")
	west.must(west.controller.Kill())
	east.must(goBack())

	east.create(newJob("next", orders))
	east.awaitNotReady(orders, v1alpha1.ReasonRecovering)
	east.wantNoStart("job/next")
	wantHoldPutBack(east, west, run)
}

func TestADatabaseThatIsRenamedBackIntoPlaceIsALoss(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders))
	west.create(newLock(orders))
	east.awaitBound(orders)
	west.awaitBound(orders)
	admin, live, aside := postgres.Superuser("postgres"), east.db.Name, east.db.Name+"_aside"
	restored, dump := east.tenantDatabase(), east.TempDir()+"/dump"
	east.exec(admin, fmt.Sprintf("ALTER DATABASE %s OWNER TO %s", restored.Name, east.db.User))
	restored.User, restored.Password = east.db.User, east.db.Password
	east.tool("pg_dump", "--format=custom", "--file="+dump, east.db.URL())
	east.tool("pg_restore", "--dbname="+restored.URL(), dump)
	swap := func(out, in string) {
		east.exec(admin, fmt.Sprintf("ALTER DATABASE %s ALLOW_CONNECTIONS false", live))
		east.exec(admin, fmt.Sprintf("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '%s'", live))
		east.exec(admin, fmt.Sprintf("ALTER DATABASE %[1]s RENAME TO %[2]s; ALTER DATABASE %[3]s RENAME TO %[1]s; ALTER DATABASE %[1]s ALLOW_CONNECTIONS true", live, out, in))
	}
	swap(aside, restored.Name)
	west.create(newJob("holder", orders))
	run := west.awaitStart("job/holder")
	east.enqueue(newJob("next", orders))

	west.must(west.controller.Kill())
	swap(restored.Name, aside)
	east.awaitNotReady(orders, v1alpha1.ReasonRecovering)
	east.wantNoStart("job/next")
	wantHoldPutBack(east, west, run)
}

func TestARestartWaitsForNoSecretThatHasGone(t *testing.T) {
	t.Parallel()
	server, e := pgtest.ForTest(t, pgtest.Options{}), newEnv(t)
	e.db = server.Database(t)
	e.startController(e.controllerOptions())
	gone := withSecret(newLock("gone"), "credentials")
	e.create(newSecret("credentials", keys{"uri": e.db.URL()}), gone, newLock(orders))
	e.awaitQueue("gone", "")
	e.must(e.controller.Kill())
	e.delete(gone)
	e.must(server.Stop())
	e.must(server.Start())
	e.must(e.controller.Start())
	e.awaitSQL(e.db, "SELECT count(*) = 2 AND bool_and(settled) AND bool_and(recovered_at IS NOT NULL) FROM dblock.members, dblock.ledger")
}

func TestTheManualsSQLRemovesAClusterThatIsGone(t *testing.T) {
	east, west := setupTwo(t)
	east.mayOverlap(orders)
	west.holdOrders(newJob("holder", orders))
	west.must(west.controller.Kill())
	east.create(newLock(orders))
	east.enqueue(newJob("work", orders))
	manual, err := os.ReadFile("../../docs/backup.md")
	east.must(err)
	_, script, _ := strings.Cut(string(manual), "```sql")
	script, _, _ = strings.Cut(script, "```")
	east.exec(east.db, strings.ReplaceAll(script, "'NAME'", "'west'"))
	east.awaitStart("job/work")
	east.awaitSQL(east.db, "SELECT count(*) = 1 FROM dblock.members")
}

func TestARestoreThatBringsBackAnIdleHoldStopsNoLaterHolder(t *testing.T) {
	t.Parallel()
	for name, stepWaits := range map[string]bool{"BetweenSteps": false, "WithAStepAtTheGate": true} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(newLock(orders))
			owner := e.createOwner(workflow, "deploy")
			e.step(owner, "first")
			first := e.awaitStart("pod/first")
			e.exit(first, 0)
			e.awaitHoldersNote(orders, "between steps")
			dump := filepath.Join(e.TempDir(), "dump")
			e.tool("pg_dump", "--format=custom", "--file="+dump, e.db.URL())
			e.exec(e.db, fmt.Sprintf("select dblock.force_release(%d)", first.Token))
			e.create(newJob("later", orders))
			later := e.awaitStart("job/later")

			e.must(e.controller.Kill())
			e.tool("pg_restore", "--clean", "-1", "--dbname="+e.db.URL(), dump)
			if stepWaits {
				e.step(owner, "second")
			}
			e.must(e.controller.Start())
			e.awaitHolding(later, v1alpha1.ReasonReasserted)
			e.awaitQueue(orders, "job/later")
			if !stepWaits {
				e.step(owner, "second")
			}
			e.awaitTurnedAway("second", corev1.PodFailed, v1alpha1.ReasonConflict)
			e.create(newJob("next", orders))
			e.handOver(later, 0)
		})
	}
}

// loseLedger drops the ledger while the controller is down, and has job/next come for orders meanwhile.
func (e *env) loseLedger() {
	e.Helper()
	e.must(e.controller.Kill())
	e.exec(e.db, "drop schema dblock cascade")
	e.create(newJob("next", orders))
	e.must(e.controller.Start())
}

func TestALostHoldIsPutBackForAReleasedRequestWhoseJobWasReplaced(t *testing.T) {
	e := setup(t)
	request, job := newRequest("work", orders), newJob("work", "", lingering)
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	e.create(newLock(orders), request, job)
	old := e.awaitStart("job/work")
	e.awaitPhase("work", v1alpha1.PhaseAcquired)
	namesake := e.replaceJob(job, old)
	e.awaitRemark(orders, "was replaced")

	e.loseLedger()
	e.awaitQueue(orders, "job/work", "job/next")
	e.handOver(namesake, 0)
}

func TestALostHoldIsPutBackForARequestWhoseJobIsBeingStopped(t *testing.T) {
	e := setup(t)
	request := withPolicy(newRequest("work", orders), v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop})
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	e.create(newLock(orders), newJob("work", "", lingering), request)
	run := e.awaitStart("job/work")
	e.awaitPhase("work", v1alpha1.PhaseAcquired)
	e.dropSessions(e.db)
	e.awaitNotReady("work", v1alpha1.ReasonSessionLost)
	e.awaitTerminating(run)

	e.loseLedger()
	e.awaitQueue(orders, "job/work", "job/next")
	e.handOver(run, 143)
}

func TestARestoreWaitsForAClusterThatIsNewerThanTheBackup(t *testing.T) {
	t.Parallel()
	for name, restarts := range map[string]bool{"Restarted": true, "Running": false} {
		t.Run(name, func(t *testing.T) {
			east, west := newEnvs(t)
			east.startController(east.controllerOptions())
			// The backup has as many members as there are at its restore.
			gone := withSecret(newLock("gone"), "credentials")
			east.create(newSecret("credentials", keys{"uri": east.db.URL()}), gone, newLock(orders))
			east.awaitBound(orders, "gone")
			restore := east.dumpDatabase()
			if restarts {
				restore = east.dumpForARestart()
			}
			east.delete(gone)
			east.restartController()
			east.exec(east.db, "DELETE FROM dblock.members WHERE reference <> 'default'")
			west.startController(west.controllerOptions())
			west.create(newLock(orders), newJob("holder", orders))
			run := west.awaitStart("job/holder")
			east.enqueue(newJob("next", orders))
			east.awaitQueue(orders, west.seenFromAfar("job/holder"), "job/next")

			west.must(west.controller.Kill())
			restore()
			east.awaitNotReady(orders, v1alpha1.ReasonRecovering)
			east.wantNoStart("job/next")
			// A second loss begins the recovery anew.
			east.dumpDatabase()()
			east.wantNoStartFor(5*time.Second, "job/next")
			wantHoldPutBack(east, west, run)
		})
	}
}

func TestARestartWaitsForNoClusterThatHasLeft(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders))
	east.awaitStatus(orders, "a peer", func(s v1alpha1.DBLockStatus) bool { return s.Binding != nil && len(s.Binding.Peers) == 1 })
	west.must(west.controller.Kill())
	east.exec(east.db, "DELETE FROM dblock.members WHERE cluster_name = 'west'")
	east.awaitStatus(orders, "an unlisted peer", func(s v1alpha1.DBLockStatus) bool { return s.Binding.Peers[0].Unlisted })
	east.dumpForARestart()()
	east.awaitSQL(east.db, "SELECT bool_and(settled AND recovered_at IS NOT NULL AND lost_members = '[]') FROM dblock.members, dblock.ledger")
}
