package named

import (
	"context"
	"errors"
	"slices"
	"time"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/park"
	"dblock.dev/dblock/mylock"
)

const (
	// moment is how long a lock may be taken before that is a client's doing, and not another claim's release.
	moment = 250 * time.Millisecond
	// releaseWait is how long a release waits for MySQL to confirm that the hold was unbroken.
	releaseWait = time.Second
)

// grip is one claim's named locks, or its wait for them.
type grip struct {
	ref     ledger.Ref
	wants   []ledger.NamedLock
	strands []*strand
	ctx     context.Context
	end     context.CancelFunc
	// won gets a value whenever the claim comes to have them all.
	won chan struct{}
	// hold: the ledger has granted it. pinned: it is being asked to.
	hold, pinned bool
	// gap: the hold has been without one since the ledger last counted that.
	gap bool
}

// lacking returns a strand that has no lock, or nil.
func (g *grip) lacking() *strand {
	if i := slices.IndexFunc(g.strands, func(s *strand) bool { return !s.has() }); i >= 0 {
		return g.strands[i]
	}
	return nil
}

// nudge has the strands that rest try again.
func (g *grip) nudge() {
	for _, s := range g.strands {
		signal(s.nudged)
	}
}

// gripOf returns nil unless the claim has a grip on just these locks.
func (l *Locks) gripOf(claim ledger.Claim) *grip {
	if g := l.grips[claim.Ref]; g != nil && slices.Equal(g.wants, claim.MySQL) {
		return g
	}
	return nil
}

// begin replaces a claim's grip. given has a lock or nil for each that it wants, or is nil.
func (l *Locks) begin(claim ledger.Claim, given []*mylock.Lock) *grip {
	l.drop(claim.Ref)
	g := &grip{ref: claim.Ref, wants: claim.MySQL, won: make(chan struct{}, 1)}
	g.ctx, g.end = context.WithCancel(l.ctx)
	for i, want := range claim.MySQL {
		s := &strand{Locks: l, grip: g, key: mylock.Key(want.Name), server: Server{claim.Namespace, want.Secret}, nudged: make(chan struct{}, 1)}
		if given != nil && given[i] != nil {
			s.lock, s.life = given[i], given[i].Context()
		}
		g.strands = append(g.strands, s)
	}
	for _, s := range g.strands {
		go s.run(s.life)
	}
	l.grips[claim.Ref] = g
	return g
}

// detach ends a claim's grip, and returns what it had for the caller to unlock.
func (l *Locks) detach(g *grip) (locks []*mylock.Lock) {
	g.end()
	delete(l.grips, g.ref)
	for _, s := range g.strands {
		locks = append(locks, s.lock)
	}
	return locks
}

func (l *Locks) drop(ref ledger.Ref) {
	if g := l.grips[ref]; g != nil {
		for _, lock := range l.detach(g) {
			go unlock(lock)
		}
	}
}

// unlock takes nil too. A lock is free whatever Unlock returns.
func unlock(lock *mylock.Lock) {
	if lock != nil {
		_ = lock.Unlock()
	}
}

// Drop frees a claim's locks, or ends its wait for them.
func (l *Locks) Drop(ref ledger.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(ref)
}

// Seek has a waiter wait for its locks, in the servers' own queues. It is [Locks.Pin] after
// a new wait's first moment. A waiter that wins later is woken, and must ask for its grant soon.
func (l *Locks) Seek(ctx context.Context, claim ledger.Claim) bool {
	l.mu.Lock()
	if l.gripOf(claim) == nil {
		g := l.begin(claim, nil)
		l.mu.Unlock()
		park.Wait(ctx)
		select {
		case <-g.won:
		case <-time.After(moment):
		}
	} else {
		l.mu.Unlock()
	}
	return l.Pin(claim)
}

// Pin reports whether a waiter has all its locks, which it then keeps until Hold, Drop or Unpin.
func (l *Locks) Pin(claim ledger.Claim) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.gripOf(claim)
	if g == nil {
		return false
	}
	g.hold, g.gap, g.pinned = false, false, g.lacking() == nil
	return g.pinned
}

// Unpin undoes Pin, for a waiter that got no grant.
func (l *Locks) Unpin(ref ledger.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.grips[ref]; g != nil {
		g.pinned = false
	}
}

// Blocker names a client that has one of a waiter's locks, or returns "".
func (l *Locks) Blocker(ref ledger.Ref) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.grips[ref]; g != nil {
		if i := slices.IndexFunc(g.strands, func(s *strand) bool { return s.blocker != "" }); i >= 0 {
			return g.strands[i].blocker
		}
	}
	return ""
}

// Hold keeps the locks of a claim that is granted. If it lacks any, that is a gap, and they are taken again.
func (l *Locks) Hold(claim ledger.Claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.gripOf(claim)
	if g == nil {
		g = l.begin(claim, nil)
	}
	if !g.hold {
		if g.hold, g.gap = true, g.lacking() != nil; g.gap {
			g.nudge()
			l.Listener.Wake(claim.Ref)
		}
	}
}

// Look says which lock a hold lacks and why, if any, and whether it has had a gap that is yet to be counted.
func (l *Locks) Look(claim ledger.Claim) (lacks *cause.Cause, gap bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.gripOf(claim)
	if g == nil {
		return cause.LacksNamed(claim.MySQL[0].Name, "", nil), true
	}
	s := g.lacking()
	if s == nil {
		return nil, g.gap
	}
	return cause.LacksNamed(string(s.key), s.blocker, l.problem(s.server)), g.gap || !g.hold
}

// GapCounted is for after the ledger has recorded the gap that Look reported.
func (l *Locks) GapCounted(ref ledger.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.grips[ref]; g != nil {
		g.gap = false
	}
}

// Release frees a hold's locks, and reports false, once, unless MySQL confirmed in time that it had them. They
// pass in the same round trip to the first of heirs that wants the same, unless a client was waiting.
func (l *Locks) Release(ctx context.Context, ref ledger.Ref, heirs []ledger.Claim) (unbroken bool) {
	l.mu.Lock()
	g := l.grips[ref]
	if g == nil || !g.hold {
		l.mu.Unlock()
		return true
	}
	unbroken, locks := !g.gap && g.lacking() == nil, l.detach(g)
	l.mu.Unlock()

	confirmed := make(chan bool, 1)
	go func() {
		if i := slices.IndexFunc(heirs, func(heir ledger.Claim) bool {
			return slices.Equal(heir.MySQL, g.wants) && heir.Namespace == ref.Namespace
		}); i >= 0 {
			confirmed <- l.pass(locks, heirs[i])
		} else {
			confirmed <- unlockAll(locks)
		}
	}()
	park.Wait(ctx)
	select {
	case had := <-confirmed:
		return unbroken && had
	case <-time.After(releaseWait):
		return false
	}
}

func unlockAll(locks []*mylock.Lock) (had bool) {
	had = true
	for _, lock := range locks {
		had = (lock == nil || lock.Unlock() == nil) && had
	}
	return had
}

func (l *Locks) pass(locks []*mylock.Lock, heir ledger.Claim) (had bool) {
	had = true
	for i, lock := range locks {
		if lock != nil {
			var err error
			locks[i], err = lock.Yield()
			had = had && (err == nil || errors.Is(err, mylock.ErrBusy))
		}
	}
	l.mu.Lock()
	// Where a client went first, the heir waits only once the ledger has said that it is next.
	wanted := l.grips[heir.Ref] == nil && !slices.Contains(locks, nil)
	if wanted {
		l.begin(heir, locks)
	}
	l.mu.Unlock()
	if !wanted {
		unlockAll(locks)
	}
	return had
}
