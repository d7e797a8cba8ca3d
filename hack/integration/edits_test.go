package integration

import (
	"errors"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/timing"
)

// wantChangeToWaitFor checks that a changed lock names what is in its way, and that a Job
// does not start for longer than the change would otherwise take.
func (e *env) wantChangeToWaitFor(lock, obstacle, job string) {
	e.Helper()
	e.awaitPodReason(e.awaitPods(job, 1)[0].Name, v1alpha1.ReasonLockChanged)
	e.awaitChange(lock, obstacle)
	e.wantNoStartFor(timing.Rebind+2*grace, "job/"+job)
}

// awaitChange returns the message of a lock that waits for a change, once that mentions some text.
func (e *env) awaitChange(lock, text string) string {
	e.Helper()
	status := e.awaitStatus(lock, "a change that waits for "+text, func(s v1alpha1.DBLockStatus) bool {
		ready := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionReady)
		return ready != nil && ready.Reason == v1alpha1.ReasonLockChanged && strings.Contains(ready.Message, text)
	})
	return meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).Message
}

// override types the command that a lock's status offers.
func (e *env) override(lock string) {
	e.Helper()
	const prefix = "run: kubectl "
	_, command, _ := strings.Cut(e.awaitChange(lock, prefix), prefix)
	_, err := e.kubectl(strings.Fields(command)...)
	e.must(err)
}

func (e *env) awaitBound(locks ...string) {
	e.Helper()
	for _, lock := range locks {
		e.awaitStatus(lock, "a binding", func(s v1alpha1.DBLockStatus) bool { return s.Binding != nil })
	}
}

const rename = `{"spec": {"mutexes": [{"name": "renamed"}]}}`

func TestAnEditOfALockLetsNoSecondHolderIn(t *testing.T) {
	t.Parallel()
	for name, mutexes := range map[string]string{
		"RawKey":           `[{"name": "orders", "key": "42"}]`,
		"Renamed":          `[{"name": "other"}]`,
		"RenamedAndShared": `[{"name": "other", "mode": "Shared"}]`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEnv(t)
			e.startController(e.controllerOptions("--global-namespaces=*"))
			run := e.holdOrders(newJob("first", orders))
			e.patch(newLock(orders), `{"spec": {"mutexes": `+mutexes+`}}`)
			e.wantChangeToWaitFor(orders, "job/first", "next")
			e.startPlugin("why", "job/next").wantExit(0, "other keys", "Held by: job/first")
			e.restartController()
			e.create(newPod("newcomer", orders, unscheduled))
			e.awaitPodReason("newcomer", v1alpha1.ReasonLockChanged)
			e.handOver(run, 0)
		})
	}
}

func TestTwoLocksThatAreEditedTogetherStillExcludeEachOther(t *testing.T) {
	e := setup(t)
	e.create(newLock("backup", orders), newLock("migrate", orders), newJob("first", "backup"))
	run := e.awaitStart("job/first")
	e.enqueue(newJob("next", "migrate"))
	// The waiter's lock goes first, so for a moment the two have nothing in common.
	e.patch(newLock("migrate"), rename)
	e.wantChangeToWaitFor("migrate", "job/first", "next")
	e.patch(newLock("backup"), rename)
	e.create(newPod("newcomer", "migrate", annotated(v1alpha1.AnnotationPriority, "1")))
	e.awaitPodReason("newcomer", v1alpha1.ReasonLockChanged)
	e.delete(newPod("newcomer", ""))
	e.handOver(run, 0)
}

func TestALockThatIsToShareAMutexKeepsItsOtherUsersOutUntilItsHolderEnds(t *testing.T) {
	e := setup(t)
	e.create(newLock("backup"), newLock("migrate", "renamed"), newJob("first", "backup"))
	run := e.awaitStart("job/first")
	e.patch(newLock("backup"), rename)
	e.awaitChange("backup", "job/first")
	e.create(newJob("next", "migrate"))
	e.wantChangeToWaitFor("backup", "job/first", "next")
	e.handOver(run, 0)
}

