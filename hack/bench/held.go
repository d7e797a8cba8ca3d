package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"dblock.dev/dblock/hack/bench/figures"
)

// advisoryLocks counts held mutexes. The presence lock is in the other key space.
const advisoryLocks = "select count(*) from pg_locks where locktype = 'advisory' and objsubid = 1 and granted"

// held measures a controller that holds many locks, each a DBLock with a running pod, and restarts it.
func held(ctx context.Context, r *rig) (*figures.Report, error) {
	locks := r.size(10000)
	a, err := r.dblockArena(ctx, "held", locks+1, r.cluster)
	if err != nil {
		return nil, err
	}
	log.Printf("Starting %d holders", locks)
	err = inParallel(ctx, locks, 8, func(ctx context.Context, n int) error {
		if err := a.enqueue(ctx, lockName(n)); err != nil {
			return err
		}
		t, err := a.next(ctx)
		if err == nil {
			err = t.bind(ctx)
		}
		if err == nil {
			err = t.report(ctx, statusRunning)
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	var report figures.Report
	report.Row(figures.Count(locks)+" locks held", "memory", "peak", "connections")
	var peak figures.Bytes
	var connections int
	look := func(when string) error {
		used, err := a.controller.memory()
		if err != nil {
			return err
		}
		open, err := a.database.count(ctx, "select count(*) from pg_stat_activity where usename = $1", a.database.User)
		peak, connections = max(peak, used.peak), max(connections, open)
		report.Row(when, used.now.String(), used.peak.String(), fmt.Sprint(open))
		return err
	}
	writes, err := r.cluster.settle(ctx)
	if err != nil {
		return nil, err
	}
	if err := a.database.awaitCount(ctx, locks, advisoryLocks); err != nil {
		return nil, err
	}
	if err := look("once all are granted"); err != nil {
		return nil, err
	}

	log.Print("Restarting")
	stopped := time.Now()
	if err := a.controller.Stop(); err != nil {
		return nil, err
	}
	if err := a.database.awaitCount(ctx, 0, advisoryLocks); err != nil {
		return nil, err
	}
	if err := a.controller.Start(); err != nil {
		return nil, err
	}
	go a.controller.saveCPUProfile(ctx, "restart", 10*time.Second)
	if err := a.database.awaitCount(ctx, locks, advisoryLocks); err != nil {
		return nil, err
	}
	retaken := time.Since(stopped)

	if err := a.enqueue(ctx, lockName(locks)); err != nil {
		return nil, err
	}
	first, err := a.serve(ctx)
	if err != nil {
		return nil, err
	}
	if err := look(fmt.Sprintf("%.1f s after a SIGTERM, as the next process lets a pod in", first.opened.Sub(stopped).Seconds())); err != nil {
		return nil, err
	}
	if now, err := r.cluster.settle(ctx); err != nil {
		return nil, err
	} else if now-writes < locks {
		return nil, fmt.Errorf("%d writes can't have reported the gap to %d holders", now-writes, locks)
	}
	if err := look(fmt.Sprintf("%.0f s after, with every gap reported", time.Since(stopped).Seconds())); err != nil {
		return nil, err
	}
	a.controller.saveProfile(ctx, "held-heap", "heap?gc=1")
	report.AtMost("connections", float64(connections), 4, "")
	report.AtMost("peak memory", peak.MiB(), 250, "MiB")
	report.AtMost("from SIGTERM until the next process has every advisory lock", retaken.Seconds(), 10, "s")
	return &report, nil
}
