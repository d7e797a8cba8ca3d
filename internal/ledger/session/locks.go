package session

import (
	"maps"
	"slices"
	"sync"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// Location is where a claim's advisory locks are. dblock.batch knows these names.
type Location string

// The locations.
const (
	Unlocked  Location = "none"
	OnSession Location = "main"
	OnSpare   Location = "spare"
	// OnBridge: a predecessor's bridge has some or all of them. The ledger has it let go, so
	// dblock.batch is told Unlocked.
	OnBridge Location = "bridge"
	// Awaited: a spare connection is in the server's queue for them.
	Awaited Location = "awaited"
)

// Locked reports whether SQL clients are kept out.
func (l Location) Locked() bool { return l == OnSession || l == OnSpare || l == OnBridge }

// locks is the session's account of its claims' advisory locks.
type locks struct {
	mu      sync.Mutex
	session map[ledger.Ref]bool
	// bridged has, for each hold on a bridge, the locks that the session has taken over so far.
	bridged map[ledger.Ref][]pglock.Want
	// contests are the claims that a plain SQL client has kept from their locks.
	contests map[ledger.Ref]*contest
	// gaps are the holds that have lost their locks since their rows last said so.
	gaps map[ledger.Ref]bool
	// fenced has, for each hold that waits for fenced transactions, the lock that those have.
	fenced map[ledger.Ref]pglock.Want
}

type contest struct {
	wants []pglock.Want
	seq   int64
	// hold: the claim is granted already.
	hold bool
	// spare is nil if no spare connection was left for it. Its locks are then polled.
	spare *Spare
}

func newLocks() locks {
	return locks{session: map[ledger.Ref]bool{}, bridged: map[ledger.Ref][]pglock.Want{}, contests: map[ledger.Ref]*contest{}, gaps: map[ledger.Ref]bool{}, fenced: map[ledger.Ref]pglock.Want{}}
}

func (l *locks) location(ref ledger.Ref) Location {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, bridged := l.bridged[ref]
	switch c := l.contests[ref]; {
	case l.session[ref]:
		return OnSession
	case bridged:
		return OnBridge
	case c == nil:
		return Unlocked
	default:
		return c.spare.location()
	}
}

// Bridged returns the holds that a bridge has any lock of.
func (s *Session) Bridged() []ledger.Ref {
	s.locks.mu.Lock()
	defer s.locks.mu.Unlock()
	return slices.Collect(maps.Keys(s.locks.bridged))
}

// ownPart returns those of a claim's locks that the session has.
func (l *locks) ownPart(ref ledger.Ref, wants []pglock.Want) []pglock.Want {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session[ref] {
		return wants
	}
	return l.bridged[ref]
}

// spareLock returns what a spare connection has won for a claim, or nil.
func (l *locks) spareLock(ref ledger.Ref) *pglock.Lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.contests[ref]; c != nil && c.spare.location() == OnSpare {
		return c.spare.lock
	}
	return nil
}

// inherit records that bridges have all of a hold's locks.
func (l *locks) inherit(ref ledger.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bridged[ref] = nil
}

// takeOver records that the session has one more lock of a hold. It returns false if that is on no bridge.
func (l *locks) takeOver(row *ledger.Row, want pglock.Want) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ref := row.Claim.Ref
	own, bridged := l.bridged[ref]
	switch {
	case !bridged:
	case len(own)+1 < len(row.Claim.Mutexes):
		l.bridged[ref] = append(own, want)
	default:
		delete(l.bridged, ref)
		l.session[ref] = true
	}
	return bridged
}

// Gained records that the session has taken the locks of a claim that was without them.
func (s *Session) Gained(ref ledger.Ref) {
	s.locks.mu.Lock()
	defer s.locks.mu.Unlock()
	s.locks.session[ref] = true
	delete(s.locks.contests, ref)
}

func (l *locks) lose(ref ledger.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.session, ref)
	delete(l.bridged, ref)
	l.gaps[ref] = true
}

// HadGap reports that a hold has lost its locks since its row last said so.
func (s *Session) HadGap(ref ledger.Ref) bool {
	s.locks.mu.Lock()
	defer s.locks.mu.Unlock()
	return s.locks.gaps[ref]
}

// GapRecorded is called once the hold's row counts its gap.
func (s *Session) GapRecorded(ref ledger.Ref) {
	s.locks.mu.Lock()
	defer s.locks.mu.Unlock()
	delete(s.locks.gaps, ref)
}

// forget is for a claim that has no more use for its locks. The caller must end the spare, which may be nil.
func (l *locks) forget(ref ledger.Ref) (left *Spare) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.contests[ref]; c != nil {
		left = c.spare
	}
	delete(l.session, ref)
	delete(l.bridged, ref)
	delete(l.contests, ref)
	delete(l.gaps, ref)
	return left
}

// Contend has a claim woken once the SQL client that is in its way has gone.
func (s *Session) Contend(row *ledger.Row) {
	s.locks.mu.Lock()
	defer s.locks.mu.Unlock()
	if s.locks.contests[row.Claim.Ref] == nil {
		s.locks.contests[row.Claim.Ref] = &contest{wants: row.Claim.Wants(), seq: row.Seq, hold: row.Granted()}
	}
}

// endStaleContest ends a claim's contest if it is for other locks, or its spare has come to nothing.
func (l *locks) endStaleContest(ref ledger.Ref, wants []pglock.Want) {
	l.mu.Lock()
	c := l.contests[ref]
	stale := c != nil && (!slices.Equal(c.wants, wants) || c.spare != nil && c.spare.location() == Unlocked)
	if stale {
		delete(l.contests, ref)
		if c.spare.lost() {
			l.gaps[ref] = true
		}
	}
	l.mu.Unlock()
	if stale {
		c.spare.End()
	}
}

// AwaitFence has a hold woken once its fenced transactions have ended.
func (s *Session) AwaitFence(row *ledger.Row) {
	if row == nil {
		return
	}
	s.locks.mu.Lock()
	defer s.locks.mu.Unlock()
	s.locks.fenced[row.Claim.Ref] = pglock.Want{Key: pglock.PairKey(ledger.FenceClass, int32(row.Token%(1<<31)))}
}

// Location returns where a claim's advisory locks are.
func (s *Session) Location(ref ledger.Ref) Location { return s.locks.location(ref) }

// Prepare is [Session.Location] for a claim that is about to ask for its turn. It first ends any wait for other locks than these.
func (s *Session) Prepare(claim *ledger.Claim) Location {
	s.locks.endStaleContest(claim.Ref, claim.Wants())
	return s.locks.location(claim.Ref)
}

// Forget is for a claim that has no more use for its locks. It unlocks what the session has of them:
// wants, or what it has taken over from a bridge. The caller must end the spare, which may be nil.
func (s *Session) Forget(ref ledger.Ref, wants []pglock.Want) *Spare {
	s.unlock(s.locks.ownPart(ref, wants))
	return s.locks.forget(ref)
}
