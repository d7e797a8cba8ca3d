package batch

import (
	"cmp"
	"slices"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/session"
)

// RetakeLocks has every hold get its advisory locks back, or wait for them. Its row then says
// that they were dropped, and who has them now. Only a job of [Worker.Do] may call it.
func (w *Worker) RetakeLocks() error {
	holds := slices.DeleteFunc(w.rows.Rows(), w.needsNoLocks)
	slices.SortFunc(holds, func(a, b *ledger.Row) int { return cmp.Compare(a.Token, b.Token) })
	return w.retake(holds)
}

func (w *Worker) needsNoLocks(row *ledger.Row) bool {
	return row.State != ledger.StateHeld || w.session.Secure(row)
}

func (w *Worker) retake(rows []*ledger.Row) error {
	holds := slices.DeleteFunc(slices.Clone(rows), w.needsNoLocks)
	err := w.session.Retake(holds)
	if err != nil {
		return err
	}
	var calls []*Call
	for _, row := range holds {
		ref := row.Claim.Ref
		locked, gap := w.session.Location(ref).Locked(), w.session.HadGap(ref)
		if gap || locked && row.Blocker != "" {
			calls = append(calls, &Call{Request: Request{Op: OpReport, Seq: row.Seq, Report: &ledger.Report{Gap: gap, Unblocked: true}}, Ref: ref})
		}
		if !locked && (gap || row.Blocker == "") {
			calls = append(calls, &Call{Request: Request{Op: OpBlame, Seq: row.Seq}, Ref: ref})
		}
	}
	for batch := range slices.Chunk(calls, batchSize) {
		w.send(batch)
	}
	for _, c := range calls {
		if err = cmp.Or(err, c.err); c.Op == OpReport && c.err == nil {
			w.session.GapRecorded(c.Ref)
		}
		if row := w.rows.Lookup(c.Ref); c.err == nil && (c.Op == OpReport || row.Mark != "") {
			w.rows.Wake(c.Ref)
		}
	}
	return err
}

// checkBridges answers the calls that were decided on before their holds' gaps were known. The
// caller tries again, and so neither starts a pod nor ends a turn with a gap unreported.
func (w *Worker) checkBridges(calls []*Call) {
	var refs []ledger.Ref
	for _, c := range calls {
		if w.session.Location(c.Ref) == session.OnBridge {
			refs = append(refs, c.Ref)
		}
	}
	stranded, err := w.session.DropStranded(refs)
	err = cmp.Or(err, w.retake(stranded))
	for _, c := range calls {
		switch {
		case err != nil && slices.Contains(refs, c.Ref):
			c.err = err
		case slices.ContainsFunc(stranded, func(row *ledger.Row) bool { return row.Claim.Ref == c.Ref }):
			c.err = ledger.ErrStalled
		}
	}
}
