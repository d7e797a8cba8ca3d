package ledger

import (
	"slices"
	"time"
)

const (
	tickEvery = time.Second
	// A sweep looks at every queue, in case a wake-up was missed.
	ticksPerSweep = 5
	// Each try of a blocked upgrade holds up the other members for a moment.
	ticksPerUpgrade = 5
)

// Health is the ledger's state as of the last tick.
type Health struct {
	// Recovering: grants wait for members to settle after a promotion or restore.
	Recovering bool
	// Room is what is left of the lock budget, counted up to 16.
	Room int
	// Present lists the members that are connected.
	Present []int32
	// Rejoining lists this cluster's members that are waited for a moment, to come back and settle.
	Rejoining []int32
	// Members counts all that the ledger lists, connected or not.
	Members int
	// ReadOnly: the server takes no writes, so nothing can be granted or released.
	ReadOnly bool `json:"read_only"`
}

// Health returns the ledger's state as of the last tick.
func (m *Member) Health() Health { return *m.health.Load() }

func (m *Member) keepUp() {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	var tight map[string]usage
	for n := 1; ; n++ {
		select {
		case <-ticker.C:
		case <-m.ctx.Done():
			return
		}
		// A failure that matters ends the member. Any other is for the next tick.
		_ = m.do(m.ctx, func() error { return m.tick(n%ticksPerSweep == 0) })
		if len(m.locks.bridgedRefs()) > 0 {
			_ = m.do(m.ctx, m.takeOver)
		}
		if m.Outdated() != nil {
			_ = m.do(m.ctx, func() error { return m.upgrade(m.ctx, (n+1)%ticksPerUpgrade == 0) })
		}
		tight = m.reportLimits(tight)
	}
}

// reportLimits tells of the namespaces that have come to a limit of their own, or left it.
func (m *Member) reportLimits(before map[string]usage) map[string]usage {
	now := m.tight()
	for namespace, left := range now {
		if was, known := before[namespace]; !known || was != left {
			m.options.Changed(Change{Namespace: namespace})
		}
		delete(before, namespace)
	}
	for namespace := range before {
		m.options.Changed(Change{Namespace: namespace})
	}
	return now
}

func (m *Member) tick(sweep bool) error {
	var news struct {
		Health
		Version int
		Now     time.Time
		Marked  []Row
		Heads   []int64
		// An outdated ledger gives neither of these.
		Census     *census
		SQLWaiters []SQLWaiter `json:"sql_waiters"`
	}
	var err error
	switch {
	case m.Outdated() != nil:
		err = m.query(&news, "select dblock.tick($1, $2)", m.id, sweep)
	case sweep:
		m.rows.dismissSilent()
		err = m.query(&news, "select dblock.upkeep($1, $2)", m.id, m.rows.keysToSweep())
	default:
		err = m.query(&news, "select dblock.upkeep($1, $2)", m.id, nil)
	}
	if err != nil {
		return err
	}
	if err := checkVersion(news.Version); err != nil {
		m.end(err)
		return err
	}
	m.skew.Store(int64(time.Until(news.Now)))
	if sweep {
		m.wake(m.rows.setSQLWaiters(news.SQLWaiters))
	}

	for _, row := range news.Marked {
		if known := m.Lookup(row.Claim.Ref); known != nil && (known.Mark != row.Mark || known.State != row.State || known.Seq != row.Seq) {
			m.store(row)
			m.options.Wake(row.Claim.Ref)
		}
		if row.State == StateEnded {
			m.unlock(m.locks.ownPart(row.Claim.Ref, row.Claim.wants()))
			m.locks.forget(row.Claim.Ref).end()
		}
	}
	// Only now, since a waiter that was superseded has a new seq.
	if news.Census != nil && *news.Census != m.rows.census() {
		m.end(errRowsChanged)
		return errRowsChanged
	}
	m.wake(news.Heads)
	m.room.Store(int64(news.Room))
	if m.serveLimits(); sweep {
		for _, ref := range m.callTurnedAway(true) {
			m.options.Wake(ref)
		}
	}

	before := m.health.Swap(&news.Health)
	reordered := before.Recovering != news.Recovering || !slices.Equal(before.Present, news.Present) ||
		!slices.Equal(before.Rejoining, news.Rejoining)
	if reordered || before.Room != news.Room {
		m.options.Changed(Change{})
	}
	if reordered && !sweep {
		return m.tick(true)
	}
	defer m.offerSpares()
	if _, err := m.findStranded(m.locks.bridgedRefs()); err != nil {
		return err
	}
	return m.retake(m.doubtfulHolds())
}
