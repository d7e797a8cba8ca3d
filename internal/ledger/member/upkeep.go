package member

import (
	"errors"
	"slices"
	"time"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/mirror"
)

const (
	tickEvery = time.Second
	// A sweep looks at every queue, in case a wake-up was missed.
	ticksPerSweep = 5
)

// ErrReadOnly means that the server has stopped taking writes.
var ErrReadOnly = errors.New("it is read-only, so nothing can be granted or released: " +
	"free some of its disk space if that is the cause, and set default_transaction_read_only = off")

var errRowsChanged = errors.New("the ledger's rows were changed from outside, as by a restore")

// Health is the ledger's state as of the last tick.
type Health struct {
	// Recovering: grants wait for members to settle after a promotion or restore.
	Recovering bool
	// RecoveredAt is when the latest such wait began. A row from before it may be a backup's.
	RecoveredAt time.Time `json:"recovered_at"`
	// Room is what is left of the lock budget, counted up to 16.
	Room int
	// Present lists the members that are connected.
	Present []int32
	// Rejoining lists this cluster's members that are waited for a moment, to come back and settle.
	Rejoining []int32
	// Peers are the members of other clusters, connected or not, and Siblings this cluster's other members.
	Peers    []ledger.Peer
	Siblings []ledger.MemberName
	// ReadOnly: the server takes no writes, so nothing can be granted or released.
	ReadOnly bool `json:"read_only"`
}

// Health returns the ledger's state as of the last tick.
func (m *Member) Health() Health { return *m.health.Load() }

// Failure returns why the member can't do its work although its session lives, or nil.
func (m *Member) Failure() error {
	if m.Health().ReadOnly {
		return ErrReadOnly
	}
	return m.session.Failure()
}

func (m *Member) keepUp() {
	ctx, ticker := m.Context(), time.NewTicker(tickEvery)
	defer ticker.Stop()
	for n := 1; ; n++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		// A failure that matters ends the member. Any other is for the next tick.
		_ = m.worker.Do(ctx, func() error { return m.tick(n%ticksPerSweep == 0) })
		if len(m.session.Bridged()) > 0 {
			_ = m.worker.Do(ctx, m.takeOver)
		}
		for _, namespace := range m.rows.LimitsChanged() {
			m.changed(ledger.Change{Namespace: namespace})
		}
	}
}

func (m *Member) takeOver() error {
	stranded, err := m.session.TakeOver()
	if len(stranded) > 0 {
		return errors.Join(err, m.worker.RetakeLocks())
	}
	return err
}

// tick has the ledger do its upkeep, and brings in what no notification would. It is a job for the worker.
func (m *Member) tick(sweep bool) error {
	var keys []string
	if sweep {
		m.rows.DismissSilent()
		keys = m.rows.KeysToSweep()
	}
	var news struct {
		Health
		Now     time.Time
		Changed []ledger.Row
		Heads   []int64
		// Only a sweep gives these.
		Census     mirror.Census
		SQLWaiters []ledger.SQLWaiter `json:"sql_waiters"`
	}
	if err := m.session.Query(&news, "select dblock.upkeep($1, $2)", m.session.Member(), keys); err != nil {
		return err
	}
	m.session.SetClock(news.Now)
	if sweep {
		m.rows.CallEach(m.rows.SetSQLWaiters(news.SQLWaiters))
	}
	for _, row := range news.Changed {
		m.noteChange(row)
	}
	// Only now, since a waiter that was superseded has a new seq.
	if sweep && news.Census != m.rows.Census() {
		return m.session.End(errRowsChanged)
	}
	m.rows.CallEach(news.Heads)
	m.rows.SetRoom(news.Room)
	m.rows.ServeLimits(sweep)

	before := m.health.Swap(&news.Health)
	reordered := before.Recovering != news.Recovering || !slices.Equal(before.Present, news.Present) ||
		!slices.Equal(before.Rejoining, news.Rejoining)
	if reordered || before.Room != news.Room || !slices.Equal(before.Peers, news.Peers) {
		m.changed(ledger.Change{})
	}
	if reordered && !sweep {
		return m.tick(true)
	}
	defer m.session.OfferSpares()
	if _, err := m.session.DropStranded(m.session.Bridged()); err != nil {
		return err
	}
	return m.worker.RetakeLocks()
}

// noteChange mirrors a row that another member may have marked, ended, turned away or asked about.
func (m *Member) noteChange(row ledger.Row) {
	ref := row.Claim.Ref
	if known := m.Lookup(ref); known != nil && (known.Mark != row.Mark || known.State != row.State || known.Seq != row.Seq ||
		known.Inactive != row.Inactive || known.AskedBy != row.AskedBy) {
		m.rows.Store(row)
		m.rows.Wake(ref)
	}
	if row.State == ledger.StateEnded {
		m.session.Forget(ref, row.Claim.Wants()).End()
	}
}
