package member

import (
	"context"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/timing"
)

// Settle says that the ledger has every hold of this member's cluster. After a
// promotion or a restore, grants wait for that from every member.
func (m *Member) Settle(ctx context.Context) error {
	return m.worker.Do(ctx, func() error {
		err := m.session.Query(nil, "select dblock.settle($1)", m.session.Member())
		if err == nil {
			m.session.AllowTakeOver()
		}
		return err
	})
}

// expectOthers tells the ledger what a loss may have made it forget: that another
// database stood in its place, and which members a recovery must wait for.
func (m *Member) expectOthers(options Options) (err error) {
	previous := options.Previous
	// With no previous member, only what is on record for this very ledger counts.
	sameLedger := previous == nil || previous.ledgerID == m.ledgerID
	replaced := previous != nil && sameLedger && previous.instance != m.instance
	if replaced {
		err = m.session.Query(nil, "select dblock.begin_recovery($1, $2)", m.session.Member(), previous.Age())
	}
	var known []ledger.MemberName
	if err == nil && options.Recorded != nil && (replaced || m.Now().Sub(m.Health().RecoveredAt) < timing.Recovery) {
		known, err = options.Recorded(m.ledgerID)
	}
	if previous != nil {
		known = append(known, previous.Health().Siblings...)
		for _, peer := range previous.Health().Peers {
			known = append(known, ledger.MemberName{Cluster: peer.Cluster, Reference: peer.Reference})
		}
	}
	if err != nil || len(known) == 0 {
		return err
	}
	return m.session.Query(nil, "select dblock.expect($1, $2, $3)", m.session.Member(), known, sameLedger)
}

// Excuse ends a recovery's wait for those of the cluster's other references that are
// absent, and that unused says have no holds here. Nothing else would ever settle them.
func (m *Member) Excuse(ctx context.Context, unused func(reference string) bool) error {
	var awaited []string
	err := m.worker.Query(ctx, &awaited, "select dblock.awaited($1)", m.session.Member())
	for _, reference := range awaited {
		if err == nil && unused(reference) {
			err = m.worker.Query(ctx, nil, "select dblock.excuse($1, $2)", m.session.Member(), reference)
		}
	}
	return err
}

// Confirm fails, and ends the member, if the ledger has been restored since the member joined it.
// [Member.Describe] doesn't check that, so it can show no pause where one is yet to be put back.
func (m *Member) Confirm(ctx context.Context) error {
	return m.worker.Query(ctx, nil, "select dblock.check_session($1)", m.session.Member())
}
