package ledger

// Limit returns the verdict that a limit would give a new claim on this many
// mutexes, or "" if none would.
func (m *Member) Limit(namespace string, mutexes int) Verdict {
	switch {
	case m.tooManyClaims(namespace):
		return TooManyClaims
	case m.Health().Room < mutexes:
		return BudgetFull
	case m.shareFull(namespace, mutexes):
		return ShareFull
	default:
		return ""
	}
}

// hasRoom reports whether no limit is near for a claim that is queued.
func (m *Member) hasRoom(claim Claim) bool {
	return m.Health().Room >= len(claim.Mutexes) && !m.shareFull(claim.Namespace, len(claim.Mutexes))
}

func (m *Member) tooManyClaims(namespace string) bool {
	return m.options.MaxClaims > 0 && m.rows.usageOf(namespace).claims >= m.options.MaxClaims
}

func (m *Member) shareFull(namespace string, mutexes int) bool {
	return m.options.ShareBudget && m.rows.usageOf(namespace).mutexesHeld+mutexes > m.budget/2
}
