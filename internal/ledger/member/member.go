// Package member is the ledger's client. A [Member] is one cluster on one database. It has a
// method for each call, and leaves the work to the packages session, batch, listener and mirror.
package member

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/batch"
	"dblock.dev/dblock/internal/ledger/listener"
	"dblock.dev/dblock/internal/ledger/mirror"
	"dblock.dev/dblock/internal/ledger/session"
)

// Member is one cluster's session on one ledger. It is safe for concurrent use,
// but calls for one claim must not overlap. Those that are pending at one time share
// a round trip and a commit, and each fails alone.
type Member struct {
	session  *session.Session
	rows     *mirror.Mirror
	worker   *batch.Worker
	listener *listener.Listener
	running  sync.WaitGroup
	changed  func(ledger.Change)

	joined     time.Time
	ledgerID   string
	instance   string
	budget     int
	bequeathed int64
	health     atomic.Pointer[Health]
}

// Context ends with the member, and its cause says why.
func (m *Member) Context() context.Context { return m.session.Context() }

// LedgerID is the ledger's UUID.
func (m *Member) LedgerID() string { return m.ledgerID }

// Age is how long the session has lasted.
func (m *Member) Age() time.Duration { return time.Since(m.joined) }

// Instance is the same for two members only if they are on one database, at whatever addresses.
func (m *Member) Instance() string { return m.instance }

// Budget is how many mutexes the ledger may hold at once.
func (m *Member) Budget() int { return m.budget }

// Now estimates the time on the database's clock.
func (m *Member) Now() time.Time { return m.session.Now() }

// Adopt switches to new connection settings, such as a rotated password, with
// no gap. It returns false, and changes nothing, if they lead somewhere else.
func (m *Member) Adopt(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	return m.session.Adopt(ctx, config)
}

// Bequeath records that the ledger has every hold of the cluster, and that the cluster's
// leader of this term, which counts from 1, grants no more. It is for just before [Member.Leave].
func (m *Member) Bequeath(ctx context.Context, term int64) error {
	return m.worker.Query(ctx, nil, "select dblock.bequeath($1, $2)", m.session.Member(), term)
}

// Bequeathed returns the term that this member's predecessor gave to [Member.Bequeath]. It
// is zero if there was none, or if the ledger may have lost anything since.
func (m *Member) Bequeathed() int64 { return m.bequeathed }

// Leave closes the member, and leaves its holds' advisory locks on the server, with bridges. A
// bridge waits for the next member for as long as patience. An error means that some holds have a gap.
func (m *Member) Leave(ctx context.Context, patience time.Duration) error {
	defer m.Close()
	defer context.AfterFunc(ctx, func() { _ = m.session.End(context.Cause(ctx)) })()
	if patience <= 0 || m.Context().Err() != nil {
		return nil
	}
	return m.worker.Do(ctx, func() error {
		// A gap that is not in its row yet would pass for none once a bridge has the locks.
		if err := m.worker.RetakeLocks(); err != nil {
			return err
		}
		return m.session.LayBridges(ctx, patience, m.listener.Crowded())
	})
}

// Resign closes the member. If none of its claims is [ledger.Row.Active], no recovery waits for it.
func (m *Member) Resign(ctx context.Context) error {
	defer m.Close()
	return m.worker.Query(ctx, nil, "select dblock.resign($1)", m.session.Member())
}

// Close ends the session. The member's holds stay in the ledger, and have a gap: see [Member.Leave].
func (m *Member) Close() {
	m.session.Close()
	m.running.Wait()
}
