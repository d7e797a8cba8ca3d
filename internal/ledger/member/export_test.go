package member

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/internal/park"
)

// SweepEvery is the time from a join to the first sweep, and from one to the next.
const SweepEvery = ticksPerSweep * tickEvery

// JoinAs lets a test act as a release that is yet to be written.
func (j *Joiner) JoinAs(ctx context.Context, release schema.Schema, config *pgx.ConnConfig, options Options) (*Member, error) {
	return j.join(ctx, release, config, options)
}

// Query runs a statement that selects one value, on the member's session.
func (m *Member) Query(into any, sql string) error { return m.session.Query(into, sql) }

// Together calls each of calls in a goroutine, and has them queued in that order
// before the worker takes any. Each must make one call of the member.
func (m *Member) Together(ctx context.Context, calls ...func(context.Context)) {
	var callers sync.WaitGroup
	_ = m.worker.Do(ctx, func() error {
		for _, call := range calls {
			queued := make(chan struct{})
			callers.Go(func() { call(park.Before(ctx, sync.OnceFunc(func() { close(queued) }))) })
			<-queued
		}
		return nil
	})
	callers.Wait()
}
