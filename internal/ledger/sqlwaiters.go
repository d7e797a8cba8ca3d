package ledger

import "slices"

// SQLWaiter is a plain SQL session that has been waiting for a hold's advisory lock.
type SQLWaiter struct {
	// Seq is the hold's.
	Seq    int64  `json:"seq"`
	PID    int32  `json:"pid"`
	Client string `json:"client"`
	// HoldsUp names a session that waits for this one's transaction, if any does.
	HoldsUp string `json:"holds_up"`
}

// SQLWaiters returns the sessions that waited for a row, which may be nil, at the
// last sweep. Its claim is woken when they change. The caller must not change them.
func (m *Member) SQLWaiters(row *Row) []SQLWaiter {
	if row == nil {
		return nil
	}
	m.rows.mu.RLock()
	defer m.rows.mu.RUnlock()
	return m.rows.sqlWaiters[row.Seq]
}

// setSQLWaiters returns the holds whose waiters have changed.
func (m *mirror) setSQLWaiters(all []SQLWaiter) (changed []int64) {
	bySeq := map[int64][]SQLWaiter{}
	for _, waiter := range all {
		bySeq[waiter.Seq] = append(bySeq[waiter.Seq], waiter)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for seq, now := range bySeq {
		if !slices.Equal(now, m.sqlWaiters[seq]) {
			changed = append(changed, seq)
		}
	}
	for seq := range m.sqlWaiters {
		if bySeq[seq] == nil {
			changed = append(changed, seq)
		}
	}
	m.sqlWaiters = bySeq
	return changed
}
