package integration

import (
	"fmt"
	"testing"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/await"
)

func TestARequestsJobMakesNoPodBesideOneThatIsTerminating(t *testing.T) {
	e := setup(t)
	request, job := requestOnOrders("upgrade"), newJob("upgrade", "", lingering)
	request.Spec.Holder.Kind, job.Spec.BackoffLimit = v1alpha1.HolderJob, new(int32(3))
	e.create(newLock(orders), request, job)
	old := e.awaitStart("job/upgrade")
	e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)

	e.delete(newPod(old.Pod, ""))
	e.awaitTerminating(old)
	// A Job that replaces a terminating pod does so after a back-off of 10 seconds.
	e.wantOneRunFor(13*grace, "job/upgrade")
	e.exit(old, 1)
	e.awaitRuns("job/upgrade", 2)
}

func TestAJoinedJobThatIsAppliedAgainWaitsForItsNamesakesPod(t *testing.T) {
	e := setup(t)
	job := newJob("migrate", deploy, lingering)
	e.create(newLock(orders), e.newPipeline("job/migrate"), job)
	old := e.awaitStart("job/migrate")

	e.delete(job)
	e.create(newJob("migrate", deploy))
	e.awaitPods("migrate", 2)
	e.wantOneRunFor(2*grace, "job/migrate")
	e.exit(old, 1)
	e.awaitRuns("job/migrate", 2)
}

func (e *env) wantOneRunFor(chance time.Duration, claim string) {
	e.Helper()
	await.Poll{Every: poll, For: chance}.Consistently(e.T, func() error {
		if runs := e.runs(claim); len(runs) != 1 {
			return fmt.Errorf("%s has had %d runs", claim, len(runs))
		}
		return nil
	})
}
