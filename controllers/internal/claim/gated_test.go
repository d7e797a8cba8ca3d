package claim_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/claim"
	. "dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

func aJob(s *scene) {
	s.ref = Job
	withJob(s)
}

func TestDecisionsOnAJob(t *testing.T) {
	takenOver := marked(ledger.MarkTakenOver)
	fragile := func(pod *corev1.Pod) { restamp(pod, stopOnSessionLoss) }
	withMySQL := func(pod *corev1.Pod) {
		restamp(pod, func(c *ledger.Claim) { c.MySQL = []ledger.NamedLock{{Secret: "shop", Name: "orders"}} })
	}
	once := func(s *scene) { s.lock.Spec.Once = &v1alpha1.Once{Key: "{job}"} }
	spoilt := func(s *scene) { s.standing.Row.Gaps, s.standing.Row.Claim.StopOnSessionLoss = 1, true }
	uncached := func(s *scene) { s.uncached = []*corev1.Pod{Pod("a", Running)} }
	table{
		"new":                                  {[]edit{pod("a")}, "ACQUIRE(a) open:a"},
		"busy":                                 {[]edit{pod("a"), answers(ledger.Waiting)}, "ACQUIRE(a) a=Waiting"},
		"Job deleted in the queue":             {[]edit{queued, pod("a"), jobGone}, "RELEASE()"},
		"lock deleted in the queue":            {[]edit{queued, pod("a"), lockGone}, "DEACTIVATE(lock) a=LockNotFound"},
		"timed out":                            {[]edit{queued, pod("a"), late}, "RELEASE() judge:backup"},
		"timed out in an outage":               {[]edit{pod("a"), late, unreachable}, "judge:backup"},
		"late while connecting":                {[]edit{pod("a"), late, connecting}, ""},
		"skipped":                              {[]edit{pod("a"), whenBusy(v1alpha1.WhenBusySkip)}, "ACQUIRE(a) judge:backup skip:a"},
		"not skipped in an outage":             {[]edit{pod("a"), whenBusy(v1alpha1.WhenBusySkip), unreachable}, "a=DatabaseUnreachable"},
		"not skipped until the ledger says so": {[]edit{pod("a"), whenBusy(v1alpha1.WhenBusySkip), func(s *scene) { s.ifBusy = "" }}, "ACQUIRE(a) a=Waiting"},
		"not skipped half way":                 {[]edit{pod("a", Exited(1)), pod("b"), whenBusy(v1alpha1.WhenBusySkip)}, "ACQUIRE(b) a=Released unfinalize:a b=Waiting"},
		"run once":                             {[]edit{pod("a"), once}, "ACQUIRE(a) mark:backup open:a"},
		"done already":                         {[]edit{pod("a"), once, answers(ledger.TurnedAway)}, "ACQUIRE(a) judge:backup skip:a"},

		"granted, patch lost":     {[]edit{heldWith("a"), pod("a")}, "ADMIT(a) open:a"},
		"granted, recovering":     {[]edit{heldWith("a"), pod("a"), answers(ledger.Recovering)}, "ADMIT(a) a=Recovering"},
		"granted, then suspended": {[]edit{heldWith("a"), pod("a"), suspended}, "void:a DEACTIVATE()"},
		"granted, then orphaned":  {[]edit{heldWith("a"), pod("a", Orphaned), jobGone}, "void:a RELEASE()"},

		"running":                            {[]edit{heldWith("a"), pod("a", Running)}, "a=Acquired"},
		"running, Job gone":                  {[]edit{heldWith("a"), pod("a", Running, Orphaned), jobGone}, "a=Acquired"},
		"running, not in the cache":          {[]edit{heldWith("a"), uncached, jobGone}, "a=Acquired"},
		"running, not in the ledger":         {[]edit{pod("a", Running), pod("b", Running)}, "REASSERT(a,b) a=Acquired b=Acquired"},
		"running in an outage":               {[]edit{pod("a", Running), unreachable}, ""},
		"Stop on a bridge":                   {[]edit{pod("a", Running, fragile), bridged}, ""},
		"Stop with a MySQL lock on a bridge": {[]edit{pod("a", Running, fragile, withMySQL), bridged}, "judge:backup a=SessionLost delete:a"},
		"Stop in an outage":                  {[]edit{pod("a", Running, fragile), unreachable}, "judge:backup a=SessionLost delete:a"},
		"Stop while connecting":              {[]edit{pod("a", Running, fragile), connecting}, ""},
		"Stop, and a gap before its start":   {[]edit{heldWith("a"), pod("a"), spoilt}, "void:a DEACTIVATE()"},
		"held too long":                      {[]edit{heldWith("a"), pod("a", Running), overdue}, "judge:backup a=MaxHoldExceeded delete:a"},
		"held too long between pods":         {[]edit{held, pod("a", Exited(1)), overdue}, "judge:backup RELEASE()"},

		"succeeded":              {[]edit{heldWith("a"), pod("a", Exited(0))}, "RELEASE(succeeded)"},
		"released":               {[]edit{pod("a", Exited(0))}, "a=Released unfinalize:a"},
		"exit 0 on eviction":     {[]edit{heldWith("a"), pod("a", Exited(0), Deleted)}, "NOTE() ADMIT() unfinalize:a"},
		"failed, retry to come":  {[]edit{heldWith("a"), pod("a", Exited(1))}, "NOTE() ADMIT() a=Released"},
		"backing off":            {[]edit{held, pod("a", Exited(1)), after(15 * time.Second)}, "NOTE() a=Released"},
		"can't create its retry": {[]edit{held, pod("a", Exited(1)), after(time.Minute)}, "RELEASE()"},

		"retry":                       {[]edit{held, pod("a", Exited(1)), pod("b")}, "ADMIT(b) open:b"},
		"retry in a move called off":  {[]edit{held, pod("a", Exited(1)), pod("b"), moveCalledOff}, "a=Released b=LockChanged"},
		"retry beside terminating":    {[]edit{heldWith("a"), pod("a", Running, Deleted), pod("b")}, "NOTE() a=Acquired b=Waiting"},
		"parallel":                    {[]edit{heldWith("a"), pod("a", Running), pod("b")}, "ADMIT(a,b) open:b"},
		"retry after a dead node":     {[]edit{heldWith("a"), pod("a", Running, Deleted, InPhase(corev1.PodFailed)), pod("b")}, "ADMIT(b,renew) open:b"},
		"retry after a vanished pod":  {[]edit{heldWith("a"), pod("b")}, "ADMIT(b,renew) open:b"},
		"taken over while running":    {[]edit{heldWith("a"), pod("a", Running), pod("b"), takenOver}, "judge:backup a=TakenOver delete:a b=Waiting"},
		"taken over between its pods": {[]edit{held, pod("b"), takenOver}, "RELEASE()"},
		"Indexed": {[]edit{heldWith("a"), pod("a", Running, Deleted, Indexed("0")), pod("b", Indexed("1")), pod("c", Indexed("0"))},
			"NOTE() ADMIT(a,b) open:b"},
		"Indexed, with no retry": {[]edit{heldWith("a"), pod("a", Running, Deleted, Indexed("0")), pod("b", Indexed("1"))},
			"NOTE() a=Acquired b=Waiting"},
	}.run(t, aJob)
}

