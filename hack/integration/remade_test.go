package integration

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestANewLockWaitsForAnotherClustersHolderOfOneThatIsMadeAgainInTheSameApply(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock("migrate"))
	west.create(newLock("migrate"), newJob("first", "migrate"))
	run := west.awaitStart("job/first")
	east.awaitStatus("migrate", "a peer", func(s v1alpha1.DBLockStatus) bool { return s.Binding != nil && len(s.Binding.Peers) == 1 })
	east.delete(newLock("migrate"))
	east.create(newJob("next", "backup"))
	east.awaitPods("next", 1)
	east.create(newLock("backup", "renamed"))
	east.create(newLock("migrate", "renamed"))
	east.wantChangeToWaitFor("backup", west.seenFromAfar("job/first"), "next")
	west.exit(run, 0)
	east.awaitStart("job/next")
}

func TestLocksThatAreMadeAgainWithOtherKeysDuringARestartStillExcludeEachOther(t *testing.T) {
	e := setup(t)
	e.create(newLock("backup", orders), newLock("migrate", orders), newJob("first", "migrate"))
	run := e.awaitStart("job/first")
	e.enqueue(newJob("next", "backup"))
	e.must(e.controller.Kill())
	for _, lock := range []string{"backup", "migrate"} {
		e.delete(newLock(lock))
		e.create(newLock(lock, "renamed"))
	}
	e.must(e.controller.Start())
	e.wantChangeToWaitFor("backup", "job/first", "next")
	e.handOver(run, 0)
}

func TestLocksThatAreMadeAgainDuringARestartWaitForARunThatIsBetweenSteps(t *testing.T) {
	e := setup(t)
	f := e.installFlows()
	e.create(newLock(orders), newLock("backup", orders))
	f.runStep(f.start("v1", "deploy"), "first")
	e.awaitHoldersNote(orders, "between steps")
	e.must(e.controller.Kill())
	for _, lock := range []string{"backup", orders} {
		e.delete(newLock(lock))
		e.create(newLock(lock, "renamed"))
	}
	e.create(newJob("next", "backup"))
	e.must(e.controller.Start())
	e.wantChangeToWaitFor("backup", "flow/deploy", "next")
	e.must(f.at("v1").Delete(e.Context(), "deploy", metav1.DeleteOptions{}))
	e.awaitStart("job/next")
}

func TestALockMadeAgainOnAnotherDatabaseWaitsForItsHolder(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newJob("first", orders))
	e.delete(newLock(orders))
	e.create(newSecret("credentials", keys{"uri": e.tenantDatabase().URL()}), withSecret(newLock(orders), "credentials"))
	e.wantChangeToWaitFor(orders, "job/first", "next")
	e.restartController()
	e.delete(newLock(orders))
	e.create(withSecret(newLock(orders), "credentials"))
	e.wantChangeToWaitFor(orders, "job/first", "next")
	e.handOver(run, 0)
	e.awaitLedger(e.db)
}

func TestLocksThatAreMadeAgainOnOtherSecretsStillExcludeEachOther(t *testing.T) {
	e := setup(t)
	e.create(newLock("backup", orders), newJob("first", "backup"))
	run := e.awaitStart("job/first")
	e.delete(newLock("backup"))
	moved := e.tenantDatabase()
	for _, name := range []string{"backup", "migrate"} {
		e.create(newSecret(name, keys{"uri": moved.URL()}), withSecret(newLock(name, orders), name))
	}
	e.awaitChange("backup", "job/first")
	e.create(newJob("next", "migrate"))
	e.wantChangeToWaitFor("backup", "job/first", "next")
	e.handOver(run, 0)
}

func TestALockMadeAgainOnAnotherDatabaseWaitsForAnotherCluster(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders))
	west.create(newLock(orders), newJob("first", orders))
	run := west.awaitStart("job/first")
	east.enqueue(newJob("next", orders))
	east.delete(newLock(orders))
	east.create(newSecret("credentials", keys{"uri": east.tenantDatabase().URL()}), withSecret(newLock(orders), "credentials"))
	east.wantChangeToWaitFor(orders, west.seenFromAfar("job/first"), "next")
	west.exit(run, 0)
	east.awaitStart("job/next")
}

func TestARunKeepsItsTurnBetweenStepsWhenItsLockIsMadeAgainElsewhere(t *testing.T) {
	e := setup(t)
	f := e.installFlows()
	e.create(newLock(orders))
	owner := f.start("v1", "deploy")
	token := f.runStep(owner, "first")
	e.awaitHoldersNote(orders, "between steps")
	e.enqueue(newJob("next", orders))

	e.delete(newLock(orders))
	e.create(newSecret("credentials", keys{"uri": e.tenantDatabase().URL()}), withSecret(newLock(orders), "credentials"))
	e.wantChangeToWaitFor(orders, "flow/deploy", "next")
	if second := f.runStep(owner, "second"); second != token {
		t.Errorf("the second step has the token %d, after %d", second, token)
	}
	e.wantNoStart("job/next")
	e.must(f.at("v1").Delete(e.Context(), "deploy", metav1.DeleteOptions{}))
	e.awaitStart("job/next")
}

func TestALockThatIsMadeAgainAsItWasWaitsForNoHolder(t *testing.T) {
	e := setup(t)
	pool := func() *v1alpha1.DBLock { return lockOn(orders, v1alpha1.Mutex{Name: orders, Limit: 2}) }
	e.mayOverlap(orders)
	e.create(pool(), newJob("first", orders))
	e.awaitStart("job/first")
	e.delete(pool())
	e.create(pool(), newJob("second", orders))
	e.awaitStart("job/second")
}

func TestALockMadeAgainOnAnotherDatabaseWaitsForAHolderThatHasMovedBefore(t *testing.T) {
	e := setup(t)
	old, second := newSecret("old", keys{"uri": e.tenantDatabase().URL()}), e.tenantDatabase()
	e.create(old, withSecret(newLock(orders), "old"), newJob("first", orders))
	run := e.awaitStart("job/first")
	e.repoint("old", second.URL())
	e.awaitMoveTo(second)

	e.delete(newLock(orders))
	e.create(newSecret("new", keys{"uri": e.tenantDatabase().URL()}), withSecret(newLock(orders), "new"), newJob("next", orders))
	e.awaitChange(orders, "job/first")
	e.delete(old)
	e.restartController()
	e.wantChangeToWaitFor(orders, "job/first", "next")
	e.exit(run, 0)
	e.awaitStart("job/next")
}
