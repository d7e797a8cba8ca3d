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

// Admit replaces the pods of a hold. They may start only if it returns Granted,
// which also proves that this member was still the only one at that moment. With
// renew, the hold gets a new token, and the old one stops passing the fence.
func (m *Member) Admit(ctx context.Context, ref ledger.Ref, pods []ledger.Pod, renew bool) (ledger.Verdict, error) {
	return m.change(ctx, ref, batch.Request{Op: batch.OpAdmit, Pods: pods, Renew: renew})
}

// Resume is [Member.Admit] for a hold under which nothing runs. If only a restore has
// brought that back, and a later holder is at work, it is marked and the verdict is [ledger.Revoked].
func (m *Member) Resume(ctx context.Context, ref ledger.Ref, pods []ledger.Pod, renew bool) (ledger.Verdict, error) {
	return m.change(ctx, ref, batch.Request{Op: batch.OpAdmit, Pods: pods, Renew: renew, Idle: true})
}

// Reassert records a hold that is running although the ledger lacks it, or
// lacks some of its pods. slot is the one that it has been told, or nil.
// A row with an earlier token is replaced. If the history has the hold's end, the row is an ended one, with [ledger.MarkAlreadyEnded].
func (m *Member) Reassert(ctx context.Context, claim ledger.Claim, token int64, slot *int32, pods []ledger.Pod) error {
	_, err := m.change(ctx, claim.Ref, batch.Request{Op: batch.OpReassert, Claim: &claim, Token: token, Slot: slot, Pods: pods})
	return err
}

// Raise gives a hold higher limits. The claim must differ from its row's in nothing else.
func (m *Member) Raise(ctx context.Context, claim ledger.Claim) error {
	_, err := m.change(ctx, claim.Ref, batch.Request{Op: batch.OpRaise, Claim: &claim})
	return err
}

// change makes a call that a pod's start may be waiting on.
func (m *Member) change(ctx context.Context, ref ledger.Ref, r batch.Request) (ledger.Verdict, error) {
	return m.worker.Submit(ctx, &batch.Call{Request: r, Ref: ref, Pressing: true})
}

// Note sets the explanation that every cluster's status shows beside a holder.
func (m *Member) Note(ctx context.Context, ref ledger.Ref, note string) error {
	_, err := m.worker.Submit(ctx, &batch.Call{Request: batch.Request{Op: batch.OpRemark, Note: note}, Ref: ref})
	return err
}

// RecordLetIn stores which of a hold's pods have been let in, and the claim's LetIn, Workload and
// Selector. It is for work that has started, so nothing waits on it.
func (m *Member) RecordLetIn(ctx context.Context, claim ledger.Claim, pods []ledger.Pod) error {
	_, err := m.worker.Submit(ctx, &batch.Call{Request: batch.Request{Op: batch.OpLetIn, Claim: &claim, Pods: pods}, Ref: claim.Ref})
	return err
}

// CountGap records that a hold has been without a MySQL lock.
func (m *Member) CountGap(ctx context.Context, ref ledger.Ref) error {
	_, err := m.worker.Submit(ctx, &batch.Call{Request: batch.Request{Op: batch.OpRemark}, Ref: ref, Gap: true, Pressing: true})
	return err
}

// Release removes a claim, waiting or held. For a hold, the caller must have proof that its work
// has stopped. succeeded records its once key. Given no outcome, the history has a turn as
// succeeded or as released, and a wait not at all.
func (m *Member) Release(ctx context.Context, ref ledger.Ref, succeeded bool, outcome ledger.Outcome) (ledger.Verdict, error) {
	return m.leave(ctx, ref, batch.Request{Op: batch.OpRelease, Succeeded: succeeded, Outcome: outcome})
}

// StepAside takes a claim out of everybody's way, and keeps its place for its next
// [Member.Acquire]. For a hold, the caller must know that its
// work never started and no longer can: the token ends, and the claim waits again.
//
// withLock says that the cause is the claim's lock's. The first claim to ask
// through that lock then brings back all that stepped aside so. outcome, if set, is recorded for the turn that ends.
func (m *Member) StepAside(ctx context.Context, ref ledger.Ref, withLock bool, outcome ledger.Outcome) (ledger.Verdict, error) {
	if row := m.Lookup(ref); row != nil && row.Aside && row.AsideWithLock == withLock {
		return ledger.Aside, nil
	}
	return m.leave(ctx, ref, batch.Request{Op: batch.OpAside, WithLock: withLock, Outcome: outcome})
}

// Dismiss is [Member.StepAside] for good. The row stays, or is made, with the dismissal
// in its claim, for an owner that will go on making pods. For a hold, the caller must have
// proof that its work has stopped.
func (m *Member) Dismiss(ctx context.Context, claim ledger.Claim, why ledger.Dismissal, outcome ledger.Outcome) (ledger.Verdict, error) {
	return m.leave(ctx, claim.Ref, batch.Request{Op: batch.OpAside, Claim: &claim, Locks: session.Unlocked, Outcome: outcome, Dismissal: &why})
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
