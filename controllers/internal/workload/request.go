package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// request is a DBLock that queues by itself. Its gate is its condition Acquired.
type request struct {
	ref ledger.Ref
	// dblock is nil once it is gone.
	dblock *v1alpha1.DBLock
	stamp  *object.Stamp
	holder holder
	// guests are the pods that have joined it.
	guests guests
	// stallsIn is when its condition Stalled is due to turn true, or zero.
	stallsIn time.Duration

	// Confirm sets these.
	stillRunning, namesakes proof.Pods
	restore                 *Hold
	// missing: its row says that it was acquired, and it is gone unseen, or is a copy from before that.
	missing bool
	// doomed: its namespace is being deleted. It is known only for a deleted request, in an outage.
	doomed bool
}

func observeRequest(ctx context.Context, r read.Reader, ref ledger.Ref, listed bool) (Workload, error) {
	g, err := observeGated(ctx, r, ref)
	if err != nil {
		return nil, err
	}
	q := request{ref: ref, guests: guests{gated: g}}
	dblock, err := subject[v1alpha1.DBLock](ctx, r, ref, listed || g.pods.Any(proof.Pod.Gated))
	// Anyone can write on a pod that it has joined a DBLock which is no request.
	if dblock == nil || !dblock.IsRequest() || err != nil {
		return q, err
	}
	if dblock.Status.Unreadable != "" {
		dblock.Status = object.RepairedStatus(dblock, r.Now())
	}
	q.dblock, q.stamp, q.holder = dblock, object.StampOf(dblock), holder{Holder: *dblock.Spec.Holder, namespace: ref.Namespace}
	q.stallsIn = object.StallsIn(dblock.Status, r.Now())
	if q.stamp != nil {
		q.holder.uid, q.holder.selector = q.stamp.Workload, q.stamp.Selector
	}
	if !dblock.Status.Phase.Final() || object.HasFinalizer(dblock) || q.holdsPastItsTurn() {
		q.holder, err = q.holder.observe(ctx, r)
	}
	return q, err
}

func (q request) acquired() bool {
	return q.dblock != nil && q.dblock.Status.Phase == v1alpha1.PhaseAcquired
}

// over reports whether the request has nothing more to be told.
func (q request) over() bool {
	return q.dblock == nil || q.dblock.Status.Phase.Final() || object.Deleting(q.dblock) && !object.HasTurn(q.dblock)
}

func (q request) holdsPastItsTurn() bool { return q.dblock != nil && object.HoldsPastItsTurn(q.dblock) }

// sawEnd reports a hold that only a restore of the database has brought back.
func (q request) sawEnd(row *ledger.Row) bool {
	return q.dblock != nil && row.Granted() && object.SawEnd(q.dblock, row.Token)
}

func (q request) once() bool { return q.stamp != nil && q.stamp.Claim.Once != nil }

// outcome is how a request that is over has ended. Only its workload, or an External holder, can say that it succeeded.
func (q request) outcome(row *ledger.Row) ledger.Outcome {
	says := func(outcome ledger.Outcome) bool { return q.dblock.Says(string(outcome)) }
	switch recorded := ledger.Outcome(q.dblock.Status.Outcome); {
	case q.dblock.Status.Phase == v1alpha1.PhaseFailed:
		return (&cause.Cause{Reason: q.condition().Reason}).Outcome()
	case !row.Granted() && says(ledger.OutcomeTimedOut):
		return ledger.OutcomeTimedOut
	case !row.Granted():
		return ""
	// Its Job or Pod may be gone by now. Under once, the reason is what says that it succeeded.
	case q.condition().Reason == v1alpha1.ReasonSucceeded:
		return ledger.OutcomeSucceeded
	case !q.holder.external() && row.Claim.Once != nil && recorded == ledger.OutcomeSucceeded:
		return ledger.OutcomeReleased
	case !q.holder.external():
		return cmp.Or(recorded, ledger.OutcomeReleased)
	case q.acquired() && (q.dblock.MarkedFailed() || says(ledger.OutcomeFailed)):
		return ledger.OutcomeFailed
	case q.acquired() && says(ledger.OutcomeSucceeded):
		return ledger.OutcomeSucceeded
	default:
		return ""
	}
}

