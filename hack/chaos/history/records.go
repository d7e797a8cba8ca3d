package history

import (
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
)

// checkRecords requires that the ledger's history has each turn once, that it shows a success
// exactly where the work finished, and that it has each waiter that was turned away.
func (c *checker) checkRecords() {
	for _, claim := range c.Claims {
		if claim.Records == nil || c.excused(Records, claim) {
			continue
		}
		records := *claim.Records
		count := func(match func(Record) bool) int {
			return len(slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return !match(r) }))
		}
		says := func(outcome string) int { return count(func(r Record) bool { return r.Outcome == outcome }) }
		for _, reason := range []string{v1alpha1.ReasonSkipped, v1alpha1.ReasonLockBusy, v1alpha1.ReasonSuperseded} {
			if claim.told(reason) {
				// A Job whose waiting pod is taken may queue again before it has been told.
				c.judge(Records, says(reason) == 1 || says(reason) > 1 && claim.Interrupted, "%s was told %s, and the history has %v", claim, reason, records)
			}
		}
		if len(claim.Runs) == 0 {
			continue
		}
		// A token can be renewed after the last run.
		last := claim.Runs[len(claim.Runs)-1].Token
		c.judge(Records, count(func(r Record) bool { return r.Token >= last }) >= 1 && count(func(r Record) bool { return r.Token == last }) <= 1,
			"%s ran with token %d, and the history has %v", claim, last, records)
		// Objects that go before the controller has seen them end take their outcome with them. Under once, a finalizer keeps a Job.
		unknown := says("Released") > 0 && (!c.connected(claim.Cluster, claim.life()) || c.disturbed(claim.life()) || claim.GoneAtOnce && claim.Once == "")
		if !c.exempt(Records, unknown || claim.Doubtful || claim.Interrupted || c.toldToStop(claim)) {
			succeeded := slices.ContainsFunc(claim.Runs, func(run Run) bool { return run.Succeeded })
			c.judge(Records, succeeded == (says("Succeeded") > 0), "%s succeeded: %t, and the history has %v", claim, succeeded, records)
		}
	}
}
