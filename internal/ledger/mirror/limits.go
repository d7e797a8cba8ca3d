package mirror

import (
	"maps"
	"math"
	"slices"

	"dblock.dev/dblock/internal/ledger"
)

// Limit returns the verdict that a limit would give a new claim on this many
// mutexes, or "" if none would. room is what is left of the ledger's budget.
func (m *Mirror) Limit(namespace string, mutexes, room int) ledger.Verdict {
	switch {
	case m.ClaimsLeft(namespace) <= 0:
		return ledger.TooManyClaims
	case room < mutexes:
		return ledger.BudgetFull
	case m.shareLeftOf(m.usageOf(namespace)) < mutexes:
		return ledger.ShareFull
	default:
		return ""
	}
}

// ClaimsLeft is how many more claims a namespace may have.
func (m *Mirror) ClaimsLeft(namespace string) int { return m.claimsLeftOf(m.usageOf(namespace)) }

// ShareLeft is how many more mutexes a namespace may hold, and whether it has a limit of its own.
func (m *Mirror) ShareLeft(namespace string) (left int, limited bool) {
	return m.shareLeftOf(m.usageOf(namespace)), m.options.ShareBudget
}

// SetRoom takes what is left of the ledger's budget.
func (m *Mirror) SetRoom(room int) { m.room.Store(int64(room)) }

func (m *Mirror) claimsLeftOf(used usage) int {
	if m.options.MaxClaims <= 0 {
		return math.MaxInt32
	}
	return m.options.MaxClaims - used.claims
}

func (m *Mirror) shareLeftOf(used usage) int {
	if !m.options.ShareBudget {
		return math.MaxInt32
	}
	return m.budget/2 - used.mutexesHeld
}

// wholeBudget names the line of those that wait for the ledger's budget. Others have their namespace's name.
const wholeBudget = "*"

// limitOf returns the line that a verdict puts a waiter in, if any.
func limitOf(ref ledger.Ref, verdict ledger.Verdict) (line string, starved bool) {
	if verdict == ledger.BudgetFull {
		return wholeBudget, true
	}
	return ref.Namespace, verdict == ledger.ShareFull
}

// ServeLimits wakes as many of those that a limit keeps waiting as there is room for. In a
// sweep, any room is offered to all that were over the cap, since some of them may be long gone.
func (m *Mirror) ServeLimits(sweep bool) {
	for _, ref := range append(m.callStarved(nil), m.callOverCap(sweep)...) {
		m.options.Wake(ref)
	}
}

// callStarved returns those that there is room for, once a hold, which may be nil, is released.
func (m *Mirror) callStarved(released *ledger.Row) (called []ledger.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	room := int(m.room.Load())
	if released != nil {
		room += len(released.Claim.Mutexes)
	}
	for _, name := range slices.Sorted(maps.Keys(m.starved)) {
		share := math.MaxInt32
		if name != wholeBudget {
			share = m.shareLeftOf(m.usage[name])
		}
		if released != nil && released.Claim.Namespace == name {
			share += len(released.Claim.Mutexes)
		}
		for _, p := range m.starved[name] {
			if min(room, share) <= 0 {
				break
			}
			ref := m.refs[p.seq]
			if w, needs := m.waiters[ref], len(m.rows[ref].Claim.Mutexes); needs <= min(room, share) {
				// One that was called earlier has yet to take its room.
				if room, share = room-needs, share-needs; !w.called {
					w.called, called = true, append(called, ref)
				}
			}
		}
	}
	return called
}

// DismissSilent stops keeping room for those that were called and have not asked.
func (m *Mirror) DismissSilent() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ref, w := range m.waiters {
		if w.called {
			m.judge(ref, "")
		}
	}
}

// NoteOverCap remembers a claim that found its namespace at the cap.
func (m *Mirror) NoteOverCap(ref ledger.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Contains(m.overCap[ref.Namespace], ref) {
		m.overCap[ref.Namespace] = append(m.overCap[ref.Namespace], ref)
	}
}

// callOverCap returns those that there is room for. They have no rows.
func (m *Mirror) callOverCap(all bool) (called []ledger.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for namespace, refs := range m.overCap {
		if left := m.claimsLeftOf(m.usage[namespace]); left >= len(refs) || left > 0 && all {
			called = append(called, refs...)
			delete(m.overCap, namespace)
		} else if left > 0 {
			called, m.overCap[namespace] = append(called, refs[:left]...), refs[left:]
		}
	}
	return called
}

// nearLimit is how much room [Mirror.Limit] tells apart: the most mutexes of one claim.
const nearLimit = 16

// LimitsChanged returns the namespaces that have come to a limit of their own, or left it,
// since its last call. Calls must not overlap.
func (m *Mirror) LimitsChanged() (namespaces []string) {
	before, now := m.wasTight, m.tight()
	m.wasTight = now
	for namespace, left := range now {
		if was, known := before[namespace]; !known || was != left {
			namespaces = append(namespaces, namespace)
		}
		delete(before, namespace)
	}
	return slices.AppendSeq(namespaces, maps.Keys(before))
}

// tight returns what is left to each namespace that is near a limit of its own.
func (m *Mirror) tight() map[string]usage {
	m.mu.RLock()
	defer m.mu.RUnlock()
	plenty, left := usage{1, nearLimit}, map[string]usage{}
	for namespace, used := range m.usage {
		if its := (usage{min(m.claimsLeftOf(used), 1), min(m.shareLeftOf(used), nearLimit)}); its != plenty {
			left[namespace] = its
		}
	}
	return left
}
