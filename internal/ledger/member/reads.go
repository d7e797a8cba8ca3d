package member

import (
	"context"
	"time"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// Lookup returns the member's row for a claim, or nil, without asking the
// database. The caller must not change it.
func (m *Member) Lookup(ref ledger.Ref) *ledger.Row { return m.rows.Lookup(ref) }

// Rows returns all the member's rows, in no order. The caller must not change them.
func (m *Member) Rows() []*ledger.Row { return m.rows.Rows() }

// HasClaims reports whether the member has a row that is [ledger.Row.Active].
func (m *Member) HasClaims() bool { return m.rows.HasClaims() }

// Called reports that a waiter has been woken since it last asked, which mostly means that it is next.
func (m *Member) Called(ref ledger.Ref) bool { return m.rows.Called(ref) }

// AskedBy is Row.AskedBy, or a later question that only a notification has brought.
func (m *Member) AskedBy(row *ledger.Row) int64 { return m.rows.AskedBy(row) }

// Successors returns the member's waiters that a hold's release is likeliest to let in.
func (m *Member) Successors(hold *ledger.Row) []*ledger.Row { return m.rows.Successors(hold) }

// SQLWaiters returns the plain SQL sessions that waited for a row, which may be nil, at the last sweep.
func (m *Member) SQLWaiters(row *ledger.Row) []ledger.SQLWaiter { return m.rows.SQLWaiters(row) }

// Recall returns the verdict that a claim last got on these terms, or "" if it has to ask again.
func (m *Member) Recall(claim ledger.Claim) ledger.Verdict {
	if m.Context().Err() != nil {
		return ""
	}
	return m.rows.Recall(claim)
}

// Limit returns the verdict that a limit would give a new claim on this many
// mutexes, or "" if none would.
func (m *Member) Limit(namespace string, mutexes int) ledger.Verdict {
	return m.rows.Limit(namespace, mutexes, m.Health().Room)
}

// Handoff returns, once, how long ago the release happened that woke a claim. It
// returns false for a claim that found the lock free.
func (m *Member) Handoff(ref ledger.Ref) (time.Duration, bool) {
	released, ok := m.rows.Handoff(ref)
	return max(0, m.Now().Sub(released)), ok
}

// Describe counts the claims of all members that are on any of keys, or came through the
// named lock. It lists the first most of the holders and of the waiters.
func (m *Member) Describe(ctx context.Context, keys []pglock.Key, namespace, lock string, most int) (ledger.Description, error) {
	return m.listener.Describe(ctx, keys, namespace, lock, most)
}

// HoldOf returns any member's hold that has this token, or nil.
func (m *Member) HoldOf(ctx context.Context, token int64) (hold *ledger.Row, err error) {
	err = m.worker.Query(ctx, &hold, "select (select to_jsonb(c) from dblock.claims c where token = $1 and state in ('held', 'revoked'))", token)
	return hold, err
}

// Past returns up to most of the latest turns of those that came through a lock, in any cluster, newest first.
func (m *Member) Past(ctx context.Context, namespace, lock string, most int) (turns []ledger.Turn, err error) {
	err = m.worker.Query(ctx, &turns, "select dblock.latest_turns($1, $2)", namespace+"/"+lock, most)
	return turns, err
}
