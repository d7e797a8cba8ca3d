package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
)

// First decides which ledger call to make, and what must be written before it.
func First(s Snapshot) Opening {
	c := claimOf(s)
	if len(c.Moves) > 0 {
		// These writes bring the next pass.
		return Opening{Effects: c.Moves, Arrival: Move, Wants: c.Wants(), claim: c}
	}
	r := rule(c)
	ends := r.ending != nil || r.call.Op == Release || r.call.Op == Admit || r.call.Op == Dismiss || r.call.Op == Deactivate && r.call.Outcome != ""
	r = c.withReport(r)
	o := Opening{Call: r.call, Arrival: c.arrival(r), Wants: c.Wants(), claim: c, ruling: r}
	o.Effects, o.Strays = c.leaveStrays()
	if ends && c.row.Granted() && c.row.Gaps > 0 {
		o.Effects = append(o.Effects, s.Work.Warn(c.view(r, c.row))...)
	}
	if r.stop != nil {
		o.Effects = append(o.Effects, s.Work.Stop(c.view(r, c.row))...)
	}
	for _, gate := range r.void {
		o.Effects = append(o.Effects, effect.Void(gate))
	}
	if r.enter {
		o.Effects = append(o.Effects, s.Work.Bind(r.call.Stamp)...)
	}
	return o
}

// Second decides what follows from the ledger's reply, which is zero if there was no call.
func Second(o Opening, reply Reply) Plan {
	c, r, row := o.claim, o.ruling, o.rowAfter(reply)
	if len(c.Moves) > 0 {
		return Plan{}
	}
	// A hold that had ended must not be told that it holds. The next pass stops it.
	if r.postponed || o.Call.Op == Reassert && row.Granted() && row.Mark == ledger.MarkAlreadyEnded {
		return Plan{Again: Shortly}
	}
	view, ending := c.view(r, row), r.ending
	plan := Plan{Again: Earliest(r.again, c.leaseLeft(), c.RetryIn, c.Poll, c.retry(), retryAfter(o.Call.Op, reply))}

	switch reply.Verdict {
	case "":
	case ledger.Granted:
		if o.Call.Op == Acquire {
			plan.Effects = effect.List{effect.Granted{Row: row}}
		}
		if r.enter && reply.Lacks != nil {
			view.Wait = reply.Lacks
		} else if r.enter {
			// These writes bring the next pass, which does the rest.
			plan.Effects, plan.Opens = append(plan.Effects, c.Work.Open(view, r.open)...), true
			return plan
		}
	case ledger.Released, ledger.Deactivated:
		if c.row.Granted() {
			// The next pass tidies up, and queues whatever still wants a turn.
			return Plan{Effects: effect.List{effect.Released{Row: c.row, Held: max(0, c.Standing.Now.Sub(c.row.GrantedAt))}}, Again: Shortly}
		} else if r.newAttempt {
			return Plan{Again: Shortly}
		}
	case ledger.TurnedAway:
		ending = workload.EndingOf(row)
	case ledger.Waiting:
		view.Wait = cmp.Or(r.wait, c.Refusal, cause.NotGranted(reply.Verdict, c.asked, row, c.Standing.Limits))
	default:
		view.Wait = cause.NotGranted(reply.Verdict, c.asked, row, c.Standing.Limits)
	}

	if ending != nil {
		plan.Effects = append(plan.Effects, c.Work.End(view, *ending)...)
	} else {
		plan.Effects = c.Work.Show(view)
	}
	return plan
}

// rowAfter takes the zero Reply for a call that was not made, or got no answer.
func (o Opening) rowAfter(reply Reply) *ledger.Row {
	if reply == (Reply{}) {
		return o.claim.row
	}
	return reply.Row
}

