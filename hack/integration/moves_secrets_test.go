package integration

import (
	"strings"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

func TestTwoSecretsThatAreRepointedTogetherStillExcludeEachOther(t *testing.T) {
	e := setup(t)
	old, moved := e.tenantDatabase(), e.tenantDatabase()
	use := func(name string) {
		e.create(newSecret(name, keys{"uri": old.URL()}), withSecret(newLock(name, orders), name))
	}
	use("backup")
	e.create(newJob("first", "backup"))
	run := e.awaitStart("job/first")
	use("migrate")
	e.enqueue(newJob("next", "migrate"))

	// The waiter's Secret is followed long before the holder's.
	e.repoint("migrate", moved.URL())
	e.wantChangeToWaitFor("migrate", "job/first", "next")
	e.repoint("backup", moved.URL())
	e.awaitLedger(moved, "job/first", "job/next")
	e.handOver(run, 0)
}

func TestAHolderOnALedgerThatIsOutOfReachIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*env){
		"Deleted":    func(e *env) { e.delete(newSecret("backup", nil)) },
		"NotUpAsYet": func(e *env) { e.repoint("backup", e.nowhere()) },
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			old := e.tenantDatabase()
			for _, name := range []string{"backup", "migrate"} {
				e.create(newSecret(name, keys{"uri": old.URL()}), withSecret(newLock(name, orders), name))
			}
			e.create(newJob("first", "backup"))
			run := e.awaitStart("job/first")
			e.enqueue(newJob("next", "migrate"))

			e.must(e.controller.Kill())
			spoil(e)
			e.repoint("migrate", e.tenantDatabase().URL())
			e.must(e.controller.Start())
			e.wantChangeToWaitFor("migrate", "job/first", "next")
			e.handOver(run, 0)
		})
	}
}

func TestRequestsWhoseSecretsAreRepointedTogetherStillExcludeEachOther(t *testing.T) {
	e := setup(t)
	old, moved := e.tenantDatabase(), e.tenantDatabase()
	use := func(name string) {
		e.create(newSecret(name, keys{"uri": old.URL()}), withSecret(newRequest(name, orders), name))
	}
	use("first")
	e.awaitPhase("first", v1alpha1.PhaseAcquired)
	use("next")
	e.awaitWaiting("next")

	e.repoint("first", moved.URL())
	e.repoint("next", moved.URL())
	e.awaitNotReady("next", v1alpha1.ReasonLockChanged)
	e.awaitLedger(moved, "first", "next")
	e.wantPhase("next", v1alpha1.PhaseWaiting)
	e.delete(newRequest("first"))
	e.awaitPhase("next", v1alpha1.PhaseAcquired)
}

func TestALockWhoseSecretLagsWaitsForOneOfItsClusterThatHasMovedTheirMutex(t *testing.T) {
	t.Parallel()
	for name, cure := range map[string]func(e *env, old, moved pgtest.Database){
		"UntilItFollows":      func(e *env, _, moved pgtest.Database) { e.repoint("backup", moved.URL()) },
		"UntilThatOneIsBack":  func(e *env, old, _ pgtest.Database) { e.repoint("migrate", old.URL()) },
		"UntilItIsOverridden": func(e *env, _, _ pgtest.Database) { e.override("backup") },
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			old, moved := e.tenantDatabase(), e.tenantDatabase()
			for _, lock := range []string{"backup", "migrate"} {
				e.create(newSecret(lock, keys{"uri": old.URL()}), withSecret(newLock(lock, orders), lock))
				e.awaitStatus(lock, "a binding", func(s v1alpha1.DBLockStatus) bool { return s.Binding != nil })
			}
			e.repoint("migrate", moved.URL())
			e.awaitStatus("migrate", "a binding on the new database", func(s v1alpha1.DBLockStatus) bool { return strings.HasSuffix(s.Binding.Database, moved.Name) })
			e.create(newJob("first", "migrate"))
			run := e.awaitStart("job/first")
			e.create(newJob("next", "backup"))
			e.wantChangeToWaitFor("backup", "has moved DBLock", "next")
			e.exit(run, 0)
			cure(e, old, moved)
			e.awaitStart("job/next")
		})
	}
}
