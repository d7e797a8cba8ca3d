package ledger

import (
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/park"
)

// PlannerSettings are what a member's session runs under.
const PlannerSettings = plannerSettings

// Protocol is what a member states on arrival.
const Protocol = protocol

// Schema lets a test act as this release, or as one that is yet to be written.
type Schema = schema

func Current() Schema { return currentSchema() }

// Later returns the next revision, which adds a migration and some definitions.
func (s schema) Later(migration, routines string) Schema {
	return schema{revision: s.revision + 1, migrations: append(slices.Clone(s.migrations), migration), routines: s.routines + routines}
}

func (s schema) Join(ctx context.Context, config *pgx.ConnConfig, options Options) (*Member, error) {
	return s.join(ctx, config, options)
}

func (s schema) Script(role string) string { return s.script(role) }

// Together calls each of calls in a goroutine, and has them queued in that order
// before the worker takes any. Each must make one call of the member.
func (m *Member) Together(ctx context.Context, calls ...func(context.Context)) {
	var callers sync.WaitGroup
	_ = m.do(ctx, func() error {
		for _, call := range calls {
			queued := make(chan struct{})
			callers.Go(func() { call(park.Before(ctx, sync.OnceFunc(func() { close(queued) }))) })
			<-queued
		}
		return nil
	})
	callers.Wait()
}
