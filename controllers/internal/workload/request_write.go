package workload

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
)

// Bind ties the request to its terms and its holder. Its token goes in its status.
func (q request) Bind(stamp object.Stamp) effect.List {
	stamp = q.own(stamp)
	if object.HasFinalizer(q.dblock) && reflect.DeepEqual(object.StampOf(q.dblock), &stamp) {
		return nil
	}
	return effect.List{effect.Edit("bind", q.dblock, func(dblock *v1alpha1.DBLock) {
		stamp.ApplyTo(dblock)
		object.AddFinalizer(dblock)
		if lock := dblock.Spec.LockRef; lock != nil && len(validation.IsValidLabelValue(lock.Name)) == 0 {
			metav1.SetMetaDataLabel(&dblock.ObjectMeta, v1alpha1.LabelLock, lock.Name)
		}
	})}
}

// own makes a stamp the request's.
func (q request) own(stamp object.Stamp) object.Stamp {
	stamp.Object, stamp.Workload, stamp.Selector = q.dblock.UID, q.holder.uid, q.holder.selector
	stamp.Token, stamp.Slot = 0, nil
	return stamp
}

func (q request) Open(v View, pods proof.Pods) effect.List {
	return slices.Concat(q.showHeld(v), effect.List{effect.Opened{}}, q.guests.Open(v, pods))
}

// Stop leaves a holder alone that was never told to go, or has been told to stop.
func (q request) Stop(v View) effect.List {
	effects := q.stopGuests(v)
	if !q.open() {
		return effects
	}
	return append(effects, stopJob(q.holder.job, q.holderPods(), v.Stop, v.Now)...)
}

func (q request) Warn(v View) effect.List { return append(q.guests.Warn(v), q.warn(v)...) }

func (q request) warn(v View) effect.List {
	if q.dblock == nil {
		return effect.List{effect.LockEvent{Claim: v.Row.Claim, Cause: cause.HeldLast(v.Row)}}
	}
	switch last := q.condition(); {
	case q.acquired() && last.Reason != cause.Held(v.Row).Reason:
		return q.tell(v, v1alpha1.PhaseAcquired, cause.HeldLast(v.Row))
	case q.dblock.Status.Phase.Final() && !strings.HasSuffix(last.Message, cause.HadGap):
		return q.tell(v, q.dblock.Status.Phase, &cause.Cause{Reason: last.Reason, Message: last.Message + cause.HadGap})
	default:
		return nil
	}
}

func (q request) End(v View, e Ending) (effects effect.List) {
	if e.Dismissed && e.Phase == v1alpha1.PhaseFailed {
		// Its pods would otherwise sit in kubectl wait.
		effects = stopJob(q.holder.job, q.holderPods(), e.Cause, v.Now)
	}
	return append(effects, q.tell(v, e.Phase, e.Cause)...)
}

func (q request) Show(v View) effect.List { return append(q.showGuests(v), q.show(v)...) }

