package controllers

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/pglock/ledger"
)

// step is the one thing that a reconcile asks of the ledger.
type step int

const (
	stepNone step = iota
	stepAcquire
	stepAdmit
	stepRelease
	stepReassert
)

// gatedPlan is what to do about a gated claim.
type gatedPlan struct {
	step step
	// void are recorded pods that are still gated and must leave the row.
	void podViews
	// record are the pods for the row, and open those of them to ungate afterwards.
	record, open podViews
	// renew the token, because a pod's stop was not its kubelet's word.
	renew     bool
	succeeded bool
	// stop is why the running pods must be stopped.
	stop *cause
	// dismiss ends the waiting pods without a turn.
	dismiss *dismissal
	// why the pods that stay gated do, unless the ledger says otherwise.
	why *cause
	// note explains a hold that lasts.
	note  string
	again time.Duration
}

func decideGated(s *gated) gatedPlan {
	plan := decideStep(s)
	waiting := s.waiting()
	if len(waiting) == 0 || s.row.Granted() || len(s.running()) > 0 {
		return plan
	}
	left := s.waitLeft(waiting[0].CreationTimestamp)
	if verdict := verdictOn(s.job); verdict != nil && verdict.Outcome == v1alpha1.PhaseSkipped {
		plan = gatedPlan{dismiss: &dismissal{verdict.Outcome, verdict.cause()}}
	} else if left < 0 && !s.outage.inconclusive() {
		plan = gatedPlan{dismiss: s.timedOut()}
	}
	if plan.dismiss != nil && s.row != nil {
		plan.step = stepRelease
	}
	plan.again = earliest(plan.again, left)
	return plan
}

func decideStep(s *gated) gatedPlan {
	switch {
	case s.outage != nil:
		plan := gatedPlan{why: s.problem}
		if running := s.running(); len(running) > 0 {
			plan.stop = mustStop(&s.standing, running[0].stamp)
		}
		return plan
	case s.pods.any(func(p podView) bool { return lostPod(p.Pod, p.stamp, s.row) }):
		return gatedPlan{step: stepReassert}
	case s.row.Granted():
		return decideHolder(s)
	default:
		return decideWaiter(s)
	}
}

func decideWaiter(s *gated) gatedPlan {
	waiting := joining(s.waiting(), s.terms.claim)
	if s.problem == nil && len(waiting) > 0 {
		return gatedPlan{step: stepAcquire, record: waiting, open: waiting}
	}
	plan := gatedPlan{why: s.problem}
	// A waiter that couldn't take its turn would block everyone behind it.
	if s.row != nil {
		plan.step = stepRelease
	}
	return plan
}

// joining returns the pods that ask for the same thing as a claim.
func joining(pods podViews, claim ledger.Claim) podViews {
	return pods.where(func(p podView) bool {
		return lockOf(p.Pod) == claim.Lock && (claim.ID == "" || applicant{annotations: p.Annotations}.id() == claim.ID)
	})
}

func decideHolder(s *gated) gatedPlan {
	running, waiting := s.running(), s.waiting()
	recorded := s.pods.where(func(p podView) bool { return s.row.HasPod(string(p.UID)) })
	plan := gatedPlan{note: whyLingering(running), stop: mustStop(&s.standing, nil), again: s.holdLeft()}
	if running.any(func(p podView) bool { return terminal(p.Pod) || p.node != nodeFine }) {
		// Nodes are not watched.
		plan.again = earliest(plan.again, later)
	}
	valid := s.row.State == ledger.StateHeld && plan.stop == nil
	if valid {
		plan.open = withoutReplacements(joining(waiting, s.row.Claim), running)
	}
	plan.void = recorded.where(func(p podView) bool { return p.gated() && !plan.open.has(p) })
	plan.why = causef(v1alpha1.ReasonWaiting, "waiting for an earlier pod of the same Job to stop")

	if len(running)+len(plan.open) == 0 {
		// With nothing running, a Job can simply queue again, unless that would dodge its limit.
		if !plan.stop.is(v1alpha1.ReasonMaxHoldExceeded) || s.succeeded() || jobSuspended(s.job) {
			plan.stop = nil
		}
		left := s.patienceLeft()
		if !valid || left <= 0 || len(waiting) > 0 {
			plan.step, plan.succeeded, plan.why = stepRelease, s.succeeded(), nil
			return plan
		}
		plan.again = earliest(plan.again, left)
		plan.note = fmt.Sprintf("between pods: the Job keeps its turn for its next one, for up to %s; delete or suspend it to free the lock", jobPatience(s.job))
	}

	plan.record = slices.Concat(running, plan.open)
	plan.renew = s.vanished || recorded.any(func(p podView) bool { return p.life == lifeDeclaredDead })
	if valid && (len(plan.open) > 0 || len(plan.record) != len(s.row.Pods) || plan.renew) {
		plan.step = stepAdmit
	} else {
		plan.void = nil
	}
	return plan
}

