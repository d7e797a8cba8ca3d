package session

import (
	"fmt"
	"slices"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/pglock"
)

// The session takes its advisory locks in SQL, and not through pglock, so that it can do so in the
// statement that grants. schema/sql/routines/45_advisory.sql says how they are counted.

// onEachKey returns a statement that gives an expression's value for each of many
// keys. In the expression, %[1]s ends a lock function's name and %[2]s is its key.
func onEachKey(expression string) string {
	const single, pair = "key::bigint", "split_part(key, ',', 1)::int, split_part(key, ',', 2)::int"
	variant := func(suffix, key string) string { return fmt.Sprintf(expression, suffix, key) }
	return fmt.Sprintf(`select array(select case
			when strpos(key, ',') = 0 then case when shared then %s else %s end
			else case when shared then %s else %s end end
		from unnest($1::text[], $2::boolean[]) wanted (key, shared) where $3 in (0, pg_backend_pid()))`,
		variant("_shared", single), variant("", single), variant("_shared", pair), variant("", pair))
}

var (
	tryLocks   = onEachKey("pg_try_advisory_lock%[1]s(%[2]s)")
	dropLocks  = onEachKey("pg_advisory_unlock%[1]s(%[2]s)")
	probeLocks = onEachKey("case when pg_try_advisory_lock%[1]s(%[2]s) then pg_advisory_unlock%[1]s(%[2]s) else false end")
)

// keyArguments are for such a statement. It gives nothing on a backend other than pid, unless that is zero.
func keyArguments(wants []pglock.Want, pid int32) []any {
	return []any{
		sliceutil.Map(wants, func(w pglock.Want) string { return w.Key.String() }),
		sliceutil.Map(wants, func(w pglock.Want) bool { return w.Shared }), pid,
	}
}

// onKeys ends the session if it fails, since there is then no telling which locks it has.
func (s *Session) onKeys(sql string, wants []pglock.Want) (results []bool, err error) {
	if len(wants) == 0 {
		return nil, nil
	}
	if err = s.Query(&results, sql, keyArguments(wants, s.pid)...); err == nil && len(results) != len(wants) {
		err = pglock.ErrPooled
	}
	if err != nil {
		s.end(err)
	}
	return results, err
}

func (s *Session) unlock(wants []pglock.Want) {
	if had, err := s.onKeys(dropLocks, wants); err == nil && slices.Contains(had, false) {
		s.end(fmt.Errorf("%w: the server says that a key was not held", pglock.ErrLost))
	}
}

// tryEach takes the locks of each row, all or none, and says which rows got theirs.
func (s *Session) tryEach(rows []*ledger.Row) (won []bool, err error) {
	var wants, partial []pglock.Want
	for _, row := range rows {
		wants = append(wants, row.Claim.Wants()...)
	}
	got, err := s.onKeys(tryLocks, wants)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		n := len(row.Claim.Mutexes)
		all := !slices.Contains(got[:n], false)
		for i := range n {
			if got[i] && !all {
				partial = append(partial, wants[i])
			}
		}
		won, got, wants = append(won, all), got[n:], wants[n:]
	}
	s.unlock(partial)
	return won, nil
}

// Repair puts right the locks in wants, which calls that failed may have taken or dropped. A hold whose
// locks are gone counts as having had a gap, and gets them back at the next tick.
func (s *Session) Repair(wants []pglock.Want) error {
	type count struct {
		Key    pglock.Key `json:"key"`
		Shared bool       `json:"shared"`
		Holds  int        `json:"holds"`
	}
	for again := len(wants) > 0; again; {
		holds := map[pglock.Want][]ledger.Ref{}
		for _, row := range s.claims.Rows() {
			for _, want := range s.locks.ownPart(row.Claim.Ref, row.Claim.Wants()) {
				holds[want] = append(holds[want], row.Claim.Ref)
			}
		}
		var had []bool
		counts := sliceutil.Map(wants, func(w pglock.Want) count { return count{w.Key, w.Shared, len(holds[w])} })
		if err := s.Query(&had, "select dblock.square_locks($1, $2)", s.member, counts); err != nil {
			return err
		} else if len(had) != len(wants) {
			return ledger.ErrAltered
		}
		again = false
		for i, want := range slices.Clone(wants) {
			for _, ref := range holds[want] {
				if !had[i] && s.locks.location(ref) == OnBridge {
					// Only the next member's arrival has the bridge let go of its other locks.
					return pglock.ErrLost
				} else if !had[i] {
					// Its other locks now have one hold less.
					again, wants = true, append(wants, s.claims.Lookup(ref).Claim.Wants()...)
					s.locks.lose(ref)
				}
			}
		}
	}
	return nil
}

// Secure reports whether a hold is known to have its locks, and its row says all that has happened to them.
func (s *Session) Secure(row *ledger.Row) bool {
	return row.Blocker == "" && s.locks.location(row.Claim.Ref).Locked() && !s.HadGap(row.Claim.Ref)
}

// Retake has each of these holds get its locks back, or wait for the SQL client that has them.
func (s *Session) Retake(holds []*ledger.Row) error {
	without := slices.DeleteFunc(slices.Clone(holds), func(row *ledger.Row) bool {
		s.locks.endStaleContest(row.Claim.Ref, row.Claim.Wants())
		return s.locks.location(row.Claim.Ref) != Unlocked
	})
	won, err := s.tryEach(without)
	if err != nil {
		return err
	}
	for i, row := range without {
		if won[i] {
			s.Gained(row.Claim.Ref)
		} else {
			s.Contend(row)
		}
	}
	return nil
}
