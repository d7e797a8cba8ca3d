package ledger

import (
	"context"
	"time"

	"dblock.dev/dblock/internal/park"
	"dblock.dev/dblock/pglock"
)

// Entry is any member's claim, without its pods.
type Entry struct {
	Row
	Cluster     string `json:"cluster"`
	ClusterName string `json:"cluster_name"`
	// Joined names the first ten of its pods that have joined it.
	Joined []string `json:"joined"`
	// AbsentSince is set while its member is not connected.
	AbsentSince time.Time `json:"absent_since"`
}

// Description is who holds and who waits, across all members.
type Description struct {
	// Holders come oldest first, and the queue next first.
	Holders     []Entry `json:"holders"`
	HolderCount int32   `json:"holder_count"`
	Queue       []Entry `json:"queue"`
	Waiting     int32   `json:"waiting"`
	// Pause is nil unless the named lock is paused.
	Pause *Pause `json:"pause"`
}

// Describe counts the claims on any of keys, and those that came through the
// named lock, and lists the first most of the holders and of the waiters.
func (m *Member) Describe(ctx context.Context, keys []pglock.Key, namespace, lock string, most int) (Description, error) {
	if !m.askers.Admit(ctx) {
		return Description{}, ErrStalled
	}
	q := &question{Keys: orEmpty(convert(keys, pglock.Key.String)), Lock: namespace + "/" + lock, Most: most, done: make(chan struct{})}
	if err := m.questions.add(q); err != nil {
		return Description{}, err
	}
	park.Wait(ctx)
	select {
	case <-q.done:
		return q.answer, q.err
	case <-ctx.Done():
		return Description{}, context.Cause(ctx)
	}
}

// HoldOf returns any member's hold that has this token, or nil.
func (m *Member) HoldOf(ctx context.Context, token int64) (hold *Row, err error) {
	err = m.do(ctx, func() error {
		return m.query(&hold, "select (select to_jsonb(c) from dblock.claims c where token = $1 and state in ('held', 'revoked'))", token)
	})
	return hold, err
}