func TestALockCanBeSplitFromOneThatIsHeldForEver(t *testing.T) {
	e := setup(t)
	e.create(newLock("singleton", orders), newLock("migrate", orders), newJob("first", "singleton"))
	e.awaitStart("job/first")
	e.enqueue(newJob("next", "migrate"))
	e.patch(newLock("migrate"), rename)
	e.override("migrate")
	e.awaitStart("job/next")
	e.eventually(func() error {
		var lock v1alpha1.DBLock
		if e.must(e.get("migrate", &lock)); lock.Annotations[v1alpha1.AnnotationRebind] != "" {
			return errors.New("the override is still there, for the next change to use")
		}
		return nil
	})
}

func TestAnEditWaitsForNoReaderOfAMutexThatItKeepsOrOnlyShared(t *testing.T) {
	e := setup(t)
	schema, cache := v1alpha1.Mutex{Name: "schema", Mode: v1alpha1.ModeShared}, v1alpha1.Mutex{Name: "cache", Mode: v1alpha1.ModeShared}
	e.create(lockOn("readers", schema, cache), lockOn(orders, schema, cache), newJob("reader", "readers"))
	e.awaitStart("job/reader")
	e.awaitBound(orders)
	e.patch(newLock(orders), `{"spec": {"mutexes": [{"name": "schema", "mode": "Shared"}, {"name": "orders", "mode": "Shared"}]}}`)
	e.create(newJob("next", orders))
	e.awaitStart("job/next")
}

func TestAReaderThatIsRenamedToAWriterWaitsForTheOtherReaders(t *testing.T) {
	e := setup(t)
	schema := v1alpha1.Mutex{Name: "schema", Mode: v1alpha1.ModeShared}
	e.create(lockOn("readers", schema), lockOn(orders, schema), newJob("first", "readers"))
	run := e.awaitStart("job/first")
	e.awaitBound(orders)
	e.patch(newLock(orders), rename)
	e.create(newJob("next", orders))
	e.wantChangeToWaitFor(orders, "job/first", "next")
	e.handOver(run, 0)
}

func TestAnEditWaitsForTheHoldersThatAFailoverMayHaveLost(t *testing.T) {
	east, west, run := loseGrant(t)
	east.patch(newLock(orders), rename)
	east.wantNoStartFor(timing.Rebind+2*grace, "job/next")
	west.must(west.controller.Start())
	west.awaitHolding(run, v1alpha1.ReasonReasserted)
	east.awaitChange(orders, west.seenFromAfar("job/holder"))
	west.exit(run, 0)
	east.awaitStart("job/next")
}

func TestARenameInTwoClustersWaitsForTheHolderInEither(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders))
	west.create(newLock(orders), newJob("first", orders))
	run := west.awaitStart("job/first")
	east.enqueue(newJob("next", orders))
	east.patch(newLock(orders), rename)
	west.patch(newLock(orders), rename)
	east.wantChangeToWaitFor(orders, west.seenFromAfar("job/first"), "next")
	west.exit(run, 0)
	east.awaitStart("job/next")
}

func TestLocksThatShareAMutexWaitInTheClusterThatARenameHasYetToReach(t *testing.T) {
	east, west := setupTwo(t)
	for _, e := range []*env{east, west} {
		e.create(newLock("migrate", "schema-{id}"), newLock("backup", "schema-{id}"))
		e.awaitBound("migrate", "backup")
	}
	renameIn := func(e *env) {
		for _, lock := range []string{"migrate", "backup"} {
			e.patch(newLock(lock), `{"spec": {"mutexes": [{"name": "renamed-{id}"}]}}`)
		}
	}
	renameIn(east)
	east.create(newJob("first", "migrate", withID("a")))
	run := east.awaitStart("job/first")
	west.create(newJob("next", "backup", withID("a")))
	west.wantChangeToWaitFor("backup", "cluster east has given DBLock", "next")
	// Nor may it leave the old key for another than the one that east took.
	west.patch(newLock("backup"), `{"spec": {"mutexes": [{"name": "elsewhere-{id}"}]}}`)
	west.wantChangeToWaitFor("backup", "cluster east has given DBLock", "next")
	renameIn(west)
	west.awaitCounts("backup", 1, 1)
	east.exit(run, 0)
	west.awaitStart("job/next")
}

