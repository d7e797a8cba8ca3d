package session

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// PollEvery is how often to call [Session.Poll]. The first few claims that wait for plain SQL clients do so
// in the server's own queue, each on a spare connection. One statement tries the keys of all the rest.
const PollEvery = 250 * time.Millisecond

// Spare is a wait on a spare connection, and then the locks that it won. Nil is none.
type Spare struct {
	cancel context.CancelFunc
	done   chan struct{}
	// lock is set before done is closed, unless the wait failed.
	lock *pglock.Lock
}

func (s *Spare) location() Location {
	if s == nil {
		return Unlocked
	}
	select {
	case <-s.done:
	default:
		return Awaited
	}
	if s.lock == nil || s.lock.Context().Err() != nil {
		return Unlocked
	}
	return OnSpare
}

// lost reports that it won, and that its connection has ended since.
func (s *Spare) lost() bool { return s != nil && s.location() == Unlocked && s.lock != nil }

// End ends the wait, or frees the locks. It may take a round trip.
func (s *Spare) End() {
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

// OfferSpares gives those that are left to the oldest contests, holds first.
func (s *Session) OfferSpares() {
	l := &s.locks
	l.mu.Lock()
	defer l.mu.Unlock()
	var without []ledger.Ref
	for ref, c := range l.contests {
		if c.spare.location() == Unlocked && !c.spare.lost() {
			without = append(without, ref)
		}
	}
	slices.SortFunc(without, func(a, b ledger.Ref) int { return l.contests[a].compare(l.contests[b]) })
	left := pglock.MaxSpares - len(l.contests) + len(without)
	for _, ref := range without[:max(0, min(left, len(without)))] {
		l.contests[ref].spare = s.waitApart(ref, l.contests[ref].wants)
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

func (s *Session) waitApart(ref ledger.Ref, wants []pglock.Want) *Spare {
	wait, cancel := context.WithCancel(s.ctx)
	spare := &Spare{cancel: cancel, done: make(chan struct{})}
	go func() {
		// After a failure the claim is polled, and may get another spare at the next tick.
		if spare.lock, _ = s.conn.LockApart(wait, wants...); spare.lock == nil {
			cancel()
		}
		if close(spare.done); wait.Err() == nil {
			s.claims.Call(ref)
		}
	}()
	return spare
}

// watched is a claim that is to be woken once some locks are free.
type watched struct {
	ref   ledger.Ref
	wants []pglock.Want
}

// watched returns all that only polling would wake. The tick tries the locks of holds.
func (l *locks) watched() (all []watched) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ref, c := range l.contests {
		if !c.hold && c.spare.location() == Unlocked {
			all = append(all, watched{ref, c.wants})
		}
	}
	for ref, want := range l.fenced {
		all = append(all, watched{ref, []pglock.Want{want}})
	}
	return all
}

func (l *locks) fenceOver(ref ledger.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.fenced, ref)
}

// Probe reports which locks are free, by taking and dropping each on a connection that holds none.
func Probe(ctx context.Context, conn *pgx.Conn, wants []pglock.Want) (free []bool, err error) {
	err = conn.QueryRow(ctx, probeLocks, keyArguments(wants, 0)...).Scan(&free)
	return free, err
}

// Poll wakes the claims that wait for a SQL client or a fenced transaction, if probe finds their locks free.
func (s *Session) Poll(probe func([]pglock.Want) ([]bool, error)) error {
	all := s.locks.watched()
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
			s.locks.fenceOver(w.ref)
			s.claims.Call(w.ref)
		}
		free = free[len(w.wants):]
	}
	return nil
}
