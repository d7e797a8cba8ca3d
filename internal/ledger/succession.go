package ledger

import (
	"context"
	"errors"
	"slices"
	"time"

	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// takeOverPause follows a try that a bridge did not answer, since such a try holds up every call.
const takeOverPause = 10 * time.Second

// Bequeath records that the ledger has every hold of the cluster, and that the cluster's
// leader of this term, which counts from 1, grants no more. It is for just before [Member.Leave].
func (m *Member) Bequeath(ctx context.Context, term int64) error {
	if m.Outdated() != nil {
		return nil
	}
	return m.submit(ctx, &call{pressing: true, job: func() error { return m.query(nil, "select dblock.bequeath($1, $2)", m.id, term) }})
}

// Bequeathed returns the term that this member's predecessor gave to [Member.Bequeath]. It
// is zero if there was none, or if the ledger may have lost anything since.
func (m *Member) Bequeathed() int64 { return m.bequeathed }

// findStranded counts a gap for each of these bridged holds whose bridge has ended, and
// takes its locks again. It returns those holds.
func (m *Member) findStranded(refs []Ref) ([]*Row, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	var seqs []int64
	if err := m.query(&seqs, "select dblock.stranded($1, $2)", m.id, convert(refs, func(ref Ref) int64 { return m.Lookup(ref).Seq })); err != nil {
		return nil, err
	}
	rows := convert(seqs, m.rows.bySeq)
	if slices.Contains(rows, nil) {
		m.end(errAltered)
		return nil, errAltered
	}
	return rows, m.strand(rows)
}

func (m *Member) strand(rows []*Row) error {
	var partial []pglock.Want
	for _, row := range rows {
		partial = append(partial, m.locks.ownPart(row.Claim.Ref, row.Claim.wants())...)
		m.locks.lose(row.Claim.Ref)
	}
	m.unlock(partial)
	return m.retake(slices.DeleteFunc(slices.Clone(rows), func(row *Row) bool { return row.State != StateHeld }))
}

// checkBridges answers the calls that were decided on before their holds' gaps were known. The
// caller tries again, and so neither starts a pod nor ends a turn with a gap unreported.
func (m *Member) checkBridges(calls []*call) {
	var refs []Ref
	for _, c := range calls {
		if m.locks.grip(c.ref) == onBridge {
			refs = append(refs, c.ref)
		}
	}
	stranded, err := m.findStranded(refs)
	for _, c := range calls {
		switch {
		case err != nil && slices.Contains(refs, c.ref):
			c.err = err
		case slices.ContainsFunc(stranded, func(row *Row) bool { return row.Claim.Ref == c.ref }):
			c.err = ErrStalled
		}
	}
}

// takeOver moves locks from bridges to the session, for as long as that is quick.
func (m *Member) takeOver() error {
	for start := time.Now(); !m.takeOverAt.IsZero() && len(m.locks.bridgedRefs()) > 0 && start.After(m.takeOverAt) && time.Since(start) < stallAfter/2; {
		var result struct {
			Asked    int
			Taken    []carriedLock
			Unbroken bool
		}
		if err := m.query(&result, "call dblock.take_over($1, null)", m.id); err != nil {
			// There is no telling which locks the session has.
			m.end(err)
			return err
		}
		var doubtful []*Row
		for _, lock := range result.Taken {
			row := m.rows.bySeq(lock.Seq)
			if row == nil || !m.locks.takeOver(row, pglock.Want{Key: lock.Key, Shared: lock.Shared}) {
				m.end(errAltered)
				return errAltered
			}
			if !result.Unbroken && !slices.Contains(doubtful, row) {
				doubtful = append(doubtful, row)
			}
		}
		if len(doubtful) > 0 {
			return errors.Join(m.query(nil, "select dblock.stranded($1, $2)", m.id, convert(doubtful, func(row *Row) int64 { return row.Seq })), m.strand(doubtful))
		}
		switch {
		case result.Asked == 0:
			return nil
		case len(result.Taken) == 0:
			m.takeOverAt = time.Now().Add(takeOverPause)
		case len(result.Taken) < result.Asked:
			// The bridge may still be at this try, and would take the next one's wait for it.
			m.takeOverAt = time.Now().Add(timing.TakeOverWait / 2)
		}
	}
	return nil
}
