package ledger

import "context"

// A claim's MySQL locks are its caller's to take. These calls keep the ledger in step with that.

// Approach is [Member.Acquire] for a claim that lacks a lock elsewhere. Where it would be granted, the
// verdict is [Next], and its row names blocker. That is "", or begins with "connection ".
func (m *Member) Approach(ctx context.Context, claim Claim, blocker string) (Verdict, error) {
	return m.ask(ctx, claim, request{Op: opAcquire, Lacking: true, Blocker: blocker})
}

// CountGap records that a hold has been without a lock elsewhere.
func (m *Member) CountGap(ctx context.Context, ref Ref) error {
	return m.submit(ctx, &call{request: request{Op: opRemark}, gap: true, ref: ref, pressing: true})
}

// Called reports that a waiter has been woken since it last asked, which mostly means that it is next.
func (m *Member) Called(ref Ref) bool { return m.rows.wasCalled(ref) }

// Successors returns the member's waiters that a hold's release is likeliest to let in. The caller must not change them.
func (m *Member) Successors(hold *Row) []*Row {
	m.rows.mu.RLock()
	defer m.rows.mu.RUnlock()
	return convert(m.rows.successors(hold), func(ref Ref) *Row { return m.rows.rows[ref] })
}
