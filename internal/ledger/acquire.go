package ledger

import (
	"context"
	"time"
)

// Acquire queues a claim, or updates its terms if it waits already, and grants
// it if nothing is in its way. A grant is durable, with pods recorded and the
// advisory locks held, before Acquire returns. Otherwise the claim is woken
// when it is worth asking again.
func (m *Member) Acquire(ctx context.Context, claim Claim, pods []Pod) (Verdict, error) {
	return m.ask(ctx, claim, request{Op: opAcquire, Pods: pods})
}

// Enqueue is [Member.Acquire] that never grants, and takes no advisory lock. Where
// the claim would be next, the verdict is [Next].
func (m *Member) Enqueue(ctx context.Context, claim Claim) (Verdict, error) {
	return m.ask(ctx, claim, request{Op: opEnqueue})
}

func (m *Member) ask(ctx context.Context, claim Claim, r request) (Verdict, error) {
	r.Claim = new(claim.stored())
	return m.verdictOf(ctx, &call{request: r, ref: claim.Ref, pressing: m.rows.wasCalled(claim.Ref)})
}

// Admit replaces the pods of a hold. They may start only if it returns Granted,
// which also proves that this member was still the only one at that moment. With
// renew, the hold gets a new token, and the old one stops passing the fence.
func (m *Member) Admit(ctx context.Context, ref Ref, pods []Pod, renew bool) (Verdict, error) {
	return m.verdictOf(ctx, &call{request: request{Op: opAdmit, Pods: pods, Renew: renew}, ref: ref, pressing: true})
}

// Resume is [Member.Admit] for a hold under which nothing runs. If only a restore has
// brought that back, and a later holder is at work, it is marked and the verdict is [Revoked].
func (m *Member) Resume(ctx context.Context, ref Ref, pods []Pod, renew bool) (Verdict, error) {
	return m.verdictOf(ctx, &call{request: request{Op: opAdmit, Pods: pods, Renew: renew, Idle: true}, ref: ref, pressing: true})
}

// Reassert records a hold that is running although the ledger lacks it, or
// lacks some of its pods.
func (m *Member) Reassert(ctx context.Context, claim Claim, token int64, pods []Pod) error {
	return m.ReassertIn(ctx, nil, claim, token, pods)
}

// ReassertIn is [Member.Reassert] for a hold that has been told its slot, unless that is nil.
func (m *Member) ReassertIn(ctx context.Context, slot *int32, claim Claim, token int64, pods []Pod) error {
	return m.submit(ctx, &call{request: request{Op: opReassert, Claim: new(claim.stored()), Token: token, Slot: slot, Pods: pods}, ref: claim.Ref, pressing: true})
}

// Raise gives a hold higher limits. The claim must differ from its row's in nothing else.
// An outdated ledger leaves them as they are.
func (m *Member) Raise(ctx context.Context, claim Claim) error {
	return m.submit(ctx, &call{request: request{Op: opRaise, Claim: new(claim.stored())}, ref: claim.Ref, pressing: true})
}

// Note sets the explanation that every cluster's status shows beside a holder.
func (m *Member) Note(ctx context.Context, ref Ref, note string) error {
	return m.submit(ctx, &call{request: request{Op: opRemark, Note: note}, ref: ref})
}

// Release removes a claim, waiting or held. For a hold, the caller must have
// proof that its work has stopped. succeeded records its once key.
//
// It first wakes the member's claims that may be next. If they ask at once, they
// are granted in the same round trip and the same commit.
func (m *Member) Release(ctx context.Context, ref Ref, succeeded bool) (Verdict, error) {
	return m.Finish(ctx, ref, succeeded, "")
}

// Finish is [Member.Release] with an outcome for the history. Given none, a turn is
// recorded as succeeded or as released, and a wait is not recorded.
func (m *Member) Finish(ctx context.Context, ref Ref, succeeded bool, outcome Outcome) (Verdict, error) {
	c := &call{request: request{Op: opRelease, Succeeded: succeeded, Outcome: outcome}, ref: ref}
	row := m.Lookup(ref)
	if c.pressing = row.Granted(); row.blocks() && m.locks.grip(ref) == onSession {
		c.awaits, c.until = m.callSuccessors(row), time.Now().Add(linger)
	}
	return m.verdictOf(ctx, c)
}

// ForceRelease ends any member's hold, with no proof, and reports whether the
// token had one.
func (m *Member) ForceRelease(ctx context.Context, token int64) (found bool, err error) {
	err = m.do(ctx, func() error { return m.query(&found, "select dblock.force_release($1)", token) })
	return found, err
}

// verdictOf is submit for a call that has a verdict, and may leave a spare connection to end.
func (m *Member) verdictOf(ctx context.Context, c *call) (Verdict, error) {
	err := m.submit(ctx, c)
	c.spare.end()
	if err != nil {
		return "", err
	}
	if c.Op.leaves() && c.verdict != Fenced && (c.Locks == onSpare || c.Locks == awaited) {
		// The change stands if this fails, and every member's sweep makes up for it.
		_ = m.submit(ctx, &call{request: request{Op: opAnnounce, Claim: c.Claim, Held: c.Held}, pressing: true})
	}
	return c.verdict, nil
}