func (q request) show(v View) (effects effect.List) {
	if q.dblock == nil {
		return nil
	} else if q.open() || q.acquired() && v.Row.Granted() && len(q.guests.running(v.Row)) > 0 {
		return q.showHeld(v)
	}
	// One that is still in its init container may be about to start, or may wait there for hours.
	unstarted := func(p proof.Pod) bool { return p.Status.Phase == corev1.PodPending }
	effects = stopPods(q.namesakes.Where(unstarted), cause.New(v1alpha1.ReasonNotGranted,
		"request %s was for an earlier %s, whose turn is over: create a request for this one", q.ref.Name, q.holder), v.Now)
	// The same goes for its own holder's pods, unless its failure is stopping them already.
	if q.over() && q.dblock.Status.Phase != v1alpha1.PhaseFailed {
		effects = append(effects, stopPods(q.stillRunning.Where(unstarted), q.ending(), v.Now)...)
	}
	done := q.over()
	if !done {
		wait := cmp.Or(v.Wait, v.Obstacle)
		if q.holder.suspended && !wait.Is(v1alpha1.ReasonDraining) {
			wait = suspended(q.holder.String())
		}
		effects, done = append(effects, q.tell(v, v1alpha1.PhaseWaiting, wait)...), wait.Is(v1alpha1.ReasonDraining)
	}
	if q.holdsPastItsTurn() && len(q.lastPods()) == 0 && !v.Row.Granted() {
		// Nothing runs, so there is no hold to put back any more.
		effects = append(effects, effect.Status(effect.Edit("close", q.dblock, func(dblock *v1alpha1.DBLock) { dblock.Status.Claim = "" })))
	}
	if done && object.HasFinalizer(q.dblock) && !q.mustStay(v) {
		if q.acquired() && v.inGap(q.stamp) {
			// It will be gone by the time that the ledger counts this gap.
			effects = append(effects, q.tell(v, v1alpha1.PhaseReleased, cause.EndedInAGap(q.stamp.Claim))...)
		}
		effects = append(effects, unfinalize(q.dblock))
	} else if q.over() && len(q.lastPods()) > 0 && !object.HasFinalizer(q.dblock) && !object.Deleting(q.dblock) {
		// kubectl replace has dropped it.
		effects = append(effects, effect.Edit[object.Object]("finalize", q.dblock, object.AddFinalizer))
	}
	return effects
}

// showHeld first sees to the holder's Job. Its pods get the finalizer, so that a forced
// deletion can't make them vanish before they have stopped.
func (q request) showHeld(v View) (effects effect.List) {
	effects = slices.Concat(q.prepareJob(v), q.discountDeleted(), witness(v, q.holder.pods))
	for _, pod := range q.holderPods() {
		if !object.HasFinalizer(pod) && !object.Deleting(pod) {
			effects = append(effects, effect.Edit[object.Object]("finalize", pod.Pod, object.AddFinalizer))
		}
	}
	if v.Outage != nil && q.stamp != nil && !object.Deleting(q.dblock) {
		// kubectl replace drops the finalizer, and only a pass with a row would put it back.
		effects = append(effects, q.Bind(*q.stamp)...)
	}
	if v.Stop != nil && q.holder.external() && q.toldToStop() == nil {
		// This write brings the pass that tells it the rest.
		return append(effects, q.tellToStop(v)...)
	}
	if !v.Row.Granted() {
		return effects
	}
	return append(effects, q.tell(v, v1alpha1.PhaseAcquired, cause.Held(v.Row))...)
}

// tellToStop needs no row, since the cause may be that the database is out of reach.
func (q request) tellToStop(v View) effect.List {
	tell := effect.Edit("stop", q.dblock, func(dblock *v1alpha1.DBLock) {
		object.SetCondition(&dblock.Status, v1alpha1.ConditionStopping, metav1.ConditionTrue, v.Stop, v.Now)
		if v.Stop.Is(v1alpha1.ReasonReplaced) {
			object.SetCondition(&dblock.Status, v1alpha1.ConditionReplaced, metav1.ConditionTrue, v.Stop, v.Now)
		}
	})
	effects := effect.List{effect.Status(tell), effect.Event{On: q.dblock, Cause: v.Stop}}
	if q.stamp != nil {
		effects = append(effects, effect.LockEvent{Claim: q.stamp.Claim, Cause: v.Stop})
	}
	return effects
}

// mustStay reports whether a request that wants no more of the lock still needs its finalizer.
func (q request) mustStay(v View) bool {
	if len(q.lastPods()) > 0 {
		// The request is all that shows its last pods' hold to a ledger that lacks it.
		return true
	}
	if v.Outage != nil {
		return !object.Deleting(q.dblock) || v.Outage.Inconclusive() || len(q.holder.pods.Unstopped()) > 0 || len(q.guests.running(nil)) > 0 ||
			q.awaitsRecord() && v.canRecord(q.doomed)
	}
	return v.Row.Active() || v.Row.TurnedAway()
}

// awaitsRecord reports a deleted request that may have had a turn. If it went before that turn's
// end was in the ledger, a later controller would find it missing, and keep its hold.
func (q request) awaitsRecord() bool {
	if !object.Deleting(q.dblock) || !object.HasFinalizer(q.dblock) {
		return false
	}
	return !object.NeverAcquired(q.dblock) && q.condition().Reason != v1alpha1.ReasonWaitTimeout
}

