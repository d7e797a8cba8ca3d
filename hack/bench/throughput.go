package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"dblock.dev/dblock/hack/bench/figures"
)

// rates are one ungater's grants a second, in each round.
type rates struct {
	*arena
	// free is for pods that find their lock free, and busy for queues.
	free, busy []float64
	// writes are those of the busy part, with any that came later.
	writes int
}

// throughput counts grants a second over many locks.
func throughput(ctx context.Context, r *rig) (_ *figures.Report, err error) {
	locks, deep, rounds := r.size(500), r.size(3), r.size(3)
	var floor, ours rates
	if floor.arena, err = r.bareArena(ctx, "bare", ""); err != nil {
		return nil, err
	}
	if ours.arena, err = r.dblockArena(ctx, "dblock", locks, r.cluster); err != nil {
		return nil, err
	}
	if _, err := r.cluster.settle(ctx); err != nil {
		return nil, err
	}
	for round := range rounds {
		log.Printf("Round %d of %d", round+1, rounds)
		for _, ungater := range []*rates{&floor, &ours} {
			if err := ungater.round(ctx, locks, deep); err != nil {
				return nil, err
			}
		}
	}

	var report figures.Report
	report.Row(fmt.Sprintf("grants a second on %d locks, median of %d (range)", locks, rounds), "free locks", "queues", "API writes for each, in queues")
	spread := func(sample []float64) string {
		return fmt.Sprintf("%.0f (%.0f to %.0f)", figures.Median(sample), figures.Percentile(sample, 0), figures.Percentile(sample, 100))
	}
	row := func(name string, r rates) {
		report.Row(name, spread(r.free), spread(r.busy), fmt.Sprintf("%.2f", figures.Ratio(r.writes, locks*deep*rounds)))
	}
	row("a bare ungater, with no database", floor)
	row("dblock", ours)
	report.AtLeast("free locks, to the bare rate", figures.Median(ours.free)/figures.Median(floor.free), 0.5, "×")
	report.AtLeast("queues, to the bare rate", figures.Median(ours.busy)/figures.Median(floor.busy), 0.5, "×")
	return &report, nil
}

// round times a new pod on each lock until all are let in. It then queues so many
// behind each, and times those through until the last finalizer is gone.
func (r *rates) round(ctx context.Context, locks, deep int) error {
	enqueue := func(ctx context.Context, n int) error { return r.enqueue(ctx, lockName(n%locks)) }
	in, start := r.clusters[0], time.Now()
	if err := inParallel(ctx, locks, 32, enqueue); err != nil {
		return err
	}
	holders := make([]turn, locks)
	for i := range holders {
		var err error
		if holders[i], err = r.next(ctx); err != nil {
			return err
		}
	}
	r.free = append(r.free, float64(locks)/time.Since(start).Seconds())
	for _, holder := range holders {
		r.turns <- holder
	}

	if err := inParallel(ctx, locks*deep, 32, enqueue); err != nil {
		return err
	}
	before, err := in.settle(ctx)
	if err != nil {
		return err
	}
	if r.controller != nil {
		go r.controller.saveCPUProfile(ctx, "throughput", 20*time.Second)
	}
	start = time.Now()
	err = inParallel(ctx, locks*(deep+1), 32, func(ctx context.Context, _ int) error {
		_, err := r.serve(ctx)
		return err
	})
	if err == nil {
		err = r.awaitLetGo(ctx)
	}
	if err != nil {
		return err
	}
	r.busy = append(r.busy, float64(locks*deep)/time.Since(start).Seconds())
	after, err := in.settle(ctx)
	r.writes += after - before
	return err
}
