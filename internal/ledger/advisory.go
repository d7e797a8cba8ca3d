package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"dblock.dev/dblock/pglock"
)

// The member takes its session's advisory locks itself, so that it can do so in the
// statement that grants. sql/45_advisory.sql says how they are counted.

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
		convert(wants, func(w pglock.Want) string { return w.Key.String() }),
		convert(wants, func(w pglock.Want) bool { return w.Shared }), pid,
	}
}

// onKeys ends the member if it fails, since there is then no telling which locks it has.
func (m *Member) onKeys(sql string, wants []pglock.Want) (results []bool, err error) {
	if len(wants) == 0 {
		return nil, nil
	}
	if err = m.query(&results, sql, keyArguments(wants, m.pid)...); err == nil && len(results) != len(wants) {
		err = pglock.ErrPooled
	}
	if err != nil {
		m.end(err)
	}
	return results, err
}

func (m *Member) unlock(wants []pglock.Want) {
	if had, err := m.onKeys(dropLocks, wants); err == nil && slices.Contains(had, false) {
		m.end(fmt.Errorf("%w: the server says that a key was not held", pglock.ErrLost))
	}
}

// tryEach takes the locks of each row, all or none, and says which rows got theirs.
func (m *Member) tryEach(rows []*Row) (won []bool, err error) {
	var wants, partial []pglock.Want
	for _, row := range rows {
		wants = append(wants, row.Claim.wants()...)
	}
	got, err := m.onKeys(tryLocks, wants)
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
	m.unlock(partial)
	return won, nil
}

// squareLocks undoes what calls that failed did to the session's locks. A hold whose
// locks are gone counts as having had a gap, and gets them back at the next tick.
func (m *Member) squareLocks(failed []*call) error {
	type count struct {
		Key    pglock.Key `json:"key"`
		Shared bool       `json:"shared"`
		Holds  int        `json:"holds"`
	}
	var wants []pglock.Want
	for _, c := range failed {
		wants = append(wants, c.Claim.claim().wants()...)
	}
	for again := len(wants) > 0; again; {
		holds := map[pglock.Want][]Ref{}
		for _, row := range m.Rows() {
			for _, want := range m.locks.ownPart(row.Claim.Ref, row.Claim.wants()) {
				holds[want] = append(holds[want], row.Claim.Ref)
			}
		}
		var had []bool
		counts := convert(wants, func(w pglock.Want) count { return count{w.Key, w.Shared, len(holds[w])} })
		if err := m.query(&had, "select dblock.square_locks($1, $2)", m.id, counts); err != nil {
			return err
		} else if len(had) != len(wants) {
			return errAltered
		}
		again = false
		for i, want := range slices.Clone(wants) {
			for _, ref := range holds[want] {
				if !had[i] && m.locks.grip(ref) == onBridge {
					// Only the next member's arrival has the bridge let go of its other locks.
					return pglock.ErrLost
				} else if !had[i] {
					// Its other locks now have one hold less.
					again, wants = true, append(wants, m.Lookup(ref).Claim.wants()...)
					m.locks.lose(ref)
				}
			}
		}
	}
	return nil
}

// doubtfulHolds returns the member's, oldest first, but for those known to have their locks.
func (m *Member) doubtfulHolds() []*Row {
	holds := slices.DeleteFunc(m.Rows(), func(row *Row) bool { return row.State != StateHeld || m.secure(row) })
	slices.SortFunc(holds, func(a, b *Row) int { return cmp.Compare(a.Token, b.Token) })
	return holds
}

func (m *Member) secure(row *Row) bool {
	return row.Blocker == "" && m.locks.grip(row.Claim.Ref).holds() && !m.locks.hadGap(row.Claim.Ref)
}

// retake squares the advisory locks with these holds: each has them or waits for
// them, and its row says when they were dropped and who has them now.
func (m *Member) retake(holds []*Row) error {
	holds = slices.DeleteFunc(holds, m.secure)
	without := slices.DeleteFunc(slices.Clone(holds), func(row *Row) bool {
		m.locks.endStaleContest(row.Claim.Ref, row.Claim.wants())
		return m.locks.grip(row.Claim.Ref) != lacking
	})
	won, err := m.tryEach(without)
	if err != nil {
		return err
	}
	for i, row := range without {
		if won[i] {
			m.locks.gain(row.Claim.Ref)
		} else {
			m.locks.contend(row)
		}
	}

	var calls []*call
	for _, row := range holds {
		ref := row.Claim.Ref
		locked, gap := m.locks.grip(ref).holds(), m.locks.hadGap(ref)
		if remark := (request{Op: opRemark, Seq: row.Seq, Note: row.Note, Gaps: row.Gaps}); gap || locked && row.Blocker != "" {
			if gap {
				remark.Gaps++
			}
			calls = append(calls, &call{request: remark, ref: ref})
		}
		if !locked && (gap || row.Blocker == "") {
			calls = append(calls, &call{request: request{Op: opBlame, Seq: row.Seq}, ref: ref})
		}
	}
	for batch := range slices.Chunk(calls, batchSize) {
		m.send(batch)
	}
	for _, c := range calls {
		if err = cmp.Or(err, c.err); c.Op == opRemark && c.err == nil {
			m.locks.gapRecorded(c.ref)
			m.options.Wake(c.ref)
		}
	}
	return err
}
