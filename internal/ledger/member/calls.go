package member

import (
	"context"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/batch"
	"dblock.dev/dblock/internal/ledger/session"
)

// Acquire queues a claim, or updates its terms if it waits already, and grants
// it if nothing is in its way. A grant is durable, with pods recorded and the
// advisory locks held, before Acquire returns. Otherwise the claim is woken
// when it is worth asking again.
func (m *Member) Acquire(ctx context.Context, claim ledger.Claim, pods []ledger.Pod) (ledger.Verdict, error) {
	return m.ask(ctx, claim, batch.Request{Op: batch.OpAcquire, Pods: pods})
}

// Approach is [Member.Acquire] for a claim that lacks a MySQL lock, which is the caller's to take. Where it would
// be granted, the verdict is [ledger.Next], and its row names blocker. That is "", or begins with "connection ".
func (m *Member) Approach(ctx context.Context, claim ledger.Claim, blocker string) (ledger.Verdict, error) {
	return m.ask(ctx, claim, batch.Request{Op: batch.OpAcquire, Lacking: true, Blocker: blocker})
}

func (m *Member) ask(ctx context.Context, claim ledger.Claim, r batch.Request) (ledger.Verdict, error) {
	r.Claim = &claim
	return m.worker.Submit(ctx, &batch.Call{Request: r, Ref: claim.Ref, Pressing: m.rows.Called(claim.Ref)})
}

// Admission is a hold's new list of pods.
type Admission struct {
	Pods []ledger.Pod
	// Renew gives the hold a new token, and the old one stops passing the fence.
	Renew bool
	// Idle says that nothing runs under the hold. If only a restore has brought that back,
	// and a later holder is at work, it is marked and the verdict is [ledger.Revoked].
	Idle bool
	// Report may be nil.
	Report *ledger.Report
}

// Admit replaces the pods of a hold. They may start only if it returns Granted,
// which also proves that this member was still the only one at that moment.
func (m *Member) Admit(ctx context.Context, ref ledger.Ref, a Admission) (ledger.Verdict, error) {
	return m.change(ctx, ref, batch.Request{Op: batch.OpAdmit, Pods: a.Pods, Renew: a.Renew, Idle: a.Idle, Report: a.Report})
}

// Reassert records a hold that is running although the ledger lacks it, or
// lacks some of its pods. slot is the one that it has been told, or nil.
// A row with an earlier token is replaced. If the history has the hold's end, the row is an ended one, with [ledger.MarkAlreadyEnded].
func (m *Member) Reassert(ctx context.Context, claim ledger.Claim, token int64, slot *int32, pods []ledger.Pod) error {
	_, err := m.change(ctx, claim.Ref, batch.Request{Op: batch.OpReassert, Claim: &claim, Token: token, Slot: slot, Pods: pods})
	return err
}

// change makes a call that a pod's start may be waiting on.
func (m *Member) change(ctx context.Context, ref ledger.Ref, r batch.Request) (ledger.Verdict, error) {
	return m.worker.Submit(ctx, &batch.Call{Request: r, Ref: ref, Pressing: true})
}

// Report stores what only this member knows about one of its holds.
func (m *Member) Report(ctx context.Context, ref ledger.Ref, report ledger.Report) error {
	_, err := m.worker.Submit(ctx, &batch.Call{
		Request: batch.Request{Op: batch.OpReport, Report: &report}, Ref: ref, Pressing: report.Gap || report.LiveFor != nil,
	})
	return err
}

// Release removes a claim, waiting or held. For a hold, the caller must have proof that its work has stopped.
// Only [ledger.OutcomeSucceeded] records its once key. Given no outcome, the history has a turn as released, and a wait not at all.
func (m *Member) Release(ctx context.Context, ref ledger.Ref, outcome ledger.Outcome) (ledger.Verdict, error) {
	return m.leave(ctx, ref, batch.Request{Op: batch.OpRelease, Outcome: outcome})
}

// Deactivate takes a claim out of the order, and keeps its place for its next [Member.Acquire]. For a
// hold, the caller must know that nothing runs under it, or still can: the token ends, and the claim waits again.
// outcome, if set, is recorded for the turn that ends, and with Released it goes to the back of the queue. report may be nil.
func (m *Member) Deactivate(ctx context.Context, ref ledger.Ref, reason ledger.Inactive, outcome ledger.Outcome, report *ledger.Report) (ledger.Verdict, error) {
	if row := m.Lookup(ref); row != nil && row.Inactive == reason {
		return ledger.Deactivated, nil
	}
	return m.leave(ctx, ref, batch.Request{Op: batch.OpDeactivate, Reason: reason, Outcome: outcome, Report: report})
}

// Dismiss turns a claim away. Its row stays, or is made, with the dismissal in its claim, for an
// owner that will go on making pods. For a hold, the caller must have proof that its work has stopped.
func (m *Member) Dismiss(ctx context.Context, claim ledger.Claim, why ledger.Dismissal, outcome ledger.Outcome) (ledger.Verdict, error) {
	return m.leave(ctx, claim.Ref, batch.Request{Op: batch.OpDeactivate, Claim: &claim, Locks: session.Unlocked, Outcome: outcome, Dismissal: &why})
}

func (m *Member) leave(ctx context.Context, ref ledger.Ref, r batch.Request) (ledger.Verdict, error) {
	return m.worker.Submit(ctx, &batch.Call{Request: r, Ref: ref, Pressing: m.Lookup(ref).Granted()})
}

// ForceRelease ends any member's hold, with no proof, and reports whether the
// token had one.
func (m *Member) ForceRelease(ctx context.Context, token int64) (found bool, err error) {
	err = m.worker.Query(ctx, &found, "select dblock.force_release($1)", token)
	return found, err
}

// Forget removes the success of a claim's once key, on its mutexes, and reports whether there was one.
func (m *Member) Forget(ctx context.Context, claim ledger.Claim) (found bool, err error) {
	err = m.worker.Query(ctx, &found, "select dblock.forget($1, $2)", m.session.Member(), claim)
	return found, err
}
