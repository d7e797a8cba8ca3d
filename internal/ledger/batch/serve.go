package batch

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/session"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/pglock"
)

var (
	errNoRow   = errors.New("the claim is not in the ledger")
	errGranted = errors.New("the claim was granted already")
)

// serve makes a batch of callers' calls.
func (w *Worker) serve(calls []*Call) {
	newcomers := map[string]int{}
	w.checkBridges(calls)
	calls = slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return c.err != nil || !w.prepare(c, newcomers) })
	w.rows.ExpectRows()
	w.send(calls)
	w.rows.CallEach(w.rows.EarlyNews())

	var holds []*Call
	for _, c := range calls {
		if row := w.rows.Lookup(c.Ref); (c.Op == OpAdmit || c.Op == OpReassert) && c.verdict == ledger.Granted && row.State == ledger.StateHeld {
			holds = append(holds, c)
		}
	}
	err := w.retake(sliceutil.Map(holds, func(c *Call) *ledger.Row { return w.rows.Lookup(c.Ref) }))
	for _, c := range holds {
		if !w.session.Location(c.Ref).Locked() {
			c.verdict, c.err = ledger.SQLClient, err
		}
	}
	if slices.ContainsFunc(calls, func(c *Call) bool { return c.verdict == ledger.SQLClient }) {
		w.session.OfferSpares()
	}
	w.rows.ServeLimits(false)
}

// prepare adds what only the worker knows to a request, or answers it and returns false.
func (w *Worker) prepare(c *Call, newcomers map[string]int) bool {
	row := w.rows.Lookup(c.Ref)
	c.Pods = sliceutil.OrEmpty(c.Pods)
	switch {
	case c.Op == OpAnnounce || c.Op == OpReassert:
	case c.Op == OpAcquire && row.Granted():
		c.err = errGranted
	case c.Op == OpAcquire && row == nil && w.rows.ClaimsLeft(c.Ref.Namespace) <= newcomers[c.Ref.Namespace]:
		c.verdict = ledger.TooManyClaims
		w.rows.NoteOverCap(c.Ref)
	case c.Op == OpAcquire:
		if row == nil {
			newcomers[c.Ref.Namespace]++
		}
		w.rows.Asking(c.Ref)
		c.Locks = w.session.Prepare(c.Claim)
	case row == nil && c.Dismissal != nil:
	case row == nil:
		c.err = errNoRow
	case c.Op.leaves():
		c.Seq, c.Claim, c.Held, c.Locks = row.Seq, &row.Claim, row.Blocks(), w.session.Location(c.Ref)
		if c.Locks == session.OnBridge {
			c.Locks = session.Unlocked
		}
	default:
		c.Seq = row.Seq
	}
	return c.err == nil && c.verdict == ""
}

// send makes requests that are complete, and mirrors what they did.
func (w *Worker) send(calls []*Call) {
	if len(calls) == 0 {
		return
	}
	replies, failure := w.exchange(calls)
	w.session.Note("batch", failure)
	var doubtful []pglock.Want
	for i, c := range calls {
		r, err := reply{Touched: c.Op == OpAcquire || c.Locks == session.OnSession}, failure
		if failure == nil {
			if r = replies[i]; r.Failure != nil {
				r.Failure.Severity, err = "ERROR", r.Failure
			}
			w.session.Note(string(c.Op), err)
		}
		if w.absorb(c, r, err); err != nil && r.Touched {
			doubtful = append(doubtful, c.Claim.Wants()...)
		}
	}
	if err := w.session.Repair(doubtful); err != nil {
		// Only the end of the session can now say which locks it has.
		_ = w.session.End(err)
	}
	w.noteHandoffs(calls)
}

func (w *Worker) exchange(calls []*Call) ([]reply, error) {
	requests, shares := make([][]byte, len(calls)), map[string]int{}
	for i, c := range calls {
		var err error
		if requests[i], err = json.Marshal(c.Request); err != nil {
			return nil, err
		}
		if left, limited := w.rows.ShareLeft(c.Ref.Namespace); limited && c.Op == OpAcquire {
			// Kubernetes keeps a namespace's name to ASCII, which any database can store.
			shares[c.Ref.Namespace] = left
		}
	}
	var answer struct {
		Replies []reply
		Room    int
	}
	err := w.session.Do(w.session.Context(), func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "select dblock.batch($1, $2, $3)", w.session.Member(), requests, shares).Scan(&answer)
	})
	if err != nil {
		return nil, err
	}
	if len(answer.Replies) != len(calls) {
		return nil, w.session.End(ledger.ErrAltered)
	}
	w.rows.SetRoom(answer.Room)
	return answer.Replies, nil
}

// absorb brings the mirror, and the account of advisory locks, up to date with one reply.
func (w *Worker) absorb(c *Call, r reply, err error) {
	switch {
	case err != nil, c.Op == OpAnnounce:
	case r.Row == nil && r.Verdict == ledger.Released:
		w.rows.Remove(c.Ref)
	case r.Row != nil && r.Row.Claim.Ref == c.Ref:
		if old := w.rows.Lookup(c.Ref); c.Op == OpReassert && old.Granted() && old.Seq != r.Row.Seq {
			// The row is new, and may have other keys. serve takes those.
			c.spare = w.session.Forget(c.Ref, old.Claim.Wants())
		}
		if w.rows.Store(*r.Row); r.Yields {
			w.rows.NoteYield(c.Ref)
		}
	default:
		err = w.session.End(ledger.ErrAltered)
	}
	if c.err = err; err == nil {
		c.verdict = r.Verdict
	}
	if c.Op == OpAcquire && err == nil {
		w.rows.BringBack(r.Row)
		w.rows.Answered(c.Ref, c.verdict)
	}

	switch {
	case c.verdict == ledger.Fenced:
		w.session.AwaitFence(r.Row)
	case c.Op == OpAcquire && c.verdict == ledger.SQLClient:
		w.session.Contend(r.Row)
	case c.Op == OpAcquire && c.verdict == ledger.Granted:
		if c.Locks == session.Unlocked {
			w.session.Gained(c.Ref)
		}
	case c.Op == OpAcquire, c.Op.leaves() && err == nil:
		// dblock.batch has dropped the session's locks, unless a bridge had some of the hold's.
		c.spare = w.session.Forget(c.Ref, nil)
	}
}

// noteHandoffs is for the grants that followed a release in one batch, which no notification names.
func (w *Worker) noteHandoffs(calls []*Call) {
	for _, c := range calls {
		for _, ref := range c.awaits {
			if c.verdict == ledger.Released && w.rows.Lookup(ref).Granted() {
				w.rows.NoteHandoff(ref, w.session.Now().Add(-time.Since(w.busySince)))
			}
		}
	}
}
