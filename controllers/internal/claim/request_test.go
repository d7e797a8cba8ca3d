package claim_test

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

func aRequest(s *scene) {
	s.request = &v1alpha1.DBLock{ObjectMeta: sample.Meta("r"), Spec: v1alpha1.DBLockSpec{
		Holder: &v1alpha1.Holder{Kind: v1alpha1.HolderExternal, Name: "backup"}, LockRef: &v1alpha1.LocalRef{Name: "orders"},
	}}
	s.ref = object.RefTo(ledger.KindRequest, s.request)
}

func inPhase(phase v1alpha1.Phase, reason string) edit {
	return func(s *scene) {
		stamp := object.Stamp{Claim: sample.Claim(s.ref)}
		if s.job != nil {
			stamp.Workload = string(s.job.UID)
		}
		stamp.ApplyTo(s.request)
		object.AddFinalizer(s.request)
		s.request.Status.Phase = phase
		s.request.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionAcquired, Reason: reason, LastTransitionTime: metav1.NewTime(sample.Noon)}}
	}
}

var acquired = inPhase(v1alpha1.PhaseAcquired, v1alpha1.ReasonAcquired)

func toldToStop(s *scene) {
	s.request.Status.Conditions = append(s.request.Status.Conditions, metav1.Condition{Type: v1alpha1.ConditionStopping, Reason: v1alpha1.ReasonReplaced})
}

