package workload

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// run is all the pods under one owner, which share one hold. Anyone can forge an owner
// reference, so the owner is only read, and whatever is to be done is done to its pods.
type run struct {
	gated
	system object.System
	// owner is empty if it is gone, or if unreadable is set.
	owner      object.Owner
	unreadable *cause.Cause
	// suspension is why it gets no turn for now, or nil.
	suspension *cause.Cause
	// outlasts: its earlier steps may have run in the turn of an ancestor, which has ended.
	outlasts bool
}

// forEver is a run's patience: a step may wait days for an approval.
const forEver = 100 * 365 * 24 * time.Hour

func observeRun(ctx context.Context, r read.Reader, ref ledger.Ref, rowsOf RowsOf) (Workload, error) {
	g, err := observeGated(ctx, r, ref)
	if err != nil {
		return nil, err
	}
	u := run{gated: g, system: object.SystemOf(ref.Owner)}
	var owner *object.Owner
	if len(rowsOf(ref)) > 0 || g.pods.Any(func(p proof.Pod) bool { return !p.Stopped() || object.HasFinalizer(p) }) {
		owner, err = followOwner(ctx, r, ref)
	}
	switch why := whyUnreadable(ref.Owner, err); {
	case why != "":
		u.unreadable = cause.OwnerUnreadable(object.NameOf(ref), why)
		return u, nil
	case owner != nil:
		u.owner, u.inherited = *owner, owner.Annotations
	}
	if owner == nil || owner.Over {
		u.over = ownerEnded(ref)
	}
	if u.closed = u.over != nil; err == nil {
		return u.withAncestor(ctx, r, rowsOf)
	}
	return u, err
}

func followOwner(ctx context.Context, r read.Reader, ref ledger.Ref) (*object.Owner, error) {
	if ref.Owner != object.TypePod {
		return r.Follow(ctx, ref)
	}
	pod, err := read.Surely[corev1.Pod](ctx, r, ref.Namespace, ref.Name, ref.UID)
	if pod == nil {
		return nil, err
	}
	return &object.Owner{ObjectMeta: pod.ObjectMeta, State: object.State{Over: object.Terminal(pod) || object.Deleting(pod)}}, nil
}

// Ask takes the annotations of the owner, and over those that of the oldest waiting pod to have each.
func (u run) Ask() Ask {
	patience := terms.FollowsPolicy
	if u.begun(nil) || u.outlasts {
		patience = terms.WaitsIfBusy
	}
	ask := u.ask(patience)
	ask.GoesOn = u.over == nil
	who := ask.Applicant
	if who == nil {
		return ask
	}
	if u.system.Judges {
		// Its policy is for all of it, though its oldest pod may be a helper that is made again for ever.
		who.Patience = patience
	} else {
		who.OnceRefusal = fmt.Sprintf("dblock can't tell whether a %s has succeeded: use a lock without once, or remove the annotation %s", u.ref.Owner.Kind, v1alpha1.AnnotationHoldFor)
	}
	if driver := u.driver(); len(driver) > 0 && driver[0].Gated() {
		who.Attempt = string(driver[0].UID)
	}
	who.Annotations, who.Obstacle = map[string]string{}, cmp.Or(u.unreadable, who.Obstacle)
	who.Created, who.OwnOnceKey = u.owner.CreationTimestamp.Time, u.outlasts
	maps.Copy(who.Annotations, u.owner.Annotations)
	for _, pod := range slices.Backward(u.waiting()) {
		if object.LockOf(pod.Pod) == who.Lock {
			maps.Copy(who.Annotations, pod.Annotations)
		}
	}
	return ask
}

func (u run) Confirm(ctx context.Context, r read.Reader, rows Rows) (_ Workload, err error) {
	if u.gated, err = u.confirm(ctx, r, rows); err != nil {
		return u, err
	}
	if dismissal := u.dismissal(rows.Row); dismissal != nil {
		u = u.dismiss(*dismissal)
	} else if u.owner.Suspended && u.over == nil && (u.system.StopsPods || !u.begun(rows.Row)) {
		u.closed, u.suspension = true, suspended(object.NameOf(u.ref))
	}
	return u, nil
}

