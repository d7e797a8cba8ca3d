package integration

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

func TestAPodThatExitsZeroOnItsDeletionIsNoSuccess(t *testing.T) {
	t.Parallel()
	for name, controllerDown := range map[string]bool{"Watched": false, "ControllerDown": true} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			pod := newPod("first", orders, withID("1"), lingering)
			e.create(onceLock("{id}"), pod)
			run := e.awaitStart("pod/first")
			e.enqueue(newJob("next", orders, withID("1")))
			if controllerDown {
				e.must(e.controller.Kill())
			}
			e.delete(pod)
			e.awaitTerminating(run)
			e.wantRunning(run)
			e.exit(run, 0)
			if controllerDown {
				e.awaitPod(run, "Succeeded", succeeded)
				e.must(e.controller.Start())
			}
			e.awaitStart("job/next")
		})
	}
}

func succeeded(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded }

func TestAPodThatIsDeletedAfterItsEndIsASuccess(t *testing.T) {
	e := setup(t)
	pod := newPod("first", orders, withID("1"))
	e.create(onceLock("{id}"), pod)
	run := e.awaitStart("pod/first")
	e.enqueue(newJob("next", orders, withID("1")))
	e.must(e.controller.Kill())
	e.exit(run, 0)
	e.awaitPod(run, "Succeeded", succeeded)
	e.delete(pod)
	e.must(e.controller.Start())
	e.awaitVerdict("next", batchv1.JobComplete, v1alpha1.ReasonAlreadyDone)
}

func TestAWorkQueueThatIsDeletedWhileAWorkerIsBusyIsNoSuccess(t *testing.T) {
	t.Parallel()
	for _, cascade := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(cascade), func(t *testing.T) {
			e := setup(t)
			job := newJob("queue", orders, withID("1"), lingering)
			job.Spec.Parallelism, job.Spec.Completions, job.Spec.BackoffLimit = new(int32(2)), nil, new(int32(6))
			e.create(onceLock("{id}"), job)
			workers := e.awaitRuns("job/queue", 2)
			e.enqueue(newJob("next", orders, withID("1")))
			e.exit(workers[0], 0)
			e.awaitPod(workers[0], "Succeeded", succeeded)
			e.delete(job, client.PropagationPolicy(cascade))
			e.awaitTerminating(workers[1])
			e.wantNoStartFor(3*grace, "job/next")
			e.exit(workers[1], 143)
			e.awaitStart("job/next")
		})
	}
}

// setupAlone is setup in a cluster of the test's own, whose parts it may stop.
func setupAlone(t *testing.T) *env {
	t.Parallel()
	own, err := kubetest.New(t.Context(), clusterOptions)
	if err != nil {
		t.Fatal(err)
	}
	own.ShareBuild(cluster)
	e := &env{T: t, name: "east", cluster: own, db: postgres.Database(t)}
	t.Cleanup(func() { e.must(own.Close()) })
	e.namespace = own.Namespace(t)
	e.attach()
	t.Cleanup(e.checkTurns)
	e.startController(e.controllerOptions())
	return e
}

func TestOnceRecordsWhatAPausedJobControllerWillCount(t *testing.T) {
	e := setupAlone(t)
	e.mayOverlap(orders)
	lock := onceLock("{id}")
	lock.Spec.Mutexes = []v1alpha1.Mutex{{Name: "report-{id}"}}
	e.create(lock)
	var runs []kubetest.Run
	for name, deadline := range map[string]*int64{"plain": nil, "bounded": new(int64(3600))} {
		job := newJob(name, orders, withID(name))
		job.Spec.Parallelism, job.Spec.Completions, job.Spec.ActiveDeadlineSeconds = new(int32(2)), new(int32(2)), deadline
		e.create(job)
		runs = append(runs, e.awaitRuns("job/"+name, 2)...)
		e.create(newPod(name+"-again", orders, withID(name)))
		e.awaitPodReason(name+"-again", v1alpha1.ReasonWaiting)
	}

	e.must(e.cluster.PauseControllerManager(true))
	for _, run := range runs {
		e.exit(run, 0)
	}
	e.awaitPodReason("plain-again", v1alpha1.ReasonAlreadyDone)
	// A deadline could still fail the other, so only the Job controller can say.
	e.awaitRemark(orders, "waits for the Job controller")
	e.wantNoStart("pod/bounded-again")
	e.must(e.cluster.PauseControllerManager(false))
	e.awaitPodReason("bounded-again", v1alpha1.ReasonAlreadyDone)
}

func TestARequestsSuccessOutlivesAJobThatIsDeletedAtOnce(t *testing.T) {
	e := setup(t)
	request, job := requestOn("report", orders), newJob("report", "")
	request.Spec.Holder.Kind, request.Annotations, job.Spec.TTLSecondsAfterFinished = v1alpha1.HolderJob, keys{v1alpha1.AnnotationID: "1"}, new(int32(0))
	e.create(onceLock("{id}"), request, job)
	run := e.awaitStart("job/report")
	e.awaitPhase("report", v1alpha1.PhaseAcquired)
	e.enqueue(newJob("next", orders, withID("1")))
	e.must(e.controller.Kill())
	e.exit(run, 0)
	e.awaitDeletion(job)
	e.must(e.controller.Start())
	e.awaitVerdict("next", batchv1.JobComplete, v1alpha1.ReasonAlreadyDone)
	e.awaitGone(job)
}

func TestARequestThatGoesWithItsNamespaceIsNoSuccess(t *testing.T) {
	east, west := setupTwo(t)
	request := requestOn("pipeline", orders)
	request.Annotations = keys{v1alpha1.AnnotationID: "1"}
	east.create(onceLock("{id}"), request)
	east.awaitPhase("pipeline", v1alpha1.PhaseAcquired)
	west.create(onceLock("{id}"))
	west.enqueue(newJob("next", orders, withID("1")))
	east.delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: east.namespace}})
	west.awaitStart("job/next")
}

func TestANamespaceGoesWithItsOnceHolderAndItsDatabase(t *testing.T) {
	e := setup(t)
	server := pgtest.ForTest(t, pgtest.Options{})
	e.create(newSecret("credentials", keys{"uri": server.Database(t).URL()}), withSecret(onceLock("{id}"), "credentials"))
	e.create(newJob("running", orders, withID("1")))
	e.awaitStart("job/running")
	shared := withSecret(onceLock("{id}"), "credentials")
	shared.Name = "other"
	e.create(shared, newPod("finished", "other", withID("2")))
	finished := e.awaitStart("pod/finished")

	e.must(server.Crash())
	e.awaitNotReady(orders, v1alpha1.ReasonDatabaseUnreachable)
	e.exit(finished, 0)
	e.awaitPod(finished, "Succeeded", succeeded)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.namespace}}
	e.delete(namespace)
	e.awaitGone(namespace)
}
