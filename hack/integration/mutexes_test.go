package integration

import (
	"fmt"
	"slices"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

func TestMutexesAreGrantedAllTogetherOrNotAtAll(t *testing.T) {
	e := setup(t)
	holder, both := newRequest("holder", "b"), newRequest("both", "a", "b")
	e.create(holder)
	e.awaitPhase("holder", v1alpha1.PhaseAcquired)
	e.create(both)
	e.awaitWaiting("both")
	e.awaitAdvisory(e.db, e.key("a"), free)

	// Though a is free, nobody passes an earlier waiter for it.
	e.create(newRequest("late", "a"), newRequest("unrelated", "A", "a "))
	e.awaitPhase("unrelated", v1alpha1.PhaseAcquired)
	e.awaitWaiting("late")
	e.wantPhase("late", v1alpha1.PhaseWaiting)

	e.delete(holder)
	e.awaitPhase("both", v1alpha1.PhaseAcquired)
	e.awaitAdvisory(e.db, e.key("a"), held)
	e.awaitAdvisory(e.db, e.key("b"), held)
	e.wantPhase("late", v1alpha1.PhaseWaiting)

	e.delete(both)
	e.awaitPhase("late", v1alpha1.PhaseAcquired)
	e.awaitAdvisory(e.db, e.key("b"), free)
}

func TestLocksThatShareMutexesExcludeWithoutDeadlock(t *testing.T) {
	e := setup(t)
	var sixteen []string
	for i := range 16 {
		sixteen = append(sixteen, fmt.Sprint(i))
	}
	// Each two of these share a mutex, and they name them in opposite orders.
	locks := map[string][]string{"x": {"0", "1"}, "y": {"1", "2"}, "z": {"2", "0"}, "all": sixteen}
	var claims []string
	for name, mutexes := range locks {
		e.create(newLock(name, mutexes...), newPod(name+"-1", name, brief), newPod(name+"-2", name, brief))
		claims = append(claims, "pod/"+name+"-1", "pod/"+name+"-2")
	}
	for _, claim := range claims {
		e.awaitStart(claim)
	}
	e.must(kubetest.CheckTurns(cluster.Kubelet.Runs(e.namespace)))
}

func TestEditingALockLeavesItsHolderAlone(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newJob("holder", orders))
	e.patch(newLock(orders), `{"spec": {"mutexes": [{"name": "orders"}, {"name": "extra"}]}}`)
	e.awaitChange(orders, "job/holder")
	e.handOver(run, 0)
	e.awaitAdvisory(e.db, e.key("extra"), held)

	// The holder keeps a mutex that its lock no longer has.
	e.patch(newLock(orders), `{"spec": {"mutexes": [{"name": "other"}]}}`)
	e.awaitStatus(orders, "the new mutex", func(s v1alpha1.DBLockStatus) bool {
		return slices.ContainsFunc(s.Mutexes, func(m v1alpha1.MutexStatus) bool { return m.Name == "other" })
	})
	e.create(newRequest("request", "extra"))
	e.awaitWaiting("request")
	e.wantPhase("request", v1alpha1.PhaseWaiting)
	e.exit(e.awaitStart("job/next"), 0)
	e.awaitPhase("request", v1alpha1.PhaseAcquired)
}

func TestDeletingALockLeavesItsHolderAlone(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newJob("holder", orders))
	e.delete(newLock(orders))
	e.awaitGone(newLock(orders))
	e.awaitPodReason(e.awaitPods("next", 1)[0].Name, v1alpha1.ReasonLockNotFound)
	e.awaitAdvisory(e.db, e.key(orders), held)

	e.create(newLock(orders))
	e.awaitQueue(orders, "job/holder", "job/next")
	next := e.handOver(run, 0)

	// A release needs no DBLock either.
	e.delete(newLock(orders))
	e.exit(next, 0)
	e.awaitAdvisory(e.db, e.key(orders), free)
	e.awaitLetGo(next)
}