// toldToStop returns why an External holder has been told to stop, or nil.
func (q request) toldToStop() *cause.Cause {
	if !q.acquired() {
		return nil
	}
	told := meta.FindStatusCondition(q.dblock.Status.Conditions, v1alpha1.ConditionStopping)
	if told == nil {
		return nil
	}
	return &cause.Cause{Reason: told.Reason, Message: told.Message}
}

func (q request) open() bool { return q.dblock != nil && object.HasTurn(q.dblock) }

// condition returns Acquired, which for a new request has been false since its creation.
func (q request) condition() metav1.Condition {
	if condition := meta.FindStatusCondition(q.dblock.Status.Conditions, v1alpha1.ConditionAcquired); condition != nil {
		return *condition
	}
	return metav1.Condition{LastTransitionTime: q.dblock.CreationTimestamp}
}

// annotations returns the request's own, and those of its Job that it lacks.
func (q request) annotations() map[string]string {
	if q.holder.job == nil {
		return q.dblock.Annotations
	}
	return terms.Inherit(q.dblock.Annotations, q.holder.job.Annotations)
}

func (q request) Ask() Ask {
	ask := q.guests.whereabouts()
	if q.stamp != nil && (object.HasFinalizer(q.dblock) || q.holdsPastItsTurn()) {
		ask.Owes = q.stamp
	}
	if q.stamp != nil && q.acquired() {
		ask.Runs = q.stamp
	}
	if q.over() {
		return ask
	}
	ask.Lease, ask.Renewal = q.dblock.Lease(), q.dblock.Annotations[v1alpha1.AnnotationRenewed]
	if run := q.dblock.RunLease(); run > 0 && q.holder.external() && (object.Deleting(q.dblock) || q.toldToStop().Is(v1alpha1.ReasonMaxHoldExceeded)) {
		// Only a run keeps the hold now. It may have died, so it is waited for no longer than its lease.
		ask.Lease = run
	}
	if ask.Runs != nil || object.Deleting(q.dblock) {
		return ask
	}
	who := terms.Applicant{
		Ref: q.ref, Holder: q.holder.String(), Job: q.holder.Name,
		Annotations: q.annotations(), Created: q.dblock.CreationTimestamp.Time, Policy: q.dblock.Spec.Policy,
	}
	if q.dblock.Status.PreviousToken > 0 {
		who.Patience = terms.WaitsIfBusy
	}
	if lockRef := q.dblock.Spec.LockRef; lockRef != nil && q.dblock.Spec.Unreadable == nil {
		who.Lock, who.Obstacle = lockRef.Name, terms.Draining(q.dblock)
	} else {
		who.Spec = q.dblock
	}
	ask.Applicant = &who
	return ask
}

func (q request) Confirm(ctx context.Context, r read.Reader, rows Rows) (_ Workload, err error) {
	if q, err = q.withRows(ctx, r, rows); err != nil {
		return q, err
	}
	if q.guests, err = q.confirmGuests(ctx, r, rows); err != nil {
		return q, err
	}
	if q.dblock != nil && !rows.Known && q.awaitsRecord() {
		if q.doomed, err = terminating(ctx, r, q.ref.Namespace); err != nil {
			return q, err
		}
	}
	if q.open() && q.once() && q.holder.job != nil && len(q.holder.pods.Unstopped()) == 0 {
		job, err := latest(ctx, r, q.holder.job)
		if err != nil {
			return q, err
		}
		q.holder = q.holder.with(job)
	}
	switch {
	case !rows.Row.Granted() && q.holder.uid != "" && q.holdsPastItsTurn():
		// Its hold may be in a ledger that is out of reach.
		return q.withLastPods(ctx, r)
	case !rows.Known || q.missing || q.sawEnd(rows.Row) || q.dblock == nil && q.holder.uid == "":
	case q.open() && Lost(q.dblock, rows.Row) != nil:
		var live *v1alpha1.DBLock
		if live, err = read.Get[v1alpha1.DBLock](ctx, r, read.Live, q.ref.Namespace, q.ref.Name, q.ref.UID); live != nil {
			q.restore = Lost(live, rows.Row)
		}
	case !q.open() && !q.holder.external() && rows.Row.Granted() && rows.Row.State == ledger.StateHeld:
		return q.withLastPods(ctx, r)
	}
	return q, err
}

