package ledger

import (
	"context"
	"errors"
)

var (
	// ErrVanished means that the database no longer has the ledger that it had. A
	// restore may be about to bring it back, and a new one would be in its way.
	ErrVanished = errors.New("the ledger has gone, as before a restore")
	// ErrPartial means that a restore is under way, or has failed half way.
	ErrPartial = errors.New("only a part of the ledger is there, as during a restore")
)

// partialLedger is a column for a query of the ledger's rows in pg_tables. A restore
// makes functions, then tables, and each table's primary key only after its data.
const partialLedger = `case when count(*) filter (where tablename = 'ledger') = 0
	then exists (select from pg_proc p join pg_namespace n on n.oid = pronamespace where nspname = 'dblock' and proname in ('absent_since', 'tick'))
	else exists (select from pg_class c join pg_namespace n on n.oid = relnamespace
		where nspname = 'dblock' and relname in ('ledger', 'members', 'claims', 'wants', 'fences', 'successes', 'routines')
			and not exists (select from pg_constraint where conrelid = c.oid and contype = 'p')) end`

// expectOthers has a recovery wait for as many members as the previous one knew
// of. A ledger that is new, or older than some of them, would not wait for those.
func (m *Member) expectOthers() error {
	previous := m.options.Previous
	// Otherwise every member would keep all its predecessors in memory.
	m.options.Previous = nil
	if previous == nil || m.Outdated() != nil || previous.Health().Members <= m.Health().Members {
		return nil
	}
	return m.query(nil, "select dblock.expect($1, $2, $3)", m.id, previous.Health().Members, previous.ledgerID == m.ledgerID)
}

// Excuse ends a recovery's wait for those of the cluster's other references that are
// absent, and that unused says have no holds here. Nothing else would ever settle them.
func (m *Member) Excuse(ctx context.Context, unused func(reference string) bool) error {
	if m.Outdated() != nil {
		return nil
	}
	var awaited []string
	err := m.do(ctx, func() error { return m.query(&awaited, "select dblock.awaited($1)", m.id) })
	for _, reference := range awaited {
		if err == nil && unused(reference) {
			err = m.do(ctx, func() error { return m.query(nil, "select dblock.excuse($1, $2)", m.id, reference) })
		}
	}
	return err
}
