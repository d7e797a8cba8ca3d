package integration

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func (e *env) awaitHoldersNote(lock, text string) {
	e.Helper()
	e.awaitStatus(lock, "a holder with the note "+text, func(s v1alpha1.DBLockStatus) bool {
		return len(s.Holders) == 1 && strings.Contains(s.Holders[0].Message, text)
	})
}

func TestARunKeepsItsTurnBetweenStepsAndSucceedsAsItsOwnerSays(t *testing.T) {
	t.Parallel()
	for _, s := range namedSystems {
		t.Run(s.Kind, func(t *testing.T) {
			e := setup(t)
			e.create(onceLock("{id}"))
			first, second, third := e.createOwner(s, "first", withID("v1")), e.createOwner(s, "second", withID("v1")), e.createOwner(s, "third", withID("v1"))
			build := e.step(first, "build")
			run := e.awaitStart("pod/build")
			e.step(second, "again")
			e.awaitQueue(orders, nameOf(first), nameOf(second))
			e.exit(run, 0)
			e.delete(build)
			e.awaitGone(build)
			e.setStatus(first, s.going)
			e.awaitHoldersNote(orders, "between steps")
			e.restartController()
			e.startPlugin("why", nameOf(first)).wantExit(0, "between steps")

			e.step(first, "ship")
			ship := e.awaitStart("pod/ship")
			if ship.Token != run.Token {
				t.Errorf("its steps had the tokens %d and %d", run.Token, ship.Token)
			}
			e.setStatus(first, s.failed)
			e.awaitHoldersNote(orders, "has ended")
			e.step(first, "straggler")
			e.awaitTurnedAway("straggler", corev1.PodFailed, v1alpha1.ReasonOwnerEnded)
			e.wantNoStart("pod/again")
			e.exit(ship, 0)

			e.exit(e.awaitStart("pod/again"), 0)
			e.step(third, "needless")
			e.awaitQueue(orders, nameOf(second), nameOf(third))
			e.setStatus(second, s.succeeded)
			if s.skips {
				e.awaitTurnedAway("needless", corev1.PodSucceeded, v1alpha1.ReasonAlreadyDone)
			} else {
				e.wantMention(e.awaitTurnedAway("needless", corev1.PodFailed, v1alpha1.ReasonAlreadyDone), "can't be skipped")
			}
			e.setStatus(third, s.failed)
			e.awaitLedger(e.db)
		})
	}
}

func TestNoLaterPodOfARunThatWasTurnedAwayStarts(t *testing.T) {
	t.Parallel()
	for reason, policy := range map[string]v1alpha1.Policy{
		v1alpha1.ReasonLockBusy:    {WhenBusy: v1alpha1.WhenBusyFail},
		v1alpha1.ReasonWaitTimeout: {WaitTimeoutSeconds: 2},
	} {
		t.Run(reason, func(t *testing.T) {
			e := setup(t)
			e.create(withPolicy(newLock(orders), policy), newJob("backup", orders, annotated(v1alpha1.AnnotationWaitTimeout, "600")))
			backup, owner := e.awaitStart("job/backup"), e.createOwner(workflow, "deploy")
			first := e.step(owner, "first")
			e.awaitTurnedAway("first", corev1.PodFailed, reason)
			e.startPlugin("why", "workflow/deploy").wantExit(0, reason)
			e.delete(first)
			e.exit(backup, 0)
			e.awaitQueue(orders, "")
			e.restartController()

			e.step(owner, "retry")
			e.awaitTurnedAway("retry", corev1.PodFailed, reason)
			e.delete(owner)
			e.awaitLedger(e.db)
		})
	}
}

func TestARunThatHoldsTooLongIsStoppedForGood(t *testing.T) {
	e := setup(t)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{MaxHoldSeconds: 1 << 20}))
	owner := e.createOwner(pipelineRun, "deploy")
	slow := e.step(owner, "slow", lingering)
	run := e.awaitStart("pod/slow")
	e.create(newJob("next", orders))
	e.ageHolds()
	e.awaitTerminating(run)
	e.handOver(run, 0)
	e.awaitGone(slow)

	e.step(owner, "later")
	e.awaitTurnedAway("later", corev1.PodFailed, v1alpha1.ReasonMaxHoldExceeded)
	version := owner.GetResourceVersion()
	if e.must(e.get("deploy", owner)); owner.GetResourceVersion() != version {
		t.Errorf("the owner was written to: %s", toJSON(owner))
	}
}

