package workload

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/internal/ledger"
)

// show sets the pods' conditions and finalizers. failure, if set, is why their
// owner was failed or gets no turn for now, for the pods that it leaves at the gate.
func (g gated) show(v View, failure *cause.Cause) (effects effect.List) {
	if v.Wait == nil && v.Row.Granted() {
		v.Wait = cause.New(v1alpha1.ReasonWaiting, "waiting for the pod that it replaces to stop, and for that pod's workers if it has any")
	}
	if v.Wait.Is(v1alpha1.ReasonWaiting) && !v.Row.Granted() && g.placing.hint != "" {
		v.Wait = cause.New(v1alpha1.ReasonWaiting, "%s; %s", v.Wait.Message, g.placing.hint)
	}
	waiting := g.waiting()
	for _, pod := range g.pods {
		if ending := g.endOf(v, pod); ending != nil {
			effects = append(effects, turnAway(v, pod, *ending)...)
			continue
		}
		if pod.MayRun() && pod.Stamp == nil && v.Row.Blocks() && pod.In(v.Row) && !object.Deleting(pod) && v.Stop == nil {
			effects = append(effects, restamp(v, pod.Pod))
		}
		w := wordPastGate(v, pod)
		switch {
		case !pod.Gated() || v.Wait.Withheld(told(pod.Pod)):
		case waiting.Has(pod) && g.otherGate(pod) != "":
			w = no(cause.New(v1alpha1.ReasonWaitingForGate, "the pod queues once the scheduling gate %s is gone; "+
				"if that gate's controller waits for dblock's to go first, annotate the pod with %s: \"true\"",
				g.otherGate(pod), v1alpha1.AnnotationIgnoreOtherGates))
		case waiting.Has(pod) && waitingSince(pod.Pod).IsZero():
			// This write brings the pass that tells it.
			effects = append(effects, effect.Status(effect.Edit("queued", pod.Pod, func(pod *corev1.Pod) {
				object.Annotate(pod, v1alpha1.AnnotationQueued, v.Now.UTC().Format(time.RFC3339))
			})))
		case waiting.Has(pod):
			if w = no(v.Wait); g.placing.alone != nil && v.Wait.Is(v1alpha1.ReasonWaiting) {
				effects = append(effects, effect.Event{On: pod.Pod, Cause: g.placing.alone})
			}
		default:
			w = no(failure)
		}
		letGo := object.HasFinalizer(pod) && !g.needsFinalizer(v, pod)
		if letGo && v.inGap(pod.Stamp) && !toldOfGap(pod.Pod) {
			// It will be gone by the time that the ledger counts this gap.
			w = no(cause.EndedInAGap(pod.Stamp.Claim))
		}
		effects = append(effects, tell(pod, w, v.Now, letGo)...)
	}
	return append(witness(v, g.ran(v.Row)), effects...)
}

// restamp gives a running pod back what kubectl replace has dropped.
func restamp(v View, pod *corev1.Pod) effect.Patch {
	return effect.Edit("restamp", pod, func(pod *corev1.Pod) {
		v.Stamp.ApplyTo(pod)
		object.AddFinalizer(pod)
		if slices.ContainsFunc(v.Row.Pods, func(p ledger.Pod) bool { return p.UID == string(pod.UID) && p.Joined }) {
			object.Join(pod, v.Row.Claim.Ref)
		}
	})
}

// Warn tells the recorded pods that have stopped.
func (g gated) Warn(v View) (effects effect.List) {
	for _, pod := range g.pods {
		if pod.In(v.Row) && pod.Stamp != nil && pod.Stopped() && !toldOfGap(pod.Pod) {
			effects = append(effects, tell(pod, no(cause.HeldLast(v.Row)), v.Now, false)...)
		}
	}
	if g.vanished {
		effects = append(effects, effect.LockEvent{Claim: v.Row.Claim, Cause: cause.HeldLast(v.Row)})
	}
	return effects
}

func toldOfGap(pod *corev1.Pod) bool {
	return toldOf(pod, v1alpha1.ReasonSessionLost) || toldOf(pod, v1alpha1.ReasonReasserted)
}

func wordPastGate(v View, pod proof.Pod) word {
	switch {
	case pod.MayRun() && v.Stop != nil && letIn(pod, v.Row) && object.Deleting(pod):
		return no(v.Stop)
	case pod.MayRun() && v.Stop != nil && letIn(pod, v.Row), pod.Stopped() && toldOf(pod.Pod, v1alpha1.ReasonReleased):
		// stopPods has just told the one, and the other has had its last word.
		return word{}
	case pod.MayRun() && pod.Stamp != nil && pod.In(v.Row):
		return yes(cause.Held(v.Row))
	case pod.MayRun() && !letIn(pod, v.Row) && object.LockOf(pod.Pod) != "":
		return no(cause.New(v1alpha1.ReasonGateMissing,
			"the pod has the label %s but did not wait at the scheduling gate, so it runs UNGUARDED: add spec.schedulingGates: [{name: %s}]",
			v1alpha1.LabelLock, v1alpha1.SchedulingGate))
	case pod.Stopped() && !object.Deleting(pod) && v.Outage == nil && !pod.In(v.Row) &&
		(pod.Stamp != nil || object.PodIs(pod.Pod, v1alpha1.PodConditionAcquired)):
		if toldOfGap(pod.Pod) {
			return no(cause.New(v1alpha1.ReasonReleased, "the pod has stopped%s", cause.HadGap))
		}
		return no(cause.New(v1alpha1.ReasonReleased, "the pod has stopped"))
	default:
		return word{}
	}
}

// needsFinalizer reports whether a pod must stay, as evidence.
func (g gated) needsFinalizer(v View, pod proof.Pod) bool {
	deleting := object.Deleting(pod)
	switch {
	case !pod.Stopped():
		// Once its hold was ended without proof, there is nothing left to prove.
		return !deleting || g.requested || !pod.In(v.Row) || v.Row.State != ledger.StateEnded
	case v.Outage != nil:
		// If it went now, a later controller would find it missing, and keep its hold.
		return !deleting || v.Outage.Inconclusive() || awaitsRecord(pod) && v.canRecord(g.doomed)
	case pod.In(v.Row):
		return true
	case g.requested:
		// The request has yet to see how its workload ended. A Job outlives its pods, and a Pod does not.
		return !deleting || g.ref.Kind == ledger.KindPod
	case !pod.Joined && v.Row.Granted() && v.Row.Claim.Once != nil && slices.ContainsFunc(v.Row.Pods, func(p ledger.Pod) bool { return p.Joined }):
		// Its success is recorded only once its workers have stopped too.
		return !deleting
	default:
		// Between a Job's pods, the last one's stamp shows a new controller which database the hold is in.
		return !deleting && v.Row.Granted() && len(v.Row.Pods) == 0
	}
}
