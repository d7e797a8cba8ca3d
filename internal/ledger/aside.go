package ledger

import "context"

// StepAside takes a claim out of everybody's way, and keeps its place for its next
// [Member.Acquire] or [Member.Enqueue]. For a hold, the caller must know that its
// work never started and no longer can: the token ends, and the claim waits again.
//
// withLock says that the cause is the claim's lock's. The first claim to ask
// through that lock then brings back all that stepped aside so. outcome, if set, is recorded for the turn that ends.
//
// An outdated ledger can't keep the place, so there the claim is released.
func (m *Member) StepAside(ctx context.Context, ref Ref, withLock bool, outcome Outcome) (Verdict, error) {
	row := m.Lookup(ref)
	if row != nil && row.Aside && row.AsideWithLock == withLock {
		return Aside, nil
	}
	return m.verdictOf(ctx, &call{request: request{Op: opAside, WithLock: withLock, Outcome: outcome}, ref: ref, pressing: row.Granted()})
}

// Dismiss is [Member.StepAside] for good. The row stays, or is made, with the dismissal
// in its claim, for an owner that will go on making pods. For a hold, the caller must have
// proof that its work has stopped.
func (m *Member) Dismiss(ctx context.Context, claim Claim, why Dismissal, outcome Outcome) (Verdict, error) {
	r := request{Op: opAside, Claim: new(claim.stored()), Locks: lacking, Outcome: outcome, Dismissal: (*storedDismissal)(&why)}
	return m.verdictOf(ctx, &call{request: r, ref: claim.Ref, pressing: m.Lookup(claim.Ref).Granted()})
}

// HasClaims reports whether the member has a row that is not aside.
func (m *Member) HasClaims() bool {
	m.rows.mu.RLock()
	defer m.rows.mu.RUnlock()
	return len(m.rows.rows) > m.rows.aside
}

// lockName is a DBLock's namespace and name.
type lockName struct{ namespace, name string }

func (c Claim) lockName() lockName { return lockName{c.Namespace, c.Lock} }

// bringBack mirrors dblock.bring_back.
func (m *mirror) bringBack(lock lockName) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.asideWith[lock] == 0 {
		return
	}
	for ref, row := range m.rows {
		if row.AsideWithLock && row.Claim.lockName() == lock {
			returned := *row
			returned.Aside, returned.AsideWithLock = false, false
			m.set(ref, &returned)
		}
	}
}