func TestTheAnnotationOnAnOwnerCoversAllThatIsBeneathIt(t *testing.T) {
	e := setup(t)
	e.create(lockOn(orders, v1alpha1.Mutex{Name: "shop-{id}"}), newLock("other"))
	owner := e.createOwner(pipelineRun, "deploy", holdFor(" pipelinerun "), withID("eu"))
	task := e.createOwner(taskRun, "build", e.ownedBy(owner))
	assistant, job := newStatefulSet("assistant", orders), newJob("tests", orders)
	assistant.OwnerReferences, job.OwnerReferences = task.GetOwnerReferences(), task.GetOwnerReferences()
	e.create(assistant, job, newPod("build", orders, e.ownedBy(task)))
	e.share(nameOf(owner), "pod/assistant-0", "job/tests", "pod/build")
	for _, claim := range []string{"pod/assistant-0", "job/tests", "pod/build"} {
		e.awaitStart(claim)
	}
	e.awaitPod(e.awaitStart("pod/build"), "running", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	e.awaitQueue(orders, "pipelinerun/deploy")
	e.startPlugin("why", "sts/assistant").wantExit(0, "Held by: pipelinerun/deploy", "build (Running)")

	e.create(newPod("elsewhere", "other", e.ownedBy(task)), newPod("us", orders, e.ownedBy(task), withID("us")))
	e.wantMention(e.awaitTurnedAway("elsewhere", corev1.PodFailed, v1alpha1.ReasonOtherTerms), "one lock")
	e.wantMention(e.awaitTurnedAway("us", corev1.PodFailed, v1alpha1.ReasonOtherTerms), "one id")
	other := newJob("asia", orders)
	other.OwnerReferences, other.Annotations = task.GetOwnerReferences(), map[string]string{v1alpha1.AnnotationID: "asia"}
	e.create(other)
	e.wantMention(e.awaitTurnedAway(e.awaitPods("asia", 1)[0].Name, corev1.PodFailed, v1alpha1.ReasonOtherTerms), `"asia"`)
	e.step(owner, "ship", withID("eu"))
	e.awaitStart("pod/ship")
}

func TestAStepWhoseOwnerHasAnotherIDThanItsTurnDoesNotRun(t *testing.T) {
	e := setup(t)
	e.create(lockOn(orders, v1alpha1.Mutex{Name: "shop-{id}"}))
	owner := e.createOwner(pipelineRun, "deploy", withID("us"))
	e.step(owner, "first", withID("eu"))
	e.awaitStart("pod/first")
	e.step(owner, "late")
	e.wantMention(e.awaitTurnedAway("late", corev1.PodFailed, v1alpha1.ReasonOtherTerms), `"us"`)
}

func TestWorkersShareTheirDriversTurn(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), newJob("driver", orders))
	run := e.awaitStart("job/driver")
	driver := &e.awaitPods("driver", 1)[0]
	e.share("job/driver", "pod/early", "pod/worker")
	e.create(newPod("early", orders, e.ownedBy(driver)))
	e.wantMention(e.awaitPodReason("early", v1alpha1.ReasonWaiting).Message, "dblock.dev/hold-for: Pod")
	if advice := e.startPlugin("why", "pod/early").wantExit(0, "kubectl annotate job/driver", "dblock.dev/hold-for=Job"); strings.Contains(advice, "delete") {
		t.Errorf("why would have the driver deleted:\n%s", advice)
	}
	e.annotate(newJob("driver", ""), v1alpha1.AnnotationHoldFor, "Job")
	e.exit(e.awaitStart("pod/early"), 0)

	e.create(newPod("worker", orders, e.ownedBy(driver), holdFor("Pod")), newJob("next", orders))
	worker := e.awaitStart("pod/worker")
	e.exit(run, 0)
	e.awaitHoldersNote(orders, "job/driver has ended")
	e.create(newPod("late", orders, e.ownedBy(driver), holdFor("Pod")))
	e.awaitTurnedAway("late", corev1.PodFailed, v1alpha1.ReasonOwnerEnded)
	e.handOver(worker, 0)
}

