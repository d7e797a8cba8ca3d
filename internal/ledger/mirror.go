package ledger

import (
	"errors"
	"sync"
	"time"

	"dblock.dev/dblock/pglock"
)

// mirror is the member's copy of its own rows. Others can only revoke or mark
// them, which the next tick brings in, and which every change checks for itself.
type mirror struct {
	mu    sync.RWMutex
	rows  map[Ref]*Row
	refs  map[int64]Ref
	usage map[string]usage
	// released has the time of the release that woke each waiter.
	released map[Ref]time.Time
	// yields are the holds that another member's claim was behind, when they were granted.
	yields map[Ref]bool
	// aside counts the rows that are, and asideWith those that are with each lock.
	aside     int
	asideWith map[lockName]int
	// sqlWaiters are by the seq of the hold that they wait for.
	sqlWaiters map[int64][]SQLWaiter

	// waiters are the rows that are in the queue. lines has them by each of their keys,
	// and starved those that wait for a limit, by that limit.
	waiters map[Ref]*waiter
	lines   lines[pglock.Key]
	starved lines[string]
	// turnedAway are each namespace's claims that got TooManyClaims.
	turnedAway map[string][]Ref
	// early is nil between batches. See expectRows.
	early []int64
}

// usage is what one namespace takes up.
type usage struct{ claims, mutexesHeld int }

func newMirror() mirror {
	return mirror{
		rows:       map[Ref]*Row{},
		refs:       map[int64]Ref{},
		usage:      map[string]usage{},
		released:   map[Ref]time.Time{},
		yields:     map[Ref]bool{},
		asideWith:  map[lockName]int{},
		waiters:    map[Ref]*waiter{},
		lines:      lines[pglock.Key]{},
		starved:    lines[string]{},
		turnedAway: map[string][]Ref{},
	}
}

// put returns the claim, if any, whose place the row has taken by superseding it. That one
// is aside with no seq, until it asks or a tick shows its row.
func (m *mirror) put(row Row) (displaced Ref, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	displaced, ok = m.refs[row.Seq]
	if ok = ok && displaced != row.Claim.Ref && row.Claim.Newest != nil && !m.rows[displaced].Granted(); ok {
		left := *m.rows[displaced]
		left.Seq, left.Aside, left.AsideWithLock = 0, true, false
		m.set(displaced, &left)
		delete(m.refs, 0)
	}
	m.set(row.Claim.Ref, &row)
	return displaced, ok
}

func (m *mirror) remove(ref Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.set(ref, nil)
}

// set replaces a claim's row, or given nil removes it. The caller holds the mutex.
func (m *mirror) set(ref Ref, row *Row) {
	if !row.queued() {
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
	if row == nil || row.Aside {
		delete(m.released, ref)
		delete(m.yields, ref)
	}
}

func (m *mirror) count(row *Row, sign int) {
	used := m.usage[row.Claim.Namespace]
	used.claims += sign
	if row.blocks() {
		used.mutexesHeld += sign * len(row.Claim.Mutexes)
	}
	m.usage[row.Claim.Namespace] = used
	if used.claims == 0 {
		delete(m.usage, row.Claim.Namespace)
	}
	if row.queued() {
		for _, mutex := range row.Claim.Mutexes {
			m.lines.set(mutex.Key, placeOf(row), sign > 0)
		}
	}
	if row.Aside {
		m.aside += sign
	}
	if lock := row.Claim.lockName(); row.AsideWithLock {
		if m.asideWith[lock] += sign; m.asideWith[lock] == 0 {
			delete(m.asideWith, lock)
		}
	}
}

func (m *mirror) usageOf(namespace string) usage {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.usage[namespace]
}

// census sums up a member's rows, as dblock.tick does.
type census struct{ Seqs, Granted int64 }

var errRowsChanged = errors.New("the ledger's rows were changed from outside, as by a restore")

func (m *mirror) census() (sum census) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, row := range m.rows {
		if sum.Seqs += row.Seq; row.Granted() {
			sum.Granted++
		}
	}
	return sum
}

func (m *mirror) bySeq(seq int64) *Row {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.rows[m.refs[seq]]
}

// Lookup returns the member's row for a claim, or nil, without asking the
// database. The caller must not change it.
func (m *Member) Lookup(ref Ref) *Row {
	m.rows.mu.RLock()
	defer m.rows.mu.RUnlock()
	return m.rows.rows[ref]
}

// Rows returns all the member's rows, in no order. The caller must not change them.
func (m *Member) Rows() []*Row {
	m.rows.mu.RLock()
	defer m.rows.mu.RUnlock()
	rows := make([]*Row, 0, len(m.rows.rows))
	for _, row := range m.rows.rows {
		rows = append(rows, row)
	}
	return rows
}

// store mirrors a row as the ledger has just shown it.
func (m *Member) store(row Row) {
	known := m.Lookup(row.Claim.Ref)
	if displaced, ok := m.rows.put(row); ok {
		m.rouse(displaced)
	}
	if m.options.Marked != nil && row.Granted() && row.Mark != "" && (known == nil || known.Mark != row.Mark) {
		m.options.Marked(row.Mark)
	}
}

// noteHandoff remembers when the release happened that woke a waiter.
func (m *mirror) noteHandoff(ref Ref, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.rows[ref] != nil {
		m.released[ref] = at
	}
}

// Handoff returns, once, how long ago the release happened that woke a claim. It
// returns false for a claim that found the lock free.
func (m *Member) Handoff(ref Ref) (time.Duration, bool) {
	m.rows.mu.Lock()
	defer m.rows.mu.Unlock()
	last, ok := m.rows.released[ref]
	delete(m.rows.released, ref)
	return max(0, m.Now().Sub(last)), ok
}
