package integration

import (
	"errors"
	"fmt"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

const deploy = "deploy"

// newPipeline returns the request deploy on the lock orders, which these claims are to join.
func (e *env) newPipeline(guests ...string) *v1alpha1.DBLock {
	request := newRequest(deploy)
	request.Spec.LockRef, e.locks[deploy] = &v1alpha1.LocalRef{Name: orders}, orders
	e.share(deploy, guests...)
	return request
}

// awaitTurnedAway waits for a pod to end without having run, and returns why.
func (e *env) awaitTurnedAway(name string, phase corev1.PodPhase, reason string) string {
	e.Helper()
	e.awaitPod(kubetest.Run{Pod: name}, string(phase), func(pod *corev1.Pod) bool { return pod.Status.Phase == phase })
	if runs := e.runs("pod/" + name); len(runs) > 0 {
		e.Errorf("it ran: %s", runs[0])
	}
	return e.awaitPodReason(name, reason).Message
}

func TestPodsJoinARequestAndOutlastItsDeletion(t *testing.T) {
	e := setup(t)
	backup := e.holdOrders(newJob("backup", orders))
	e.delete(newJob("next", orders))
	request := e.newPipeline("job/migrate", "pod/seed")
	e.create(request, newJob("migrate", deploy), newPod("seed", deploy))
	e.wantMention(e.awaitPodReason("seed", v1alpha1.ReasonWaiting).Message, "request deploy")
	e.awaitPodReason(e.awaitPods("migrate", 1)[0].Name, v1alpha1.ReasonWaiting)
	e.awaitWaiting(deploy)
	e.awaitQueue(orders, "job/backup", deploy)
	e.create(newPod("after", orders))
	e.startPlugin("why", "job/migrate").wantExit(0, "Held by: job/backup", "seed (Gated)")
	e.wantNoStart("job/migrate", "pod/seed")

	e.exit(backup, 0)
	migrate, seed := e.awaitStart("job/migrate"), e.awaitStart("pod/seed")
	if token := e.awaitPhase(deploy, v1alpha1.PhaseAcquired).Token; migrate.Token != token || seed.Token != token {
		t.Errorf("the request has the token %d, and its pods %d and %d", token, migrate.Token, seed.Token)
	}
	e.awaitStatus(orders, "two pods", func(s v1alpha1.DBLockStatus) bool { return len(s.Holders) == 1 && len(s.Holders[0].Pods) == 2 })
	e.startPlugin("status", orders).wantExit(0, "pod/seed")
	if names, err := e.kubectl("get", "dblocks", "-l", v1alpha1.LabelLock+"="+orders, "-o", "name"); err != nil || names != "dblock.dblock.dev/deploy\n" {
		t.Errorf("the lock's label selects %q, %v", names, err)
	}

	e.delete(request)
	e.create(newPod("late", deploy), newJob("later", deploy))
	e.awaitTurnedAway("late", corev1.PodFailed, v1alpha1.ReasonRequestEnded)
	e.awaitJob("later", batchv1.JobFailed)
	e.restartController()
	e.exit(migrate, 0)
	e.awaitLetGo(migrate)
	e.awaitStatus(deploy, "a note", func(s v1alpha1.DBLockStatus) bool { return s.Note != "" })
	e.wantNoStart("pod/after", "job/later")
	e.exit(seed, 0)
	e.awaitStart("pod/after")
	e.awaitGone(request)
}

func TestJoinedPodsAreStoppedWithTheirRequest(t *testing.T) {
	t.Parallel()
	for reason, limit := range map[string]func(*v1alpha1.DBLockSpec){
		v1alpha1.ReasonLeaseExpired:    func(spec *v1alpha1.DBLockSpec) { spec.Holder.LeaseSeconds = 10 },
		v1alpha1.ReasonMaxHoldExceeded: func(spec *v1alpha1.DBLockSpec) { spec.MaxHoldSeconds = 1 << 20 },
	} {
		t.Run(reason, func(t *testing.T) {
			e := setup(t)
			request := e.newPipeline()
			limit(&request.Spec)
			e.create(newLock(orders), request, newPod("work", deploy, lingering))
			var work kubetest.Run
			e.eventually(func() error {
				// A change at every poll would leave the controller no time to write.
				e.annotate(request, v1alpha1.AnnotationRenewed, fmt.Sprint(time.Now().Unix()/3))
				for _, work = range e.runs("pod/work") {
					return nil
				}
				return errors.New("pod/work has not started")
			})
			e.create(newJob("next", orders))
			if request.Spec.MaxHoldSeconds > 0 {
				e.ageHolds()
			}

			e.awaitTerminating(work)
			e.awaitNotReady(deploy, reason)
			e.awaitPodReason("work", reason)
			e.handOver(work, 143)
		})
	}
}

// ageHolds has every hold seem a year old to a new controller.
func (e *env) ageHolds() {
	e.Helper()
	_, err := e.db.Connect(e.T).Exec(e.Context(), "update dblock.claims set granted_at = granted_at - interval '1 year'")
	e.must(err)
	e.restartController()
}

func TestAPodThatWaitedOnARequestNeverRunsUnderTheNext(t *testing.T) {
	e := setup(t)
	backup := e.holdOrders(newJob("backup", orders))
	e.delete(newJob("next", orders))
	request := e.newPipeline()
	retried := newJob("retried", deploy)
	retried.Spec.BackoffLimit = new(int32(6))
	e.create(request, newPod("seen", deploy), retried, newStatefulSet("server", deploy))
	e.eventually(func() error { return e.get("server-0", &corev1.Pod{}) })
	for _, pod := range []string{"seen", "server-0", e.awaitPods("retried", 1)[0].Name} {
		e.awaitPodReason(pod, v1alpha1.ReasonWaiting)
	}
	e.awaitWaiting(deploy)

	e.must(e.controller.Kill())
	e.create(newPod("unseen", deploy))
	e.delete(request)
	e.must(e.controller.Start())
	e.awaitGone(request)
	e.create(e.newPipeline(), newPod("fresh", deploy))
	e.exit(backup, 0)

	e.awaitStart("pod/fresh")
	e.awaitTurnedAway("seen", corev1.PodFailed, v1alpha1.ReasonRequestEnded)
	e.awaitTurnedAway("unseen", corev1.PodFailed, v1alpha1.ReasonRequestEnded)
	e.awaitJob("retried", batchv1.JobFailed)
	e.awaitPodReason("server-0", v1alpha1.ReasonRequestEnded)
	e.consistently(func() error {
		if runs := e.history(); len(runs) != 2 {
			return fmt.Errorf("only the backup and pod/fresh may run: %v", runs)
		}
		return nil
	})
}

func TestAJobsLaterPodJoinsNoLaterRequest(t *testing.T) {
	e := setup(t)
	request, job := e.newPipeline(), newJob("work", deploy)
	e.create(newLock(orders), request, job)
	first := e.awaitStart("job/work")
	e.patch(job, `{"spec": {"suspend": true}}`)
	e.awaitGone(newPod(first.Pod, ""))
	e.delete(request)
	e.awaitGone(request)
	e.create(e.newPipeline())
	e.awaitPhase(deploy, v1alpha1.PhaseAcquired)

	e.patch(job, `{"spec": {"suspend": false}}`)
	e.awaitJob("work", batchv1.JobFailed)
	e.must(e.get("work", job))
	e.wantMention(job.Annotations[v1alpha1.AnnotationVerdict], v1alpha1.ReasonRequestEnded)
	if runs := e.runs("job/work"); len(runs) != 1 {
		t.Errorf("it ran under the second request: %v", runs)
	}
}

func TestALostHoldIsPutBackFromAPodThatJoinedADeletedRequest(t *testing.T) {
	e := setup(t)
	request := e.newPipeline()
	e.create(newLock(orders), request, newPod("work", deploy))
	work := e.awaitStart("pod/work")
	e.delete(request)
	e.loseLedger()

	e.awaitQueue(orders, deploy, "job/next")
	e.handOver(work, 0)
	e.awaitGone(request)
}

func TestNoWaitPassesOnADeletedRequest(t *testing.T) {
	e := setup(t)
	request := e.newPipeline("job/step")
	e.create(newLock(orders), request, newJob("step", deploy))
	step := e.awaitStart("job/step")
	e.delete(request)
	wantNoPass := func(reason string) {
		e.Helper()
		e.awaitNotReady(deploy, reason)
		if out, err := e.kubectl("wait", "--for=condition=Acquired", "dblock/"+deploy, "--timeout=1s"); err == nil {
			t.Fatalf("kubectl wait: %s", out)
		}
	}
	wantNoPass(v1alpha1.ReasonRequestEnded)
	e.dropSessions(e.db)
	wantNoPass(v1alpha1.ReasonSessionLost)
	e.exit(step, 0)
	e.awaitGone(request)
}
