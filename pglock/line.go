package pglock

import (
	"slices"
	"sync"
)

// line excludes a session's own users from each other, first come first
// served. The server can't: it grants a session any lock that it already has.
type line struct {
	mu     sync.Mutex
	queues map[Key][]place
}

// ticket is one user's place in the queues of all its keys. It joins them at
// once, so users can't deadlock.
type ticket struct {
	wants []Want
	// blocked counts the queues where it is behind a user that it conflicts with.
	blocked int
	called  chan struct{}
}

func (t *ticket) isCalled() bool {
	select {
	case <-t.called:
		return true
	default:
		return false
	}
}

type place struct {
	ticket  *ticket
	shared  bool
	cleared bool
}

func (l *line) join(wants []Want) *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &ticket{wants: wants, blocked: len(wants), called: make(chan struct{})}
	for _, want := range wants {
		l.queues[want.Key] = append(l.queues[want.Key], place{ticket: t, shared: want.Shared})
		advance(l.queues[want.Key])
	}
	return t
}

func (l *line) leave(t *ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, want := range t.wants {
		queue := slices.DeleteFunc(l.queues[want.Key], func(p place) bool { return p.ticket == t })
		if len(queue) == 0 {
			delete(l.queues, want.Key)
			continue
		}
		l.queues[want.Key] = queue
		advance(queue)
	}
}

// advance clears the first place of a queue or, if it is shared, the run of
// shared places that it starts.
func advance(queue []place) {
	for i := range queue {
		p := &queue[i]
		if i > 0 && (!p.shared || !queue[0].shared) {
			return
		}
		if !p.cleared {
			p.cleared = true
			if p.ticket.blocked--; p.ticket.blocked == 0 {
				close(p.ticket.called)
			}
		}
	}
}
