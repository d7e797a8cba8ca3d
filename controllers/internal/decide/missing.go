package decide

import (
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
)

// A cluster can be cloned or restored, so the absence of a pod or a request does not prove that its
// work has stopped. The row tells one that was let in from one that was only recorded, and never ran.

// heldByMissing reports a hold that stays for something that may be running unseen. A
// force release or a takeover ends it, and so does a later holder that was put back.
func (c claim) heldByMissing() bool {
	return c.Missing != "" && c.row.State == ledger.StateHeld && c.row.Mark != ledger.MarkConflict
}

// keep lets nothing in under such a hold: a Job's next pod would run beside the missing one.
func (c claim) keep(stop *cause.Cause) ruling {
	why := cause.Missing(c.Missing, c.row)
	r := ruling{stop: stop, wait: why, note: why.Message, again: c.holdLeft()}
	if len(c.Running) > 0 {
		r.again = Earliest(r.again, Later)
	}
	if c.letsNothingRun() && c.row.Mark == "" {
		// If a restore of the database brought the row back, it must give way to the holder that came after it.
		r.call = Call{Op: Admit, Stamp: c.stamp(), Pods: c.row.Pods, Idle: true}
	}
	return r
}

// letsNothingRun reports a hold with no work under it. The pods of a request that is waiting only wait for it.
func (c claim) letsNothingRun() bool {
	return !c.Open() && (len(c.Running) == 0 || c.OpenedBy == workload.Condition && c.Wants() && len(c.Admitted) == 0)
}

// records returns pods as the claim's row is to list them, with what it knows of them already.
func (c claim) records(pods proof.Pods) []ledger.Pod {
	records := pods.Records()
	for i := range records {
		records[i].LetIn = c.letIn(records[i].UID)
	}
	return records
}

// letIn reports whether a pod has been seen past its gate, in this pass or an earlier one.
func (c claim) letIn(uid string) bool {
	return c.row.HasLetIn(uid) || c.Admitted.Any(func(p proof.Pod) bool { return string(p.UID) == uid })
}
