package history

import (
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
)

// checkSQLClients allows a plain SQL client beside a holder only if it got in
// during a gap, and the holder was told of a gap.
func (c *checker) checkSQLClients() {
	for mutex, turns := range c.turns {
		for _, t := range turns {
			c.judgeRestarts(t)
		}
		holds := slices.DeleteFunc(slices.Clone(c.SQLHolds), func(hold SQLHold) bool { return hold.Mutex != mutex })
		if len(holds) == 0 {
			continue
		}
		for _, t := range turns {
			if !c.excused(SQLClients, t.claim) {
				c.judgeSQLClients(t, holds)
			}
		}
	}
}

func (c *checker) judgeSQLClients(t turn, holds []SQLHold) {
	granted := c.grantedAfter(t.claim, t.claim.started())
	var inGaps, others []Span
	for _, hold := range holds {
		if !hold.overlaps(Span{granted, t.To}) {
			continue
		}
		// A gap lasts for as long as clients follow each other, ahead of the controller.
		follows := len(inGaps) > 0 && hold.From.Sub(inGaps[len(inGaps)-1].To) < min(c.Blur, time.Second)
		near := Span{latest(granted, hold.From.Add(-c.Blur)), hold.From.Add(c.Blur)}
		if follows || !c.locked(t.claim.Cluster, near) || hold.MySQL && !c.namedLocked(t.claim.Cluster, near) {
			inGaps = append(inGaps, hold.Span)
		} else if hold.overlaps(t.Span) {
			others = append(others, hold.Span)
		}
	}
	c.judge(SQLClients, len(others) == 0, "%s shared %s with a plain SQL client, %v", t, t.want.Name, others)
	if c.exempt(SQLClients, slices.ContainsFunc(inGaps, t.overlaps)) {
		c.judge(SQLClients, t.claim.told(v1alpha1.ReasonSessionLost, v1alpha1.ReasonReasserted),
			"%s shared %s with a plain SQL client in a gap, and was told only %v", t, t.want.Name, t.claim.Told)
	}
}

// judgeRestarts requires that a claim which met only planned restarts had no gap.
func (c *checker) judgeRestarts(t turn) {
	life := Span{t.claim.Created.Add(-c.Blur), orNever(t.claim.Finished).Add(c.Blur)}
	if !t.claim.MySQL && !c.connected(t.claim.Cluster, t.Span) && c.locked(t.claim.Cluster, life) {
		c.judge(SQLClients, !t.claim.told(v1alpha1.ReasonSessionLost), "%s was told of a gap, and met only planned restarts", t)
	}
}

// locked reports whether a cluster must have had its advisory locks throughout: each of
// its sessions led to the next by a planned restart, with no other fault near.
func (c *checker) locked(cluster string, during Span) bool {
	var run Span
	for i, session := range c.Sessions[cluster] {
		if i == 0 || !c.planned(cluster, Span{run.To, session.From}) {
			run.From = session.From
		}
		if run.To = session.To; run.covers(during) {
			return true
		}
	}
	return false
}

// namedLocked is locked for MySQL locks, which have no bridge. A controller takes a while
// to notice that one is lost, and to be back on a server that has started again.
func (c *checker) namedLocked(cluster string, during Span) bool {
	return c.connected(cluster, during) && !slices.ContainsFunc(c.Faults, func(fault Fault) bool {
		return fault.Effect.onMySQL() && during.overlaps(Span{fault.From, fault.To.Add(c.Blur)})
	})
}

func (c *checker) planned(cluster string, between Span) (planned bool) {
	for _, fault := range c.Faults {
		switch {
		case !fault.reachesLedger(cluster):
		case fault.Effect == Restarts:
			planned = planned || fault.overlaps(between)
		case fault.overlaps(Span{between.From.Add(-c.Blur), between.To.Add(c.Blur)}):
			return false
		}
	}
	return planned
}
