package ledger

import (
	"maps"
	"math"
	"slices"
)

// Limit returns the verdict that a limit would give a new claim on this many
// mutexes, or "" if none would.
func (m *Member) Limit(namespace string, mutexes int) Verdict {
	switch {
	case m.claimsLeft(namespace) <= 0:
		return TooManyClaims
	case m.Health().Room < mutexes:
		return BudgetFull
	case m.shareLeft(namespace) < mutexes:
		return ShareFull
	default:
		return ""
	}
}

func (m *Member) claimsLeft(namespace string) int { return m.claimsLeftOf(m.rows.usageOf(namespace)) }
func (m *Member) shareLeft(namespace string) int  { return m.shareLeftOf(m.rows.usageOf(namespace)) }

func (m *Member) claimsLeftOf(used usage) int {
	if m.options.MaxClaims <= 0 {
		return math.MaxInt32
	}
	return m.options.MaxClaims - used.claims
}

func (m *Member) shareLeftOf(used usage) int {
	if !m.options.ShareBudget {
		return math.MaxInt32
	}
	return m.budget/2 - used.mutexesHeld
}

// wholeBudget names the line of those that wait for the ledger's budget. Others have their namespace's name.
const wholeBudget = "*"

// limitOf returns the line that a verdict puts a waiter in, if any.
func limitOf(ref Ref, verdict Verdict) (line string, starved bool) {
	if verdict == BudgetFull {
		return wholeBudget, true
	}
	return ref.Namespace, verdict == ShareFull
}

// serveLimits wakes as many of those that a limit keeps waiting as there is room for.
func (m *Member) serveLimits() {
	for _, ref := range append(m.callStarved(nil), m.callTurnedAway(false)...) {
		m.options.Wake(ref)
	}
}

// callStarved returns those that there is room for, once a hold, which may be nil, is released.
func (m *Member) callStarved(released *Row) (called []Ref) {
	m.rows.mu.Lock()
	defer m.rows.mu.Unlock()
	room := int(m.room.Load())
	if released != nil {
		room += len(released.Claim.Mutexes)
	}
	for _, name := range slices.Sorted(maps.Keys(m.rows.starved)) {
		share := math.MaxInt32
		if name != wholeBudget {
			share = m.shareLeftOf(m.rows.usage[name])
		}
		if released != nil && released.Claim.Namespace == name {
			share += len(released.Claim.Mutexes)
		}
		for _, p := range m.rows.starved[name] {
			if min(room, share) <= 0 {
				break
			}
			ref := m.rows.refs[p.seq]
			if w, needs := m.rows.waiters[ref], len(m.rows.rows[ref].Claim.Mutexes); needs <= min(room, share) {
				// One that was called earlier has yet to take its room.
				if room, share = room-needs, share-needs; !w.called {
					w.called, called = true, append(called, ref)
				}
			}
		}
	}
	return called
}

// dismissSilent stops keeping room for those that were called and have not asked.
func (m *mirror) dismissSilent() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ref, w := range m.waiters {
		if w.called {
			m.judge(ref, "")
		}
	}
}

// turnAway remembers a claim that found its namespace at the cap.
func (m *mirror) turnAway(ref Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Contains(m.turnedAway[ref.Namespace], ref) {
		m.turnedAway[ref.Namespace] = append(m.turnedAway[ref.Namespace], ref)
	}
}

// callTurnedAway returns those that there is room for. They have no rows, so some
// may be long gone: with all, any room is offered to everybody.
func (m *Member) callTurnedAway(all bool) (called []Ref) {
	m.rows.mu.Lock()
	defer m.rows.mu.Unlock()
	for namespace, refs := range m.rows.turnedAway {
		if left := m.claimsLeftOf(m.rows.usage[namespace]); left >= len(refs) || left > 0 && all {
			called = append(called, refs...)
			delete(m.rows.turnedAway, namespace)
		} else if left > 0 {
			called, m.rows.turnedAway[namespace] = append(called, refs[:left]...), refs[left:]
		}
	}
	return called
}

// nearLimit is how much room [Health] and [Member.Limit] tell apart: the most mutexes of one claim.
const nearLimit = 16

// tight returns what is left to each namespace that is near a limit of its own.
func (m *Member) tight() map[string]usage {
	m.rows.mu.RLock()
	defer m.rows.mu.RUnlock()
	plenty, left := usage{1, nearLimit}, map[string]usage{}
	for namespace, used := range m.rows.usage {
		if its := (usage{min(m.claimsLeftOf(used), 1), min(m.shareLeftOf(used), nearLimit)}); its != plenty {
			left[namespace] = its
		}
	}
	return left
}
