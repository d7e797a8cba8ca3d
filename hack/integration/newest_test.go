package integration

import (
	"fmt"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func ordersUnder(policy v1alpha1.BusyPolicy) *v1alpha1.DBLock {
	return withPolicy(newLock(orders), v1alpha1.Policy{WhenBusy: policy})
}

func TestPushesDuringADeployGiveOneMoreDeployTheLast(t *testing.T) {
	east, west := setupTwo(t)
	east.create(ordersUnder(v1alpha1.WhenBusySupersede), newLock("backups", orders), newJob("push-0", orders))
	west.create(ordersUnder(v1alpha1.WhenBusySupersede))
	run, sites := east.awaitStart("job/push-0"), []*env{east, west}
	for n := 1; n <= 4; n++ {
		sites[n%2].enqueue(newJob(fmt.Sprint("push-", n), orders))
		if n == 1 {
			east.enqueue(newJob("backup", "backups"))
		} else {
			sites[(n-1)%2].awaitVerdict(fmt.Sprint("push-", n-1), batchv1.JobFailed, v1alpha1.ReasonSuperseded)
		}
	}
	west.startPlugin("why", "job/push-3").wantExit(0, "by job/push-4 of cluster east")
	east.awaitQueue(orders, "job/push-0", "job/push-4", "job/backup")
	east.exit(run, 0)
	east.exit(east.awaitStart("job/push-4"), 0)
	east.awaitStart("job/backup")
	if runs := east.history(); len(runs) != 3 {
		t.Errorf("these ran: %v", runs)
	}
}

func TestEveryKindOfWaiterIsSupersededButOnesThatWouldComeBack(t *testing.T) {
	e := setup(t)
	e.create(ordersUnder(v1alpha1.WhenBusySupersede), newJob("holder", orders))
	e.awaitStart("job/holder")
	e.create(newDeployment("server", orders), newPod("bare", orders))
	e.awaitStatus(orders, "two waiters", func(s v1alpha1.DBLockStatus) bool { return len(s.Queue) == 2 })

	owner := e.createOwner(pipelineRun, "pipeline")
	e.step(owner, "step")
	e.awaitPodReason("bare", v1alpha1.ReasonSuperseded)
	var bare corev1.Pod
	if e.must(e.get("bare", &bare)); bare.Status.Phase != corev1.PodFailed {
		t.Errorf("the pod is %s", bare.Status.Phase)
	}
	script := e.startPlugin("run", orders, "--holder", "ci", "--", "true")
	e.wantMention(e.awaitTurnedAway("step", corev1.PodFailed, v1alpha1.ReasonSuperseded), "by ci")
	e.create(newJob("last", orders))
	script.wantExit(75, "by job/last")
	e.step(owner, "retry")
	e.awaitTurnedAway("retry", corev1.PodFailed, v1alpha1.ReasonSuperseded)
	e.awaitStatus(orders, "the server and the last", func(s v1alpha1.DBLockStatus) bool { return len(s.Queue) == 2 })
	e.awaitOutcomes(orders, "pod/bare Superseded", "pipelinerun/pipeline Superseded", "ci Superseded")
}

func TestAnOlderJobThatAControllerMeetsLateIsSuperseded(t *testing.T) {
	east, west := setupTwo(t)
	for _, e := range []*env{east, west} {
		e.create(ordersUnder(v1alpha1.WhenBusyReplace))
		e.awaitQueue(orders, "")
	}
	west.must(west.controller.Stop())
	west.create(newJob("old", orders))
	// Creation times are whole seconds.
	time.Sleep(time.Second)
	east.create(newJob("new", orders))
	east.exit(east.awaitStart("job/new"), 0)
	east.awaitQueue(orders, "")
	west.must(west.controller.Start())
	west.awaitVerdict("old", batchv1.JobFailed, v1alpha1.ReasonSuperseded)
}

func TestANewcomerReplacesTheHolderAndStartsOnlyOnProof(t *testing.T) {
	east, west := setupTwo(t)
	west.create(ordersUnder(v1alpha1.WhenBusyReplace))
	east.create(ordersUnder(v1alpha1.WhenBusyReplace), newJob("old", orders, lingering))
	run := east.awaitStart("job/old")
	west.create(newJob("new", orders))
	east.awaitTerminating(run)
	east.restartController()
	west.wantNoStart("job/new")
	east.exit(run, 0)
	run = west.awaitStart("job/new")
	east.wantMention(east.startPlugin("why", "job/old").wantExit(0), "replaced on orders by job/new of cluster west")
	west.exit(run, 0)
	east.awaitOutcomes(orders, "job/old Replaced", "job/new Succeeded")
}

func TestRunStopsItsCommandWhenItIsReplaced(t *testing.T) {
	e := setup(t)
	e.create(ordersUnder(v1alpha1.WhenBusyReplace))
	script := e.startPlugin("run", orders, "--holder", "ci", "--", "sh", "-c", `trap 'echo told; sleep 4; echo cleaned; exit 0' TERM; echo started; sleep 100 & wait`)
	script.awaitOutput("started")
	e.create(newJob("new", orders))
	e.awaitStart("job/new")
	e.wantMention(script.printed(), "cleaned")
	script.wantExit(76, "by job/new")
	e.awaitOutcomes(orders, "ci Replaced")
}

func TestAnExternalHolderThatIsReplacedIsToldAndWaitedFor(t *testing.T) {
	e := setup(t)
	e.create(ordersUnder(v1alpha1.WhenBusyReplace))
	e.acquire(0, orders, "--name", deploy, "--holder", "ci")
	guest := newPod("guest", deploy)
	e.create(guest)
	e.awaitStart("pod/guest")
	e.create(newJob("new", orders))
	_, err := e.kubectl("wait", "--for=condition=Replaced", "dblock/"+deploy, "--timeout", patience.String())
	e.must(err)
	e.awaitGone(guest)
	e.create(newPod("latecomer", deploy))
	e.awaitTurnedAway("latecomer", corev1.PodFailed, v1alpha1.ReasonReplaced)
	e.startPlugin("renew", deploy).wantExit(0, "stop, and release")
	e.awaitRemark(orders, "it has been told to stop")
	e.startPlugin("acquire", orders, "--name", deploy, "--holder", "ci").wantExit(75, "is left as it is")
	e.wantNoStart("job/new")
	e.wantPhase(deploy, v1alpha1.PhaseAcquired)
	e.startPlugin("release", deploy, "--failed").wantExit(76)
	e.awaitStart("job/new")
}

func TestWorkThatWasStoppedUnderAReplacedRequestIsNoSuccess(t *testing.T) {
	t.Parallel()
	// Each starts a step of the pipeline, and returns how to see it end.
	for name, begin := range map[string]func(*env) func(){
		"AJoinedJob": func(e *env) func() {
			job := newJob("step", deploy, lingering)
			job.Spec.PodReplacementPolicy = new(batchv1.Failed)
			e.create(job)
			run := e.awaitStart("job/step")
			return func() {
				e.awaitTerminating(run)
				e.exit(run, 0)
				e.awaitVerdict("step", batchv1.JobFailed, v1alpha1.ReasonReplaced)
			}
		},
		"AnInnerRun": func(e *env) func() {
			step := func(script string) *invocation {
				return e.startPlugin("run", "other", "--", "sh", "-c", `DBLOCK_REQUEST=deploy exec "$PLUGIN" -n "$NAMESPACE" run orders --id v1 -- sh -c '`+script+`'`)
			}
			first := step("echo started; sleep 600")
			first.awaitOutput("started")
			return func() {
				first.wantExit(76, "by job/new")
				step("true").wantExit(76, "by job/new")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(withPolicy(newLock(orders), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusyReplace, Once: &v1alpha1.Once{Key: "{id}"}}), newLock("other"))
			e.acquire(0, orders, "--name", deploy, "--holder", "ci", "--id", "v1")
			awaitEnd := begin(e)
			e.create(newJob("new", orders, withID("v2")))
			awaitEnd()
			e.startPlugin("release", deploy).wantExit(76)
			e.awaitStart("job/new")
			e.awaitOutcomes(orders, "ci Replaced")
			e.awaitSQL(e.db, "select not exists (select from dblock.successes)")
		})
	}
}
