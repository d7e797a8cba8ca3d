package claim_test

import (
	"errors"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"dblock.dev/dblock/api/v1alpha1"
	. "dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

func aPod(s *scene) {
	s.ref = ledger.Ref{Kind: ledger.KindPod, Namespace: Job.Namespace, Name: "a", UID: "a"}
}

func underOnce(s *scene) { s.standing.Row.Claim.Once = &ledger.Once{} }

var succeeded = InPhase(corev1.PodSucceeded)

// deletedAnd deletes a pod, whose kubelet last reported at this generation. The deletion makes the second.
func deletedAnd(observed int64) Edit {
	return func(pod *corev1.Pod) {
		Deleted(pod)
		pod.Generation, pod.Status.ObservedGeneration = 2, observed
	}
}

func TestDecisionsOnAPodUnderOnce(t *testing.T) {
	ended := func(edits ...Edit) []edit {
		return []edit{heldWith("a"), underOnce, pod("a", append([]Edit{Orphaned, Exited(0)}, edits...)...)}
	}
	witnessed := func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: v1alpha1.PodConditionFinished, Status: corev1.ConditionTrue}}
	}
	table{
		"exited 0, with no phase yet":    {ended(), "NOTE() a=dblock.dev/Finished"},
		"succeeded":                      {ended(succeeded), "RELEASE(succeeded)"},
		"exited 0 on its eviction":       {ended(InPhase(corev1.PodFailed)), "RELEASE()"},
		"exited 0 on its deletion":       {ended(succeeded, deletedAnd(2)), "RELEASE()"},
		"deleted after its end":          {ended(succeeded, deletedAnd(1)), "RELEASE(succeeded)"},
		"deleted before its phase":       {ended(succeeded, witnessed, deletedAnd(2)), "RELEASE(succeeded)"},
		"deleted, on an older kubelet":   {ended(succeeded, deletedAnd(0)), "RELEASE()"},
		"ended in a gap, and never told": {append(ended(succeeded), func(s *scene) { s.standing.Row.Gaps = 1 }), "a=SessionLost RELEASE(succeeded)"},
	}.run(t, aPod)
}

func TestDecisionsOnAJobUnderOnce(t *testing.T) {
	uncounted := func(pod *corev1.Pod) { pod.Finalizers = append(pod.Finalizers, batchv1.JobTrackingFinalizer) }
	done := func(name string, edits ...Edit) edit {
		return pod(name, append([]Edit{Exited(0), succeeded}, edits...)...)
	}
	two := func(s *scene) { s.job.Spec.Completions = new(int32(2)) }
	deadline := func(s *scene) { s.job.Spec.ActiveDeadlineSeconds = new(int64(60)) }
	is := func(kind batchv1.JobConditionType) edit {
		return func(s *scene) {
			s.job.Status.Conditions = []batchv1.JobCondition{{Type: kind, Status: corev1.ConditionTrue}}
		}
	}
	table{
		"both pods done, and not counted": {[]edit{two, done("a", uncounted), done("b", uncounted)}, "RELEASE(succeeded)"},
		"one index done twice":            {[]edit{two, done("a", Indexed("0"), uncounted), done("b", Indexed("0"))}, "NOTE() b=Released unfinalize:b"},
		"its deadline may fail it":        {[]edit{deadline, done("a", uncounted), after(time.Hour)}, "NOTE()"},
		"its deadline failed it":          {[]edit{deadline, done("a"), is(batchv1.JobFailed)}, "RELEASE()"},
		"complete":                        {[]edit{deadline, done("a"), is(batchv1.JobComplete)}, "RELEASE(succeeded)"},
		"complete on a pod cut short":     {[]edit{done("a", deletedAnd(2)), is(batchv1.JobComplete)}, "RELEASE()"},
	}.run(t, func(s *scene) {
		aJob(s)
		heldWith("a")(s)
		underOnce(s)
	})
}

