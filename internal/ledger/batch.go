package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	errNoRow   = errors.New("the claim is not in the ledger")
	errGranted = errors.New("the claim was granted already")
	errAltered = errors.New("the ledger answered with the wrong row: its functions have been altered")
)

// op is a kind of request.
type op string

const (
	opAcquire  op = "acquire"
	opEnqueue  op = "enqueue"
	opRelease  op = "release"
	opAside    op = "aside"
	opAdmit    op = "admit"
	opReassert op = "reassert"
	opRemark   op = "remark"
	opRaise    op = "raise"
	opBlame    op = "blame"
	opAnnounce op = "announce"
)

func (o op) asks() bool   { return o == opAcquire || o == opEnqueue }
func (o op) leaves() bool { return o == opRelease || o == opAside }

// request is a call as dblock.batch reads it.
type request struct {
	Op    op           `json:"op"`
	Seq   int64        `json:"seq,omitempty"`
	Claim *storedClaim `json:"claim,omitempty"`
	Pods  []Pod        `json:"pods"`
	Token int64        `json:"token,omitempty"`
	Slot  *int32       `json:"slot,omitempty"`
	Locks grip         `json:"locks,omitempty"`
	// Lacking: the claim must not be granted, for want of a lock elsewhere.
	Lacking bool `json:"lacking,omitempty"`
	// Held: the claim that leaves has its mutexes.
	Held      bool   `json:"held,omitempty"`
	Succeeded bool   `json:"succeeded,omitempty"`
	WithLock  bool   `json:"withLock,omitempty"`
	Renew     bool   `json:"renew,omitempty"`
	Idle      bool   `json:"idle,omitempty"`
	Note      string `json:"note,omitempty"`
	Blocker   string `json:"blocker,omitempty"`
	Gaps      int    `json:"gaps,omitempty"`

	Outcome   Outcome          `json:"outcome,omitempty"`
	Dismissal *storedDismissal `json:"dismissal,omitempty"`
}

// reply has a verdict or a failure.
type reply struct {
	Verdict Verdict
	Row     *Row
	Failure *pgconn.PgError
	// Yields: the claim was granted, and another member's is next.
	Yields bool
	// Touched: it may have changed the session's advisory locks before it failed.
	Touched bool
}

// serve makes a batch of callers' calls.
func (m *Member) serve(calls []*call) {
	newcomers := map[string]int{}
	m.checkBridges(calls)
	calls = slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return c.err != nil || !m.prepare(c, newcomers) })
	m.rows.expectRows()
	m.send(calls)
	m.wake(m.rows.earlyNews())

	var holds []*call
	for _, c := range calls {
		if row := m.Lookup(c.ref); (c.Op == opAdmit || c.Op == opReassert) && c.verdict == Granted && row.State == StateHeld {
			holds = append(holds, c)
		}
	}
	err := m.retake(convert(holds, func(c *call) *Row { return m.Lookup(c.ref) }))
	for _, c := range holds {
		if !m.locks.grip(c.ref).holds() {
			c.verdict, c.err = SQLClient, err
		}
	}
	if slices.ContainsFunc(calls, func(c *call) bool { return c.verdict == SQLClient }) {
		m.offerSpares()
	}
	m.serveLimits()
}

// prepare adds what only the worker knows to a request, or answers it and returns false.
func (m *Member) prepare(c *call, newcomers map[string]int) bool {
	row := m.Lookup(c.ref)
	c.Pods = orEmpty(c.Pods)
	switch {
	case c.Op == opAnnounce || c.Op == opReassert:
	case c.Lacking && m.Outdated() != nil:
		c.err = m.Outdated()
	case c.Op.asks() && row.Granted():
		c.err = errGranted
	case c.Op.asks() && row == nil && m.claimsLeft(c.ref.Namespace) <= newcomers[c.ref.Namespace]:
		c.verdict = TooManyClaims
		m.rows.turnAway(c.ref)
	case c.Op.asks():
		if row == nil {
			newcomers[c.ref.Namespace]++
		}
		m.rows.asking(c.ref)
		m.locks.endStaleContest(c.ref, c.Claim.claim().wants())
		c.Locks = m.locks.grip(c.ref)
	case row == nil && c.Dismissal != nil && m.Outdated() == nil:
	case row == nil:
		c.err = errNoRow
	case c.Op.leaves():
		c.Seq, c.Claim, c.Held, c.Locks = row.Seq, new(row.Claim.stored()), row.blocks(), m.locks.grip(c.ref)
		if c.Locks == onBridge {
			c.Locks = lacking
		}
	default:
		if c.Seq, c.Blocker, c.Gaps = row.Seq, row.Blocker, row.Gaps; c.gap {
			c.Note, c.Gaps = row.Note, row.Gaps+1
		}
	}
	return c.err == nil && c.verdict == ""
}

