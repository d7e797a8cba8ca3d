package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

func TestAClusterThatIsRestoredToBeforeARenameLeavesTheOldKeysClosed(t *testing.T) {
	e := setup(t)
	renameBoth := func() {
		e.patch(newLock(orders), rename)
		e.patch(newLock("backup"), rename)
	}
	e.create(newLock(orders), newLock("backup", orders))
	e.awaitBound(orders, "backup")
	rewind := e.snapshot()
	renameBoth()
	request := requestOnOrders("first")
	request.Spec.LockRef.Name = "backup"
	e.create(request)
	e.awaitPhase("first", v1alpha1.PhaseAcquired)
	e.awaitLetIn()
	e.awaitStatus(orders, "the new keys", func(s v1alpha1.DBLockStatus) bool { return s.Binding.Mutexes[0].Name == "renamed" })

	rewind()
	e.create(newJob("next", orders))
	e.wantChangeToWaitFor(orders, fmt.Sprintf("gave it the keys [%d]", e.key("renamed")), "next")
	renameBoth()
	e.awaitRemark(orders, "request first was let in")
	e.wantNoStart("job/next")
}

func TestALockThatIsMadeAnewWithKeysThatItOnceLeftGrants(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.awaitBound(orders)
	e.patch(newLock(orders), rename)
	e.awaitSQL(e.db, "select exists (select from dblock.moves)")
	e.delete(newLock(orders))
	e.restartController()
	e.create(newLock(orders), newJob("next", orders))
	e.awaitStart("job/next")
}

func TestAClusterThatIsRestoredToBeforeItsMoveLeavesTheOldLedgerClosed(t *testing.T) {
	east, west := setupTwo(t)
	old, moved := east.tenantDatabase(), east.tenantDatabase()
	east.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"))
	east.awaitBound(orders)
	rewind, err := east.cluster.Snapshot(t.Context(), east.namespace)
	east.must(err)
	east.repoint("credentials", moved.URL())
	east.awaitMoveTo(moved)
	west.create(newSecret("credentials", keys{"uri": moved.URL()}), withSecret(newLock(orders), "credentials"), newJob("first", orders))
	run := west.awaitStart("job/first")

	east.must(east.controller.Stop())
	east.must(rewind())
	east.repoint("credentials", old.URL())
	east.must(east.controller.Start())
	east.create(newJob("next", orders))
	east.wantChangeToWaitFor(orders, "cluster east has moved DBLock", "next")
	east.repoint("credentials", moved.URL())
	east.awaitQueue(orders, west.seenFromAfar("job/first"), "job/next")
	west.exit(run, 0)
	east.awaitStart("job/next")
}

func TestAChangeThatARestoreOfTheClusterBringsBackWaitsForTheLaterOne(t *testing.T) {
	t.Parallel()
	for name, moves := range map[string]bool{"Rename": false, "Move": true} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			dbs := []pgtest.Database{e.tenantDatabase(), e.tenantDatabase(), e.tenantDatabase()}
			change := func(n int) {
				if moves {
					e.repoint("credentials", dbs[n].URL())
				} else {
					e.patch(newLock(orders), fmt.Sprintf(`{"spec": {"mutexes": [{"name": "m%d"}]}}`, n))
				}
			}
			awaitChanged := func(n int) {
				e.awaitStatus(orders, "the change", func(s v1alpha1.DBLockStatus) bool {
					return strings.HasSuffix(s.Binding.Database, dbs[n].Name) || s.Binding.Mutexes[0].Name == fmt.Sprint("m", n)
				})
			}
			e.create(newSecret("credentials", keys{"uri": dbs[0].URL()}), withSecret(newLock(orders), "credentials"))
			e.awaitBound(orders)
			change(1)
			e.awaitStatus(orders, "an announcement", func(s v1alpha1.DBLockStatus) bool { return s.Binding.Next != nil })
			// The change can't take effect meanwhile.
			e.must(e.controller.Stop())
			rewind, err := e.cluster.Snapshot(t.Context(), e.namespace)
			e.must(err)
			e.must(e.controller.Start())
			awaitChanged(1)
			change(2)
			awaitChanged(2)

			e.must(e.controller.Stop())
			e.must(rewind())
			change(1)
			e.must(e.controller.Start())
			e.create(newJob("next", orders))
			e.wantChangeToWaitFor(orders, "has changed its keys or database again", "next")
			change(2)
			e.awaitStart("job/next")
		})
	}
}

