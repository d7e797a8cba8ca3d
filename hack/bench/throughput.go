package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"dblock.dev/dblock/hack/bench/figures"
)

// throughput counts grants a second over many locks whose holders end at once.
func throughput(ctx context.Context, r *rig) (*figures.Report, error) {
	locks, deep, rounds := r.size(500), r.size(6), r.size(3)
	floor, err := r.bareArena(ctx, "bare", "")
	if err != nil {
		return nil, err
	}
	ours, err := r.dblockArena(ctx, "dblock", locks, r.cluster)
	if err != nil {
		return nil, err
	}
	rates, writes := map[*arena][]float64{}, map[*arena]int{}
	for round := range rounds {
		log.Printf("Round %d of %d", round+1, rounds)
		for _, a := range []*arena{floor, ours} {
			took, written, err := drain(ctx, a, locks, deep)
			if err != nil {
				return nil, err
			}
			rates[a] = append(rates[a], float64(locks*deep)/took.Seconds())
			writes[a] += written
		}
	}

	var report figures.Report
	report.Row(fmt.Sprintf("%d locks, %d rounds of %s grants", locks, rounds, figures.Count(locks*deep)), "grants a second, median", "range", "API writes for each")
	row := func(name string, a *arena) {
		report.Row(name, fmt.Sprintf("%.0f", figures.Median(rates[a])),
			fmt.Sprintf("%.0f to %.0f", figures.Percentile(rates[a], 0), figures.Percentile(rates[a], 100)),
			fmt.Sprintf("%.2f", figures.Ratio(writes[a], locks*deep*rounds)))
	}
	row("a bare ungater, with no database", floor)
	row("dblock", ours)
	report.AtLeast("rate, to the bare one", figures.Median(rates[ours])/figures.Median(rates[floor]), 0.5, "×")
	return &report, nil
}

// drain queues so many waiters behind a holder of each lock, and times them
// through until the last finalizer is gone. It counts the writes, later ones too.
func drain(ctx context.Context, a *arena, locks, deep int) (time.Duration, int, error) {
	pods, in := locks*(deep+1), a.clusters[0]
	if err := inParallel(ctx, pods, 8, func(ctx context.Context, n int) error { return a.enqueue(ctx, lockName(n%locks)) }); err != nil {
		return 0, 0, err
	}
	before, err := in.settle(ctx)
	if err != nil {
		return 0, 0, err
	}
	if a.controller != nil {
		go a.controller.saveCPUProfile(ctx, "throughput", 8*time.Second)
	}
	start := time.Now()
	err = inParallel(ctx, pods, 32, func(ctx context.Context, _ int) error {
		_, err := a.serve(ctx)
		return err
	})
	if err == nil {
		err = a.awaitLetGo(ctx)
	}
	if err != nil {
		return 0, 0, err
	}
	took := time.Since(start)
	after, err := in.settle(ctx)
	return took, after - before, err
}

// serve takes the next pod whose gate opens through the least that a pod can do.
func (a *arena) serve(ctx context.Context) (turn, error) {
	t, err := a.next(ctx)
	if err == nil {
		err = t.bind(ctx)
	}
	if err == nil {
		err = a.finish(ctx, t, statusSucceeded)
	}
	return t, err
}