func TestALockWithAnIDWaitsForAHolderWhoseLockSpellsItsKeyOut(t *testing.T) {
	e := setup(t)
	e.create(newLock("tenant", "tenant-{id}"), newLock("vip", "tenant-7"), newJob("first", "vip"))
	run := e.awaitStart("job/first")
	e.enqueue(newJob("next", "tenant", withID("7")))
	e.awaitBound("tenant")
	e.patch(newLock("tenant"), `{"spec": {"mutexes": [{"name": "customer-{id}"}]}}`)
	e.patch(newLock("vip"), `{"spec": {"mutexes": [{"name": "customer-7"}]}}`)
	e.wantChangeToWaitFor("tenant", "job/first", "next")
	e.handOver(run, 0)
}

func TestTwoClustersCanBothSplitAMutexAmongItsLocks(t *testing.T) {
	east, west := setupTwo(t)
	for _, e := range []*env{east, west} {
		e.create(newLock("migrate", "schema"), newLock("backup", "schema"))
		e.awaitBound("migrate", "backup")
	}
	for _, e := range []*env{east, west} {
		for _, lock := range []string{"migrate", "backup"} {
			e.patch(newLock(lock), `{"spec": {"mutexes": [{"name": "`+lock+`"}]}}`)
		}
		for _, lock := range []string{"migrate", "backup"} {
			e.create(newJob(lock, lock))
			e.exit(e.awaitStart("job/"+lock), 0)
		}
	}
}

func TestASplitHoldsUpOnlyTheLockThatHasYetToGetIt(t *testing.T) {
	east, west := setupTwo(t)
	for _, e := range []*env{east, west} {
		e.create(newLock("migrate", "schema"), newLock("backup", "schema"))
		e.awaitBound("migrate", "backup")
	}
	east.patch(newLock("migrate"), rename)
	east.create(newJob("first", "migrate"))
	east.exit(east.awaitStart("job/first"), 0)
	west.create(newJob("other", "backup"), newJob("next", "migrate"))
	west.exit(west.awaitStart("job/other"), 0)
	west.wantChangeToWaitFor("migrate", "cluster east has given DBLock", "next")
	west.patch(newLock("migrate"), rename)
	west.awaitStart("job/next")
}

// In each case the locks exclude each other both before and after the commit.
func TestALockThatLagsRunsBesideNoLockOnItsNewKeys(t *testing.T) {
	t.Parallel()
	for name, mutexes := range map[string]string{
		"Renamed": `[{"name": "renamed"}]`,
		"Added":   `[{"name": "schema"}, {"name": "renamed"}]`,
	} {
		t.Run(name, func(t *testing.T) {
			east, west := setupTwo(t)
			for _, e := range []*env{east, west} {
				e.create(newLock("migrate", "schema"), newLock("backup", "schema"))
				e.awaitBound("migrate", "backup")
			}
			commit := func(e *env) {
				e.patch(newLock("migrate"), `{"spec": {"mutexes": `+mutexes+`}}`)
				e.create(newLock("nightly", "renamed"))
				e.delete(newLock("backup"))
			}
			commit(east)
			east.create(newJob("first", "nightly"))
			run := east.awaitStart("job/first")
			west.awaitChange("migrate", "cluster east has given DBLock")
			west.create(newJob("next", "migrate"))
			west.wantChangeToWaitFor("migrate", "cluster east has given DBLock", "next")
			commit(west)
			west.awaitCounts("migrate", 1, 1)
			east.exit(run, 0)
			west.awaitStart("job/next")
		})
	}
}