// withLastPods finds the pods that may be running on a turn that is over.
// No pod that starts from now on can pass its kubectl wait, so the lists are complete.
func (q request) withLastPods(ctx context.Context, r read.Reader) (_ request, err error) {
	if q.stillRunning, err = q.holder.stillRunning(ctx, r); err == nil && q.holder.gone() && q.dblock != nil {
		q.namesakes, err = q.holder.namesakes(ctx, r, q.condition().LastTransitionTime.Time)
	}
	return q, err
}

// lastPods are those that withLastPods has found.
func (q request) lastPods() proof.Pods { return slices.Concat(q.stillRunning, q.namesakes) }

// withRows goes by what its row knows better than the request does. kubectl
// replace drops a request's stamp, and its holder's name may be that of a new Job by now.
func (q request) withRows(ctx context.Context, r read.Reader, rows Rows) (_ request, err error) {
	row := rows.Row
	if i := slices.IndexFunc(rows.Strays, (*ledger.Row).Blocks); i >= 0 && !row.Granted() {
		row = rows.Strays[i]
	}
	if row == nil {
		return q, nil
	}
	letIn := row.Granted() && row.Claim.LetIn
	if q.dblock == nil {
		q.missing, q.holder = letIn && !r.SawDeleted(q.ref.UID), holderOf(row.Claim)
		return q, nil
	}
	if q.missing = letIn && object.Predates(q.dblock, row.Token); q.missing {
		live, err := read.Get[v1alpha1.DBLock](ctx, r, read.Live, q.ref.Namespace, q.ref.Name, q.ref.UID)
		if live == nil || !object.Predates(live, row.Token) {
			return q, cmp.Or(err, read.ErrStale)
		}
	}
	if q.stamp == nil && row.Granted() {
		q.stamp = &object.Stamp{Claim: row.Claim}
	}
	if bound := row.Claim.Workload; bound != "" && bound != q.holder.uid {
		q.holder, err = holder{Holder: q.holder.Holder, namespace: q.ref.Namespace, uid: bound, selector: row.Claim.Selector}.observe(ctx, r)
	}
	return q, err
}

func (q request) Facts(row *ledger.Row, asked ledger.Claim) Facts {
	f := q.ownFacts(row).withGuests(q.guests.facts(row, asked))
	f.Poll = cmp.Or(f.Poll, q.stallsIn)
	f.OpenedBy, f.Workload, f.Selector = Condition, q.holder.uid, q.holder.selector
	f.Begun = q.acquired() || q.dblock != nil && q.dblock.Status.PreviousToken > 0
	if q.holder.external() && (q.open() || q.toldToStop() != nil) {
		f.StoppedBy, f.Told = Nobody, q.toldToStop()
		if _, run := q.dblock.Labels[v1alpha1.LabelRun]; run || q.dblock.RunLease() > 0 {
			f.StoppedBy = Holder
		}
	}
	return f
}

