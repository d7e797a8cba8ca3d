package decide

import (
	"cmp"
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
)

// claim is a snapshot, with what every rule would otherwise work out again.
type claim struct {
	Snapshot
	workload.Facts
	row *ledger.Row
	// asked is what it holds or, before a grant, what it asks for.
	asked ledger.Claim
	// obstacle is why it can't queue now. outage is set if its row is unknown.
	obstacle, outage *cause.Cause
}

func claimOf(s Snapshot) claim {
	c := claim{Snapshot: s, row: s.Standing.Row, asked: s.Terms.Claim, obstacle: cmp.Or(s.BadTerms, s.Standing.Problem, s.Unbound)}
	if c.row.Granted() {
		c.asked = c.row.Claim
	}
	if s.Named.Gap {
		// Every rule must know of it, although the ledger has yet to.
		c.row = new(*c.row)
		c.row.Gaps++
	}
	c.obstacle = cmp.Or(c.obstacle, c.namedObstacle())
	if s.Standing.Offline {
		c.outage = s.Standing.Problem
	}
	c.Facts = s.Work.Facts(c.row, c.asked)
	return c
}

// namedObstacle is why a claim can't wait for its MySQL locks.
func (c claim) namedObstacle() *cause.Cause {
	if c.row.Granted() || len(c.asked.MySQL) == 0 {
		return nil
	}
	return c.Named.Problem
}

// timeLeft is negative once a limit has passed, and zero if there is no limit.
func timeLeft(limit, spent time.Duration) time.Duration {
	if limit == 0 {
		return 0
	}
	return cmp.Or(limit-spent, -1)
}

func (c claim) leaseLeft() time.Duration { return timeLeft(c.Lease, c.Unrenewed) }

func (c claim) holdLeft() time.Duration {
	return timeLeft(terms.Seconds(c.row.Claim.MaxHoldSeconds), c.Standing.Now.Sub(c.row.GrantedAt))
}

// waitLeft counts from an API timestamp, which may be up to a second early. A waiter's
// pods can be made again, as after a suspension, so it counts from its row if that is older.
func (c claim) waitLeft() time.Duration {
	if !c.Wants() || c.Since.IsZero() {
		return 0
	}
	waited := c.Now.Sub(c.Since.Add(time.Second))
	if c.row != nil && !c.row.Granted() && !c.begun() {
		waited = max(waited, c.Standing.Now.Sub(c.row.QueuedAt))
	}
	return timeLeft(c.Terms.WaitTimeout, waited)
}

// begun reports whether any of its work has started.
func (c claim) begun() bool { return c.Begun || c.row != nil && c.row.Begun }

// patienceLeft is how much longer a holder with no pod may wait for its next one.
func (c claim) patienceLeft() time.Duration {
	if c.Patience == 0 || len(c.row.Pods) > 0 {
		// The count starts when the last pod leaves the row.
		return c.Patience
	}
	return c.Patience - c.Standing.Now.Sub(c.row.PodsAt)
}

// refused returns why the claim may not try to be let in just now, or nil.
func (c claim) refused() *cause.Cause {
	if c.RetryIn <= 0 {
		return nil
	}
	return c.Refusal
}

// moved reports that the claim's lock may be granting on other terms or another database than its hold's.
func (c claim) moved() bool {
	if c.Outdated {
		return true
	}
	holdsOnBound := func(s Standing) bool {
		return s.Row.Granted() && s.Row.State == ledger.StateHeld && s.LedgerID == c.Bound.ID && s.Address == c.Bound.Address
	}
	if c.Bound != nil && !holdsOnBound(c.Standing) && !slices.ContainsFunc(c.Strays, holdsOnBound) {
		// Its row may be a leftover: in a copy of the database, or in one that the lock has left and is coming back to.
		return true
	}
	return c.BadTerms == nil && c.Terms.Claim.Lock == c.row.Claim.Lock && c.Terms.Database != c.Standing.Database && !c.StillBound
}

// lockWide reports an obstacle that keeps out all that come to the claim's lock alike. It must
// be exact: a claim that was the only one kept out would hold up the rest.
func (c claim) lockWide() bool {
	return c.Closed || c.BadTerms == nil && (c.Standing.Problem != nil || c.Unbound != nil || c.namedObstacle() != nil)
}

// overridden says why a hold ends without waiting for its holder, or returns nil. The user has asked for each of these.
func (c claim) overridden() *cause.Cause {
	switch {
	case !c.row.Granted():
		return nil
	case c.row.Overridden():
		return cause.Marked(c.row)
	case c.StoppedBy == workload.Nobody && c.holdLeft() < 0:
		return c.overdue()
	default:
		return nil
	}
}