func TestClustersThatTookDifferentPathsMeetOnTheSameKeys(t *testing.T) {
	east, west := setupTwo(t)
	renameTo := func(e *env, mutex string) { e.patch(newLock(orders), `{"spec": {"mutexes": [{"name": "`+mutex+`"}]}}`) }
	settle := func(e *env, mutex string) {
		e.awaitStatus(orders, "a binding on "+mutex, func(s v1alpha1.DBLockStatus) bool { return s.Binding != nil && s.Binding.Mutexes[0].Name == mutex })
	}
	both := func(do func(*env, string), mutex string) { do(east, mutex); do(west, mutex) }
	east.create(newLock(orders))
	west.create(newLock(orders))
	both(settle, orders)
	both(renameTo, "second")
	both(settle, "second")
	renameTo(east, orders)
	settle(east, orders)

	both(renameTo, "third")
	for _, e := range []*env{east, west} {
		e.create(newJob("last", orders))
		e.exit(e.awaitStart("job/last"), 0)
	}
}

func TestARevertOpensNoKeyWhileALockIsOnItsWayBack(t *testing.T) {
	east, west := setupTwo(t)
	for _, e := range []*env{east, west} {
		e.create(newLock("migrate", "schema"), newLock("backup", "schema"))
		e.awaitBound("migrate", "backup")
	}
	east.patch(newLock("migrate"), rename)
	east.delete(newLock("backup"))
	east.create(newJob("first", "migrate"))
	run := east.awaitStart("job/first")
	west.create(newJob("next", "backup"))

	east.patch(newLock("migrate"), `{"spec": {"mutexes": [{"name": "schema"}]}}`)
	east.create(newLock("backup", "schema"))
	east.awaitBound("backup")
	west.wantChangeToWaitFor("backup", "cluster east has given DBLock", "next")
	east.exit(run, 0)
	west.awaitStart("job/next")
}

func TestAKeyThatEveryClusterHasLeftIsOpenToAnID(t *testing.T) {
	east, west := setupTwo(t)
	for _, e := range []*env{east, west} {
		e.create(newLock("tenant", "tenant-{id}"), newLock("vip", "tenant-7"))
		e.awaitBound("tenant", "vip")
	}
	east.patch(newLock("vip"), rename)
	west.awaitChange("vip", "cluster east has given DBLock")
	west.create(newJob("next", "tenant", withID("7")))
	west.wantMention(west.awaitPodReason(west.awaitPods("next", 1)[0].Name, v1alpha1.ReasonLockChanged).Message, "delete from dblock.moves")
	west.patch(newLock("vip"), rename)
	west.awaitStart("job/next")
}

func TestANewWriterWaitsForTheReadersOfARenamedMutex(t *testing.T) {
	e := setup(t)
	schema := v1alpha1.Mutex{Name: "schema", Mode: v1alpha1.ModeShared}
	e.create(lockOn("feed", schema), lockOn("report", schema), newJob("first", "report"))
	run := e.awaitStart("job/first")
	e.awaitBound("feed")
	e.patch(newLock("feed"), `{"spec": {"mutexes": [{"name": "renamed", "mode": "Shared"}]}}`)
	e.create(newLock("update", "renamed"), newJob("next", "update"))
	e.delete(newLock("report"))
	e.wantChangeToWaitFor("update", "job/first", "next")
	e.handOver(run, 0)
}

func TestANewLockWaitsForTheHolderOfOneThatIsEditedInTheSameApply(t *testing.T) {
	e := setup(t)
	e.create(newLock("migrate"), newJob("first", "migrate"), newJob("next", "backup"))
	run := e.awaitStart("job/first")
	e.awaitQueue("migrate", "job/first")
	e.create(newLock("backup", "renamed"))
	e.patch(newLock("migrate"), rename)
	e.awaitChange("backup", "job/first")
	e.delete(newLock("migrate"))
	e.create(newLock("nightly", "renamed"), newLock("weekly", "renamed"))
	e.awaitChange("nightly", "job/first")
	e.awaitChange("weekly", "job/first")
	e.wantChangeToWaitFor("backup", "job/first", "next")
	e.handOver(run, 0)
}

