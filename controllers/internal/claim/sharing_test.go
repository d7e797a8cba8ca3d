package claim_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

// joined is a pod, of no Job, that has joined the scene's claim.
func joined(name string, edits ...sample.Edit) edit {
	return func(s *scene) {
		join := func(pod *corev1.Pod) { object.Join(pod, s.ref) }
		pod(name, append([]sample.Edit{sample.Orphaned, join}, edits...)...)(s)
	}
}

func TestDecisionsOnARun(t *testing.T) {
	aRun := func(s *scene) {
		s.owner = &object.Owner{ObjectMeta: sample.Meta("deploy")}
		s.ref = object.RunOf(ledger.Type{Group: "tekton.dev", Kind: "PipelineRun"}, s.owner)
	}
	ended := func(s *scene) { s.owner.Over = true }
	succeeded := func(s *scene) { s.owner.Over, s.owner.Succeeded = true, true }
	unknownKind := func(s *scene) { s.ref.Owner.Group = "example.org" }
	forbidden := func(s *scene) { s.owner, s.ownerError = nil, read.ErrForbidden }
	dismissed := func(s *scene) {
		queued(s)
		s.standing.Row.Inactive, s.standing.Row.Claim.Dismissal = ledger.InactiveTurnedAway, &ledger.Dismissal{Reason: v1alpha1.ReasonLockBusy}
	}
	stopped := func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: v1alpha1.PodConditionTurnedAway, Status: corev1.ConditionTrue, Reason: v1alpha1.ReasonMaxHoldExceeded}}
	}
	otherLock := func(pod *corev1.Pod) { pod.Labels[v1alpha1.LabelLock] = "other" }
	done := joined("a", sample.Exited(0))

	table{
		"new":                      {[]edit{joined("a"), joined("b")}, "ACQUIRE(a,b) open:a open:b"},
		"its only pod is replaced": {[]edit{queued}, "DEACTIVATE()"},
		"a step ends":              {[]edit{done, heldWith("a")}, "NOTE() ADMIT() a=Released"},
		"a day between steps":      {[]edit{held, after(24 * time.Hour)}, "NOTE()"},
		"the next step":            {[]edit{held, joined("b")}, "ADMIT(b) open:b"},
		"a step on another lock":   {[]edit{held, joined("b", otherLock)}, "NOTE() fail:b"},
		"ended, and a pod runs":    {[]edit{joined("a", sample.Running), joined("b"), heldWith("a"), ended}, "NOTE() a=Acquired fail:b"},
		"succeeded":                {[]edit{done, heldWith("a"), succeeded}, "RELEASE(succeeded)"},
		"succeeded, though cut":    {[]edit{joined("a", sample.Exited(0), stopped), heldWith("a"), succeeded}, "RELEASE()"},
		"gone":                     {[]edit{held, func(s *scene) { s.owner = nil }}, "RELEASE()"},
		"suspended":                {[]edit{held, func(s *scene) { s.owner.Suspended = true }}, "DEACTIVATE()"},
		"unreadable":               {[]edit{held, forbidden}, "NOTE()"},

		"skipped":                    {[]edit{joined("a"), whenBusy(v1alpha1.WhenBusySkip)}, "ACQUIRE(a) skip:a"},
		"can't be skipped":           {[]edit{unknownKind, joined("a"), whenBusy(v1alpha1.WhenBusySkip)}, "ACQUIRE(a) fail:a"},
		"timed out":                  {[]edit{joined("a"), queued, late}, "DISMISS() fail:a"},
		"timed out before it queued": {[]edit{joined("a"), late}, "DISMISS() fail:a"},
		"a later pod":                {[]edit{joined("b"), dismissed}, "fail:b"},
		"dismissed, and ended":       {[]edit{dismissed, ended}, "RELEASE()"},
		"overdue":                    {[]edit{joined("a", sample.Running), joined("b"), heldWith("a"), overdue}, "a=MaxHoldExceeded a=MaxHoldExceeded delete:a fail:b"},
		"overdue between steps":      {[]edit{held, overdue}, "DISMISS()"},
		"forced between its steps":   {[]edit{held, marked(ledger.MarkForceReleased)}, "DISMISS()"},
	}.run(t, aRun)
}

func TestDecisionsOnPodsThatJoinARequest(t *testing.T) {
	deleted := func(s *scene) { s.request.DeletionTimestamp = new(metav1.NewTime(sample.Noon)) }
	running := joined("a", sample.Running)
	expired := inPhase(v1alpha1.PhaseFailed, v1alpha1.ReasonLeaseExpired)
	unseen := func(s *scene) { s.uncached = []*corev1.Pod{sample.Pod("c")} }

	table{
		"not yet acquired":         {[]edit{joined("a"), answers(ledger.Waiting)}, "bind:r ACQUIRE() a=Waiting Waiting/Waiting"},
		"deleted, and a pod runs":  {[]edit{running, joined("b"), heldWith("a"), acquired, deleted}, "NOTE() a=Acquired fail:b Acquired/RequestEnded"},
		"deleted, and it stopped":  {[]edit{joined("a", sample.Exited(0)), heldWith("a"), acquired, deleted}, "RELEASE()"},
		"its lease has run out":    {[]edit{running, heldWith("a"), expired}, "NOTE() a=LeaseExpired a=LeaseExpired delete:a"},
		"gone, and a pod runs":     {[]edit{running, heldWith("a"), func(s *scene) { s.request = nil }}, "NOTE() a=Acquired"},
		"lost, though deleted":     {[]edit{running, acquired, deleted}, "REASSERT(a) a=Acquired Acquired/RequestEnded"},
		"deleted in an outage":     {[]edit{running, acquired, deleted, unreachable}, ""},
		"about to go, pod unknown": {[]edit{acquired, deleted, unseen}, "join:c unfinalize:r"},
	}.run(t, aRequest)
}

func TestAnOwnerOfAnotherGroupThatIsCalledPodIsNoDriver(t *testing.T) {
	s := newScene(pod("a", func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.org/v1", Kind: "Pod", Name: "b", UID: "b"}}
	}))
	s.ref, s.owner = object.ClaimOf(s.pods[0]), &object.Owner{}
	if got, want := s.pass(t, s.runner()), "ACQUIRE(a) open:a"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
