package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

// copyAsTemplate makes a copy of a database, whose tables have the same oids. It ends the original's sessions.
func (e *env) copyAsTemplate(from pgtest.Database, name string) pgtest.Database {
	e.Helper()
	admin := postgres.Superuser("postgres")
	e.exec(admin, fmt.Sprintf("ALTER DATABASE %s ALLOW_CONNECTIONS false", from.Name))
	e.exec(admin, fmt.Sprintf("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '%s'", from.Name))
	e.exec(admin, fmt.Sprintf("CREATE DATABASE %s TEMPLATE %s OWNER %s", name, from.Name, from.User))
	e.exec(admin, fmt.Sprintf("ALTER DATABASE %s ALLOW_CONNECTIONS true", from.Name))
	from.Name = name
	return from
}

func TestAMoveToACopyFromATemplateWaitsForTheHolder(t *testing.T) {
	east, west := setupTwo(t)
	old := east.tenantDatabase()
	for _, e := range []*env{east, west} {
		e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"))
		e.awaitBound(orders)
	}
	moved := east.copyAsTemplate(old, old.Name+"_copy")
	west.create(newJob("first", orders))
	run := west.awaitStart("job/first")
	east.enqueue(newJob("next", orders))
	east.repoint("credentials", moved.URL())
	east.wantChangeToWaitFor(orders, west.seenFromAfar("job/first"), "next")
	west.exit(run, 0)
	west.repoint("credentials", moved.URL())
	east.awaitStart("job/next")
}

func TestACopyFromATemplateOrFromDataAloneIsALoss(t *testing.T) {
	t.Parallel()
	for name, backUp := range map[string]func(*env) (restore func()){
		"Template": func(e *env) func() {
			backup := e.copyAsTemplate(e.db, e.db.Name+"_copy")
			return func() {
				e.exec(postgres.Superuser("postgres"), fmt.Sprintf("DROP DATABASE %s WITH (FORCE)", e.db.Name))
				e.copyAsTemplate(backup, e.db.Name)
			}
		},
		"DataAlone": func(e *env) func() {
			dump := filepath.Join(e.TempDir(), "dump.sql")
			e.tool("pg_dump", "--data-only", "--file="+dump, e.db.URL())
			tables := queryOne[[]string](e, e.db, "SELECT array_agg('dblock.' || tablename) FROM pg_tables WHERE schemaname = 'dblock'")
			return func() {
				e.tool("psql", "-1", "-v", "ON_ERROR_STOP=1", "-c", "TRUNCATE "+strings.Join(tables, ", "), "-f", dump, e.db.URL())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			east, west := setupTwo(t)
			for _, e := range []*env{east, west} {
				e.create(newLock(orders))
				e.awaitBound(orders)
			}
			restore := backUp(east)
			west.create(newJob("holder", orders))
			run := west.awaitStart("job/holder")
			east.enqueue(newJob("next", orders))
			west.must(west.controller.Kill())

			restore()
			east.awaitNotReady(orders, v1alpha1.ReasonRecovering)
			east.wantNoStart("job/next")
			wantHoldPutBack(east, west, run)
		})
	}
}

func TestVacuumFullIsNoLoss(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newJob("holder", orders))
	e.exec(e.db, "VACUUM (FULL, FREEZE)")
	e.handOver(run, 0)
	e.awaitSQL(e.db, "SELECT recovered_at IS NULL FROM dblock.ledger")
}

func TestAMoveToACopyWaitsForAHolderWhoseRowItHas(t *testing.T) {
	east, west := setupTwo(t)
	old, run := shareThroughSecrets(east, west)
	moved := east.copyAsTemplate(old, old.Name+"_copy")
	east.awaitSQL(old, "SELECT count(*) = 2 FROM dblock.members JOIN pg_stat_activity USING (pid)")
	east.repoint("credentials", moved.URL())
	east.awaitSQL(moved, "SELECT bool_or(settled) AND NOT bool_and(settled) FROM dblock.members")
	// This ends the copy's recovery, as 30 seconds would.
	east.exec(moved, "UPDATE dblock.members SET settled = true")
	east.wantChangeToWaitFor(orders, west.seenFromAfar("job/first"), "next")

	west.repoint("credentials", moved.URL())
	east.awaitMoveTo(moved)
	east.wantNoStart("job/next")
	west.exit(run, 0)
	east.awaitStart("job/next")
}

func TestALogicalReplicaOfTheLedgerIsRefused(t *testing.T) {
	t.Parallel()
	server, e := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"wal_level": "logical"}}), newEnv(t)
	e.startController(e.controllerOptions())
	old, replica := server.Database(t), server.Database(t)
	e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"))
	e.awaitBound(orders)
	tables := filepath.Join(t.TempDir(), "dump")
	e.tool("pg_dump", "--schema-only", "--format=custom", "--file="+tables, old.URL())
	e.tool("pg_restore", "--no-owner", "--no-privileges", "--dbname="+replica.URL(), tables)
	publisher, subscriber := server.Superuser(old.Name), server.Superuser(replica.Name)
	e.exec(publisher, "CREATE PUBLICATION everything FOR ALL TABLES")
	// On one server, a subscription that made its own slot would wait for itself.
	e.exec(publisher, "SELECT pg_create_logical_replication_slot('cutover', 'pgoutput')")
	e.exec(subscriber, fmt.Sprintf("CREATE SUBSCRIPTION cutover CONNECTION '%s' PUBLICATION everything WITH (create_slot = false)", publisher.URL()))
	e.awaitSQL(subscriber, "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel")

	e.repoint("credentials", replica.URL())
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonStandby), "disable the subscription")
	e.exec(subscriber, "DROP SUBSCRIPTION cutover")
	e.create(newJob("next", orders))
	e.awaitStart("job/next")
}

func TestALedgerThatWasEmptiedSaysSo(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.awaitBound(orders)
	e.exec(e.db, "TRUNCATE dblock.ledger")
	e.restartController()
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonLedgerMissing), "drop schema dblock cascade")
}
