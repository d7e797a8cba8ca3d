package decide

import (
	"slices"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/internal/ledger"
)

// A cluster can be cloned or restored, so the absence of a pod or a request does not prove that its
// work has stopped. The row tells one that was let in from one that was only recorded, and never ran.

// recordLetIn adds to a plan the write that stores what the pass has seen past its gate.
// A hold's first moments are left alone, so that a quick handoff never waits for that write.
func (c claim) recordLetIn(plan Plan, row *ledger.Row) Plan {
	if !row.Granted() || row.State != ledger.StateHeld {
		return plan
	}
	record := effect.RecordLetIn{Claim: row.Claim, Pods: slices.Clone(row.Pods)}
	if c.LetIn {
		record.Claim.LetIn, record.Claim.Workload, record.Claim.Selector = true, c.Workload, c.Selector
	}
	for i, pod := range record.Pods {
		record.Pods[i].LetIn = pod.LetIn || c.Admitted.Any(func(p proof.Pod) bool { return string(p.UID) == pod.UID })
	}
	if record.Claim.LetIn == row.Claim.LetIn && slices.Equal(record.Pods, row.Pods) {
		return plan
	}
	if early := Soon - c.Standing.Now.Sub(row.GrantedAt); early > 0 {
		plan.Again = Earliest(plan.Again, min(early, Soon))
	} else {
		plan.Effects = slices.Concat(effect.List{record}, plan.Effects)
	}
	return plan
}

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
	return !c.Open && (len(c.Running) == 0 || c.OneTurn && c.Wants && len(c.Admitted) == 0)
}

// records returns pods as the claim's row is to list them, with what it knows of them already.
func (c claim) records(pods proof.Pods) []ledger.Pod {
	records := pods.Records()
	for i := range records {
		records[i].LetIn = c.row.HasLetIn(records[i].UID)
	}
	return records
}
