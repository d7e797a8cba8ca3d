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
	a, err := r.dblockArena(ctx, "held", locks, r.cluster)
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
	look := func(when, profile string) error {
		if _, err := r.cluster.settle(ctx); err != nil {
			return err
		}
		if err := a.database.awaitCount(ctx, locks, advisoryLocks); err != nil {
			return err
		}
		used, err := a.controller.memory()
		if err != nil {
			return err
		}
		open, err := a.database.count(ctx, "select count(*) from pg_stat_activity where usename = $1", a.database.User)
		peak, connections = max(peak, used.peak), max(connections, open)
		report.Row(when, used.now.String(), used.peak.String(), fmt.Sprint(open))
		a.controller.saveProfile(ctx, profile, "heap")
		return err
	}
	if err := look("once all are granted", "held-heap"); err != nil {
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
	if err := look("after a restart, with each gap reported", "restart-heap"); err != nil {
		return nil, err
	}
	report.AtMost("connections", float64(connections), 4, "")
	report.AtMost("peak memory", peak.MiB(), 250, "MiB")
	report.AtMost("from SIGTERM until the next process has every advisory lock", retaken.Seconds(), 10, "s")
	return &report, nil
}