// Failed returns the two ways to show an error that keeps ending the claim's passes,
// each to be tried whatever became of the other. showing says that the error came
// of showing something else, and another word would only be overwritten by that.
func Failed(o Opening, reply Reply, failure *cause.Cause, showing bool) (call Call, effects effect.List) {
	c, row := o.claim, o.rowAfter(reply)
	if row.Granted() && row.Note != failure.Message {
		call = Note(failure.Message)
	}
	if view := c.view(o.ruling, row); !showing {
		view.Wait, view.Note = failure, failure.Message
		effects = c.Work.Show(view)
	}
	return call, effects
}

// Gripping says what becomes of the claim's MySQL locks after the call. The claim is set for Hold.
func Gripping(o Opening, reply Reply) (Grip, ledger.Claim) {
	c, row := o.claim, o.rowAfter(reply)
	if row.Granted() && row.State == ledger.StateHeld {
		return Hold, row.Claim
	}
	// A call that got no verdict is made again, and the claim must not lose its place in MySQL's queue.
	waits := o.Call.Op == Acquire && (reply.Verdict == ledger.SQLClient || reply.Verdict == "")
	// Its work may run on a hold that its ledger doesn't show just now.
	runs := c.Stamp != nil || c.outage != nil && c.All.Any(proof.Pod.MayRun) && !c.Wants() ||
		slices.ContainsFunc(c.Strays, c.uses)
	if waits || row.Blocks() || runs && !row.Granted() {
		return KeepOn, ledger.Claim{}
	}
	return LetGo, ledger.Claim{}
}

// Unserved is the call for a row whose namespace was dropped from --namespaces, or can't be read. Its pods can't
// be seen, so a hold stays until the namespace has been seen to go, which the finalizer of a pod that may run prevents.
func Unserved(row *ledger.Row, namespaceGone bool) Call {
	note := fmt.Sprintf("its namespace is missing, can't be read or is not in its controller's --namespaces, so nothing will see it stop: "+
		"serve it again or, if you are sure that it has stopped, run in SQL: select dblock.force_release(%d)", row.Token)
	switch {
	case !row.Granted():
		return Call{Op: Release}
	case namespaceGone:
		return Call{Op: Release, Outcome: ledger.OutcomeReleased}
	case row.Note != note:
		return Note(note)
	default:
		return Call{}
	}
}

func (c claim) view(r ruling, row *ledger.Row) workload.View {
	v := workload.View{
		Now: c.Now, Terms: c.Terms, Address: c.Standing.Address, Row: row,
		Obstacle: c.obstacle, Outage: c.outage, Bridged: c.Standing.Bridged, Wait: r.wait, Stop: r.stop, Note: r.note,
	}
	if row.Granted() {
		v.Stamp = c.stamp()
		v.Stamp.Claim, v.Stamp.Token, v.Stamp.Slot = row.Claim, row.Token, row.Slot
	}
	return v
}

func (c claim) arrival(r ruling) Arrival {
	switch {
	case r.deferred:
		return Defer
	case c.lockWide() && r.ending == nil && (c.Wants() || c.State == workload.Suspended):
		return Stay
	default:
		return Leave
	}
}

// retry is when to look again at a database whose news would not reach the claim.
func (c claim) retry() time.Duration {
	switch {
	case c.obstacle.Is(v1alpha1.ReasonTooManyDatabases), c.outage.Is(v1alpha1.ReasonLedgerMissing):
		return Later
	case c.Unbound != nil:
		// It may be another lock that it waits for.
		return Later
	case c.Standing.Untried:
		// Another database may take the namespace's last connection first.
		return Soon
	default:
		return 0
	}
}

// retryAfter is when to repeat a call whose verdict can change with no wake-up.
func retryAfter(op Op, reply Reply) time.Duration {
	switch verdict := reply.Verdict; {
	case verdict == ledger.SQLClient && reply.Row.Blocker == "", op == Admit && (verdict == ledger.Recovering || verdict == ledger.Revoked):
		return Soon
	case verdict == ledger.Moved:
		return Later
	case op == Deactivate && reply.Row.TurnedAway():
		// That is news, and the next pass tells it.
		return Soon
	default:
		return 0
	}
}