func TestADriversRetryWaitsForItsWorkers(t *testing.T) {
	t.Parallel()
	for name, orphan := range map[string]bool{"Owned": false, "Orphaned": true} {
		t.Run(name, func(t *testing.T) { setup(t).retryDriver(orphan) })
	}
}

func (e *env) retryDriver(orphanWorker bool) {
	job := newJob("driver", orders)
	job.Spec.BackoffLimit = new(int32(1))
	e.create(newLock(orders), job)
	run := e.awaitStart("job/driver")
	driver := &e.awaitPods("driver", 1)[0]
	e.share("job/driver", "pod/worker")
	e.create(newPod("worker", orders, e.ownedBy(driver), holdFor("Pod")))
	worker := e.awaitStart("pod/worker")
	if orphanWorker {
		e.patch(newPod("worker", ""), `{"metadata":{"ownerReferences":null}}`)
	}

	e.exit(run, 1)
	pods := e.awaitPods("driver", 2)
	retry := pods[slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.UID != driver.UID })]
	e.wantMention(e.awaitPodReason(retry.Name, v1alpha1.ReasonWaiting).Message, "that pod's workers")
	e.exit(worker, 0)
	e.awaitRuns("job/driver", 2)
}

func TestAWorkerWhoseDriverHasFailedNeverStartsBesideTheRetry(t *testing.T) {
	e := setup(t)
	job := newJob("driver", orders)
	job.Spec.BackoffLimit = new(int32(1))
	e.create(newLock(orders), job)
	run := e.awaitStart("job/driver")
	driver := &e.awaitPods("driver", 1)[0]
	e.exit(run, 1)
	e.awaitRuns("job/driver", 2)

	worker := newPod("worker", orders, e.ownedBy(driver), holdFor("Pod"))
	workers := newJob("workers", orders, holdFor("Pod"))
	workers.OwnerReferences = worker.OwnerReferences
	e.create(worker, workers)
	for _, pod := range []string{"worker", e.awaitPods("workers", 1)[0].Name} {
		e.wantMention(e.awaitTurnedAway(pod, corev1.PodFailed, v1alpha1.ReasonOwnerEnded), driver.Name)
	}
}

func TestWorkersOfADriverWithNoLockHoldUntilItEnds(t *testing.T) {
	e := setup(t)
	driver := newPod("driver", "")
	e.create(newLock(orders), driver)
	run := e.awaitStart("pod/driver")
	e.create(newPod("worker", orders, e.ownedBy(driver), holdFor("Pod")))
	e.exit(e.awaitStart("pod/worker"), 0)
	e.create(newJob("next", orders))
	e.awaitQueue(orders, "pod/driver", "job/next")
	e.handOver(run, 0)
}

