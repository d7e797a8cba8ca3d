// Package mirror is a member's copy of its own rows, and decides which of its waiters to wake. It
// does no I/O. Other members can only revoke or mark these rows, which the next tick
// brings in, and which every change checks for itself.
package mirror

import (
	"sync"
	"sync/atomic"
	"time"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// Options say where a mirror's news goes, and what limits the member's claims have.
type Options struct {
	// MaxClaims caps each namespace's claims. Zero is no cap.
	MaxClaims int
	// ShareBudget keeps each namespace to half of the lock budget.
	ShareBudget bool

	// Wake is called for a claim that may be able to move on. It must not block.
	Wake func(ledger.Ref)
	// Marked, if set, is called once for each hold that gets a mark.
	Marked func(ledger.Mark)
}

// Mirror is safe for concurrent use. The rows that it returns must not be changed.
type Mirror struct {
	options Options
	// budget is how many mutexes the ledger may hold, and room what was left of that after the last batch or tick.
	budget int
	room   atomic.Int64
	// wasTight is for LimitsChanged alone.
	wasTight map[string]usage

	mu    sync.RWMutex
	rows  map[ledger.Ref]*ledger.Row
	refs  map[int64]ledger.Ref
	usage map[string]usage
	// released has the time of the release that woke each waiter.
	released map[ledger.Ref]time.Time
	// yields are the holds that another member's claim was behind, when they were granted.
	yields map[ledger.Ref]bool
	// asked has the latest waiter that a notification says has asked about each hold.
	asked map[ledger.Ref]int64
	// active counts the active rows, and unusable each lock's rows with InactiveLockUnusable.
	active   int
	unusable map[lockName]int
	// sqlWaiters are by the seq of the hold that they wait for.
	sqlWaiters map[int64][]ledger.SQLWaiter

	// waiters are the rows that are in the queue. lines has them by each of their keys,
	// and starved those that wait for a limit, by that limit.
	waiters map[ledger.Ref]*waiter
	lines   lines[pglock.Key]
	starved lines[string]
	// overCap are each namespace's claims that got TooManyClaims.
	overCap map[string][]ledger.Ref
	// early is nil between batches. See ExpectRows.
	early []int64
}

// usage is what one namespace takes up.
type usage struct{ claims, mutexesHeld int }

// New returns a mirror of the rows that a member has found on arriving.
func New(options Options, budget int, rows []ledger.Row) *Mirror {
	m := &Mirror{
		options:  options,
		budget:   budget,
		rows:     map[ledger.Ref]*ledger.Row{},
		refs:     map[int64]ledger.Ref{},
		usage:    map[string]usage{},
		released: map[ledger.Ref]time.Time{},
		yields:   map[ledger.Ref]bool{},
		asked:    map[ledger.Ref]int64{},
		unusable: map[lockName]int{},
		waiters:  map[ledger.Ref]*waiter{},
		lines:    lines[pglock.Key]{},
		starved:  lines[string]{},
		overCap:  map[string][]ledger.Ref{},
	}
	for _, row := range rows {
		m.Store(row)
	}
	return m
}

// put returns the claim, if any, whose place the row has taken by superseding it. That one
// is inactive with no seq, until it asks or a tick shows its row.
func (m *Mirror) put(row ledger.Row) (displaced ledger.Ref, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	displaced, ok = m.refs[row.Seq]
	if ok = ok && displaced != row.Claim.Ref && row.Claim.Newest != nil && !m.rows[displaced].Granted(); ok {
		left := *m.rows[displaced]
		left.Seq, left.Inactive = 0, ledger.InactiveNotReady
		m.set(displaced, &left)
		delete(m.refs, 0)
	}
	m.set(row.Claim.Ref, &row)
	return displaced, ok
}

// Remove forgets a claim that has been released.
func (m *Mirror) Remove(ref ledger.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.set(ref, nil)
}

// set replaces a claim's row, or given nil removes it. The caller holds the mutex.
func (m *Mirror) set(ref ledger.Ref, row *ledger.Row) {
	if !row.Queued() {
		m.judge(ref, "")
		delete(m.waiters, ref)
	} else if m.waiters[ref] == nil {
		m.waiters[ref] = &waiter{}
	}
	if before := m.rows[ref]; before != nil {
		delete(m.rows, ref)
		delete(m.refs, before.Seq)
		m.count(before, -1)
	}
	if row != nil {
		m.rows[ref], m.refs[row.Seq] = row, ref
		m.count(row, +1)
	}
	if !row.Active() {
		delete(m.asked, ref)
		delete(m.released, ref)
		delete(m.yields, ref)
	}
}

func (m *Mirror) count(row *ledger.Row, sign int) {
	used := m.usage[row.Claim.Namespace]
	used.claims += sign
	if row.Blocks() {
		used.mutexesHeld += sign * len(row.Claim.Mutexes)
	}
	m.usage[row.Claim.Namespace] = used
	if used.claims == 0 {
		delete(m.usage, row.Claim.Namespace)
	}
	if row.Queued() {
		for _, mutex := range row.Claim.Mutexes {
			m.lines.set(mutex.Key, placeOf(row), sign > 0)
		}
	}
	if row.Active() {
		m.active += sign
	}
	if lock := lockOf(row); row.Inactive == ledger.InactiveLockUnusable {
		if m.unusable[lock] += sign; m.unusable[lock] == 0 {
			delete(m.unusable, lock)
		}
	}
}

func (m *Mirror) usageOf(namespace string) usage {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.usage[namespace]
}

// Census sums up a member's rows, as dblock.upkeep does.
type Census struct{ Seqs, Granted int64 }

// Census returns the sum that the ledger's must equal.
func (m *Mirror) Census() (sum Census) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, row := range m.rows {
		if sum.Seqs += row.Seq; row.Granted() {
			sum.Granted++
		}
	}
	return sum
}

