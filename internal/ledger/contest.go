package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"dblock.dev/dblock/pglock"
)

// The first few claims that wait for plain SQL clients do so in the server's own queue,
// each on a spare connection. One statement tries the keys of all the rest, this often.
const pollEvery = 250 * time.Millisecond

// spare is a wait on a spare connection, and then the locks that it won. Nil is none.
type spare struct {
	cancel context.CancelFunc
	done   chan struct{}
	// lock is set before done is closed, unless the wait failed.
	lock *pglock.Lock
}

func (s *spare) grip() grip {
	if s == nil {
		return lacking
	}
	select {
	case <-s.done:
	default:
		return awaited
	}
	if s.lock == nil || s.lock.Context().Err() != nil {
		return lacking
	}
	return onSpare
}

// lost reports that it won, and that its connection has ended since.
func (s *spare) lost() bool { return s != nil && s.grip() == lacking && s.lock != nil }

func (s *spare) end() {
	if s == nil {
		return
	}
	s.cancel()
	<-s.done
	if s.lock != nil {
		// An error means that the connection is gone, and the lock with it.
		_ = s.lock.Unlock()
	}
}

// offerSpares gives those that are left to the oldest contests, holds first.
func (m *Member) offerSpares() {
	g := &m.locks
	g.mu.Lock()
	defer g.mu.Unlock()
	var without []Ref
	for ref, c := range g.contests {
		if c.spare.grip() == lacking && !c.spare.lost() {
			without = append(without, ref)
		}
	}
	slices.SortFunc(without, func(a, b Ref) int { return g.contests[a].compare(g.contests[b]) })
	left := pglock.MaxSpares - len(g.contests) + len(without)
	for _, ref := range without[:max(0, min(left, len(without)))] {
		g.contests[ref].spare = m.waitApart(ref, g.contests[ref].wants)
	}
}

func (c *contest) compare(other *contest) int {
	switch {
	case c.hold == other.hold:
		return cmp.Compare(c.seq, other.seq)
	case c.hold:
		return -1
	default:
		return 1
	}
}

func (m *Member) waitApart(ref Ref, wants []pglock.Want) *spare {
	wait, cancel := context.WithCancel(m.ctx)
	s := &spare{cancel: cancel, done: make(chan struct{})}
	go func() {
		// After a failure the claim is polled, and may get another spare at the next tick.
		if s.lock, _ = m.session.LockApart(wait, wants...); s.lock == nil {
			cancel()
		}
		if close(s.done); wait.Err() == nil {
			m.rouse(ref)
		}
	}()
	return s
}

// watched is a claim that is to be woken once some locks are free.
type watched struct {
	ref   Ref
	wants []pglock.Want
}

// watched returns all that only polling would wake. The tick tries the locks of holds.
func (g *grips) watched() (all []watched) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for ref, c := range g.contests {
		if !c.hold && c.spare.grip() == lacking {
			all = append(all, watched{ref, c.wants})
		}
	}
	for ref, want := range g.fenced {
		all = append(all, watched{ref, []pglock.Want{want}})
	}
	return all
}

func (g *grips) fenceOver(ref Ref) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.fenced, ref)
}

// poll wakes the watched claims whose locks probe finds free.
func (m *Member) poll(probe func([]pglock.Want) ([]bool, error)) error {
	all := m.locks.watched()
	var wants []pglock.Want
	for _, w := range all {
		wants = append(wants, w.wants...)
	}
	if len(wants) == 0 {
		return nil
	}
	free, err := probe(wants)
	if err != nil || len(free) != len(wants) {
		return err
	}
	for _, w := range all {
		if !slices.Contains(free[:len(w.wants)], false) {
			m.locks.fenceOver(w.ref)
			m.rouse(w.ref)
		}
		free = free[len(w.wants):]
	}
	return nil
}
