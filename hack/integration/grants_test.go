package integration

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

func TestADeletedRequestsHoldNeverComesBack(t *testing.T) {
	east, west := setupTwo(t)
	request := newRequest("pipeline", orders)
	east.create(request)
	token := east.awaitPhase("pipeline", v1alpha1.PhaseAcquired).Token
	west.create(newLock(orders))
	west.enqueue(newJob("next", orders))
	// Another finalizer leaves the request as a crash just after its release would.
	east.patch(request, `{"metadata": {"finalizers": ["dblock.dev/held", "example.org/keep"]}}`)
	east.delete(request)
	run := west.awaitStart("job/next")

	east.restartController()
	east.create(newLock("other"))
	east.awaitQueue("other", "")
	east.wantMention(east.fence(token).Error(), "no longer holds")
	east.awaitLedger(east.db, "job/next")
	west.wantRunning(run)
	east.patch(request, `{"metadata": {"finalizers": null}}`)
}

// replaceJob makes a lingering Job again while its pod runs, ends that pod, and returns the new Job's.
func (e *env) replaceJob(job *batchv1.Job, old kubetest.Run) kubetest.Run {
	e.Helper()
	e.delete(job)
	e.awaitTerminating(old)
	e.create(newJob(job.Name, ""))
	namesake := e.awaitRuns("job/"+job.Name, 2)[1]
	e.exit(old, 0)
	return namesake
}

func TestARequestIsForOneJobAndOutlastsThePodsOfItsNamesake(t *testing.T) {
	e := setup(t)
	request, job := newRequest("upgrade", orders), newJob("upgrade", "", lingering)
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	e.create(newLock(orders), request, job)
	old := e.awaitStart("job/upgrade")
	if uid := e.awaitPhase("upgrade", v1alpha1.PhaseAcquired).HolderUID; uid != string(job.UID) {
		t.Errorf("status.holderUID is %q, want %s", uid, job.UID)
	}
	e.enqueue(newJob("next", orders))

	namesake := e.replaceJob(job, old)
	if uid := e.awaitPhase("upgrade", v1alpha1.PhaseReleased).HolderUID; uid != "" {
		t.Errorf("status.holderUID is %s after the release", uid)
	}
	e.awaitRemark(orders, "was replaced")
	e.handOver(namesake, 0)
}

func TestRunKeepsTheLockUntilItsCommandsChildrenHaveStopped(t *testing.T) {
	t.Parallel()
	const child = `trap 'echo tidying; until [ -e "$0" ]; do sleep 0.05; done; exit' TERM; echo started; while :; do sleep 0.05; done`
	for name, wrapper := range map[string]string{"Child": `sh -c "$0" "$1"; true`, "InASessionOfItsOwn": `setsid sh -c "$0" "$1" & wait`} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(newLock(orders))
			tidied := filepath.Join(t.TempDir(), "tidied")
			script := e.startPlugin("run", orders, "--", "sh", "-c", wrapper, child, tidied)
			script.awaitOutput("started\n")
			e.enqueue(newJob("next", orders))
			e.must(script.Process.Signal(syscall.SIGTERM))
			script.awaitOutput("tidying")
			script.awaitOutput("keeping the lock")
			e.wantNoStart("job/next")
			e.must(os.WriteFile(tidied, nil, 0o600))
			script.wantExit(143)
			e.awaitStart("job/next")
		})
	}
}

func TestAPodThatVanishesLeavesItsSiblingItsToken(t *testing.T) {
	e := setup(t)
	job := newJob("first", orders)
	job.Spec.Parallelism, job.Spec.Completions, job.Spec.BackoffLimit = new(int32(2)), new(int32(2)), new(int32(1))
	e.holdOrders(job)
	runs := e.awaitRuns("job/first", 2)
	// The pod goes before the kubelet can report it stopped.
	lost := newPod(runs[0].Pod, "")
	e.patch(lost, `{"metadata": {"finalizers": null}}`)
	e.delete(lost, client.GracePeriodSeconds(0))
	e.awaitSQL(e.db, "select not exists (select from dblock.claims where strpos(pods::text, $1) > 0)", string(runs[0].UID))
	e.consistently(func() error { return e.fence(runs[1].Token) })
}

func TestAJobWhoseFailuresAreIgnoredKeepsItsTurnThroughALongBackOff(t *testing.T) {
	e := setup(t)
	job := newJob("first", orders)
	job.Spec.Parallelism, job.Spec.Completions = new(int32(3)), new(int32(3))
	job.Spec.PodFailurePolicy = ignoreExitCodeOne()
	e.holdOrders(job)
	// Three failures make Kubernetes wait 40 seconds, while status.failed stays 0.
	var last kubetest.Run
	for _, last = range e.awaitRuns("job/first", 3) {
		e.exit(last, 1)
	}
	if retry := e.awaitRuns("job/first", 4)[3]; retry.Token != last.Token {
		t.Errorf("the retry has the token %d, after %d", retry.Token, last.Token)
	}
	e.wantNoStart("job/next")
}

func ignoreExitCodeOne() *batchv1.PodFailurePolicy {
	return &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
		Action:      batchv1.PodFailurePolicyActionIgnore,
		OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: []int32{1}},
	}}}
}