func TestARenameThatWasCorrectedIsNotMadeAfterARestoreOfTheCluster(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), requestOnOrders("first"))
	e.awaitPhase("first", v1alpha1.PhaseAcquired)
	e.patch(newLock(orders), `{"spec": {"mutexes": [{"name": "mistyped"}]}}`)
	e.awaitChange(orders, "holds on its old keys")
	rewind := e.snapshot()
	e.patch(newLock(orders), rename)
	e.awaitChange(orders, "holds on its old keys")
	e.delete(requestOnOrders("first"))
	e.awaitStatus(orders, "the new keys", func(s v1alpha1.DBLockStatus) bool { return s.Binding.Mutexes[0].Name == "renamed" })

	rewind()
	e.create(newJob("next", orders))
	e.wantChangeToWaitFor(orders, "has changed its keys or database again", "next")
	e.patch(newLock(orders), rename)
	e.awaitStart("job/next")
}

func TestAHolderThatARestoredClusterLacksMovesWithItsLock(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		holder           client.Object
		missing          string
		toADump, restart bool
	}{
		"Pod":            {newPod("first", orders, lingering), "pod/first", false, true},
		"PodToADump":     {newPod("first", orders, lingering), "pod/first", true, true},
		"Request":        {requestOnOrders("first"), "request first", false, true},
		"RequestToADump": {requestOnOrders("first"), "request first", true, true},
		"WithNoRestart":  {requestOnOrders("first"), "request first", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.mayOverlap(orders)
			moved := e.tenantDatabase()
			e.create(newSecret("credentials", keys{"uri": e.db.URL()}), withSecret(newLock(orders), "credentials"))
			e.awaitBound(orders)
			rewind := e.snapshot()
			e.create(test.holder)
			e.awaitLetIn()
			token := e.awaitStatus(orders, "a holder", func(s v1alpha1.DBLockStatus) bool { return s.Token != 0 }).Token
			rewind()
			e.awaitMissing(test.missing, token)

			if dump := filepath.Join(t.TempDir(), "dump"); test.toADump {
				e.tool("pg_dump", "--format=custom", "--file="+dump, e.db.URL())
				e.tool("pg_restore", "--no-owner", "--no-privileges", "--dbname="+moved.URL(), dump)
			}
			e.repoint("credentials", moved.URL())
			e.awaitMoveTo(moved)
			if test.restart {
				e.restartController()
			}
			e.create(newJob("next", orders))
			e.awaitMissing(test.missing, token)
			e.wantNoStart("job/next")
			e.forceRelease(token)
			e.awaitStart("job/next")
			if !test.restart {
				e.awaitLedger(e.db)
			}
		})
	}
}

func TestAMissingHolderThatIsBeingReplacedMovesWithItsLock(t *testing.T) {
	e := setup(t)
	e.mayOverlap(orders)
	moved, lock := e.tenantDatabase(), withSecret(newLock(orders), "credentials")
	lock.Spec.WhenBusy = v1alpha1.WhenBusyReplace
	e.create(newSecret("credentials", keys{"uri": e.db.URL()}), lock)
	e.awaitBound(orders)
	rewind := e.snapshot()
	e.create(newPod("first", orders, lingering))
	token := e.awaitStart("pod/first").Token
	e.awaitLetIn()
	rewind()
	time.Sleep(time.Second) // The newer of two claims is judged to the second.
	e.create(newJob("next", orders))
	e.awaitSQL(e.db, "select exists (select from dblock.claims where mark = 'Replaced')")

	e.repoint("credentials", moved.URL())
	e.awaitMoveTo(moved)
	e.restartController()
	e.awaitMissing("pod/first", token)
	e.wantNoStart("job/next")
}
