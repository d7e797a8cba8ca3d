package decide

import (
	"cmp"
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
)

// ruling is what becomes of a claim, before it is put into its kind's writes.
type ruling struct {
	call Call
	// void are objects that a write in flight could still let in, and must not.
	void []object.Object
	// enter lets the claim in, with the pods in open, if the call is granted.
	enter bool
	open  proof.Pods
	// stop is why its work must be stopped, and ending what it is then told.
	stop   *cause.Cause
	ending *workload.Ending
	// wait is why it is not let in, unless the ledger gives a reason.
	wait *cause.Cause
	// deferred: it would queue, but an earlier arrival goes first.
	deferred bool
	// postponed: a gap is counted in place of its call. newAttempt: its row is an earlier attempt's, and is released.
	postponed, newAttempt bool
	note                  string
	again                 time.Duration
}

// rule never releases a claim that is open. It is told first, and a later pass
// releases it, once nothing that started in the meantime can be running.
func rule(c claim) ruling {
	stop := c.mustStop()
	switch {
	case c.leaseLeft() < 0:
		return c.end(failed(cause.New(v1alpha1.ReasonLeaseExpired,
			"its annotation %s did not change within its lease of %.0f seconds", v1alpha1.AnnotationRenewed, c.Lease.Seconds())))
	case c.Ending != nil:
		return c.end(c.Ending)
	// An External holder stops itself, so it is told and waited for, like a pod.
	case c.Open() && stop != nil && (c.StoppedBy == workload.Controller || c.overridden() != nil):
		return ruling{stop: stop, ending: failed(stop), note: cause.Line(proof.Lingering(c.Running))}
	case c.outage == nil && c.Lost:
		return c.restore()
	case c.row.Granted() && c.heldByMissing():
		return c.keep(stop)
	case c.row.Granted():
		return c.hold(stop)
	case c.outage == nil && c.Open() && (c.Unbound == nil || c.OpenedBy == workload.LeaderLabel):
		// Its gate was copied from another object, as by a restore from a backup. While its lock is changing, the
		// old ledger may have its grant. But a leader can simply stand again.
		return c.end(failed(cause.New(v1alpha1.ReasonNotGranted, "its status said Acquired, but nothing records a grant: create the request again")))
	case c.Wants() && c.row.TurnedAway() && c.asked.Attempt != "" && c.asked.Attempt != c.row.Claim.Attempt:
		return ruling{call: Call{Op: Release}, newAttempt: true}
	// A row that says it was turned away stays until the claim's own objects say so too.
	case c.Wants() && c.row.TurnedAway():
		return ruling{ending: workload.EndingOf(c.row)}
	default:
		return c.wait(stop)
	}
}

func failed(c *cause.Cause) *workload.Ending {
	return &workload.Ending{Phase: v1alpha1.PhaseFailed, Cause: c}
}

func (c claim) end(ending *workload.Ending) ruling {
	r := ruling{ending: ending}
	if ending.Dismissed && c.row != nil && !c.row.Granted() {
		r.call = c.leave(ending)
	} else if ending.Dismissed && c.row == nil && c.Lasts && c.obstacle == nil {
		r.call = Call{Op: Dismiss, Stamp: c.stamp(), Dismissal: ending.Dismissal(), Outcome: ending.Cause.Outcome()}
	}
	return r
}

// leave is the call for a claim that has a row, and no use for it now. ending may be nil.
func (c claim) leave(ending *workload.Ending) Call {
	switch {
	case ending != nil && c.Lasts && !c.row.TurnedAway():
		return Call{Op: Dismiss, Stamp: object.Stamp{Claim: c.row.Claim}, Dismissal: ending.Dismissal(), Outcome: c.outcome(ending.Cause)}
	case ending != nil && !c.Lasts:
		return Call{Op: Release, Outcome: c.outcome(ending.Cause)}
	case c.State == workload.Over:
		return Call{Op: Release, Outcome: c.outcome(nil)}
	case c.row.Queued():
		return deactivate("")
	default:
		return Call{}
	}
}

