package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/chaos/history"
)

// presenceQuery finds the backends that have a presence lock, which the ledger
// takes in the two-int class 'dblk'. Those of bridges are negative. Controllers connect under their cluster's name.
const presenceQuery = `select a.application_name, a.pid || '/' || a.backend_start
	from pg_locks l join pg_stat_activity a using (pid)
	where l.locktype = 'advisory' and l.classid = 1684171883 and l.objsubid = 2 and l.objid::int > 0
		and l.mode = 'ExclusiveLock' and l.granted and a.backend_start is not null`

// waitersQuery finds the claims that the ledger has given a place, which is then held
// against it. Most have their turn before a condition tells them to wait.
const waitersQuery = `select claim ->> 'name' from dblock.claims where state = 'waiting' and coalesce(inactive, 'Paused') = 'Paused'`

// sessionBlur is how long before a controller's session ends that its other
// connections may have timed out, with the advisory locks that they won. It also
// covers the time from a new session's presence until it has its locks again.
const sessionBlur = 3 * time.Second

// sessions learns from PostgreSQL when each cluster's controller was connected.
// A backend that has the presence lock in two samples had it in between.
type sessions struct {
	stop func()

	mu       sync.Mutex
	spans    map[string][]history.Span
	backends map[string]string
	// queued has when each claim was first seen in the ledger's queue.
	queued map[string]time.Time
}

func watchSessions(d *database) *sessions {
	ctx, cancel := context.WithCancel(context.Background())
	var sampling sync.WaitGroup
	s := &sessions{spans: map[string][]history.Span{}, backends: map[string]string{}, queued: map[string]time.Time{}}
	s.stop = func() { cancel(); sampling.Wait() }
	sampling.Go(func() {
		conn := connection{database: d}
		defer conn.close()
		for ctx.Err() == nil {
			// A sample that fails vouches for nothing, which is all that is true.
			_ = conn.do(ctx, func(conn *pgx.Conn) error { return s.sample(ctx, conn) })
			_ = conn.do(ctx, func(conn *pgx.Conn) error { return s.sampleQueue(ctx, conn) })
			sleep(ctx, 100*time.Millisecond)
		}
	})
	return s
}

func (s *sessions) sample(ctx context.Context, conn *pgx.Conn) error {
	before := time.Now()
	rows, _ := conn.Query(ctx, presenceQuery)
	present, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct{ Cluster, Backend string }])
	after := time.Now()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range present {
		if spans := s.spans[p.Cluster]; s.backends[p.Cluster] == p.Backend {
			spans[len(spans)-1].To = before
		} else {
			s.spans[p.Cluster], s.backends[p.Cluster] = append(spans, history.Span{From: after, To: after}), p.Backend
		}
	}
	return err
}

func (s *sessions) sampleQueue(ctx context.Context, conn *pgx.Conn) error {
	rows, _ := conn.Query(ctx, waitersQuery)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if s.queued[name].IsZero() {
			s.queued[name] = time.Now()
		}
	}
	return err
}

// queuedBy returns a time by which a claim was in the queue, or zero.
func (s *sessions) queuedBy(claim string) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queued[claim]
}

// awaitNew waits for a session of the cluster that was first seen after since.
func (s *sessions) awaitNew(ctx context.Context, cluster string, since time.Time) error {
	return persist(ctx, func(context.Context) error {
		if spans := s.of(cluster); len(spans) > 0 && spans[len(spans)-1].From.After(since) {
			return nil
		}
		return fmt.Errorf("no controller of %s has begun a new session in %s", cluster, patience)
	})
}

func (s *sessions) of(cluster string) []history.Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.spans[cluster])
}
