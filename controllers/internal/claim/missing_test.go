package claim_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	. "dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

// letIn has the row say that all in it was seen to start.
func letIn(s *scene) {
	row := s.standing.Row
	row.Claim.LetIn = s.ref.Kind == ledger.KindRequest
	for i := range row.Pods {
		row.Pods[i].LetIn = true
	}
}

func sawDeleted(uid string) edit { return func(s *scene) { s.deleted = append(s.deleted, uid) } }

func TestDecisionsOnAJobWhosePodIsMissing(t *testing.T) {
	lost := func(edits ...edit) []edit { return append([]edit{heldWith("a"), letIn}, edits...) }
	gaveWay := func(s *scene) { s.standing.Row.Mark = ledger.MarkConflict }
	unstamped := func(pod *corev1.Pod) { pod.Annotations, pod.Finalizers = nil, nil }
	table{
		"with its Job":         {lost(jobGone), "NOTE() ADMIT(a)"},
		"never let in":         {[]edit{heldWith("a"), jobGone}, "RELEASE()"},
		"seen to go":           {lost(jobGone, sawDeleted("a")), "RELEASE()"},
		"replaced by its Job":  {lost(pod("b")), "NOTE() ADMIT(a) b=Waiting"},
		"back at the gate":     {lost(pod("a")), "NOTE() ADMIT(a) a=Waiting"},
		"beside a sibling":     {[]edit{heldWith("a", "b"), letIn, pod("b", Running)}, "NOTE() b=Acquired"},
		"held too long":        {lost(jobGone, overdue), "NOTE() ADMIT(a)"},
		"force-released":       {lost(jobGone, marked(ledger.MarkForceReleased)), "RELEASE()"},
		"a later one put back": {lost(jobGone, gaveWay), "RELEASE()"},
		"replaced by kubectl":  {lost(pod("a", Running, unstamped)), "restamp:a"},
	}.run(t, aJob)
}

func TestDecisionsOnARequestThatIsMissing(t *testing.T) {
	gone := func(s *scene) { s.request = nil }
	deleted := func(s *scene) { s.request.DeletionTimestamp = new(metav1.NewTime(Noon)) }
	waiting := inPhase(v1alpha1.PhaseWaiting, v1alpha1.ReasonWaiting)
	boundToJob := func(s *scene) {
		claim := &s.standing.Row.Claim
		claim.Holder, claim.Workload, claim.Selector = "job/backup", Job.UID, "a=b"
	}
	table{
		"gone unseen":              {[]edit{held, letIn, gone}, "NOTE() ADMIT()"},
		"seen to go":               {[]edit{held, letIn, gone, sawDeleted("r")}, "RELEASE()"},
		"seen to go, its pod runs": {[]edit{held, letIn, boundToJob, gone, sawDeleted("r"), pod("a", Running)}, ""},
		"waiting again":            {[]edit{held, letIn, waiting}, "NOTE() ADMIT() Waiting/Waiting"},
		"deleted in an outage":     {[]edit{acquired, deleted, unreachable}, ""},
		"the same, while waiting":  {[]edit{waiting, deleted, unreachable}, "unfinalize:r"},
		"deleted with no Secret":   {[]edit{acquired, deleted, outage(v1alpha1.ReasonSecretNotFound)}, "Released/SessionLost unfinalize:r"},
	}.run(t, aRequest)
}

func TestOnlyALaterPassRecordsWhatWasLetIn(t *testing.T) {
	s := newScene(aJob, heldWith("a"), pod("a", Running))
	if again, err := s.runner().Run(t.Context(), s.ref); err != nil || again == 0 || len(s.recorded) > 0 {
		t.Fatalf("just after the grant it recorded %v, and looks again in %s (error: %v)", s.recorded, again, err)
	}
	s = newScene(aJob, heldWith("a"), pod("a", Running), after(time.Second))
	s.pass(t, s.runner())
	if want := []ledger.Pod{{UID: "a", Name: "a", LetIn: true}}; len(s.recorded) != 1 || !slices.Equal(s.recorded[0].Pods, want) {
		t.Fatalf("later it recorded %v, want %v", s.recorded, want)
	}
	letIn(s)
	if s.pass(t, s.runner()); len(s.recorded) != 1 {
		t.Errorf("it recorded the same again: %v", s.recorded)
	}
}