// deactivate keeps the place of a claim that can't run for now. outcome is that of the turn which this ends, or "".
func deactivate(outcome ledger.Outcome) Call {
	return Call{Op: Deactivate, Reason: ledger.InactiveNotReady, Outcome: outcome}
}

// restore puts back a hold that the cluster shows and the ledger lacks.
func (c claim) restore() ruling {
	r := ruling{again: Later}
	if hold := c.Restore; hold != nil && hold.Stamp.Database == c.Standing.Database {
		r.call = Call{Op: Reassert, Stamp: hold.Stamp, Pods: hold.Pods}
	}
	return r
}

// wait is for a claim that has no grant, or whose row can't be read.
func (c claim) wait(stop *cause.Cause) ruling {
	r := ruling{wait: cmp.Or(c.obstacle, c.Unready, c.refused())}
	if c.Stamp != nil {
		r.stop = stop
	}
	if len(c.Running) == 0 {
		if late := c.timedOut(); late != nil {
			return c.end(late)
		}
		r.again = c.waitLeft()
	}
	switch {
	case r.wait != nil && c.Wants():
		// A waiter that couldn't take its turn would block everyone behind it.
		if c.row.Queued() {
			if r.call = deactivate(""); c.lockWide() && c.Lock == c.row.Claim.Lock {
				r.call.Reason = ledger.InactiveLockUnusable
			}
		}
	case r.wait != nil || !c.Enters:
		if c.row != nil {
			r.call = c.leave(c.Dismissed)
		}
	// A row with a lock's old keys keeps no place among those that want the new ones.
	case c.Preceded && (c.row == nil || !terms.SameKeys(c.row.Claim.Mutexes, c.asked.Mutexes)):
		r.deferred = true
	default:
		r.enter, r.open = true, c.Joining
		r.call = Call{Op: Acquire, Stamp: c.stamp(), Pods: c.Joining.Records()}
	}
	return r
}

// stamp is a claim's, without a grant.
func (c claim) stamp() object.Stamp {
	stamp := object.Stamp{Claim: c.asked, Database: c.Standing.Database, Ledger: c.Standing.LedgerID}
	stamp.Claim.Workload, stamp.Claim.Selector = c.Workload, c.Selector
	// With a problem, the session may not be where the Secret says.
	if c.Standing.Problem == nil {
		stamp.Address = c.Standing.Address
	}
	return stamp
}

// hold is for a claim that has had its grant, even if that has been taken from it.
func (c claim) hold(stop *cause.Cause) ruling {
	valid := c.row.State == ledger.StateHeld && stop == nil
	if !valid && c.OpenedBy == workload.Condition && c.Wants() && !c.Open() {
		// Pods that wait for its word may have heard it, so they keep the hold until they are stopped.
		if stop != nil && (cause.Marked(c.row) != nil || len(c.Running) > 0) {
			return c.end(&workload.Ending{Phase: v1alpha1.PhaseFailed, Cause: stop, Dismissed: true})
		} else if late := c.timedOut(); late != nil {
			return c.end(late)
		}
	}
	idle := !c.Open() && len(c.Running) == 0
	if idle && c.Vanished && c.Standing.MayBeRestored() && c.row.Mark == "" && !c.Lasts && c.State != workload.Counting {
		// Our finalizer keeps a pod until its row drops it. So this row is likely a backup's, of a turn that has ended.
		return c.release(nil)
	}
	r := ruling{stop: stop, wait: c.refused(), note: c.note(), again: Earliest(c.holdLeft(), c.NextStallCheck(c.row, c.Standing.Now, c.Now))}
	if idle {
		r.wait = cmp.Or(r.wait, c.Unbound)
	}
	// A lock can move to another database past a hold with no running pod, if this one was out of reach.
	if r.enter = valid && c.Enters && r.wait == nil && (!idle || !c.moved()); r.enter {
		r.open = c.Joining
	}
	if c.Running.Any(func(p proof.Pod) bool {
		return object.Terminal(p.Pod) || object.Deleting(p) || p.Node != proof.NodeFine
	}) {
		// What it waits for brings no event. Nodes, for one, are not watched.
		r.again = Earliest(r.again, Later)
	} else if c.Running.Any(func(p proof.Pod) bool { return proof.Unready(p.Pod) }) {
		r.again = Earliest(r.again, proof.UnreadyPatience)
	}
	if idle && !r.enter {
		left := c.patienceLeft()
		switch {
		case c.State == workload.Counting && (valid || stop.Is(v1alpha1.ReasonReplaced)):
			// Its work may have been done before it was replaced.
			r.stop = nil
			return r
		case valid && c.Enters && c.Unbound != nil && !c.moved():
			// Its next pod is here, and goes on once the lock knows that it stays on this ledger.
			return r
		case !valid || left <= 0 || c.Enters && c.moved():
			return c.release(stop)
		}
		r.again = Earliest(r.again, left)
	}

	record := slices.Concat(c.Admitted, r.open)
	// A pod whose stop was not its kubelet's word may still use the token. But so do its running siblings.
	renew := idle && (c.Vanished || c.All.Any(func(p proof.Pod) bool { return p.In(c.row) && p.Life == proof.DeclaredDead }))
	// An External holder may take long to stop, and its pods that have stopped must be able to go.
	if (valid || c.Open()) && (r.enter || renew || len(record) != len(c.row.Pods)) {
		r.call, r.void = Call{Op: Admit, Stamp: c.stamp(), Pods: c.records(record), Renew: renew, Idle: c.letsNothingRun()}, c.leaving(r.open)
	}
	if renew {
		// Any of them may have been opened with the old token, unseen by the cache.
		r.void = c.leaving(nil)
	}
	return r
}

