package mirror

import (
	"slices"

	"dblock.dev/dblock/internal/ledger"
)

// SQLWaiters returns the sessions that waited for a row, which may be nil, at the
// last sweep. Its claim is woken when they change.
func (m *Mirror) SQLWaiters(row *ledger.Row) []ledger.SQLWaiter {
	if row == nil {
		return nil
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.sqlWaiters[row.Seq]
}

// SetSQLWaiters returns the holds whose waiters have changed.
func (m *Mirror) SetSQLWaiters(all []ledger.SQLWaiter) (changed []int64) {
	bySeq := map[int64][]ledger.SQLWaiter{}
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