func TestDecisionsOnAPod(t *testing.T) {
	bare := func(edits ...Edit) edit { return pod("a", append([]Edit{Orphaned}, edits...)...) }
	ungated := func(pod *corev1.Pod) { pod.Spec.SchedulingGates = nil }
	table{
		"new":                    {[]edit{bare()}, "ACQUIRE(a) open:a"},
		"no gate":                {[]edit{bare(ungated)}, "a=GateMissing"},
		"skipped":                {[]edit{bare(), whenBusy(v1alpha1.WhenBusySkip)}, "ACQUIRE(a) skip:a"},
		"failed as busy":         {[]edit{bare(), whenBusy(v1alpha1.WhenBusyFail)}, "ACQUIRE(a) delete:a"},
		"timed out":              {[]edit{queued, bare(), late}, "RELEASE() delete:a"},
		"gone from the queue":    {[]edit{queued}, "RELEASE()"},
		"terminating":            {[]edit{heldWith("a"), bare(Running, Deleted)}, "NOTE() a=Acquired"},
		"forced":                 {[]edit{heldWith("a"), bare(Running), marked(ledger.MarkForceReleased)}, "a=ForceReleased delete:a"},
		"succeeded":              {[]edit{heldWith("a"), bare(Exited(0))}, "RELEASE(succeeded)"},
		"failed":                 {[]edit{heldWith("a"), bare(Exited(1))}, "RELEASE()"},
		"stopped in an outage":   {[]edit{bare(Exited(0)), unreachable}, ""},
		"evicted on a bridge":    {[]edit{bare(Exited(1), Deleted), bridged}, ""},
		"evicted with no Secret": {[]edit{bare(Exited(1), Deleted), outage(v1alpha1.ReasonSecretNotFound)}, "a=SessionLost unfinalize:a"},
		"evicted in an outage":   {[]edit{bare(Exited(1), Deleted), unreachable}, ""},
		"evicted on connecting":  {[]edit{bare(Exited(1), Deleted), connecting}, ""},
	}.run(t, func(s *scene) {
		s.ref = ledger.Ref{Kind: ledger.KindPod, Namespace: Job.Namespace, Name: "a", UID: "a"}
	})
}

func TestAClaimEntersTheLedgerAfterEarlierArrivals(t *testing.T) {
	s := newScene(aJob, pod("b"))
	runner, earlier, first := s.runner(), ledger.Ref{Name: "earlier"}, Pod("a")
	first.CreationTimestamp.Time = Noon.Add(-time.Second)
	runner.Arrivals.Add(s.ref, claim.Door{}, s.pods[0])
	runner.Arrivals.Add(earlier, claim.Door{}, first)
	if got := s.pass(t, runner); got != "wake:earlier" {
		t.Errorf("behind an earlier arrival: %s", got)
	}
	if runner.Arrivals.Leave(earlier); s.words[len(s.words)-1] != "wake:backup" {
		t.Errorf("the next arrival was not woken: %s", s.words)
	}
	if got := s.pass(t, runner); got != "ACQUIRE(b) open:b" {
		t.Errorf("as the earliest: %s", got)
	}
}