// note explains a hold that lasts, or has something else that its owner should know.
func (c claim) note() string {
	var lacks string
	if why := c.Named.Lacks; why != nil && !why.Is(v1alpha1.ReasonWaiting) {
		lacks = why.Message
	}
	note := cmp.Or(c.Stall.Deadlock, proof.Lingering(c.Running), c.Note, lacks, cause.SQLWaiters(c.Standing.SQLWaiters))
	if note != "" && c.Stall.Warning != "" {
		note += "; "
	}
	return cause.Line(note + c.Stall.Warning)
}

// release is for a hold under which nothing runs, and nothing more will.
func (c claim) release(stop *cause.Cause) ruling {
	r := ruling{call: Call{Op: Release, Outcome: c.outcome(stop)}, void: c.gatesOf(c.row)}
	unfinished := c.Outcome != ledger.OutcomeSucceeded
	switch {
	case c.Lasts && c.Dismissed != nil:
		r.call = c.leave(c.Dismissed)
	case c.Lasts && stop != nil:
		r.call, r.stop = c.leave(failed(stop)), stop
	// With nothing running, the claim can simply queue again, unless that would dodge its limit or its successor.
	case stop.Is(v1alpha1.ReasonMaxHoldExceeded, v1alpha1.ReasonReplaced) && unfinished && c.State != workload.Suspended:
		r.stop = stop
	case stop == nil && c.Wants() && c.refused() != nil:
		r.call, r.wait = deactivate(""), c.Refusal
	case stop == nil && !c.begun() && (c.State == workload.Suspended || c.Wants() && !c.Enters):
		// It was suspended or edited between its grant and its start, and so has yet to have its turn.
		r.call = deactivate("")
	case stop == nil && c.Lasts:
		// Its turn ends, but its row is what shows that it is no newcomer.
		r.call = deactivate(ledger.OutcomeReleased)
	case stop.Is(v1alpha1.ReasonSessionLost) && c.Wants() && unfinished && c.OpenedBy != workload.Condition:
		// The gap spoils this turn, and not its place.
		r.call = deactivate(c.outcome(stop))
	}
	return r
}

// leaving returns the recorded pods that are still gated, and are not about to be let in.
func (c claim) leaving(open proof.Pods) (pods []object.Object) {
	for _, pod := range c.All {
		if pod.In(c.row) && pod.Gated() && !open.Has(pod) {
			pods = append(pods, pod.Pod)
		}
	}
	return pods
}