func TestAKeyThatAnIDFillsInIsTheKeyThatAnotherLockSpellsOut(t *testing.T) {
	for name, mutexes := range map[string]struct{ old, changed, other string }{
		"the edited lock has the id": {"old-{id}", "tenant-{id}", "tenant-7"},
		"the other lock has the id":  {"old", "tenant-7", "tenant-{id}"},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(newLock("migrate", mutexes.old), newLock("backup", mutexes.other), newJob("first", "migrate", withID("7")))
			run := e.awaitStart("job/first")
			e.awaitBound("backup")
			e.patch(newLock("migrate"), `{"spec": {"mutexes": [{"name": "`+mutexes.changed+`"}]}}`)
			e.awaitChange("migrate", "job/first")
			e.create(newJob("next", "backup", withID("7")))
			e.wantChangeToWaitFor("migrate", "job/first", "next")

			e.create(newLock("nightly", mutexes.other), newJob("last", "nightly", withID("7")))
			e.awaitBound("nightly")
			e.delete(newJob("next", "backup"))
			e.delete(newLock("migrate"))
			e.wantChangeToWaitFor("nightly", "job/first", "last")
			e.exit(run, 0)
			e.awaitStart("job/last")
		})
	}
}

func TestALockThatIsRenamedDuringAMoveWaitsInItsPlace(t *testing.T) {
	east, west := setupTwo(t)
	_, run := shareThroughSecrets(east, west)
	east.repoint("credentials", east.tenantDatabase().URL())
	east.awaitChange(orders, west.seenFromAfar("job/first"))
	east.create(withSecret(newLock("invoices", orders), "credentials"), newJob("last", "invoices"))
	east.awaitBound("invoices")
	east.delete(newLock(orders))
	east.wantChangeToWaitFor("invoices", west.seenFromAfar("job/first"), "last")
	west.exit(run, 0)
	east.awaitStart("job/last")
}

func TestANewKeyWaitsForAHolderInAnotherCluster(t *testing.T) {
	east, west := setupTwo(t)
	// The ids differ, and the mutex depends on neither.
	once := v1alpha1.Policy{Once: &v1alpha1.Once{Key: "{id}"}}
	west.create(withPolicy(newLock(orders), once), newJob("first", orders, withID("v1")))
	run := west.awaitStart("job/first")
	east.create(withPolicy(newLock(orders, "renamed"), once))
	east.enqueue(newJob("next", orders, withID("v2")))
	east.wantNoStart("job/next")
	west.exit(run, 0)
	east.awaitStart("job/next")
}

func TestAHolderIsWaitedForThroughEditAfterEdit(t *testing.T) {
	e := setup(t)
	home := e.tenantDatabase()
	for _, name := range []string{"backup", "migrate"} {
		e.create(newSecret(name, keys{"uri": home.URL()}), withSecret(newLock(name, orders), name))
	}
	e.create(newJob("first", "backup"))
	run := e.awaitStart("job/first")
	e.awaitBound("migrate")
	rekey := func(lock, key string) {
		e.patch(newLock(lock), `{"spec": {"mutexes": [{"name": "orders", "key": "`+key+`"}]}}`)
	}
	rekey("backup", "5")
	rekey("migrate", "5")
	e.create(newJob("next", "migrate"))
	e.awaitPodReason(e.awaitPods("next", 1)[0].Name, v1alpha1.ReasonLockChanged)

	// Each time, one of the locks is ahead of the other for longer than the waiter goes without a pass.
	for _, edit := range [][2]string{{"migrate", "6"}, {"backup", "6"}, {"backup", "7"}} {
		rekey(edit[0], edit[1])
		e.wantNoStartFor(4*time.Second, "job/next")
	}
	e.handOver(run, 0)
}
