package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/park"
)

// ErrStalled means that nothing was done, because the database is slow to
// answer an earlier call.
var ErrStalled = errors.New("the database is slow to answer")

const stallAfter = 250 * time.Millisecond

type impatientKey struct{}

// Impatient returns a context whose calls fail with [ErrStalled] rather than
// queue behind a stalled one, so that a hung database ties up one caller, not all.
func Impatient(ctx context.Context) context.Context {
	return context.WithValue(ctx, impatientKey{}, true)
}

// call is one piece of the worker's work: a request about a claim, or a job.
type call struct {
	request
	ref Ref
	// job has the session to itself.
	job func() error
	// pressing: a handoff may be waiting on it.
	pressing bool
	// gap has a remark count one more, and leave the note as it is.
	gap bool
	// awaits are the claims whose calls it should be sent with, if they come by until.
	awaits []Ref
	until  time.Time

	// The worker sets these before it closes done.
	verdict Verdict
	err     error
	// spare is the claim's, which it no longer needs. Its caller ends it, to keep the worker free.
	spare *spare
	done  chan struct{}
}

// submit has the worker make a call. ctx bounds only the wait until it is sent.
func (m *Member) submit(ctx context.Context, c *call) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	impatient := ctx.Value(impatientKey{}) != nil
	if impatient && m.stalled() || !c.pressing && !m.callers.Admit(ctx) {
		return ErrStalled
	}
	c.done = make(chan struct{})
	if !m.queue.add(c) {
		return context.Cause(m.ctx)
	}
	for _, ref := range c.awaits {
		m.options.Wake(ref)
	}
	park.Wait(ctx)

	var reason error
	for reason == nil {
		var check <-chan time.Time
		if impatient {
			check = time.After(stallAfter)
		}
		select {
		case <-c.done:
			return c.err
		case <-ctx.Done():
			reason = context.Cause(ctx)
		case <-check:
			if m.stalled() {
				reason = ErrStalled
			}
		}
	}
	if m.queue.withdraw(c) {
		return reason
	}
	<-c.done
	return c.err
}

func (m *Member) stalled() bool { return m.busyFor() > stallAfter }

// busyFor is how long the worker has been at what it is doing.
func (m *Member) busyFor() time.Duration {
	if since := m.busySince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// do has the worker run job.
func (m *Member) do(ctx context.Context, job func() error) error {
	return m.submit(ctx, &call{job: job})
}

// work makes all the member's calls. Only it changes the ledger, the mirror's rows
// and the session's advisory locks, so the three change in one order.
func (m *Member) work() {
	for m.ctx.Err() == nil {
		calls := m.queue.next(m.ctx)
		m.busySince.Store(new(time.Now()))
		if len(calls) == 1 && calls[0].job != nil {
			calls[0].err = calls[0].job()
		} else if len(calls) > 0 {
			m.serve(calls)
		}
		m.busySince.Store(nil)
		for _, c := range calls {
			close(c.done)
		}
	}
	for _, c := range m.queue.close() {
		c.err = context.Cause(m.ctx)
		close(c.done)
	}
}

// query runs a statement that selects one value, on the member's own connection.
func (m *Member) query(into any, sql string, args ...any) error {
	err := m.onSession(func(ctx context.Context, conn *pgx.Conn) error { return conn.QueryRow(ctx, sql, args...).Scan(into) })
	m.note(sql, err)
	return err
}

func (m *Member) onSession(fn func(context.Context, *pgx.Conn) error) error {
	return m.session.Do(m.ctx, fn)
}

// note takes the outcome of a statement, or of one kind of request.
func (m *Member) note(what string, err error) {
	m.failures.note(what, err)
	// Any other error from the server rolled back and left the mirror true. These
	// mean that the ledger was changed behind the member, which must start again.
	if state := sqlState(err); state == "DL001" || state == "P0001" || state == "P0002" || ledgerMissing(err) {
		m.end(err)
	}
}
