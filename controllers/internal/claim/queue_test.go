package claim_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/read"
	. "dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

func superseded(s *scene) {
	s.standing.Row.Inactive, s.standing.Row.Outcome = ledger.InactiveTurnedAway, ledger.OutcomeSuperseded
}
func replaced(s *scene) { s.standing.Row.Mark = ledger.MarkReplaced }

func TestDecisionsOnAJobInAQueueThatIsRun(t *testing.T) {
	dismissed := func(s *scene) {
		s.standing.Row.Inactive, s.standing.Row.Claim.Dismissal = ledger.InactiveTurnedAway, &ledger.Dismissal{Reason: v1alpha1.ReasonSuperseded}
	}
	uncounted := func(pod *corev1.Pod) { pod.Finalizers = append(pod.Finalizers, batchv1.JobTrackingFinalizer) }
	limits := func(granted, now int32) edit {
		return func(s *scene) {
			mutex := &s.standing.Row.Claim.Mutexes[0]
			mutex.Shared, mutex.Limit, s.lock.Spec.Mutexes = true, granted, []v1alpha1.Mutex{{Name: "orders", Limit: now}}
		}
	}
	table{
		"superseded":                   {[]edit{queued, superseded, pod("a")}, "judge:backup"},
		"superseded, with no lock":     {[]edit{queued, superseded, pod("a"), lockGone}, "judge:backup"},
		"dismissed before a crash":     {[]edit{queued, dismissed, pod("a")}, "judge:backup"},
		"dismissed, and told":          {[]edit{queued, dismissed, jobGone}, "RELEASE()"},
		"replaced":                     {[]edit{heldWith("a"), replaced, pod("a", Running)}, "judge:backup a=Replaced delete:a"},
		"replaced between pods":        {[]edit{held, replaced, pod("a", Exited(1))}, "judge:backup RELEASE()"},
		"replaced after its success":   {[]edit{heldWith("a"), replaced, pod("a", Exited(0))}, "RELEASE(succeeded)"},
		"replaced before it's counted": {[]edit{heldWith("a"), replaced, pod("a", Exited(1), uncounted)}, "NOTE()"},
		"paused is not busy":           {[]edit{pod("a"), whenBusy(v1alpha1.WhenBusySkip), answers(ledger.Paused)}, "ACQUIRE(a) a=Paused"},
		"limit raised":                 {[]edit{heldWith("a"), pod("a", Running), limits(1, 3)}, "RAISE() a=Acquired"},
		"limit lowered":                {[]edit{heldWith("a"), pod("a", Running), limits(3, 1)}, "a=Acquired"},
	}.run(t, aJob)
}

func TestOnlyAnExternalHolderIsWaitedForWhenItIsReplaced(t *testing.T) {
	forJob := func(s *scene) {
		s.request.Spec.Holder.Kind = v1alpha1.HolderJob
		withJob(s)
	}
	table{
		"External":             {[]edit{acquired, held, replaced}, "Stopping/Replaced"},
		"External, told":       {[]edit{acquired, held, replaced, toldToStop}, "NOTE() Acquired/Acquired"},
		"External, overdue":    {[]edit{acquired, held, replaced, toldToStop, overdue}, "Failed/MaxHoldExceeded"},
		"External, never told": {[]edit{held, replaced}, "Failed/Replaced"},
		"a Job":                {[]edit{forJob, pod("a", Running), acquired, held, replaced}, "judge:backup a=Replaced delete:a Failed/Replaced"},
	}.run(t, aRequest)
}

func TestOnlyAHolderThatGoesOnSaysThatItIsLive(t *testing.T) {
	asked := func(s *scene) { s.standing.Row.AskedBy = 7 }
	answered := func(s *scene) { s.standing.Row.AskedBy, s.standing.Row.LiveFor = 7, 7 }
	for name, test := range map[string]struct {
		edits []edit
		want  string
	}{
		"running":            {[]edit{heldWith("a"), asked, pod("a", Running)}, "LIVE(7)"},
		"between pods":       {[]edit{held, asked, pod("a", Exited(1))}, "LIVE(7)"},
		"nobody asks":        {[]edit{heldWith("a"), pod("a", Running)}, ""},
		"its Job is deleted": {[]edit{heldWith("a"), asked, pod("a", Running), jobGone}, ""},
		"suspended":          {[]edit{heldWith("a"), asked, pod("a", Running), suspended}, ""},
		"its pod is deleted": {[]edit{heldWith("a"), asked, pod("a", Running, Deleted)}, ""},
		"being stopped":      {[]edit{heldWith("a"), asked, pod("a", Running), overdue}, ""},
		"deleted since":      {[]edit{heldWith("a"), answered, pod("a", Running), jobGone}, "LIVE(0)"},
	} {
		s := newScene(aJob, test.edits...)
		if got := regexp.MustCompile(`LIVE\(\d+\)`).FindString(s.pass(t, s.runner())); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestARunThatHasStoppedRenewingIsNotLive(t *testing.T) {
	for unrenewed, want := range map[time.Duration]bool{9 * time.Second: true, 11 * time.Second: false} {
		s := newScene(aRequest, held, acquired)
		s.request.Labels, s.request.Spec.Holder.LeaseSeconds = map[string]string{v1alpha1.LabelRun: "true"}, 40
		runner := s.runner()
		s.pass(t, runner)
		s.now, s.standing.Row.AskedBy = s.now.Add(unrenewed), 7
		if got := s.pass(t, runner); strings.Contains(got, "LIVE(7)") != want {
			t.Errorf("%s after its last renewal: %s", unrenewed, got)
		}
	}
}

func TestAHolderIsNotLiveByAStaleCache(t *testing.T) {
	s := newScene(aJob, heldWith("a"), pod("a", Running))
	s.standing.Row.AskedBy, s.uncached = 7, []*corev1.Pod{Pod("a", Running, Deleted)}
	if _, err := s.runner().Run(t.Context(), s.ref); !errors.Is(err, read.ErrStale) || len(s.words) > 0 {
		t.Errorf("it did %q, and ended with %v", s.words, err)
	}
}