func (s *gated) succeeded() bool {
	ran := s.pods.where(s.admitted)
	if s.ref.Kind == ledger.KindJob {
		return jobSucceeded(s.job, ran)
	}
	return ran.any(podView.succeeded)
}

// patienceLeft is how much longer a holder with no pod may wait for its next one.
func (s *gated) patienceLeft() time.Duration {
	if jobOver(s.job) || jobSuspended(s.job) || s.succeeded() {
		return 0
	}
	if len(s.row.Pods) > 0 {
		// The count starts when the last pod leaves the row.
		return jobPatience(s.job)
	}
	return jobPatience(s.job) - s.ledgerNow.Sub(s.row.PodsAt)
}

// conditionFor returns what a pod's condition should say, or a nil cause to leave it.
func conditionFor(s *gated, pod podView, plan gatedPlan) (corev1.ConditionStatus, *cause) {
	switch verdict := verdictOn(s.job); {
	case pod.gated() && plan.why.unfitToTell(podCondition(pod.Pod, v1alpha1.PodConditionAcquired) != nil):
	case pod.gated() && s.waiting().has(pod):
		return corev1.ConditionFalse, plan.why
	case pod.gated() && verdict != nil && verdict.Outcome == v1alpha1.PhaseFailed:
		return corev1.ConditionFalse, verdict.cause()
	case pod.mayRun() && plan.stop != nil && s.admitted(pod):
		return corev1.ConditionFalse, plan.stop
	case pod.mayRun() && pod.stamp != nil && s.row.HasPod(string(pod.UID)):
		return corev1.ConditionTrue, whyHeld(s.row)
	case pod.mayRun() && !s.admitted(pod) && lockOf(pod.Pod) != "":
		return corev1.ConditionFalse, causef(v1alpha1.ReasonGateMissing,
			"the pod has the label %s but did not wait at the scheduling gate, so it runs UNGUARDED: add spec.schedulingGates: [{name: %s}]",
			v1alpha1.LabelLock, v1alpha1.SchedulingGate)
	case pod.stopped() && !deleting(pod) && s.outage == nil && !s.row.HasPod(string(pod.UID)) &&
		(pod.stamp != nil || podIs(pod.Pod, v1alpha1.PodConditionAcquired)):
		return corev1.ConditionFalse, causef(v1alpha1.ReasonReleased, "the pod has stopped")
	}
	return corev1.ConditionUnknown, nil
}

// needsFinalizer reports whether a pod must stay, as evidence.
func needsFinalizer(s *gated, pod podView) bool {
	switch {
	case !pod.stopped():
		// Once its hold was ended without proof, there is nothing left to prove.
		return !deleting(pod) || s.requested || !s.row.HasPod(string(pod.UID)) || s.row.State != ledger.StateEnded
	case s.outage != nil:
		// A recorded pod that is gone counts as stopped, so an outage needn't
		// hold up a drain, or a namespace that took the database with it.
		return !deleting(pod) || s.outage.inconclusive() || owesRecord(pod.stamp, s.outage)
	case s.row.HasPod(string(pod.UID)):
		return true
	case s.requested:
		return !deleting(pod) || s.ref.Kind == ledger.KindPod
	default:
		// Between a Job's pods, the last one shows a new controller where the hold is.
		return !deleting(pod) && s.row.Granted() && len(s.row.Pods) == 0
	}
}

// jobNeedsFinalizer reports whether a run-once Job must stay, so that its success
// is recorded even if ttlSecondsAfterFinished removes it at once.
func jobNeedsFinalizer(s *gated) bool {
	switch {
	case deleting(s.job) && !s.succeeded():
		// Its pods are not collected until it has gone.
		return false
	case s.outage != nil:
		return !deleting(s.job) || !s.outage.is(v1alpha1.ReasonSecretNotFound)
	default:
		return s.row.Granted()
	}
}
