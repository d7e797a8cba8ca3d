package integration

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestHungConditionHoldsUpNothingAndCannotLandLate(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	caught := e.startControllerCatching("/pods/first/status", `"reason":"Acquired"`)
	e.create(newLock(orders), newPod("first", orders))
	run := e.awaitStart("pod/first")
	patch := <-caught
	if patch == nil {
		t.Fatal("the controller never tried to say that the pod holds")
	}
	e.enqueue(newJob("next", orders))
	e.handOver(run, 0)
	e.awaitQueue(orders, "job/next")
	e.awaitPodReason("first", v1alpha1.ReasonReleased)
	e.awaitLetGo(run)

	before := e.podVersion("first")
	patch.Deliver()
	e.consistently(func() error {
		if after := e.podVersion("first"); after != before {
			return fmt.Errorf("the late patch changed the pod from version %s to %s", before, after)
		}
		return nil
	})
}

func (e *env) podVersion(name string) string {
	pod := newPod(name, "")
	e.must(e.get(name, pod))
	return pod.ResourceVersion
}

func TestRestartFindsAHolderPastTheFirstPageOfPods(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newPod("zebra", orders))
	e.must(e.controller.Kill())
	const pageSize = 200
	var creating errgroup.Group
	creating.SetLimit(8)
	for i := range pageSize + 1 {
		creating.Go(func() error { return e.client.Create(e.Context(), newPod(fmt.Sprint("aardvark-", i), "missing")) })
	}
	e.must(creating.Wait())
	// Only the pod now says that there is a holder.
	e.exec(e.db, "DROP SCHEMA dblock CASCADE")
	e.must(e.controller.Start())
	e.awaitHolding(run, v1alpha1.ReasonReasserted)
	e.handOver(run, 0)
}
