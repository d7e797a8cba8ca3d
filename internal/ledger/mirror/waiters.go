package mirror

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/pglock"
)

// waiter is what the member knows about one of its claims that is in the queue.
type waiter struct {
	place
	// verdict is the ledger's last, or "" if it has to ask.
	verdict ledger.Verdict
	// called: it has been woken since it last asked.
	called bool
}

// place is a waiter's in the ledger's order.
type place struct {
	priority int32
	seq      int64
}

func placeOf(row *ledger.Row) place { return place{row.Claim.Priority, row.Seq} }

// lines are queues of the member's own waiters, each in the ledger's order.
type lines[K comparable] map[K][]place

// set puts a place in a line, or takes it out.
func (l lines[K]) set(name K, p place, in bool) {
	i, found := slices.BinarySearchFunc(l[name], p, func(a, b place) int { return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.seq, b.seq)) })
	switch {
	case found == in:
	case in:
		l[name] = slices.Insert(l[name], i, p)
	case len(l[name]) == 1:
		delete(l, name)
	default:
		l[name] = slices.Delete(l[name], i, i+1)
	}
}

// Recall returns the verdict that the claim last got on these terms, if it has not been
// woken since, and otherwise "". It asks the database nothing, so it can be a moment behind.
func (m *Mirror) Recall(claim ledger.Claim) ledger.Verdict {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if w := m.waiters[claim.Ref]; w != nil && !w.called && reflect.DeepEqual(m.rows[claim.Ref].Claim, claim) {
		return w.verdict
	}
	return ""
}

// judge sets a waiter's verdict. The caller holds the mutex.
func (m *Mirror) judge(ref ledger.Ref, verdict ledger.Verdict) {
	w := m.waiters[ref]
	if w == nil {
		return
	}
	if limit, starved := limitOf(ref, w.verdict); starved {
		m.starved.set(limit, w.place, false)
	}
	w.verdict, w.place = verdict, placeOf(m.rows[ref])
	if limit, starved := limitOf(ref, verdict); starved {
		m.starved.set(limit, w.place, true)
	}
}

// Asking is for just before a claim's request is sent. A wake-up after that may be news to the reply.
func (m *Mirror) Asking(ref ledger.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.judge(ref, ""); m.waiters[ref] != nil {
		m.waiters[ref].called = false
	}
}

// Answered takes the verdict of that request.
func (m *Mirror) Answered(ref ledger.Ref, verdict ledger.Verdict) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Nothing would wake a claim when one of these stopped being so.
	if verdict != ledger.Moved && (verdict != ledger.SQLClient || m.rows[ref].Blocker != "") {
		m.judge(ref, verdict)
	}
}

// AssumeWaiting is for after a new member's first sweep, which woke every waiter that may run.
func (m *Mirror) AssumeWaiting() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ref, w := range m.waiters {
		switch row := m.rows[ref]; {
		case w.verdict != "" || row.Blocker != "":
		case row.Inactive == ledger.InactivePaused:
			w.verdict = ledger.Paused
		default:
			w.verdict = ledger.Waiting
		}
	}
}

// Called reports that a waiter has been woken since it last asked, which mostly means that it is next.
func (m *Mirror) Called(ref ledger.Ref) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.waiters[ref] != nil && m.waiters[ref].called
}

// Call wakes a claim, and has it ask again if it waits.
func (m *Mirror) Call(ref ledger.Ref) {
	m.mu.Lock()
	if w := m.waiters[ref]; w != nil {
		w.called = true
	}
	m.mu.Unlock()
	m.options.Wake(ref)
}

// Wake tells a claim's owner to look at it again.
func (m *Mirror) Wake(ref ledger.Ref) { m.options.Wake(ref) }

// CallEach passes on those of the ledger's wake-ups that are for this member.
func (m *Mirror) CallEach(seqs []int64) {
	for _, seq := range seqs {
		if ref, ok := m.addressee(seq); ok {
			m.Call(ref)
		}
	}
}

