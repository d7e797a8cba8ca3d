package cause

import (
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

// Outcome returns what the history shows for a claim that c has ended, or "" if c is nil.
func (c *Cause) Outcome() ledger.Outcome {
	switch {
	case c == nil:
		return ""
	case c.Is(v1alpha1.ReasonWaitTimeout):
		return ledger.OutcomeTimedOut
	case c.Is(v1alpha1.ReasonDraining):
		// A leader steps down.
		return ledger.OutcomeReleased
	case slices.Contains(ledger.Outcomes(), ledger.Outcome(c.Reason)):
		return ledger.Outcome(c.Reason)
	default:
		return ledger.OutcomeFailed
	}
}
