package workload

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

func ownerEnded(ref ledger.Ref) *cause.Cause {
	return cause.New(v1alpha1.ReasonOwnerEnded, "%s has ended", object.NameOf(ref))
}

// misfit says why a pod that has joined the claim can't run under it, or returns nil.
func (g gated) misfit(p proof.Pod, asked ledger.Claim) *cause.Cause {
	lock, id := object.LockOf(p.Pod), g.idOf(p)
	switch {
	case !p.Joined || asked.Lock == "":
		return nil
	case lock != asked.Lock && (g.ref.Kind != ledger.KindRequest || lock != g.ref.Name):
		return cause.New(v1alpha1.ReasonOtherTerms, "the pod names the lock %s, and is part of %s, which has %s: give all its pods one lock",
			lock, object.NameOf(g.ref), asked.Lock)
	case asked.ID != "" && id != "" && id != asked.ID:
		return cause.New(v1alpha1.ReasonOtherTerms, "the pod has the id %q, and is part of %s, which has %q: give all its pods one id",
			id, object.NameOf(g.ref), asked.ID)
	default:
		return g.driverFailed(p)
	}
}

// driverFailed keeps a worker from starting beside its driver's retry, which does the same work again.
func (g gated) driverFailed(worker proof.Pod) *cause.Cause {
	owners := worker.OwnerReferences
	if job := g.jobOf(worker); job != nil {
		owners = job.OwnerReferences
	}
	for _, owner := range owners {
		failed := func(p proof.Pod) bool { return p.UID == owner.UID && p.Stopped() && (!p.Succeeded() || p.CutShort()) }
		if owner.Kind == "Pod" && g.pods.Any(failed) {
			return cause.New(v1alpha1.ReasonOwnerEnded, "the pod will not run: it works for pod/%s, which has failed", owner.Name)
		}
	}
	return nil
}

// jobOf returns the Job of a waiting pod that has joined the claim, or nil.
func (g gated) jobOf(p proof.Pod) *batchv1.Job {
	for _, job := range g.joinedJobs {
		if string(job.UID) == object.JobUIDOf(p.Pod) {
			return job
		}
	}
	return nil
}

// idOf returns the id that a waiting pod, its Job or the claim's owner gives, or "".
func (g gated) idOf(p proof.Pod) string {
	annotations := p.Annotations
	if job := g.jobOf(p); job != nil {
		annotations = terms.Inherit(annotations, job.Annotations)
	}
	return terms.ID(terms.Inherit(annotations, g.inherited))
}

// endOf returns how a pod ends that has joined the claim and will never be let in, or nil.
func (g gated) endOf(v View, pod proof.Pod) *Ending {
	asked := v.Terms.Claim
	if v.Row.Granted() {
		asked = v.Row.Claim
	}
	switch {
	case !pod.Joined || !pod.Gated() || object.ClaimOf(pod.Pod) != g.ref:
		return nil
	case g.dismissed != nil:
		return g.dismissed
	case g.over != nil:
		return &Ending{Phase: v1alpha1.PhaseFailed, Cause: cause.New(g.over.Reason, "the pod will not run: %s", g.over.Message)}
	case v.Outage == nil && g.misfit(pod, asked) != nil:
		return &Ending{Phase: v1alpha1.PhaseFailed, Cause: g.misfit(pod, asked)}
	default:
		return nil
	}
}

// turnAway gives a gated pod its last phase. A deleted one would only be made again,
// and so would a failed one of a Deployment or its like, which stays at the gate instead.
func turnAway(v View, pod proof.Pod, e Ending) effect.List {
	if object.ComesBack(pod.Pod) {
		return tell(pod, no(cause.New(e.Cause.Reason, "%s; it stays at the gate until it is deleted", e.Cause.Message)), v.Now, false)
	}
	return effect.List{conclude(v, pod.Pod, e, turnedAway(e.Cause, v.Now)), effect.Event{On: pod.Pod, Cause: e.Cause}}
}

func turnedAway(c *cause.Cause, now time.Time) corev1.PodCondition {
	return corev1.PodCondition{
		Type: v1alpha1.PodConditionTurnedAway, Status: corev1.ConditionTrue, Reason: c.Reason, Message: c.Message, LastTransitionTime: metav1.NewTime(now),
	}
}

// skip makes a gated pod succeed without running.
func skip(v View, pod *corev1.Pod, c *cause.Cause) effect.Status {
	return conclude(v, pod, Ending{Phase: v1alpha1.PhaseSkipped, Cause: c})
}

// conclude ends a gated pod, which never runs.
func conclude(v View, pod *corev1.Pod, e Ending, more ...corev1.PodCondition) effect.Status {
	act, phase := effect.Act("fail"), corev1.PodFailed
	if e.Phase == v1alpha1.PhaseSkipped {
		act, phase = "skip", corev1.PodSucceeded
	}
	return effect.Status(effect.Edit(act, pod, func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.Reason, pod.Status.Message = phase, e.Cause.Reason, e.Cause.Message
		for _, condition := range append(more, no(e.Cause).condition(v.Now)) {
			if old := object.PodCondition(pod, condition.Type); old != nil {
				*old = condition
			} else {
				pod.Status.Conditions = append(pod.Status.Conditions, condition)
			}
		}
	}))
}

// stopJoined stops the claim's running pods, whose owners it leaves alone. Each first gets the condition that says so.
func (g gated) stopJoined(v View, c *cause.Cause) (effects effect.List) {
	for _, pod := range g.running(v.Row) {
		if !object.Deleting(pod) && !object.PodIs(pod.Pod, v1alpha1.PodConditionTurnedAway) {
			effects = append(effects, effect.Condition{Pod: pod.Pod, Condition: turnedAway(c, v.Now)})
		}
	}
	return append(effects, stopPods(g.running(v.Row), c, v.Now)...)
}