// addressee returns the claim to wake, if any. One that waits for a limit is woken when there is room.
func (m *Mirror) addressee(seq int64) (ledger.Ref, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ref, known := m.refs[seq]
	w := m.waiters[ref]
	if w == nil && m.early != nil && !m.rows[ref].Granted() {
		m.early = append(m.early, seq)
		return ref, false
	}
	if w == nil {
		return ref, known
	}
	_, starved := limitOf(ref, w.verdict)
	return ref, !starved
}

// ExpectRows keeps, until EarlyNews, the wake-ups for claims that are not known to
// wait. The listener can hear of one before the reply that queued it is in the mirror.
func (m *Mirror) ExpectRows() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.early = []int64{}
}

// EarlyNews returns the wake-ups that were kept, for [Mirror.CallEach].
func (m *Mirror) EarlyNews() (seqs []int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	seqs, m.early = m.early, nil
	return seqs
}

// NoteYield records that another member's claim is next after a hold.
func (m *Mirror) NoteYield(hold ledger.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.yields[hold] = true
}

// CallSuccessors returns the member's waiters that a hold's release is likeliest to let
// in, for the caller to wake. Those that have waited for its share of a limit go first.
func (m *Mirror) CallSuccessors(hold *ledger.Row) []ledger.Ref {
	if next := m.callStarved(hold); len(next) > 0 {
		return next
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	next := m.successors(hold)
	for _, ref := range next {
		m.waiters[ref].called = true
	}
	return next
}

// Successors returns the member's waiters that a hold's release is likeliest to let in.
func (m *Mirror) Successors(hold *ledger.Row) []*ledger.Row {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return sliceutil.Map(m.successors(hold), func(ref ledger.Ref) *ledger.Row { return m.rows[ref] })
}

// successors are first in line for a hold's mutexes. The caller holds the mutex.
func (m *Mirror) successors(hold *ledger.Row) (next []ledger.Ref) {
	if m.yields[hold.Claim.Ref] {
		// The release would only be held up by their asking in vain.
		return nil
	}
	for _, mutex := range hold.Claim.Mutexes {
		if line := m.lines[mutex.Key]; len(line) > 0 {
			if ref := m.refs[line[0].seq]; m.waiters[ref].verdict == ledger.Waiting && !slices.Contains(next, ref) {
				next = append(next, ref)
			}
		}
	}
	return next
}

// KeysToSweep returns a key of each waiter that could have missed its wake-up. One
// that may run is near the front on all its keys, so the one that most others share will do.
func (m *Mirror) KeysToSweep() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	ours, keys := map[pglock.Key]bool{}, map[pglock.Key]bool{}
	for _, row := range m.rows {
		for _, mutex := range row.Claim.Mutexes {
			if row.State == ledger.StateHeld && !mutex.Shared && len(m.lines[mutex.Key]) > 0 {
				ours[mutex.Key] = true
			}
		}
	}
	for ref, w := range m.waiters {
		mutexes := m.rows[ref].Claim.Mutexes
		waits := w.verdict == "" || w.verdict == ledger.Waiting || w.verdict == ledger.Recovering || w.verdict == ledger.Paused
		if waits && len(mutexes) > 0 && !slices.ContainsFunc(mutexes, func(mutex ledger.Mutex) bool { return ours[mutex.Key] }) {
			keys[slices.MinFunc(mutexes, func(a, b ledger.Mutex) int {
				// A search stops at the limit, so a low one is best. None, less one, is the highest.
				return cmp.Or(cmp.Compare(uint32(a.Limit-1), uint32(b.Limit-1)), cmp.Compare(len(m.lines[b.Key]), len(m.lines[a.Key])))
			}).Key] = true
		}
	}
	return sliceutil.OrEmpty(sliceutil.Map(slices.Collect(maps.Keys(keys)), pglock.Key.String))
}
