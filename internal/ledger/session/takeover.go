package session

import (
	"slices"
	"time"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

const (
	// takeOverFor bounds one call of [Session.TakeOver], since every other call waits for it.
	takeOverFor = 125 * time.Millisecond
	// takeOverPause follows a try that a bridge did not answer.
	takeOverPause = 10 * time.Second
)

// DropStranded finds those of some bridged holds whose bridge has ended. They have had a gap, and
// the session lets go of any lock that it has of theirs, so that [Session.Retake] can start afresh.
func (s *Session) DropStranded(refs []ledger.Ref) ([]*ledger.Row, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	seqs, err := s.stranded(sliceutil.Map(refs, s.claims.Lookup))
	if err != nil {
		return nil, err
	}
	rows := sliceutil.Map(seqs, s.claims.BySeq)
	if slices.Contains(rows, nil) {
		return nil, s.End(ledger.ErrAltered)
	}
	s.dropLocksOf(rows)
	return rows, nil
}

func (s *Session) stranded(holds []*ledger.Row) (seqs []int64, err error) {
	err = s.Query(&seqs, "select dblock.stranded($1, $2)", s.member, sliceutil.Map(holds, func(row *ledger.Row) int64 { return row.Seq }))
	return seqs, err
}

func (s *Session) dropLocksOf(holds []*ledger.Row) {
	var partial []pglock.Want
	for _, row := range holds {
		partial = append(partial, s.locks.ownPart(row.Claim.Ref, row.Claim.Wants())...)
		s.locks.lose(row.Claim.Ref)
	}
	s.unlock(partial)
}

// AllowTakeOver lets the session start to move locks off bridges. Call it once the member has settled: a
// member that fails before then is closed, which would free any lock that it had moved.
func (s *Session) AllowTakeOver() {
	// The first grants go ahead of a long takeover.
	s.takeOverAt = time.Now().Add(time.Duration(len(s.Bridged())) * 100 * time.Microsecond)
}

// TakeOver moves locks from bridges to the session, for as long as that is quick. If a
// bridge ends meanwhile, it returns the holds that have had a gap, as [Session.DropStranded] does.
func (s *Session) TakeOver() (stranded []*ledger.Row, err error) {
	if s.takeOverAt.IsZero() {
		return nil, nil
	}
	for start := time.Now(); len(s.Bridged()) > 0 && start.After(s.takeOverAt) && time.Since(start) < takeOverFor; {
		var result struct {
			Asked    int
			Taken    []carriedLock
			Unbroken bool
		}
		if err := s.Query(&result, "call dblock.take_over($1, null)", s.member); err != nil {
			// There is no telling which locks the session has.
			return nil, s.End(err)
		}
		for _, lock := range result.Taken {
			row := s.claims.BySeq(lock.Seq)
			if row == nil || !s.locks.takeOver(row, pglock.Want{Key: lock.Key, Shared: lock.Shared}) {
				return nil, s.End(ledger.ErrAltered)
			}
			if !result.Unbroken && !slices.Contains(stranded, row) {
				stranded = append(stranded, row)
			}
		}
		switch {
		case len(stranded) > 0:
			_, err = s.stranded(stranded)
			s.dropLocksOf(stranded)
			return stranded, err
		case result.Asked == 0:
			return nil, nil
		case len(result.Taken) == 0:
			s.takeOverAt = time.Now().Add(takeOverPause)
		case len(result.Taken) < result.Asked:
			// The bridge may still be at this try, and would take the next one's wait for it.
			s.takeOverAt = time.Now().Add(timing.TakeOverWait / 2)
		}
	}
	return nil, nil
}