// BySeq returns the row with this number, or nil.
func (m *Mirror) BySeq(seq int64) *ledger.Row {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.rows[m.refs[seq]]
}

// Lookup returns the member's row for a claim, or nil.
func (m *Mirror) Lookup(ref ledger.Ref) *ledger.Row {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.rows[ref]
}

// Rows returns all the member's rows, in no order.
func (m *Mirror) Rows() []*ledger.Row {
	m.mu.RLock()
	defer m.mu.RUnlock()
	rows := make([]*ledger.Row, 0, len(m.rows))
	for _, row := range m.rows {
		rows = append(rows, row)
	}
	return rows
}

// Store mirrors a row as the ledger has just shown it.
func (m *Mirror) Store(row ledger.Row) {
	known := m.Lookup(row.Claim.Ref)
	if displaced, ok := m.put(row); ok {
		m.Call(displaced)
	}
	if m.options.Marked != nil && row.Granted() && row.Mark != "" && (known == nil || known.Mark != row.Mark) {
		m.options.Marked(row.Mark)
	}
}

// NoteHandoff remembers when the release happened that woke a waiter.
func (m *Mirror) NoteHandoff(ref ledger.Ref, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.rows[ref] != nil {
		m.released[ref] = at
	}
}

// Handoff returns, once, when the release happened that woke a claim. It
// returns false for a claim that found the lock free.
func (m *Mirror) Handoff(ref ledger.Ref) (time.Time, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	last, ok := m.released[ref]
	delete(m.released, ref)
	return last, ok
}

// NoteQuestion wakes those of some holds that are this member's. The waiter with the seq askedBy wants to know whether they are live.
func (m *Mirror) NoteQuestion(holds []int64, askedBy int64) {
	for _, seq := range holds {
		m.mu.Lock()
		ref, ours := m.refs[seq]
		if ours {
			m.asked[ref] = max(m.asked[ref], askedBy)
		}
		m.mu.Unlock()
		if ours {
			m.Wake(ref)
		}
	}
}

// AskedBy returns the seq of the latest waiter to ask whether a holder is live.
func (m *Mirror) AskedBy(row *ledger.Row) int64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return max(row.AskedBy, m.asked[row.Claim.Ref])
}

// HasClaims reports whether the member has a row that is [ledger.Row.Active].
func (m *Mirror) HasClaims() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.active > 0
}

// lockName is a DBLock's namespace and name.
type lockName struct{ namespace, name string }

func lockOf(row *ledger.Row) lockName { return lockName{row.Claim.Namespace, row.Claim.Lock} }

// BringBack mirrors dblock.bring_back, for the lock that a claim has asked through.
func (m *Mirror) BringBack(asked *ledger.Row) {
	lock := lockOf(asked)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unusable[lock] == 0 {
		return
	}
	for ref, row := range m.rows {
		if row.Inactive == ledger.InactiveLockUnusable && lockOf(row) == lock {
			returned := *row
			returned.Inactive = ""
			m.set(ref, &returned)
		}
	}
}