func TestAnOwnerThatIsMissingOrUnreadableIsExplained(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), withPolicy(newLock("once"), onceLock("{job}").Spec.Policy))
	forged := e.createOwner(workflow, "forged")
	forged.SetUID("00000000-0000-0000-0000-000000000000")
	absent := forged.DeepCopy()
	absent.SetAPIVersion("absent.example.org/v1")
	// With a second owner, the garbage collector leaves it alone.
	wrongUID := newPod("wrong-uid", orders, e.ownedBy(forged), holdFor("Workflow"))
	wrongUID.OwnerReferences = append(wrongUID.OwnerReferences, newPod("", "", e.ownedBy(absent)).OwnerReferences...)
	wrongUID.OwnerReferences[1].Controller, wrongUID.OwnerReferences[1].UID = nil, "1"
	e.create(wrongUID, newPod("orphan", orders, holdFor("Workflow")))
	// Only that second owner is left, and nothing says whether it exists.
	e.wantMention(e.awaitPodReason("wrong-uid", v1alpha1.ReasonOwnerUnreadable).Message, "absent.example.org")
	e.awaitPodReason("orphan", v1alpha1.ReasonOwnerNotFound)

	owner := e.createOwner(rollout, "canary")
	e.step(owner, "step")
	e.wantMention(e.awaitPodReason("step", v1alpha1.ReasonOwnerUnreadable).Message, "dblock.dev/aggregate-to-owners")
	e.create(newPod("alone", orders, e.ownedBy(owner), brief))
	e.awaitEvent("alone", v1alpha1.ReasonOwnerUnreadable)
	_, err := cluster.Kubectl(t.Context(), `{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
		"metadata": {"name": "rollouts", "labels": {"dblock.dev/aggregate-to-owners": "true"}},
		"rules": [{"apiGroups": ["example.org"], "resources": ["rollouts"], "verbs": ["get", "list", "watch"]}]}`, "create", "--validate=false", "-f", "-")
	e.must(err)
	e.exit(e.awaitStart("pod/step"), 0)

	e.create(newPod("unjudged", "once", e.ownedBy(e.createOwner(rollout, "other")), holdFor("Rollout")), newJob("next", orders))
	e.awaitPodReason("unjudged", v1alpha1.ReasonOnceRefused)
	e.setStatus(owner, rollout.going)
	e.awaitHoldersNote(orders, "Complete, Completed, Failed or Finished")
	e.wantNoStart("job/next")
	e.setStatus(owner, rollout.succeeded)
	e.awaitStart("job/next")
}

func TestWhyNamesTheAnnotationForJobsOfOneOwnerAndTakesAnyOwner(t *testing.T) {
	e := setup(t)
	owner := e.createOwner(jobSet, "train")
	leader, workers := newJob("leader", orders), newJob("workers", orders)
	leader.OwnerReferences = newPod("", "", e.ownedBy(owner)).OwnerReferences
	workers.OwnerReferences = leader.OwnerReferences
	e.create(newLock(orders), leader)
	e.awaitStart("job/leader")
	e.create(workers)
	e.awaitQueue(orders, "job/leader", "job/workers")
	e.awaitPodReason(e.awaitPods("workers", 1)[0].Name, v1alpha1.ReasonWaiting)
	e.startPlugin("why", "jobset/train").wantExit(0, "dblock.dev/hold-for: JobSet")

	e.create(newDeployment("web", orders))
	status := e.awaitStatus(orders, "two waiters", func(s v1alpha1.DBLockStatus) bool { return len(s.Queue) == 2 })
	e.awaitPodReason(strings.TrimPrefix(status.Queue[1].Name, "pod/"), v1alpha1.ReasonWaiting)
	e.startPlugin("why", "deploy/web").wantExit(0, "deployment/web", "number 2 of 2", "Held by: job/leader")
	e.startPlugin("why", "nonsense/web").wantExit(1, "no kind")
}

func TestAStepWithNoHoldForIsToldThatItTakesATurnAlone(t *testing.T) {
	e := setup(t)
	flow := e.createOwner(workflow, "flow")
	task := e.createOwner(taskRun, "task", e.ownedBy(e.createOwner(pipelineRun, "pipeline")))
	e.create(newLock(orders), newPod("meant", orders, e.ownedBy(flow), holdFor("Pod")))
	e.exit(e.awaitStart("pod/meant"), 0)
	e.create(newPod("holds", orders, e.ownedBy(flow)))
	e.awaitStart("pod/holds")
	e.create(newPod("waits", orders, e.ownedBy(task)))
	e.awaitEvent("holds", v1alpha1.ReasonHoldForMissing)
	e.awaitEvent("waits", v1alpha1.ReasonHoldForMissing)
	told, err := e.kubectl("get", "events", "--field-selector", "reason="+v1alpha1.ReasonHoldForMissing)
	e.must(err)
	if e.wantMention(told, "dblock.dev/hold-for: PipelineRun"); strings.Contains(told, "pod/meant") {
		t.Errorf("a pod that asks for a turn alone is warned:\n%s", told)
	}
}
