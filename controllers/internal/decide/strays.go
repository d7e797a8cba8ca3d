package decide

import (
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/internal/ledger"
)

// tendStrays drops the claim's rows in ledgers that it has left, and warns of those that must stay.
func (c claim) tendStrays() (effects effect.List) {
	for i, stray := range c.Strays {
		switch {
		case c.leftBehind(stray):
			if warning := cause.Repointed(stray.Row, string(stray.Database)); stray.Row.Note != warning.Message {
				effects = append(effects, effect.NoteStray{Stray: i, Text: warning.Message}, effect.LockEvent{Claim: stray.Row.Claim, Cause: warning})
			}
		case stray.Row.Granted() && c.uses(stray.Row):
		case !stray.Row.Granted() && c.Wants && (c.Rival != nil || c.outage.Inconclusive()):
			// It may be all that shows whom the claim was waiting for.
		default:
			for _, gate := range c.gatesOf(stray.Row) {
				effects = append(effects, effect.Void(gate))
			}
			effects = append(effects, effect.Drop{Stray: i, Outcome: c.strayOutcome(stray)})
		}
	}
	return effects
}

// strayOutcome is for the history. A waiter that asks for nothing any more has only strays.
func (c claim) strayOutcome(stray Standing) ledger.Outcome {
	if c.Wants || c.row != nil || stray.Row.Granted() {
		return ""
	}
	c.row = stray.Row
	return c.outcome(nil)
}

// uses reports whether a hold in a ledger that the claim has left may still guard something.
// One that nothing was let in under must go, or the claim would wait for its own waiters.
func (c claim) uses(stray *ledger.Row) bool {
	return c.Open || c.Pods.Any(func(p proof.Pod) bool {
		return p.MayRun() && p.In(stray) || !c.Recorded && !c.Wants && !p.Stopped()
	})
}

// gatesOf returns the objects that a write in flight could still let in under a row.
func (c claim) gatesOf(row *ledger.Row) (gates []object.Object) {
	if row.Granted() && c.Gate != nil {
		gates = append(gates, c.Gate)
	}
	for _, pod := range c.Pods {
		if pod.In(row) && pod.Gated() {
			gates = append(gates, pod.Pod)
		}
	}
	return gates
}

// leftBehind reports a hold that no later controller could release, since nothing
// stores how to reach its database any more.
func (c claim) leftBehind(stray Standing) bool {
	return stray.Retired && stray.Row.Granted() && c.uses(stray.Row) && !c.Endless
}