// send makes requests that are complete, and mirrors what they did.
func (m *Member) send(calls []*call) {
	if m.Outdated() != nil {
		for _, c := range calls {
			r, err := m.sendAlone(c)
			m.absorb(c, r, err)
		}
		return
	}
	if len(calls) == 0 {
		return
	}
	replies, failure := m.exchange(calls)
	m.note("batch", failure)
	var doubtful []*call
	for i, c := range calls {
		r, err := reply{Touched: c.Op == opAcquire || c.Locks == onSession}, failure
		if failure == nil {
			if r = replies[i]; r.Failure != nil {
				r.Failure.Severity, err = "ERROR", r.Failure
			}
			m.note(string(c.Op), err)
		}
		if m.absorb(c, r, err); err != nil && r.Touched {
			doubtful = append(doubtful, c)
		}
	}
	if err := m.squareLocks(doubtful); err != nil {
		// Only the end of the session can now say which locks it has.
		m.end(err)
	}
	m.noteHandoffs(calls)
}

func (m *Member) exchange(calls []*call) ([]reply, error) {
	requests, shares := make([][]byte, len(calls)), map[string]int{}
	for i, c := range calls {
		var err error
		if requests[i], err = json.Marshal(c.request); err != nil {
			return nil, err
		}
		if m.options.ShareBudget && c.Op == opAcquire {
			// Kubernetes keeps a namespace's name to ASCII, which any database can store.
			shares[c.ref.Namespace] = m.shareLeft(c.ref.Namespace)
		}
	}
	var answer struct {
		Replies []reply
		Room    int64
	}
	err := m.onSession(func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "select dblock.batch($1, $2, $3)", m.id, requests, shares).Scan(&answer)
	})
	if err != nil {
		return nil, err
	}
	if len(answer.Replies) != len(calls) {
		m.end(errAltered)
		return nil, errAltered
	}
	m.room.Store(answer.Room)
	return answer.Replies, nil
}

// absorb brings the mirror, and the account of advisory locks, up to date with one reply.
func (m *Member) absorb(c *call, r reply, err error) {
	switch {
	case err != nil, c.Op == opAnnounce:
	case r.Row == nil && r.Verdict == Released:
		m.rows.remove(c.ref)
	case r.Row != nil && r.Row.Claim.Ref == c.ref:
		if m.store(*r.Row); r.Yields {
			m.rows.noteYield(c.ref)
		}
	default:
		// A tenant owns its database, and can change the functions in it.
		err = errAltered
		m.end(err)
	}
	if c.err = err; err == nil {
		c.verdict = r.Verdict
	}
	if c.Op.asks() && err == nil {
		m.rows.bringBack(r.Row.Claim.lockName())
		m.rows.answered(c.ref, c.verdict)
	}

	switch {
	case c.verdict == Fenced:
		m.locks.awaitFence(r.Row)
	case c.Op.asks() && c.verdict == SQLClient:
		m.locks.contend(r.Row)
	case c.Op.asks() && c.verdict == Granted:
		if c.Locks == lacking {
			m.locks.gain(c.ref)
		}
	case c.Op.asks(), c.Op.leaves() && err == nil:
		// dblock.batch has dropped the session's locks, unless a bridge had some of the hold's.
		m.unlock(m.locks.ownPart(c.ref, nil))
		c.spare = m.locks.forget(c.ref)
	}
}

// noteHandoffs is for the grants that followed a release in one batch, which no notification names.
func (m *Member) noteHandoffs(calls []*call) {
	for _, c := range calls {
		for _, ref := range c.awaits {
			if c.verdict == Released && m.Lookup(ref).Granted() {
				m.rows.noteHandoff(ref, m.Now().Add(-m.busyFor()))
			}
		}
	}
}

// orEmpty keeps a nil slice from becoming SQL's null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