func TestDecisionsOnARequest(t *testing.T) {
	waiting := inPhase(v1alpha1.PhaseWaiting, v1alpha1.ReasonWaiting)
	deleted := func(s *scene) { s.request.DeletionTimestamp = new(metav1.NewTime(sample.Noon)) }
	noJobYet := func(s *scene) { s.request.Spec.Holder.Kind = v1alpha1.HolderJob }
	forJob := func(s *scene) {
		noJobYet(s)
		withJob(s)
	}
	complete := func(s *scene) {
		s.job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}}
	}
	running := pod("a", sample.Running)
	forced := marked(ledger.MarkForceReleased)
	unstamped := func(s *scene) { s.request.Annotations, s.request.Finalizers = nil, nil }
	copied := func(s *scene) { s.request.Annotations, s.request.Status.Claim = nil, `{"object": "original"}` }
	fragile := func(s *scene) { restamp(s.request, stopOnSessionLoss) }
	gapUnderStop := func(s *scene) { s.standing.Row.Gaps, s.standing.Row.Claim.StopOnSessionLoss = 1, true }
	once := func(s *scene) { restamp(s.request, func(c *ledger.Claim) { c.Once = &ledger.Once{} }) }
	failed := func(s *scene) { object.Annotate(s.request, v1alpha1.AnnotationFailed, "") }
	uncached := func(s *scene) { s.uncached = []*corev1.Pod{sample.Pod("a", sample.Running)} }
	done := func(s *scene) { object.Annotate(s.request, v1alpha1.AnnotationOutcome, "Succeeded") }
	atWork := func(s *scene) {
		s.request.Spec.Holder.LeaseSeconds = 30
		object.Annotate(s.request, v1alpha1.AnnotationRunPrefix+"a", "30s")
	}
	byRun := func(s *scene) { s.request.Labels = map[string]string{v1alpha1.LabelRun: "true"} }
	replacesEarly := func(s *scene) { s.job.Spec.PodReplacementPolicy = new(batchv1.TerminatingOrFailed) }
	table{
		"new":                    {nil, "bind:r ACQUIRE() Acquired/Acquired"},
		"busy":                   {[]edit{answers(ledger.Waiting)}, "bind:r ACQUIRE() Waiting/Waiting"},
		"skipped":                {[]edit{whenBusy(v1alpha1.WhenBusySkip)}, "bind:r ACQUIRE() Skipped/Skipped"},
		"gone":                   {[]edit{held, func(s *scene) { s.request = nil }}, "RELEASE()"},
		"deleted in the queue":   {[]edit{queued, waiting, deleted}, "RELEASE() unfinalize:r"},
		"lock deleted":           {[]edit{queued, waiting, lockGone}, "DEACTIVATE(lock) Waiting/LockNotFound"},
		"drained":                {[]edit{queued, waiting, drained}, "DEACTIVATE(lock) Waiting/Draining unfinalize:r"},
		"drained by itself":      {[]edit{queued, waiting, func(s *scene) { object.Annotate(s.request, v1alpha1.AnnotationDraining, "") }}, "DEACTIVATE() Waiting/Draining unfinalize:r"},
		"timed out":              {[]edit{forJob, running, queued, late}, "RELEASE() judge:backup a=WaitTimeout delete:a Failed/WaitTimeout"},
		"timed out in an outage": {[]edit{late, unreachable}, "Failed/WaitTimeout"},
		"late while connecting":  {[]edit{late, connecting}, ""},
		"no Job yet":             {[]edit{noJobYet}, "Waiting/WaitingForWorkload"},
		"Job ended in the queue": {[]edit{forJob, queued, complete}, "Released/Released"},
		"suspended in the queue": {[]edit{forJob, queued, suspended, late}, "DEACTIVATE() Waiting/WaitingForWorkload"},

		"granted, write lost":     {[]edit{held, waiting, late}, "ADMIT() Acquired/Acquired"},
		"granted, then suspended": {[]edit{forJob, held, waiting, suspended}, "void:r DEACTIVATE()"},
		"forced before it heard":  {[]edit{held, waiting, forced}, "Failed/ForceReleased"},
		"a gap before it heard":   {[]edit{forJob, running, held, waiting, gapUnderStop}, "judge:backup a=SessionLost delete:a Failed/SessionLost"},
		"the same, with no pod":   {[]edit{forJob, held, waiting, gapUnderStop}, "void:r RELEASE()"},
		"too late to hear":        {[]edit{forJob, running, held, waiting, overdue}, "judge:backup a=MaxHoldExceeded delete:a Failed/MaxHoldExceeded"},

		"acquired":                           {[]edit{held, acquired}, "Acquired/Acquired"},
		"replaced by kubectl":                {[]edit{held, acquired, unstamped}, "bind:r ADMIT() Acquired/Acquired"},
		"lost by the ledger":                 {[]edit{acquired}, "REASSERT() Acquired/Acquired"},
		"status copied":                      {[]edit{acquired, unstamped}, "Failed/NotGranted"},
		"acquired in an outage":              {[]edit{acquired, unreachable}, ""},
		"Stop in an outage":                  {[]edit{acquired, fragile, unreachable}, "Stopping/SessionLost"},
		"Stop after a gap":                   {[]edit{held, acquired, gapUnderStop}, "Stopping/SessionLost"},
		"overdue":                            {[]edit{held, acquired, overdue}, "Failed/MaxHoldExceeded"},
		"overdue, and a run":                 {[]edit{held, acquired, overdue, byRun}, "Stopping/MaxHoldExceeded"},
		"told, and forced":                   {[]edit{held, acquired, toldToStop, forced}, "Failed/ForceReleased"},
		"for a Job that replaces pods early": {[]edit{forJob, replacesEarly}, "bind:r ACQUIRE() prepare:backup Acquired/Acquired"},
		"Stop while connecting":              {[]edit{acquired, fragile, connecting}, ""},
		"deleted by its holder":              {[]edit{held, acquired, deleted}, "RELEASE()"},
		"deleted, with a success stated":     {[]edit{held, acquired, deleted, stated("Succeeded")}, "RELEASE(succeeded)"},
		"the same, in lower case":            {[]edit{held, acquired, deleted, stated(" succeeded\n")}, "RELEASE(succeeded)"},
		"deleted, with a failure stated":     {[]edit{held, acquired, deleted, stated("Failed")}, "RELEASE()"},
		"deleted as failed":                  {[]edit{held, acquired, deleted, failed}, "RELEASE()"},
		"deleted once told to stop":          {[]edit{held, acquired, toldToStop, deleted}, "RELEASE()"},
		"told to stop, but done":             {[]edit{held, acquired, toldToStop, done, deleted}, "RELEASE(succeeded)"},
		"deleted under a run":                {[]edit{held, acquired, atWork, deleted}, "NOTE() Acquired/RequestEnded"},
		"deleted by a run":                   {[]edit{held, acquired, byRun, failed, deleted}, "RELEASE()"},
		"deleted and released":               {[]edit{acquired, deleted}, "unfinalize:r"},
		"forced":                             {[]edit{forJob, running, held, acquired, forced}, "judge:backup a=ForceReleased delete:a Failed/ForceReleased"},

		"deleted, Job runs":       {[]edit{forJob, running, held, acquired, deleted}, "NOTE() Acquired/Acquired"},
		"deleted, Job has no pod": {[]edit{forJob, held, acquired, deleted}, "Released/Released"},
		"Job between pods":        {[]edit{forJob, pod("a", sample.Exited(1)), held, acquired}, "NOTE() Acquired/Acquired"},
		"Job over":                {[]edit{forJob, held, acquired, complete, forced}, "Released/Released"},
		"Job suspended":           {[]edit{forJob, held, acquired, suspended}, "Waiting/WaitingForWorkload"},
		"suspended, pod runs":     {[]edit{forJob, running, held, acquired, suspended}, "Acquired/Acquired"},
		"run-once Job succeeded":  {[]edit{forJob, held, acquired, once, complete}, "Released/Succeeded"},

		"a copy that has failed": {[]edit{forJob, uncached, inPhase(v1alpha1.PhaseFailed, v1alpha1.ReasonNotGranted), copied}, "unfinalize:r"},
		"told of its success":    {[]edit{held, inPhase(v1alpha1.PhaseReleased, v1alpha1.ReasonSucceeded)}, "RELEASE(succeeded)"},
		"told of its failure":    {[]edit{held, inPhase(v1alpha1.PhaseFailed, v1alpha1.ReasonLeaseExpired)}, "RELEASE()"},
		"told, and a pod runs that the cache lacks": {
			[]edit{forJob, uncached, held, inPhase(v1alpha1.PhaseReleased, v1alpha1.ReasonReleased)}, ""},
	}.run(t, aRequest)
}

func TestALeaseCountsFromWhenItsRenewalWasFirstSeen(t *testing.T) {
	s := newScene(aRequest, held, acquired, after(time.Hour))
	s.request.Spec.Holder.LeaseSeconds = 10
	runner := s.runner()
	for _, step := range []struct {
		wait          time.Duration
		renewal, want string
	}{
		{0, "1", "Acquired/Acquired"},
		{9 * time.Second, "2", "Acquired/Acquired"},
		{9 * time.Second, "2", "Acquired/Acquired"},
		{2 * time.Second, "2", "Failed/LeaseExpired"},
	} {
		s.now = s.now.Add(step.wait)
		object.Annotate(s.request, v1alpha1.AnnotationRenewed, step.renewal)
		if got := s.pass(t, runner); got != step.want {
			t.Fatalf("%s later, with the renewal %s: %s, want %s", step.wait, step.renewal, got, step.want)
		}
	}
}

func stated(outcome string) edit {
	return func(s *scene) { object.Annotate(s.request, v1alpha1.AnnotationOutcome, outcome) }
}