func (c claim) overdue() *cause.Cause {
	return cause.New(v1alpha1.ReasonMaxHoldExceeded, "it held %s for longer than maxHoldSeconds (%d)", c.asked.Lock, c.asked.MaxHoldSeconds)
}

// mustStop says why a holder has to stop, or returns nil.
func (c claim) mustStop() *cause.Cause {
	switch {
	case c.OpenedBy == workload.LeaderLabel && c.obstacle.Is(v1alpha1.ReasonDraining):
		return c.obstacle
	case c.overridden() != nil:
		return c.overridden()
	case c.Told != nil:
		return c.Told
	case c.row.Granted() && cause.Marked(c.row) != nil:
		return cause.Marked(c.row)
	case c.row.Granted() && c.holdLeft() < 0:
		return c.overdue()
	case c.row.Granted() && c.row.Gaps > 0 && c.row.Claim.StopOnSessionLoss && len(c.row.Claim.MySQL) > 0:
		return cause.New(v1alpha1.ReasonSessionLost, "the MySQL lock or the advisory lock of %s was dropped under its holder, so a SQL client could have got in (see onSessionLoss)", c.row.Claim.Lock)
	case c.row.Granted() && c.row.Gaps > 0 && c.row.Claim.StopOnSessionLoss:
		return cause.New(v1alpha1.ReasonSessionLost, "the advisory lock of %s was dropped under its holder, so a SQL client could have got in (see onSessionLoss)", c.row.Claim.Lock)
	case !c.row.Granted() && c.Stamp != nil && c.Stamp.Claim.StopOnSessionLoss && c.mayHaveGap():
		return cause.New(v1alpha1.ReasonSessionLost, "the controller has no session to keep the advisory lock of %s on, so a SQL client could have got in (see onSessionLoss)", c.Stamp.Claim.Lock)
	default:
		return nil
	}
}

// bridged reports that a holder whose controller has no session is known to have had no gap.
func (c claim) bridged() bool {
	return c.Standing.Bridged && c.Stamp != nil && c.Stamp.Claim.Bridgeable()
}

// mayHaveGap reports that a holder's locks may have been dropped, since its controller has no session.
func (c claim) mayHaveGap() bool {
	return c.outage != nil && !c.outage.Inconclusive() && !c.Standing.Early && !c.bridged()
}

// timedOut returns the end of a claim that has waited too long, or nil. While an
// outage may be this controller's alone, the claim may have its turn unseen.
func (c claim) timedOut() *workload.Ending {
	if c.waitLeft() >= 0 || c.outage.Inconclusive() {
		return nil
	}
	late := cause.New(v1alpha1.ReasonWaitTimeout, "it did not get its turn within %s", c.Terms.WaitTimeout)
	if c.obstacle != nil {
		late.Message += ": " + c.obstacle.Message
	} else if c.row != nil && c.row.Inactive == ledger.InactivePaused {
		late.Message += ": its lock is paused"
	}
	return &workload.Ending{Phase: v1alpha1.PhaseFailed, Cause: late, Dismissed: true}
}

// outcome is what the history is to show for a claim that leaves. why is the cause
// of that, if it is dblock's. It is "" for a wait that is recorded already, or is no news.
func (c claim) outcome(why *cause.Cause) ledger.Outcome {
	marked := cause.Marked(c.row)
	switch {
	case c.row.Granted() && c.Outcome == ledger.OutcomeSucceeded:
		// Its once key is recorded even if the hold was overridden, which is then what the history shows.
		return c.Outcome
	case c.row.Granted() && marked.Is(v1alpha1.ReasonForceReleased, v1alpha1.ReasonTakenOver):
		return marked.Outcome()
	case c.row.Granted() && c.Outcome == ledger.OutcomeReleased:
		return c.Outcome
	case c.row.Granted() && (marked != nil && !c.wentUntold() || c.Told != nil || c.Outcome == ledger.OutcomeFailed || c.Wants() || c.Patience > 0 || c.Lasts):
		return cmp.Or(why.Outcome(), c.Outcome, ledger.OutcomeReleased)
	case c.row.Granted():
		// It has ended by itself, perhaps long before the cause that would stop it now.
		return cmp.Or(c.Outcome, ledger.OutcomeReleased)
	case c.row.TurnedAway() || c.OpenedBy == workload.LeaderLabel:
		return ""
	default:
		return cmp.Or(why.Outcome(), c.Outcome, ledger.OutcomeWithdrawn)
	}
}

// wentUntold reports a holder whose objects went, as in an outage, with no sign that it was stopped.
func (c claim) wentUntold() bool {
	return c.OpenedBy == workload.SchedulingGate && c.Outcome == "" && !c.All.Any(func(p proof.Pod) bool { return !p.Finished() })
}
