package integration

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func behindQuota(pod *corev1.PodTemplateSpec) {
	pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: "example.org/quota"})
}

func TestAPodQueuesOnceOursIsItsLastGate(t *testing.T) {
	e := setup(t)
	pod := newPod("quota", orders, behindQuota, annotated(v1alpha1.AnnotationWaitTimeout, "6"))
	e.create(newLock(orders), pod)
	e.wantMention(e.awaitPodReason("quota", v1alpha1.ReasonWaitingForGate).Message, "example.org/quota")
	e.create(newJob("first", orders))
	run := e.awaitStart("job/first")
	// Its wait timeout has yet to begin.
	e.wantNoStartFor(8*time.Second, "pod/quota")
	e.patch(pod, `{"spec": {"schedulingGates": [{"name": "dblock.dev/lock"}]}}`)
	e.awaitPodReason("quota", v1alpha1.ReasonWaiting)
	e.exit(run, 0)
	e.exit(e.awaitStart("pod/quota"), 0)

	e.create(newPod("regardless", orders, behindQuota, annotated(v1alpha1.AnnotationIgnoreOtherGates, "true")))
	e.awaitQueue(orders, "pod/regardless")
	e.awaitRemark(orders, "still has the scheduling gate example.org/quota")
}

func TestAPodWhoseOpeningIsRefusedStepsAsideAndKeepsItsPlace(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), newJob("first", orders))
	run := e.awaitStart("job/first")
	e.create(newPod("frozen", orders))
	e.awaitPodReason("frozen", v1alpha1.ReasonWaiting)
	e.enqueue(newJob("next", orders))
	e.enqueue(newJob("last", orders))
	thaw := e.freeze("pods", "frozen", "")

	next := e.handOver(run, 0)
	e.wantMention(e.awaitPodReason("frozen", v1alpha1.ReasonAdmissionRefused).Message, "this object is frozen")
	e.startPlugin("doctor").wantExit(1, "this object is frozen")
	thaw()
	e.awaitQueue(orders, "job/next", "pod/frozen", "job/last")
	e.exit(next, 0)
	e.awaitStart("pod/frozen")
}

func TestWaitersKeepTheirPlacesThroughAnInterruption(t *testing.T) {
	t.Parallel()
	lock := func() *v1alpha1.DBLock { return withSecret(newLock(orders), "credentials") }
	secret := func(e *env) *corev1.Secret { return newSecret("credentials", keys{"uri": e.db.URL()}) }
	for name, test := range map[string]struct {
		begin, end func(*env)
		reason     string
	}{
		"Drain": {
			func(e *env) { e.startPlugin("drain", "--timeout", "1ms").wantExit(1) },
			func(e *env) { e.startPlugin("drain", "--undo").wantExit(0) }, v1alpha1.ReasonDraining,
		},
		"DrainAndRestart": {
			func(e *env) { e.startPlugin("drain", "--timeout", "1ms").wantExit(1) },
			func(e *env) {
				e.must(e.controller.Stop())
				e.must(e.controller.Start())
				e.startPlugin("drain", "--undo").wantExit(0)
			}, v1alpha1.ReasonDraining,
		},
		"LockMadeAgain":   {func(e *env) { e.delete(lock()) }, func(e *env) { e.create(lock()) }, v1alpha1.ReasonLockNotFound},
		"SecretMadeAgain": {func(e *env) { e.delete(secret(e)) }, func(e *env) { e.create(secret(e)) }, v1alpha1.ReasonSecretNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(secret(e), lock(), newJob("first", orders))
			run := e.awaitStart("job/first")
			// They enter the queue in the reverse of the order of their names and of their creation.
			waiters := []string{"w5", "w4", "w3", "w2", "w1"}
			for i := range waiters {
				e.create(newPod(waiters[len(waiters)-1-i], orders, behindQuota))
			}
			for _, name := range waiters {
				e.patch(newPod(name, ""), `{"spec": {"schedulingGates": [{"name": "dblock.dev/lock"}]}}`)
				e.awaitPodReason(name, v1alpha1.ReasonWaiting)
			}
			test.begin(e)
			for _, name := range waiters {
				e.awaitPodReason(name, test.reason)
			}
			e.exit(run, 0)
			e.awaitLedger(e.db)
			test.end(e)
			e.awaitQueue(orders, "pod/w5", "pod/w4", "pod/w3", "pod/w2", "pod/w1")
		})
	}
}

func TestAWaiterThatASQLClientBlocksGivesWayToOneOfHigherPriority(t *testing.T) {
	east, west := setupTwo(t)
	// Keys are taken in order, so the waiter has the first while it waits for the second.
	for i, e := range []*env{east, west} {
		first, second := fmt.Sprint("a", i), fmt.Sprint("b", i)
		if east.key(first) > east.key(second) {
			first, second = second, first
		}
		east.call(east.db.Connect(t), "pg_try_advisory_lock", east.key(second))
		both, urgent := fmt.Sprint("both", i), fmt.Sprint("urgent", i)
		e.create(newLock(both, first, second), newPod(both, both))
		e.awaitPodReason(both, v1alpha1.ReasonWaitingForSQL)
		east.create(withPolicy(newLock(urgent, first), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip}),
			newPod(urgent, urgent, annotated(v1alpha1.AnnotationPriority, "1")))
		east.awaitStart("pod/" + urgent)
		e.awaitPodReason(both, v1alpha1.ReasonWaiting)
	}
}
