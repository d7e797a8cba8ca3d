package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/certs"
)

const ownSecret = "own"

// setupInstalled is setup with a controller as the chart runs it: it lives in the
// test's namespace, and finds its database in a Secret there, which has yet to be created.
func setupInstalled(t *testing.T, args ...string) *env {
	t.Parallel()
	e := newEnv(t)
	options := e.controllerOptions(append(args, "--database-secret="+ownSecret)...)
	options.DatabaseURL, options.LeaseNamespace = "", e.namespace
	e.startController(options)
	e.controller.MustNotLog(e.db.Password)
	return e
}

// awaitPlugin repeats a command until it says something, since the controller's own status follows a moment late.
func (e *env) awaitPlugin(mention string, args ...string) (last *invocation) {
	e.Helper()
	e.eventually(func() error {
		last = e.startPlugin(args...)
		if <-last.done; !strings.Contains(last.printed(), mention) {
			return fmt.Errorf("%q does not say %q:\n%s", args, mention, last.printed())
		}
		return nil
	})
	return last
}

func TestTheControllersOwnSecretRotatesWithNoGap(t *testing.T) {
	e := setupInstalled(t)
	e.create(newLock("early"))
	e.wantMention(e.awaitNotReady("early", v1alpha1.ReasonNoDatabase), "create the Secret own in namespace "+e.namespace)
	admin, early := postgres.Superuser(e.db.Name), e.db
	setPassword := func(password string) { e.exec(admin, fmt.Sprintf("ALTER ROLE %s PASSWORD '%s'", e.db.User, password)) }
	early.Password = "the-earlier-one"
	e.controller.MustNotLog(early.Password)
	setPassword(early.Password)
	e.create(newSecret(ownSecret, keys{"uri": verifiedURL(early) + "&schema=public&keepalives=1", "ca.crt": string(postgres.CA)}))
	run := e.holdOrders(newJob("first", orders))
	session := func() string { return queryOne[string](e, admin, "SELECT session::text FROM dblock.members") }
	before := session()

	e.repoint(ownSecret, verifiedURL(e.db))
	e.awaitNotReady(orders, v1alpha1.ReasonAuthenticationFailed)
	setPassword(e.db.Password)
	e.awaitQueue(orders, "job/first", "job/next")
	if after := session(); after != before {
		t.Errorf("the session changed from %s to %s", before, after)
	}

	// Only the new password can bring the controller back from this.
	e.exec(admin, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", e.db.User)
	e.handOver(run, 0)
}

func TestTheControllersOwnSecretMovesWithItsHolders(t *testing.T) {
	e := setupInstalled(t)
	e.create(newSecret(ownSecret, keys{"uri": e.db.URL()}))
	run := e.holdOrders(newJob("first", orders))

	moved := e.tenantDatabase()
	e.repoint(ownSecret, moved.URL())
	e.awaitLedger(moved, "job/first", "job/next")
	e.wantNoStart("job/next")
	e.handOver(run, 0)
	e.awaitLedger(e.db)
}

func TestTheControllersOwnSecretMayNameAFile(t *testing.T) {
	e := setupInstalled(t)
	path := filepath.Join(t.TempDir(), "ca.crt")
	e.create(newSecret(ownSecret, keys{"uri": verifiedURL(e.db) + "&sslrootcert=" + path}), newLock(orders))
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonSecretInvalid), "sslrootcert")
	other, err := certs.UnrelatedCA()
	e.must(err)
	e.must(os.WriteFile(path, other, 0o600))
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonDatabaseUnreachable), "certificate")
	e.must(os.WriteFile(path, postgres.CA, 0o600))
	e.awaitQueue(orders, "")
}

func TestARequiredDatabaseHoldsUpReadinessOnlyOnce(t *testing.T) {
	e := setupInstalled(t, "--require-database")
	ready := func() error { return e.controller.Ready(e.Context()) }
	data := separateKeys(e.db)
	data["password"] = `"` + e.db.Password + `"`
	e.create(newSecret(ownSecret, data))
	// There is no DBLock yet.
	e.awaitPlugin("the password has quotes round it", "doctor").wantExit(1, "problem  databases   the controller's own")
	e.consistently(func() error {
		if ready() == nil {
			return errors.New("the controller is ready, and has never reached its database")
		}
		return e.controller.Probe(e.Context())
	})

	e.repoint(ownSecret, e.db.URL())
	e.eventually(ready)
	e.awaitPlugin(e.db.Name+", is usable", "doctor")
	e.awaitPlugin("controller  dev, in namespace "+e.namespace, "version")

	admin := postgres.Superuser("postgres")
	e.exec(admin, fmt.Sprintf("ALTER ROLE %s NOLOGIN", e.db.User))
	e.exec(admin, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", e.db.User)
	e.awaitPlugin("refused the login", "doctor")
	e.consistently(func() error { return errors.Join(ready(), e.controller.Probe(e.Context())) })
}

func TestATenantCannotReachAProxyBesideTheController(t *testing.T) {
	// The test's server is on the controller's own host, as such a proxy is.
	e := setupInstalled(t, "--refuse-local-hosts")
	e.create(newSecret(ownSecret, keys{"uri": e.db.URL()}), newLock(orders))
	e.awaitQueue(orders, "")
	for name, host := range (keys{"address": e.db.Host, "name": "localhost", "mapped": "::ffff:" + e.db.Host}) {
		data := separateKeys(e.db)
		data["host"] = host
		e.requestThrough(name, data)
		e.wantMention(e.awaitNotReady(name, v1alpha1.ReasonSecretInvalid), "the controller's own pod")
	}
}
