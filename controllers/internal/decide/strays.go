package decide

import (
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
)

// leaveStrays returns the calls that drop the claim's rows in ledgers that it has left, and the writes that must come first.
func (c claim) leaveStrays() (effects effect.List, calls []StrayCall) {
	for i, stray := range c.Strays {
		if c.uses(stray) {
			continue
		}
		for _, gate := range c.gatesOf(stray.Row) {
			effects = append(effects, effect.Void(gate))
		}
		calls = append(calls, StrayCall{i, Call{Op: Release, Outcome: c.strayOutcome(stray)}})
	}
	return effects, calls
}

// strayOutcome is for the history. A waiter that asks for nothing any more has only strays.
func (c claim) strayOutcome(stray Standing) ledger.Outcome {
	if c.Wants() || c.row != nil || stray.Row.Granted() {
		return ""
	}
	c.row = stray.Row
	return c.outcome(nil)
}

// uses reports whether work may be running under a hold in a ledger that the claim has left, or is to go on
// under its token. A release would record that as ended, and the Secret may yet be pointed back.
func (c claim) uses(stray Standing) bool {
	row := stray.Row
	if !row.Granted() {
		return false
	}
	goesOn := c.idleUnder(stray) || c.row.Blocks() && c.row.Token == row.Token
	return c.Open() || goesOn || c.Missing != "" && row.State == ledger.StateHeld || c.All.Any(func(p proof.Pod) bool {
		return p.MayRun() && (p.In(row) || p.Stamp != nil && p.Stamp.Token == row.Token) || c.OpenedBy != workload.SchedulingGate && !c.Wants() && !p.Stopped()
	})
}

// idleUnder reports the hold of a Job or a run that was between its pods when its Secret
// was repointed. It stays until the new session has copied it.
func (c claim) idleUnder(stray Standing) bool {
	held := stray.Retired && stray.Row.State == ledger.StateHeld && stray.Row.Mark == "" && stray.Database == c.Standing.Database
	if !held || c.outage == nil || c.OpenedBy == workload.Condition || c.Missing != "" {
		return false
	}
	f := c.Work.Facts(stray.Row, stray.Row.Claim)
	resumes := f.Enters && (f.Begun || stray.Row.Begun)
	return len(f.Running) == 0 && (f.Patience > 0 || f.State == workload.Counting || resumes)
}

// gatesOf returns the objects that a write in flight could still let in under a row.
func (c claim) gatesOf(row *ledger.Row) (gates []object.Object) {
	if row.Granted() && c.Gate != nil {
		gates = append(gates, c.Gate)
	}
	for _, pod := range c.All {
		if pod.In(row) && pod.Gated() {
			gates = append(gates, pod.Pod)
		}
	}
	return gates
}