// driver returns the pod that began the latest attempt, if the owner makes attempts and that pod is there.
func (u run) driver() proof.Pods {
	if !u.owner.Restarts {
		return nil
	}
	drivers := u.pods.Where(func(p proof.Pod) bool { return metav1.IsControlledBy(p, &u.owner) })
	// Those that were created in one second are in order of name.
	drivers = slices.Concat(drivers, drivers.Unstopped())
	return drivers[max(0, len(drivers)-1):]
}

// dismissal is kept in the row, since pods come and go, and on pods, since the ledger may be out of reach. It does not bind a new attempt.
func (u run) dismissal(row *ledger.Row) *Ending {
	pods, driver := u.pods, u.driver()
	if u.owner.Restarts {
		pods = driver
	}
	newAttempt := row.TurnedAway() && driver.Any(func(p proof.Pod) bool { return p.Gated() && string(p.UID) != row.Claim.Attempt })
	if ending := EndingOf(row); ending != nil && !newAttempt {
		return ending
	}
	for _, pod := range pods {
		c := object.PodCondition(pod.Pod, v1alpha1.PodConditionTurnedAway)
		// These two are about that pod alone.
		if c != nil && c.Reason != v1alpha1.ReasonOtherTerms && c.Reason != v1alpha1.ReasonOwnerEnded {
			return dismissed(pod.Stamp == nil && pod.Status.Phase == corev1.PodSucceeded, cause.New(c.Reason, "%s", c.Message))
		}
	}
	return nil
}

func (u run) dismiss(e Ending) run {
	if e.Phase == v1alpha1.PhaseSkipped && !u.system.Skips {
		e.Phase, e.Cause = v1alpha1.PhaseFailed, cause.New(e.Cause.Reason, "%s; a %s can't be skipped from outside, so it fails", e.Cause.Message, u.ref.Owner.Kind)
	}
	u.dismissed, u.closed = &e, true
	return u
}

func (u run) Facts(row *ledger.Row, asked ledger.Claim) Facts {
	f := u.facts(row, asked)
	f.Lasts, f.Dismissed = u.over == nil, u.dismissed
	switch {
	case u.dismissed != nil:
		f.Outcome = u.dismissed.Cause.Outcome()
	case u.owner.Succeeded:
		f.Outcome = ledger.OutcomeSucceeded
	case u.owner.Failed:
		f.Outcome = ledger.OutcomeFailed
	}
	name := object.NameOf(u.ref)
	if u.suspension != nil {
		f.State = Suspended
	}
	// One that has yet to start anything gives its turn up if it can't use it.
	if !u.closed && (f.State != Waiting || u.begun(row)) {
		f.Patience = forEver
	}
	working := f.Running.Any(func(p proof.Pod) bool { return !object.ComesBack(p.Pod) || !u.system.Judges })
	if u.unreadable != nil {
		f.Note, f.Poll = u.unreadable.Message, pollEvery
	} else if !u.closed && !working && !f.Enters {
		f.Note = fmt.Sprintf("between steps: %s keeps its turn until %s, or it is deleted", name, u.system.Awaited)
	}
	return f
}

func (u run) Stop(v View) effect.List {
	effects := u.stopJoined(v, v.Stop)
	if u.dismissed == nil {
		effects = append(effects, effect.ClaimEvent{Cause: v.Stop})
	}
	return effects
}

func (u run) End(v View, e Ending) effect.List {
	u = u.dismiss(e)
	return append(u.Show(v), effect.ClaimEvent{Cause: u.dismissed.Cause}, effect.LockEvent{Claim: v.Terms.Claim, Cause: u.dismissed.Cause})
}

func (u run) Show(v View) (effects effect.List) {
	switch {
	case u.dismissed == nil && v.Stop != nil:
		u = u.dismiss(Ending{Phase: v1alpha1.PhaseFailed, Cause: v.Stop})
	case u.dismissed != nil && v.Stop == nil:
		// The ledger has lost the cause of a stop that had begun.
		v.Stop = u.dismissed.Cause
		effects = u.stopJoined(v, v.Stop)
	}
	return append(effects, u.show(v, u.suspension)...)
}