func (q request) ownFacts(row *ledger.Row) Facts {
	f := Facts{State: Over, Pods: Pods{All: q.holder.pods, Running: q.lastPods()}}
	if len(q.stillRunning) > 0 && q.dblock != nil && q.holder.gone() {
		f.Note = fmt.Sprintf("%s has gone, and the lock is free once its pod %s has stopped", q.holder, q.stillRunning[0].Name)
	} else if len(q.namesakes) > 0 {
		f.Note = fmt.Sprintf("%s was replaced, and pod %s of the new one may have started on the old one's turn; "+
			"the lock is free once it has stopped", q.holder, q.namesakes[0].Name)
	}
	switch {
	case q.missing:
		f.Missing = "request " + q.ref.Name
	case q.dblock == nil && row.Granted():
		// It may have gone before the mark that its row has now.
		f.Outcome = ledger.OutcomeReleased
	case q.dblock == nil:
	case q.holdsPastItsTurn() && row.Overridden():
		// Its status must lose the claim before the ledger loses the row, or a restart would put the hold back.
		last := q.condition()
		f.Ending = &Ending{Phase: q.dblock.Status.Phase, Cause: &cause.Cause{Reason: last.Reason, Message: last.Message}}
	case q.over():
		if f.Outcome = q.outcome(row); row == nil && !q.doomed && q.awaitsRecord() {
			f.Poll = pollEvery
		}
	case q.open():
		return q.factsWhileOpen(row)
	case q.holder.over:
		f.Ending = q.released(v1alpha1.ReasonReleased, "ended before its turn")
	case q.holder.suspended:
		f.State, f.Gate, f.Unready = Suspended, q.dblock, suspended(q.holder.String())
	default:
		f.State, f.Gate, f.Since = Waiting, q.dblock, q.condition().LastTransitionTime.Time
		// A grant is of no use if the id was edited before the request could be told of it.
		f.Enters = !row.Granted() || !q.sawEnd(row) && (row.Claim.ID == "" || row.Claim.ID == terms.ID(q.annotations()))
		if !q.holder.external() && q.holder.uid == "" {
			f.Unready = cause.New(v1alpha1.ReasonWaitingForWorkload, "%s does not exist yet: the request queues once it does", q.holder)
		}
	}
	return f
}

func (q request) factsWhileOpen(row *ledger.Row) Facts {
	deleting := object.Deleting(q.dblock)
	f := Facts{
		State: Open, Stamp: q.stamp,
		Pods:          Pods{All: q.holder.pods, Running: q.holder.pods.Unstopped()},
		Discrepancies: Discrepancies{Lost: Lost(q.dblock, row) != nil, Restore: q.restore},
		// kubectl replace drops the finalizer, which Bind puts back.
		Enters: !object.HasFinalizer(q.dblock) && !deleting,
	}
	if deleting || q.holder.over || q.holder.suspended || q.dblock.Acquiring() {
		f.State = OpenInDoubt
	}
	switch result := q.holder.result(q.once()); {
	case q.toldToStop() != nil:
		f.Note = fmt.Sprintf("it has been told to stop, and is waited for: kubectl dblock run releases by itself; "+
			"stop any other holder, and only then run kubectl dblock release %s -n %s --failed", q.ref.Name, q.ref.Namespace)
	case q.holder.external() && deleting:
		f.Note = "its request is deleted, and is released once kubectl dblock run has stopped its command, or its lease has run out"
	case q.holder.external():
	case len(f.Running) > 0:
		if deleting {
			f.Note = "its request is deleted, and is released once the pods of " + q.holder.String() + " have stopped"
		}
	case q.once() && result.pending != "":
		f.Note = result.pending
	case q.once() && result.succeeded:
		f.Ending = q.released(v1alpha1.ReasonSucceeded, "has succeeded")
	case q.holder.over || deleting:
		f.Ending = q.released(v1alpha1.ReasonReleased, "has stopped")
	case q.holder.suspended:
		f.Ending = &Ending{Phase: v1alpha1.PhaseWaiting, Cause: suspended(q.holder.String())}
	default:
		f.Note = q.holder.String() + " has no pod now, and keeps its turn for its next one; delete it or the request to free the lock"
	}
	return f
}

func (q request) released(reason, how string) *Ending {
	return &Ending{Phase: v1alpha1.PhaseReleased, Cause: cause.New(reason, "%s %s", q.holder, how)}
}
