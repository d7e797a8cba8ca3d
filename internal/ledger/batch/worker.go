// Package batch makes a member's calls. Callers queue them, and one worker sends all that are
// pending as a batch: one statement and one commit, in which each call fails alone.
//
// Only the worker changes the ledger, the mirror's rows and the session's advisory
// locks, so the three change in one order.
package batch

import (
	"context"
	"time"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/mirror"
	"dblock.dev/dblock/internal/ledger/session"
	"dblock.dev/dblock/internal/park"
)

// Call is one piece of the worker's work: a request about a claim, or a job.
type Call struct {
	Request
	Ref ledger.Ref
	// Pressing: a handoff may be waiting on it.
	Pressing bool

	// job has the session to itself.
	job func() error
	// awaits are the claims whose calls it should be sent with, if they come by until.
	awaits []ledger.Ref
	until  time.Time

	// The worker sets these before it closes done.
	verdict ledger.Verdict
	err     error
	// spare is the claim's, which it no longer needs. Its caller ends it, to keep the worker free.
	spare *session.Spare
	done  chan struct{}
}

// Worker makes all of one member's calls. It is safe for concurrent use, but calls for one claim must not overlap.
type Worker struct {
	session *session.Session
	rows    *mirror.Mirror
	queue   queue
	// callers bounds the controller's passes that wait for the worker.
	callers park.Line
	// busySince is when it took the calls that it is making.
	busySince time.Time
}

// NewWorker returns a worker that makes no call until [Worker.Run].
func NewWorker(s *session.Session, rows *mirror.Mirror) *Worker {
	return &Worker{session: s, rows: rows, queue: queue{news: make(chan struct{}, 1)}}
}

// Run returns once the session has ended.
func (w *Worker) Run() {
	ctx := w.session.Context()
	for ctx.Err() == nil {
		calls := w.queue.next(ctx)
		w.busySince = time.Now()
		if len(calls) == 1 && calls[0].job != nil {
			calls[0].err = calls[0].job()
		} else if len(calls) > 0 {
			w.serve(calls)
		}
		for _, c := range calls {
			close(c.done)
		}
	}
	for _, c := range w.queue.close() {
		c.err = context.Cause(ctx)
		close(c.done)
	}
}

// Submit makes a call in the next batch, and returns its verdict. ctx bounds only the wait until it is sent.
//
// A release first wakes the member's claims that may be next. If they ask at once, they
// are granted in the same round trip and the same commit.
func (w *Worker) Submit(ctx context.Context, c *Call) (ledger.Verdict, error) {
	if c.Op == OpRelease {
		if row := w.rows.Lookup(c.Ref); row.Blocks() && w.session.Location(c.Ref) == session.OnSession {
			c.awaits, c.until = w.rows.CallSuccessors(row), time.Now().Add(linger)
		}
	}
	err := w.await(ctx, c)
	c.spare.End()
	if err != nil {
		return "", err
	}
	hadSpare := c.Locks == session.OnSpare || c.Locks == session.Awaited
	if c.Op.leaves() && c.verdict != ledger.Fenced && hadSpare {
		// The change stands if this fails, and every member's sweep makes up for it.
		_ = w.await(ctx, &Call{Request: Request{Op: OpAnnounce, Claim: c.Claim, Held: c.Held}, Pressing: true})
	}
	return c.verdict, nil
}

// Do runs a job between two batches, with the session to itself.
func (w *Worker) Do(ctx context.Context, job func() error) error {
	return w.await(ctx, &Call{job: job})
}

// Query is [Worker.Do] for one statement that selects one value.
func (w *Worker) Query(ctx context.Context, into any, sql string, args ...any) error {
	return w.Do(ctx, func() error { return w.session.Query(into, sql, args...) })
}

func (w *Worker) await(ctx context.Context, c *Call) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !c.Pressing && !w.callers.Admit(ctx) {
		return ledger.ErrStalled
	}
	c.done = make(chan struct{})
	if !w.queue.add(c) {
		return context.Cause(w.session.Context())
	}
	for _, ref := range c.awaits {
		w.rows.Wake(ref)
	}
	park.Wait(ctx)

	select {
	case <-c.done:
	case <-ctx.Done():
		if w.queue.withdraw(c) {
			return context.Cause(ctx)
		}
		<-c.done
	}
	return c.err
}