func TestDecisionsOnAJobAfterAMishap(t *testing.T) {
	otherGate := func(pod *corev1.Pod) {
		pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: "quota"})
	}
	wasBehind := func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: v1alpha1.PodConditionAcquired, Reason: v1alpha1.ReasonWaitingForGate}}
	}
	uncounted := func(pod *corev1.Pod) { pod.Finalizers = append(pod.Finalizers, batchv1.JobTrackingFinalizer) }
	inactive := func(s *scene) { s.standing.Row.Inactive = ledger.InactiveNotReady }
	rebound := func(s *scene) { bound(s); s.lock.Status.Binding.Secret = "other" }
	moved := func(s *scene) { s.lock.Spec.Database = &v1alpha1.Database{SecretRef: v1alpha1.LocalRef{Name: "other"}} }
	table{
		"another gate":                       {[]edit{pod("a", otherGate), late}, "a=WaitingForOtherGate"},
		"another gate, regardless":           {[]edit{pod("a", otherGate, Annotated(v1alpha1.AnnotationIgnoreOtherGates, " True"))}, "ACQUIRE(a) open:a"},
		"the other gate has gone":            {[]edit{pod("a", wasBehind), late, answers(ledger.Waiting)}, "ACQUIRE(a) queued:a"},
		"drained":                            {[]edit{queued, pod("a"), drained}, "DEACTIVATE(lock) a=Draining"},
		"moved to a missing lock":            {[]edit{queued, pod("a", func(pod *corev1.Pod) { pod.Labels[v1alpha1.LabelLock] = "typo" })}, "DEACTIVATE() a=LockNotFound"},
		"the same, just after its grant":     {[]edit{heldWith("a"), pod("a", func(pod *corev1.Pod) { pod.Labels[v1alpha1.LabelLock] = "typo" })}, "void:a DEACTIVATE()"},
		"drained, and inactive":              {[]edit{queued, inactive, pod("a"), drained}, "a=Draining"},
		"deleted while inactive":             {[]edit{queued, inactive, drained, jobGone}, "RELEASE()"},
		"a pod vanished, one runs":           {[]edit{heldWith("a", "b"), pod("b", Running)}, "ADMIT(b) b=Acquired"},
		"a pod vanished, one may be opening": {[]edit{heldWith("a", "b"), pod("b")}, "void:b ADMIT(b,renew) open:b"},
		"its failure is not counted yet":     {[]edit{heldWith("a"), pod("a", Exited(1), uncounted), after(time.Hour)}, "NOTE()"},
		"its lock moved between its pods":    {[]edit{held, pod("b"), moved, rebound}, "RELEASE()"},
		"its lock waits for it to move":      {[]edit{held, pod("b"), moved}, "ADMIT(b) open:b"},
	}.run(t, aJob)
}

func TestAClaimWhoseOpeningIsRefusedIsDeactivatedAndTriesAgain(t *testing.T) {
	s := newScene(aJob, heldWith("a"), pod("a"))
	s.refusal = apierrors.NewForbidden(corev1.Resource("pods"), "a", errors.New("frozen"))
	runner := s.runner()
	for i, step := range []struct {
		edits []edit
		want  string
	}{
		{nil, "ADMIT(a) open:a"},
		{nil, "ADMIT(a) open:a"},
		{nil, "ADMIT(a) open:a"},
		{nil, "void:a DEACTIVATE()"},
		{[]edit{queued, func(s *scene) { s.standing.Row.Inactive = ledger.InactiveNotReady }}, "a=AdmissionRefused"},
		{[]edit{after(2 * time.Second), answers(ledger.Waiting)}, "ACQUIRE(a) a=AdmissionRefused"},
		{[]edit{answers(ledger.Granted)}, "ACQUIRE(a) open:a"},
		{[]edit{heldWith("a")}, "void:a DEACTIVATE()"},
	} {
		for _, edit := range step.edits {
			edit(s)
		}
		if got := s.pass(t, runner); got != step.want {
			t.Fatalf("pass %d: %s, want %s", i, got, step.want)
		}
	}
}

func TestAnAPIServerThatIsBusyCostsNobodyTheirTurn(t *testing.T) {
	s := newScene(aJob, heldWith("a"), pod("a"))
	s.refusal = apierrors.NewServiceUnavailable("busy")
	runner := s.runner()
	s.pass(t, runner)
	s.pass(t, runner)
	for range 3 {
		if got, want := s.pass(t, runner), "ADMIT(a) open:a NOTE() a=RepeatedError"; got != want {
			t.Fatalf("%s, want %s", got, want)
		}
	}
}