// tell writes the request's status, if there is a cause and that is a change.
func (q request) tell(v View, phase v1alpha1.Phase, c *cause.Cause) effect.List {
	if c == nil || c.Withheld(q.dblock.Status.Phase != "") {
		return nil
	}
	status := q.status(v, phase, *c)
	if equality.Semantic.DeepEqual(q.dblock.Status, status) {
		return nil
	}
	effects := effect.List{effect.Status(effect.Edit("tell", q.dblock, func(dblock *v1alpha1.DBLock) { dblock.Status = status }))}
	if object.ReadyIsNews(q.dblock, c) {
		effects = append(effects, effect.Event{On: q.dblock, Cause: c})
	}
	if v.Row.Granted() && c.Warning() {
		effects = append(effects, effect.LockEvent{Claim: v.Row.Claim, Cause: c})
	}
	return effects
}

func (q request) status(v View, phase v1alpha1.Phase, c cause.Cause) v1alpha1.DBLockStatus {
	status := *q.dblock.Status.DeepCopy()
	status.ObservedGeneration, status.Phase = q.dblock.Generation, phase
	status.Holder, status.HolderUID, status.Token, status.Note = "", "", 0, ""
	status.Database = cmp.Or(v.Address, status.Database)
	mutexes := v.Terms.Claim.Mutexes
	if v.Row != nil {
		mutexes = v.Row.Claim.Mutexes
	}
	if len(mutexes) > 0 {
		status.Mutexes = nil
	}
	for _, mutex := range mutexes {
		status.Mutexes = append(status.Mutexes, v1alpha1.MutexStatus{Name: cause.Line(mutex.Name), Key: mutex.Key.String()})
	}
	if phase == v1alpha1.PhaseReleased && q.acquired() {
		status.Outcome = string(q.holder.outcome(q.once()))
	}
	if phase != v1alpha1.PhaseAcquired && q.acquired() {
		status.PreviousToken = q.dblock.Status.Token
	}
	status.Claim = q.claim(v, phase)
	if !phase.Final() {
		// One that has ended keeps its slot, for its hold to be put back with while its pods stop.
		status.Slot = nil
	}
	acquired := phase == v1alpha1.PhaseAcquired
	if acquired {
		status.Slot = v.Row.Slot
		status.Holder, status.HolderUID, status.Token, status.Note = v.Row.Claim.Holder, q.holder.uid, v.Row.Token, v.Note
		if v.Note != "" {
			c.Message += "; " + v.Note
		}
	}
	// A deleted request stays while its turn ends, and kubectl apply takes it for a new one. No wait may pass on that.
	// The pods of a Job or a Pod may pass, since the hold lasts as long as they do.
	ending := q.holder.external() && object.Deleting(q.dblock)
	mayStart := acquired && !ending
	if ending && c.Is(v1alpha1.ReasonAcquired) {
		c.Reason = v1alpha1.ReasonRequestEnded
	}
	object.SetCondition(&status, v1alpha1.ConditionAcquired, object.Truth(mayStart), &c, v.Now)
	object.SetReady(&status, mayStart, &c, v.Now)
	return status
}

// claim returns status.claim for a phase. It is empty once the request's hold is known to have ended.
func (q request) claim(v View, phase v1alpha1.Phase) string {
	was, stamp := q.dblock.Status, object.StampOf(q.dblock)
	switch {
	case phase == v1alpha1.PhaseAcquired && (was.Claim == "" || was.Token != v.Row.Token):
		return q.own(v.Stamp).JSON()
	case phase == v1alpha1.PhaseWaiting && v.Outage == nil && !v.Row.Granted(),
		phase.Final() && (q.holder.external() || v.Row.Overridden()):
		return ""
	case was.Claim == "" && q.acquired() && stamp != nil:
		// An earlier release granted it, and stored only the annotation.
		return stamp.JSON()
	default:
		return was.Claim
	}
}
