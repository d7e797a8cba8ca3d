package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/hack/testenv/programs"
	"dblock.dev/dblock/hack/testenv/relay"
)

func (e *env) setReadOnly(server *pgtest.Server, value string) {
	e.Helper()
	e.exec(server.Superuser("postgres"), "ALTER SYSTEM SET default_transaction_read_only = "+value)
	e.exec(server.Superuser("postgres"), "SELECT pg_reload_conf()")
}

func TestADatabaseThatTurnsReadOnlySaysSo(t *testing.T) {
	t.Parallel()
	server := pgtest.ForTest(t, pgtest.Options{})
	e := newEnv(t)
	e.db = server.Database(t)
	e.startController(e.controllerOptions())
	e.create(newLock(orders))
	e.awaitQueue(orders, "")

	e.setReadOnly(server, "on")
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonDatabaseRefused), "read-only")
	e.startPlugin("doctor").wantExit(1, "read-only")
	e.create(newPod("work", orders))
	e.wantBlocked(v1alpha1.ReasonDatabaseRefused)
	e.setReadOnly(server, "off")
	e.awaitStart("pod/work")
	e.awaitQueue(orders, "pod/work")
}

func TestAnErrorThatRepeatsReachesWhatItHoldsUp(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newJob("first", orders))
	e.exec(e.db, `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN RAISE E'no space\nleft' USING errcode = 'disk_full'; END $$;
		CREATE TRIGGER refuse BEFORE INSERT OR DELETE ON dblock.claims EXECUTE FUNCTION refuse()`)
	e.exit(run, 0)
	e.create(newPod("work", orders))
	e.wantMention(e.wantBlocked(v1alpha1.ReasonDatabaseRefused), `no space\nleft`)
	e.awaitNote(e.db, `no space\nleft`)
	e.awaitEvent("first", v1alpha1.ReasonRepeatedError)

	e.exec(e.db, "DROP TRIGGER refuse ON dblock.claims")
	e.awaitStart("job/next")
	e.awaitQueue(orders, "job/next", "pod/work")
}

// This is the recipe of docs/recipes.md, whose key is for a database called app.
func TestGolangMigrateWaitsForAHolderAndWhyNamesTheirDeadlock(t *testing.T) {
	e := setup(t)
	migrate, err := programs.Migrate()
	e.must(err)
	server := pgtest.ForTest(t, pgtest.Options{})
	db := server.Database(t)
	// Its driver refuses the single iteration that this server hashes passwords with.
	e.exec(db, fmt.Sprintf("SET scram_iterations = 4096; ALTER ROLE %s PASSWORD '%s'", db.User, db.Password))
	e.exec(server.Superuser("postgres"), fmt.Sprintf("ALTER DATABASE %s RENAME TO app", db.Name))
	db.Name = "app"
	e.exec(db, "CREATE TABLE invoices (id int)")
	e.create(newSecret("credentials", keys{"uri": db.URL()}),
		withSecret(lockOn(orders, v1alpha1.Mutex{Name: "migrations", Key: "1726534663"}), "credentials"), newJob("first", orders))
	run := e.awaitStart("job/first")

	dir := t.TempDir()
	e.must(os.WriteFile(filepath.Join(dir, "1_first.up.sql"), []byte("CREATE TABLE migrated ()"), 0o600))
	up := func(ctx context.Context) ([]byte, error) {
		return exec.CommandContext(ctx, migrate, "-path", dir, "-database", db.URL(), "up").CombinedOutput()
	}
	cancelled := e.background(func(ctx context.Context) error {
		if out, _ := up(ctx); !strings.Contains(string(out), "canceling statement") {
			return fmt.Errorf("migrate did not wait until it was cancelled: %s", out)
		}
		return nil
	})
	const waiting = "FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND objid = 1726534663"
	e.awaitSQL(db, "SELECT count(*) = 1 "+waiting)
	pid := queryOne[int](e, db, "SELECT pid "+waiting)
	e.awaitRemark(orders, fmt.Sprintf("wait for its advisory lock: pid %d", pid))

	work := db.Connect(t)
	indexed := e.background(func(ctx context.Context) error {
		_, err := work.Exec(ctx, "CREATE INDEX CONCURRENTLY ON invoices (id)")
		return err
	})
	cure := fmt.Sprintf("select pg_cancel_backend(%d)", pid)
	e.awaitRemark(orders, cure)
	e.startPlugin("why", "job/first").wantExit(0, fmt.Sprintf("pid %d waits in turn", work.PgConn().PID()), "deadlock", cure)
	e.exec(db, cure)
	cancelled()
	indexed()

	migrated := e.background(func(ctx context.Context) error {
		_, err := up(ctx)
		return err
	})
	e.awaitSQL(db, "SELECT count(*) = 1 "+waiting)
	if queryOne[bool](e, db, "SELECT to_regclass('migrated') IS NOT NULL") {
		t.Error("the migration ran beside the holder")
	}
	e.exit(run, 0)
	migrated()
	e.awaitSQL(db, "SELECT to_regclass('migrated') IS NOT NULL")
}

func TestTheTaintIsNotOfferedForAHealthyNode(t *testing.T) {
	e := setup(t)
	job := newJob("first", orders, lingering)
	e.holdOrders(job)
	e.delete(job)
	if status := toJSON(e.awaitRemark(orders, "is terminating")); strings.Contains(status, "taint") {
		t.Errorf("status offers the taint: %s", status)
	}
}

func TestTheControllerWaitsForAnAPIServerThatIsDownAtItsStart(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	options := e.controllerOptions()
	options.Link = e.newLink()
	stall := options.Link.Stall(relay.Request)
	e.startController(options)
	e.create(newLock(orders), newJob("first", orders, brief))
	e.wantNoStart("job/first")
	e.wantMention(e.controller.Log(), "Waiting for the API server")
	stall.End()
	e.awaitJob("first", batchv1.JobComplete)
}
