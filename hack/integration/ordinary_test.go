package integration

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/bouncertest"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/pglock"
)

func TestABusyTransactionPoolerIsAlwaysRefusedAndGetsNoSetting(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.db = bouncertest.ForTest(t, e.db, bouncertest.Transaction, "default_pool_size = 3")
	// A client whose backend has our timeout divides by zero, which ends pgbench.
	e.pgbench("SELECT 1 / (current_setting('statement_timeout') = '0')::int", "--rate=600")
	link := e.newLink()
	link.Delay = 2500 * time.Microsecond
	far, err := link.TCP(address(e.db))
	e.must(err)
	db := e.db
	db.Host, db.Port, _ = net.SplitHostPort(far)
	// The controller would try this often in two minutes.
	for refused, late := 0, 0; refused < 120; {
		switch session, err := pglock.Connect(t.Context(), db.URL()); {
		case err == nil:
			session.Close()
			t.Fatal("the pooler passed for a server")
		case strings.Contains(err.Error(), pglock.ErrPooled.Error()):
			refused++
		case strings.Contains(err.Error(), context.DeadlineExceeded.Error()) && late < 20:
			// On a slow machine pgbench fills the pool, and a try can run out of time in its queue.
			late++
		default:
			t.Fatal(err)
		}
	}
}

func TestARoleWithFewConnectionsOutlastsChangesToItsSecret(t *testing.T) {
	e := setup(t)
	db := e.tenantDatabase()
	e.exec(postgres.Superuser("postgres"), fmt.Sprintf("ALTER ROLE %s CONNECTION LIMIT 2", db.User))
	e.workThrough(db.URL())
	run := e.awaitStart("pod/work")
	e.enqueue(newJob("next", orders))
	e.patch(newSecret("credentials", nil), `{"metadata": {"labels": {"team": "shop"}}, "stringData": {"note": "new"}}`)
	// The Secret is read every 4 seconds.
	e.wantNoStartFor(5*time.Second, "job/next")
	e.awaitQueue(orders, "pod/work", "job/next")
	e.handOver(run, 0)
}

func (e *env) databaseIn(encoding string) pgtest.Database {
	e.Helper()
	db := e.tenantDatabase()
	db.Name += "_encoded"
	e.exec(postgres.Superuser("postgres"), fmt.Sprintf("CREATE DATABASE %s OWNER %s ENCODING '%s' LOCALE 'C' TEMPLATE template0", db.Name, db.User, encoding))
	return db
}

func TestIDsWorkInADatabaseOfAnyEncodingOrSayWhyNot(t *testing.T) {
	t.Parallel()
	for encoding, id := range map[string]string{"EUC_JP": "東京", "WIN1252": "Ávila", "LATIN1": "müller", "SQL_ASCII": "東京"} {
		t.Run(encoding, func(t *testing.T) {
			e := setup(t)
			db := e.databaseIn(encoding)
			lock := withSecret(onceLock("{id}"), "credentials")
			lock.Spec.Mutexes = []v1alpha1.Mutex{{Name: "city-{id}"}}
			e.create(newSecret("credentials", keys{"uri": db.URL()}), lock, newPod("work", orders, withID(id)))
			run := e.awaitStart("pod/work")
			e.awaitRemark(orders, "city-"+id)
			conn := db.Connect(t)
			var name string
			var keyed bool
			_, err := conn.Exec(t.Context(), "SET client_encoding = 'UTF8'")
			e.must(err)
			e.must(conn.QueryRow(t.Context(), "SELECT mutex, key = dblock.key(namespace, mutex)::text FROM dblock.locks").Scan(&name, &keyed))
			if name != "city-"+id || !keyed {
				t.Errorf("dblock.locks has %q, whose dblock.key is right: %t", name, keyed)
			}
			e.exit(run, 0)
			e.create(newPod("again", orders, withID(id)))
			e.awaitPodReason("again", v1alpha1.ReasonAlreadyDone)
			if encoding != "SQL_ASCII" {
				e.create(newPod("foreign", orders, withID("🔒")))
				e.wantMention(e.awaitPodReason("foreign", v1alpha1.ReasonRepeatedError).Message, "encoding can't store")
				e.awaitQueue(orders, "")
			}
		})
	}
}

func TestAnIDReachesNoTerminalRaw(t *testing.T) {
	e := setup(t)
	const id = "x\nForged:  line\x1b[2J\u202e"
	request := requestOn("pipeline", orders)
	request.Annotations = keys{v1alpha1.AnnotationID: id}
	e.create(newLock(orders, "account-{id}"), newJob("first", orders, withID(id)))
	e.awaitStart("job/first")
	e.create(request)
	e.awaitWaiting("pipeline")
	e.awaitCounts(orders, 1, 1)
	for _, name := range []string{orders, "pipeline"} {
		status, err := e.kubectl("get", "dblock", name, "-o", "jsonpath={.status..name} {.status..mutexes[*]} {.status..message}")
		if e.must(err); strings.ContainsAny(status, "\n\x1b\u202e") || !strings.Contains(status, `x\nForged`) {
			t.Errorf("the status of dblock/%s: %q", name, status)
		}
	}
}

func TestTargetSessionAttrsPassesOverAReadOnlyHost(t *testing.T) {
	e := setup(t)
	db, old := e.tenantDatabase(), pgtest.ForTest(t, pgtest.Options{})
	admin := old.Superuser("postgres")
	e.exec(admin, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", db.User, db.Password))
	e.exec(admin, fmt.Sprintf("CREATE DATABASE %s OWNER %s", db.Name, db.User))
	e.exec(admin, fmt.Sprintf("ALTER DATABASE %s SET default_transaction_read_only = on", db.Name))
	e.workThrough(urlVia(db, address(admin)) + "&target_session_attrs=read-write")
	e.awaitStart("pod/work")
	e.awaitAdvisory(db, e.key(orders), held)
}
