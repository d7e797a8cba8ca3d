// Package session is a member's first connection. It has the member's presence, which shows
// others that the member lives and keeps out a second copy of it, and the advisory locks of its holds.
//
// The ledger takes a member's changes on this connection only. So a member that was replaced or
// cut off can change nothing, and a statement that gets no answer ends the session: the next one
// reads what happened. Package pglock keeps the heartbeat.
//
// A session that shuts down leaves its advisory locks on the server, with bridges. The
// next one takes each lock over when nobody waits for it.
//
// The methods that change advisory locks must not overlap. One worker, in package batch, calls them.
package session

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// PlannerSettings are for every connection that reads the ledger. Its tables swing between empty and huge,
// and a plan made at one size must serve at the other. One that sorts reads a whole queue to find its first waiter.
const PlannerSettings = `set enable_seqscan = off; set enable_bitmapscan = off; set enable_hashjoin = off;
set enable_mergejoin = off; set enable_sort = off; set jit = off; set plan_cache_mode = force_generic_plan`

// Claims are the member's rows, as far as the session needs them.
type Claims interface {
	Rows() []*ledger.Row
	Lookup(ledger.Ref) *ledger.Row
	BySeq(int64) *ledger.Row
	// Call wakes a claim whose advisory locks may be free by now.
	Call(ledger.Ref)
}

// Session is one connection, and the spare ones on which it waits for SQL clients.
type Session struct {
	conn *pglock.Session
	ctx  context.Context
	end  context.CancelCauseFunc

	// Arrive sets these.
	member, pid int32
	uuid        string
	claims      Claims

	locks locks
	// takeOverAt is zero until [Session.AllowTakeOver].
	takeOverAt time.Time
	failures   failures
	// skew is how far the database's clock is ahead.
	skew atomic.Int64
}

// Connect opens a session that is no member's yet.
func Connect(ctx context.Context, config *pgx.ConnConfig) (*Session, error) {
	conn, err := pglock.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	s := &Session{conn: conn, locks: newLocks()}
	s.ctx, s.end = context.WithCancelCause(conn.Context())
	context.AfterFunc(s.ctx, conn.Close)
	return s, nil
}

// Context ends with the session, and its cause says why.
func (s *Session) Context() context.Context { return s.ctx }

// End ends the session, and does not wait for its connection to close. It returns why.
func (s *Session) End(why error) error {
	s.end(why)
	return why
}

// Close ends the session, and frees its advisory locks.
func (s *Session) Close() {
	s.end(pglock.ErrClosed)
	s.conn.Close()
}

// Member is the id that the ledger's functions take as their first argument.
func (s *Session) Member() int32 { return s.member }

// Config returns a copy of the settings that the session connects with.
func (s *Session) Config() *pgx.ConnConfig { return s.conn.Config() }

// Now estimates the time on the database's clock.
func (s *Session) Now() time.Time { return time.Now().Add(time.Duration(s.skew.Load())) }

// SetClock takes the time that the database has just reported.
func (s *Session) SetClock(now time.Time) { s.skew.Store(int64(time.Until(now))) }

// Do runs fn on the connection. ctx bounds only the wait for it.
func (s *Session) Do(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	return s.conn.Do(ctx, fn)
}

// Query runs a statement that selects one value, and notes its outcome.
func (s *Session) Query(into any, sql string, args ...any) error {
	err := s.Do(s.ctx, func(ctx context.Context, conn *pgx.Conn) error { return conn.QueryRow(ctx, sql, args...).Scan(into) })
	s.Note(sql, err)
	return err
}

// Note takes the outcome of a statement, or of one kind of request.
func (s *Session) Note(what string, err error) {
	s.failures.note(what, err)
	// Any other error from the server rolled back and left the mirror true. These
	// mean that the ledger was changed behind the member, which must start again.
	if state := ledger.SQLState(err); state == "DL001" || state == "P0001" || state == "P0002" || ledgerMissing(err) {
		s.end(err)
	}
}

// ledgerMissing reports an undefined schema, table or function.
func ledgerMissing(err error) bool {
	state := ledger.SQLState(err)
	return state == "3F000" || state == "42P01" || state == "42883"
}
