package decide

import (
	"reflect"
	"slices"

	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
)

// withReport adds what a hold's row has yet to be told. It goes with the pass's call, or is that call.
func (c claim) withReport(r ruling) ruling {
	switch op := r.call.Op; {
	case !c.row.Granted():
	case c.Named.Gap:
		// No pod starts, and no turn ends, with a gap that is not counted.
		r.call, r.postponed = Call{Op: Report, Report: &ledger.Report{Gap: true}}, op != None
		r.enter, r.void = false, nil
	case op == Admit || op == Deactivate:
		r.call.Report = c.report(r, true)
	case op == None && r.ending == nil:
		// A hold's first moments are left alone, so that a quick handoff never waits for a report of its start.
		early := Soon - c.Standing.Now.Sub(c.row.GrantedAt)
		if early > 0 && c.addStart(&ledger.Report{}) {
			r.again = Earliest(r.again, min(early, Soon))
		}
		if report := c.report(r, early <= 0); report != nil {
			r.call = Call{Op: Report, Report: report}
		}
	}
	return r
}

// report returns nil if the row is up to date.
func (c claim) report(r ruling, withStart bool) *ledger.Report {
	report := &ledger.Report{Claim: c.Raised}
	if r.note != c.row.Note {
		report.Note = &r.note
	}
	var liveFor int64
	if r.stop == nil && c.live() {
		liveFor = max(c.row.LiveFor, c.AskedBy)
	}
	if liveFor != c.row.LiveFor {
		report.LiveFor = &liveFor
	}
	if withStart {
		c.addStart(report)
	}
	if reflect.ValueOf(*report).IsZero() {
		return nil
	}
	return report
}

// addStart adds what has been seen to start under the hold, and reports whether any of that is new.
func (c claim) addStart(report *ledger.Report) bool {
	if c.row.State != ledger.StateHeld {
		return false
	}
	report.Begun = c.Begun && !c.row.Begun
	pods := slices.Clone(c.row.Pods)
	for i := range pods {
		pods[i].LetIn = c.letIn(pods[i].UID)
	}
	if !slices.Equal(pods, c.row.Pods) {
		report.Pods = pods
	}
	acquired := c.Open() && c.OpenedBy == workload.Condition && !c.row.Claim.LetIn
	if acquired {
		claim := c.row.Claim
		if report.Claim != nil {
			claim = *report.Claim
		}
		claim.LetIn, claim.Workload, claim.Selector = true, c.Workload, c.Selector
		report.Claim = &claim
	}
	return report.Begun || report.Pods != nil || acquired
}

// live reports a holder that is at work, or is to go on. Only such a holder has a newcomer skipped or failed.
func (c claim) live() bool {
	goesOn := c.State == workload.Open || c.State == workload.Ongoing || c.State == workload.Waiting
	switch {
	case !goesOn || c.Missing != "" || c.Lost || c.Dismissed != nil:
		return false
	case c.StoppedBy == workload.Holder && c.Unrenewed > c.Lease/4 && c.Lease > 0:
		// A run that has missed two renewals may have been killed.
		return false
	case len(c.Running) > 0 && c.StoppedBy == workload.Controller:
		return c.Running.Any(func(p proof.Pod) bool {
			return !object.Deleting(p) && !object.Terminal(p.Pod) && p.Node == proof.NodeFine
		})
	default:
		return c.State == workload.Open || c.Patience > 0
	}
}

// Note is the call that explains a hold in every cluster's status.
func Note(text string) Call { return Call{Op: Report, Report: &ledger.Report{Note: &text}} }
