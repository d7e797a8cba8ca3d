package integration

import (
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/internal/timing"
)

// shareGlobally has a Job of a hold a Global mutex, and job/next of b wait for it. Given
// a URL, each namespace reaches that through its Secret credentials.
func shareGlobally(a, b *env, url string) kubetest.Run {
	a.Helper()
	for _, e := range []*env{a, b} {
		if url == "" {
			e.create(global(newLock(orders, orders)))
		} else {
			e.create(newSecret("credentials", keys{"uri": url}), withSecret(global(newLock(orders, orders)), "credentials"))
		}
	}
	a.create(newJob("first", orders))
	run := a.awaitStart("job/first")
	b.enqueue(newJob("next", orders))
	return run
}

// wantNewcomerKeptOut tries a claim that has no earlier row to show whom it must wait for.
func (e *env) wantNewcomerKeptOut() {
	e.Helper()
	e.create(newPod("newcomer", orders, annotated(v1alpha1.AnnotationPriority, "1")))
	e.awaitPodReason("newcomer", v1alpha1.ReasonLockChanged)
	e.awaitChange(orders, "job/first (namespace")
	e.wantNoStartFor(timing.Rebind+2*grace, "job/next", "pod/newcomer")
	e.delete(newPod("newcomer", ""))
}

func TestLocksOfTwoNamespacesThatGetANewKeyStillExcludeEachOther(t *testing.T) {
	a, b := setupTenants(t, "--global-namespaces=*")
	run := shareGlobally(a, b, "")
	const rekey = `{"spec": {"mutexes": [{"name": "orders", "key": "42"}]}}`
	b.patch(newLock(orders), rekey)
	b.wantNoStart("job/next")
	a.patch(newLock(orders), rekey)
	b.wantNewcomerKeptOut()
	a.restartController()
	b.wantNoStart("job/next")
	a.exit(run, 0)
	b.awaitStart("job/next")
}

func TestSecretsOfTwoNamespacesThatAreRepointedTogetherStillExcludeEachOther(t *testing.T) {
	a, b := setupTenants(t)
	run := shareGlobally(a, b, a.tenantDatabase().URL())
	moved := a.tenantDatabase()
	// This keeps the holder's session from following for as long as the test needs.
	a.repoint("credentials", a.nowhere())
	b.repoint("credentials", moved.URL())
	b.awaitPodReason(b.awaitPods("next", 1)[0].Name, v1alpha1.ReasonLockChanged)
	b.wantNewcomerKeptOut()
	a.repoint("credentials", moved.URL())
	a.awaitLedger(moved, "job/first", "job/next")
	b.wantNoStart("job/next")
	a.exit(run, 0)
	b.awaitStart("job/next")
}

func TestAMoveWaitsForAnotherNamespacesHolderThatHasMovedBefore(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(holders *env){
		"ItsSecretStays":     func(*env) {},
		"ItsSecretIsDeleted": func(e *env) { e.delete(newSecret("credentials", nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := setupTenants(t)
			run := shareGlobally(a, b, a.tenantDatabase().URL())
			second := a.tenantDatabase()
			for _, e := range []*env{a, b} {
				e.repoint("credentials", second.URL())
			}
			a.awaitMoveTo(second)
			b.awaitMoveTo(second)
			a.must(a.controller.Kill())
			meanwhile(a)
			b.repoint("credentials", a.tenantDatabase().URL())
			a.must(a.controller.Start())
			b.wantChangeToWaitFor(orders, "job/first (namespace", "next")
			a.exit(run, 0)
			b.awaitStart("job/next")
		})
	}
}

func TestAnEditReachesNoKeyThatItsNamespaceMayNotLock(t *testing.T) {
	t.Parallel()
	a, b := newEnv(t), newEnv(t)
	opts := a.controllerOptions("--global-namespaces=" + b.namespace)
	opts.Namespaces = append(opts.Namespaces, b.namespace)
	a.startController(opts)
	a.create(newLock(orders), newJob("first", orders))
	a.awaitStart("job/first")
	a.patch(newLock(orders), `{"spec": {"mutexes": [{"name": "orders", "key": "42"}]}}`)
	a.awaitNotReady(orders, v1alpha1.ReasonScopeForbidden)
	b.create(lockOn(orders, v1alpha1.Mutex{Name: orders, Key: "42"}), newJob("next", orders))
	b.awaitStart("job/next")
}

func TestAnotherNamespacesHoldOnAnotherDatabaseHoldsNobodyUp(t *testing.T) {
	a, b := setupTenants(t)
	for _, e := range []*env{a, b} {
		e.create(newSecret("credentials", keys{"uri": e.tenantDatabase().URL()}), withSecret(global(newLock(orders, orders)), "credentials"))
	}
	a.create(newJob("first", orders))
	a.awaitStart("job/first")
	a.delete(newSecret("credentials", nil))
	a.restartController()
	b.create(newJob("next", orders))
	b.awaitStart("job/next")
}

func TestANewKeyAndThenARepointLetNoOtherNamespaceIn(t *testing.T) {
	a, b := setupTenants(t)
	run := shareGlobally(a, b, a.tenantDatabase().URL())
	b.delete(newJob("next", ""))
	b.awaitCounts(orders, 1, 0)
	for _, e := range []*env{a, b} {
		e.patch(newLock(orders), `{"spec": {"mutexes": [{"name": "orders", "key": "42"}]}}`)
	}
	moved := a.tenantDatabase()
	a.repoint("credentials", a.nowhere())
	b.repoint("credentials", moved.URL())
	b.awaitSQL(moved, "SELECT to_regclass('dblock.locks') IS NOT NULL")
	b.wantNewcomerKeptOut()
	a.exit(run, 0)
	b.create(newJob("last", orders))
	b.awaitStart("job/last")
}

func TestALockThatComesToTheSharedDatabaseClosesNoKeyThatItMayNotLock(t *testing.T) {
	e := setup(t)
	lock := withSecret(lockOn(orders, v1alpha1.Mutex{Name: orders, Key: "42"}), "credentials")
	e.create(newSecret("credentials", keys{"uri": e.tenantDatabase().URL()}), lock)
	e.awaitBound(orders)
	e.delete(newLock(orders))
	e.create(newLock(orders, "renamed"), newJob("next", orders))
	e.awaitStart("job/next")
	if closed := queryOne[int](e, e.db, "SELECT count(*) FROM dblock.moves WHERE key = '42'"); closed > 0 {
		t.Error("the key 42 was closed on the controller's own database")
	}
}

func TestANewLockWaitsForTheHolderOfAGlobalMutexThatIsRenamedInAnotherNamespace(t *testing.T) {
	a, b := setupTenants(t, "--global-namespaces=*")
	a.create(global(newLock(orders, orders)), newJob("first", orders))
	run := a.awaitStart("job/first")
	b.create(newJob("next", orders), global(newLock(orders, "renamed")))
	a.patch(newLock(orders), `{"spec": {"mutexes": [{"name": "renamed", "scope": "Global"}]}}`)
	b.awaitChange(orders, "job/first")
	a.delete(newLock(orders))
	b.wantChangeToWaitFor(orders, "job/first", "next")
	a.exit(run, 0)
	b.awaitStart("job/next")
}
