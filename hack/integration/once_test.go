package integration

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func onceLock(key string) *v1alpha1.DBLock {
	return withPolicy(newLock(orders), v1alpha1.Policy{Once: &v1alpha1.Once{Key: key}})
}

func TestCronJobInTwoClustersRunsOnce(t *testing.T) {
	east, west := setupTwo(t)
	for _, e := range []*env{east, west} {
		cron := newCronJob("yearly", orders)
		e.create(onceLock("{job}"), cron)
		e.missSchedule(cron)
	}
	winner, loser := east, west
	holder := east.awaitCounts(orders, 1, 1).Holders[0]
	if holder.Cluster != "" {
		winner, loser = west, east
	}
	job := holder.Name[len("job/"):]
	winner.exit(winner.awaitStart(holder.Name), 0)
	winner.awaitJob(job, batchv1.JobComplete)
	loser.awaitVerdict(job, batchv1.JobComplete, v1alpha1.ReasonAlreadyDone)
	loser.wantNothingRan()

	loser.create(newJob("another-schedule", orders))
	loser.awaitStart("job/another-schedule")
}

func TestDuplicateRunsOnlyAfterAFailure(t *testing.T) {
	east, west := setupTwo(t)
	// The mutex is shared, so only the once key makes a duplicate wait.
	east.mayOverlap(orders)
	for _, e := range []*env{east, west} {
		lock := onceLock("{id}")
		lock.Spec.Mutexes = []v1alpha1.Mutex{{Name: orders, Mode: v1alpha1.ModeShared}}
		e.create(lock)
	}
	east.create(newJob("first", orders, withID("invoice-1")), newJob("unrelated", orders, withID("invoice-2")))
	first := east.awaitStart("job/first")
	east.awaitStart("job/unrelated")
	west.enqueue(newJob("second", orders, withID("invoice-1")))
	east.enqueue(newJob("third", orders, withID("invoice-1")))
	west.wantNoStart("job/second")

	east.exit(first, 1)
	second := west.awaitStart("job/second")
	east.wantNoStart("job/third")
	west.exit(second, 0)
	east.awaitVerdict("third", batchv1.JobComplete, v1alpha1.ReasonAlreadyDone)
	east.wantNoStart("job/third")
}

// The Job would be gone, and its success unknown, by the time that its controller is back.
func TestSuccessOutlivesAJobThatIsDeletedAtOnce(t *testing.T) {
	t.Parallel()
	// A TTL deletes in the foreground. A CronJob's history limit, like kubectl, does in the background.
	for name, ttl := range map[string]*int32{"ZeroTTL": new(int32(0)), "Background": nil} {
		t.Run(name, func(t *testing.T) {
			east, west := setupTwo(t)
			job := newJob("report", orders)
			job.Spec.TTLSecondsAfterFinished, job.Spec.Completions, job.Spec.Parallelism = ttl, new(int32(2)), new(int32(2))
			east.create(onceLock("{job}"), job)
			runs := east.awaitRuns("job/report", 2)
			west.create(onceLock("{job}"))
			west.enqueue(newJob("report", orders))

			east.must(east.controller.Kill())
			for _, run := range runs {
				east.exit(run, 0)
			}
			if ttl == nil {
				east.awaitJob("report", batchv1.JobComplete)
				east.delete(job)
			}
			east.awaitDeletion(job)
			east.must(east.controller.Start())
			west.awaitVerdict("report", batchv1.JobComplete, v1alpha1.ReasonAlreadyDone)
			west.wantNothingRan()
			east.awaitGone(job)
			east.awaitPods("report", 0)
		})
	}
}

func TestStoppedJobIsNoSuccess(t *testing.T) {
	e := setup(t)
	job := newJob("first", orders, withID("1"), lingering)
	e.create(onceLock("{id}"), job)
	run := e.awaitStart("job/first")
	e.enqueue(newJob("next", orders, withID("1")))
	e.delete(job)
	e.awaitTerminating(run)
	// Many programs exit with 0 on SIGTERM.
	e.handOver(run, 0)
	e.awaitGone(job)
}

func TestRequestsRunOnce(t *testing.T) {
	e := setup(t)
	e.create(onceLock("{id}"))
	request := func(name string) *v1alpha1.DBLock {
		request := requestOn(name, orders)
		request.Annotations = keys{v1alpha1.AnnotationID: "release-7"}
		e.create(request)
		return request
	}
	failure := request("failure")
	e.awaitPhase("failure", v1alpha1.PhaseAcquired)
	success := request("success")
	e.annotate(failure, v1alpha1.AnnotationFailed, "true")
	e.delete(failure)
	e.awaitPhase("success", v1alpha1.PhaseAcquired)

	request("duplicate")
	e.awaitWaiting("duplicate")
	e.must(e.controller.Kill())
	e.annotate(success, v1alpha1.AnnotationOutcome, "Succeeded")
	e.delete(success)
	e.must(e.controller.Start())
	e.awaitEnd("duplicate", v1alpha1.PhaseSkipped, v1alpha1.ReasonAlreadyDone)
}

func TestOldSuccessesArePruned(t *testing.T) {
	e := setup(t)
	lock := onceLock("{id}")
	e.create(lock, newPod("kept", orders, withID("kept"), brief))
	e.awaitStart("pod/kept")
	e.patch(lock, `{"spec": {"once": {"retainSeconds": 1}}}`)
	e.awaitQueue(orders, "")
	e.create(newPod("forgotten", orders, withID("forgotten"), brief))
	e.awaitStart("pod/forgotten")
	e.awaitLedger(e.db)
	e.awaitSQL(e.db, "SELECT count(*) = 1 FROM dblock.successes")

	e.create(newPod("kept-again", orders, withID("kept")), newPod("forgotten-again", orders, withID("forgotten")))
	e.awaitPodReason("kept-again", v1alpha1.ReasonAlreadyDone)
	e.awaitStart("pod/forgotten-again")
}
