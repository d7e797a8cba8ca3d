package batch

import (
	"context"
	"slices"
	"sync"
	"time"

	"dblock.dev/dblock/internal/ledger"
)

const (
	// batchSize keeps a batch's subtransactions within the 64 that the server tracks
	// for a session. Past that, every other session's snapshots slow down.
	batchSize = 60
	// linger is how long a release waits for the calls of those that it may let in.
	linger = 5 * time.Millisecond
)

// queue has the calls that wait for the worker.
type queue struct {
	news chan struct{}

	mu      sync.Mutex
	pending []*Call
	// hadJob: jobs and batches take turns, so that neither starves the other.
	hadJob, closed bool
}

func (q *queue) add(c *Call) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	q.pending = append(q.pending, c)
	select {
	case q.news <- struct{}{}:
	default:
	}
	return true
}

// withdraw reports whether the call had yet to be taken.
func (q *queue) withdraw(c *Call) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.pending, c)
	if i >= 0 {
		q.pending = slices.Delete(q.pending, i, i+1)
	}
	return i >= 0
}

func (q *queue) close() (left []*Call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	left, q.pending, q.closed = q.pending, nil, true
	return left
}

// next waits for a job or a batch, and returns nil if ctx ends first.
func (q *queue) next(ctx context.Context) []*Call {
	for {
		q.mu.Lock()
		taken, until := choose(q.pending, q.hadJob, time.Now())
		if len(taken) > 0 {
			q.hadJob = taken[0].job != nil
			q.pending = slices.DeleteFunc(q.pending, func(c *Call) bool { return slices.Contains(taken, c) })
		}
		q.mu.Unlock()
		if len(taken) > 0 {
			return taken
		}
		var due <-chan time.Time
		if !until.IsZero() {
			due = time.After(time.Until(until))
		}
		select {
		case <-q.news:
		case <-due:
		case <-ctx.Done():
			return nil
		}
	}
}

// choose returns what to do now, or else when to stop waiting for more calls.
// Releases lead a batch, so that the same batch can grant what they free. New claims keep their order.
func choose(pending []*Call, hadJob bool, now time.Time) (taken []*Call, until time.Time) {
	var jobs, releases, pressing, rest []*Call
	asking := map[ledger.Ref]bool{}
	for _, c := range pending {
		switch asking[c.Ref] = true; {
		case c.job != nil:
			jobs = append(jobs, c)
		case c.Op == OpRelease:
			releases = append(releases, c)
		case c.Pressing:
			pressing = append(pressing, c)
		default:
			rest = append(rest, c)
		}
	}
	if len(jobs) > 0 && (!hadJob || len(jobs) == len(pending)) {
		return jobs[:1], until
	}
	taken = slices.Concat(releases, pressing, rest)
	for _, c := range releases {
		if slices.ContainsFunc(c.awaits, func(ref ledger.Ref) bool { return !asking[ref] }) && (until.IsZero() || c.until.Before(until)) {
			until = c.until
		}
	}
	if len(taken) < batchSize && now.Before(until) {
		return nil, until
	}
	return taken[:min(len(taken), batchSize)], time.Time{}
}
