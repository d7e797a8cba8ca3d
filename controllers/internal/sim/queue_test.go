//go:build sim

package sim

import (
	"context"
	"sync"
	"time"

	"dblock.dev/dblock/controllers/internal/claim"
	"dblock.dev/dblock/controllers/internal/decide"
)

// queue stands in for a work queue and its workers: each key has one pass at a
// time, and what is added during a pass gets another.
type queue[K comparable] struct {
	p    *process
	name func(K) string
	run  func(context.Context, K) (time.Duration, error)

	mu             sync.Mutex
	due            map[K]time.Time
	running, again map[K]bool
}

// passName marks the context of a pass, whose reads of the cache may be steps too.
type passName struct{}

func newQueue[K comparable](p *process, name func(K) string) *queue[K] {
	return &queue[K]{p: p, name: name, due: map[K]time.Time{}, running: map[K]bool{}, again: map[K]bool{}}
}

func (q *queue[K]) add(key K, after time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	at := time.Now().Add(after)
	if due, queued := q.due[key]; queued && !at.Before(due) {
		return
	}
	q.due[key] = at
	name := q.p.Name + " " + q.name(key)
	q.p.e.After(after, name, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.p.ctx.Err() != nil || !q.due[key].Equal(at) {
			return
		}
		delete(q.due, key)
		if q.running[key] {
			q.again[key] = true
			return
		}
		q.running[key] = true
		q.p.work(func() { q.pass(key, name) })
	})
}

// work runs a pass on a goroutine that has run one before, if any is idle, and so has grown its stack already.
func (p *process) work(pass func()) {
	select {
	case p.idle <- pass:
	default:
		go func() {
			for {
				pass()
				select {
				case pass = <-p.idle:
				case <-p.ctx.Done():
					return
				}
			}
		}()
	}
}

func (q *queue[K]) pass(key K, name string) {
	after, err := q.run(context.WithValue(q.p.ctx, passName{}, name), key)
	if err != nil {
		if after = decide.Soon; !claim.Passing(err) {
			after = time.Second
		}
	}
	q.mu.Lock()
	again := q.again[key]
	delete(q.again, key)
	delete(q.running, key)
	q.mu.Unlock()
	if again {
		q.add(key, 0)
	} else if after > 0 {
		q.add(key, after)
	}
}
