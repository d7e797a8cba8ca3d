package integration

import (
	"fmt"
	"os"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

func (e *env) touch(path string) { e.must(os.WriteFile(path, nil, 0o600)) }

func TestOnlyAHoldersOwnWordIsASuccess(t *testing.T) {
	e := setup(t)
	e.create(onceLock("{id}"))
	acquired := func(name string) *v1alpha1.DBLock {
		request := requestOn(name, orders)
		request.Annotations = keys{v1alpha1.AnnotationID: "v1"}
		e.create(request)
		e.awaitPhase(name, v1alpha1.PhaseAcquired)
		return request
	}
	e.delete(acquired("deleted"))
	e.startPlugin("acquire", orders, "--id", "v1", "--name", "abandoned", "--holder", "abandoned").wantExit(0)
	e.delete(newRequest("abandoned"))

	hung := e.startPlugin("run", orders, "--id", "v1", "--holder", "hung", "--", "sh", "-c", "trap 'exit 0' TERM; echo started; sleep 600 & wait")
	hung.awaitOutput("started")
	e.startPlugin("release", e.awaitQueue(orders, "hung").Holders[0].Request).wantExit(0)
	hung.wantExit(76)

	stated := acquired("stated")
	e.annotate(stated, v1alpha1.AnnotationOutcome, "succeeded\n")
	e.delete(stated)
	retry := []string{"run", orders, "--id", "v1", "--holder", "retry", "--", "echo", "did the work"}
	e.startPlugin(retry...).wantExit(0, "has succeeded already")
	e.awaitOutcomes(orders, "deleted Released", "abandoned Released", "hung Failed", "stated Succeeded", "retry AlreadyDone")

	e.startPlugin("forget", orders, "--key", "v2").wantExit(1, "no success is recorded")
	e.startPlugin("forget", orders, "--key", "v1").wantExit(0, "has forgotten")
	e.startPlugin(retry...).wantExit(0, "did the work")
}

func TestForgetTakesTheIDOfALocksMutexes(t *testing.T) {
	e := setup(t)
	lock := onceLock("{job}")
	lock.Spec.Mutexes = []v1alpha1.Mutex{{Name: "shop-{id}"}}
	e.create(lock)
	work := func(id, says string) {
		e.startPlugin("run", orders, "--id", id, "--holder", "report", "--", "echo", "did the work").wantExit(0, says)
	}
	work("eu", "did the work")
	work("us", "did the work")
	e.startPlugin("forget", orders, "--key", "report").wantExit(1, "--id")
	e.startPlugin("forget", orders, "--key", "report", "--id", "eu").wantExit(0)
	work("eu", "did the work")
	work("us", "has succeeded already")
}

func TestAJobThatMeetsItsSuccessPolicyIsASuccess(t *testing.T) {
	e := setup(t)
	job := newJob("train", orders, withID("1"), lingering)
	job.Spec.CompletionMode, job.Spec.Completions, job.Spec.Parallelism = new(batchv1.IndexedCompletion), new(int32(2)), new(int32(2))
	job.Spec.SuccessPolicy = &batchv1.SuccessPolicy{Rules: []batchv1.SuccessPolicyRule{{SucceededCount: new(int32(1))}}}
	e.create(onceLock("{id}"), job)
	runs := e.awaitRuns("job/train", 2)
	e.enqueue(newJob("duplicate", orders, withID("1")))
	e.exit(runs[0], 0)
	e.awaitTerminating(runs[1])
	e.exit(runs[1], 0)
	e.awaitVerdict("duplicate", batchv1.JobComplete, v1alpha1.ReasonAlreadyDone)
}

func TestASuccessPolicyThatOnlyAnEvictedPodMeetsIsNoSuccess(t *testing.T) {
	e := setup(t)
	job := newJob("train", orders, withID("1"), lingering)
	job.Spec.CompletionMode, job.Spec.Completions, job.Spec.Parallelism = new(batchv1.IndexedCompletion), new(int32(2)), new(int32(2))
	job.Spec.SuccessPolicy = &batchv1.SuccessPolicy{Rules: []batchv1.SuccessPolicyRule{{SucceededIndexes: new("0-1"), SucceededCount: new(int32(1))}}}
	job.Spec.PodReplacementPolicy = new(batchv1.Failed)
	e.create(onceLock("{id}"), job)
	runs := e.awaitRuns("job/train", 2)
	e.enqueue(newJob("next", orders, withID("1")))
	evicted := newPod(runs[0].Pod, "")
	e.delete(evicted)
	e.awaitTerminating(runs[0])
	e.exit(runs[0], 0)
	e.awaitGone(evicted)
	e.awaitTerminating(runs[1])
	e.handOver(runs[1], 0)
}

func TestARestoredPodThatHasLostItsJobLeavesTheWorkToThatJob(t *testing.T) {
	e := setup(t)
	orphan := func(job, lock string) *corev1.Pod {
		pod := newPod(job+"-x7k2p", lock)
		pod.Labels[batchv1.JobNameLabel], pod.Labels[batchv1.ControllerUidLabel] = job, "before-the-restore"
		return pod
	}
	// Velero restores pods before Jobs.
	early, plain := orphan("migrate", orders), orphan("backup", "plain")
	e.create(onceLock("{job}"), newLock("plain"), early, plain)
	e.awaitQueue("plain", "")
	e.wantMention(e.awaitPodReason(early.Name, v1alpha1.ReasonOwnerNotFound).Message, "job/migrate")
	e.wantNoStart("pod/"+plain.Name, "pod/"+early.Name)
	e.create(newJob("migrate", orders, brief), newJob("backup", "plain", brief))
	e.awaitJob("backup", batchv1.JobComplete)
	for _, pod := range []*corev1.Pod{early, plain} {
		e.awaitGone(pod)
		e.awaitEvent(pod.Name, v1alpha1.ReasonOwnerEnded)
	}
	e.awaitJob("migrate", batchv1.JobComplete)
	// Other tools may restore a pod after its Job has run.
	late := orphan("backup", "plain")
	e.create(late)
	e.awaitGone(late)
	if runs := e.history(); len(runs) != 2 {
		t.Errorf("ran: %s", runs)
	}
}

func TestAPodThatIsOrphanedAsItWaitsDoesNotRunUnderOnce(t *testing.T) {
	e := setup(t)
	e.create(onceLock("{job}"), newJob("holder", orders))
	holder, job := e.awaitStart("job/holder"), newJob("migrate", orders)
	e.enqueue(job)
	pod := e.awaitPods("migrate", 1)[0].Name
	e.awaitPodReason(pod, v1alpha1.ReasonWaiting)
	e.delete(job, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	e.awaitPodReason(pod, v1alpha1.ReasonOnceRefused)
	e.exit(holder, 0)
	e.wantNoStart("pod/"+pod, "job/migrate")
}

func TestAJobThatWasFailedCanBeMadeAgainFromItsManifest(t *testing.T) {
	e := setup(t)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusyFail}), newLock("free"), newJob("holder", orders))
	e.awaitStart("job/holder")
	awaitDeadline := func(name string, want *int64) (job batchv1.Job) {
		e.eventually(func() error {
			job = batchv1.Job{}
			if e.must(e.get(name, &job)); toJSON(job.Spec.ActiveDeadlineSeconds) != toJSON(want) {
				return fmt.Errorf("job/%s has the deadline %s, want %s", name, toJSON(job.Spec.ActiveDeadlineSeconds), toJSON(want))
			}
			return nil
		})
		return job
	}
	timed := newJob("timed", orders)
	timed.Spec.ActiveDeadlineSeconds = new(int64(3600))
	e.create(timed, newJob("plain", orders))
	e.awaitVerdict("timed", batchv1.JobFailed, v1alpha1.ReasonLockBusy)
	e.awaitVerdict("plain", batchv1.JobFailed, v1alpha1.ReasonLockBusy)
	awaitDeadline("plain", nil)
	failed := awaitDeadline("timed", new(int64(3600)))

	// This one was exported before the Job had failed. It is suspended, so that Kubernetes can't be the quicker.
	copied := newJob("copied", "free")
	copied.ObjectMeta = metav1.ObjectMeta{Name: "copied", Annotations: failed.Annotations}
	copied.Spec.ActiveDeadlineSeconds, copied.Spec.Suspend = new(int64(1)), new(true)
	e.create(copied)
	awaitDeadline("copied", new(int64(3600)))
	e.patch(copied, `{"spec": {"suspend": false}}`)
	e.exit(e.awaitStart("job/copied"), 0)
	e.awaitJob("copied", batchv1.JobComplete)
}
