package ledger

import (
	"maps"
	"slices"
	"sync"

	"dblock.dev/dblock/pglock"
)

// grip is where a claim's advisory locks are. dblock.batch knows these names.
type grip string

const (
	lacking   grip = "none"
	onSession grip = "main"
	onSpare   grip = "spare"
	// onBridge: a predecessor's bridge has some or all of them. The ledger has it let go, so
	// dblock.batch is told that they are lacking.
	onBridge grip = "bridge"
	// awaited: a spare connection is in the server's queue for them.
	awaited grip = "awaited"
)

func (g grip) holds() bool { return g == onSession || g == onSpare || g == onBridge }

// grips is the member's account of its claims' advisory locks.
type grips struct {
	mu      sync.Mutex
	session map[Ref]bool
	// bridged has, for each hold on a bridge, the locks that the session has taken over so far.
	bridged map[Ref][]pglock.Want
	// contests are the claims that a plain SQL client has kept from their locks.
	contests map[Ref]*contest
	// gaps are the holds that have lost their locks since their rows last said so.
	gaps map[Ref]bool
	// fenced has, for each hold that waits for fenced transactions, the lock that those have.
	fenced map[Ref]pglock.Want
}

type contest struct {
	wants []pglock.Want
	seq   int64
	// hold: the claim is granted already.
	hold bool
	// spare is nil while it has to do with polling.
	spare *spare
}

func newGrips() grips {
	return grips{session: map[Ref]bool{}, bridged: map[Ref][]pglock.Want{}, contests: map[Ref]*contest{}, gaps: map[Ref]bool{}, fenced: map[Ref]pglock.Want{}}
}

func (g *grips) grip(ref Ref) grip {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, bridged := g.bridged[ref]
	switch c := g.contests[ref]; {
	case g.session[ref]:
		return onSession
	case bridged:
		return onBridge
	case c == nil:
		return lacking
	default:
		return c.spare.grip()
	}
}

func (g *grips) bridgedRefs() []Ref {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.bridged))
}

// ownPart returns those of a claim's locks that the session has.
func (g *grips) ownPart(ref Ref, wants []pglock.Want) []pglock.Want {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.session[ref] {
		return wants
	}
	return g.bridged[ref]
}

// spareLock returns what a spare connection has won for a claim, or nil.
func (g *grips) spareLock(ref Ref) *pglock.Lock {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := g.contests[ref]; c != nil && c.spare.grip() == onSpare {
		return c.spare.lock
	}
	return nil
}

// inherit records that bridges have all of a hold's locks.
func (g *grips) inherit(ref Ref) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.bridged[ref] = nil
}

// takeOver records that the session has one more lock of a hold. It returns false if that is on no bridge.
func (g *grips) takeOver(row *Row, want pglock.Want) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	ref := row.Claim.Ref
	own, bridged := g.bridged[ref]
	switch {
	case !bridged:
	case len(own)+1 < len(row.Claim.Mutexes):
		g.bridged[ref] = append(own, want)
	default:
		delete(g.bridged, ref)
		g.session[ref] = true
	}
	return bridged
}

// gain records that the session has the locks of a claim that was lacking them.
func (g *grips) gain(ref Ref) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.session[ref] = true
	delete(g.contests, ref)
}

func (g *grips) lose(ref Ref) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.session, ref)
	delete(g.bridged, ref)
	g.gaps[ref] = true
}

func (g *grips) hadGap(ref Ref) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.gaps[ref]
}

func (g *grips) gapRecorded(ref Ref) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.gaps, ref)
}

// forget is for a claim that has no more use for its locks. The caller must end the spare, which may be nil.
func (g *grips) forget(ref Ref) (left *spare) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := g.contests[ref]; c != nil {
		left = c.spare
	}
	delete(g.session, ref)
	delete(g.bridged, ref)
	delete(g.contests, ref)
	delete(g.gaps, ref)
	return left
}

func (g *grips) contend(row *Row) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.contests[row.Claim.Ref] == nil {
		g.contests[row.Claim.Ref] = &contest{wants: row.Claim.wants(), seq: row.Seq, hold: row.Granted()}
	}
}

// endStaleContest ends a claim's contest if it is for other locks, or its spare has come to nothing.
func (g *grips) endStaleContest(ref Ref, wants []pglock.Want) {
	g.mu.Lock()
	c := g.contests[ref]
	stale := c != nil && (!slices.Equal(c.wants, wants) || c.spare != nil && c.spare.grip() == lacking)
	if stale {
		delete(g.contests, ref)
		if c.spare.lost() {
			g.gaps[ref] = true
		}
	}
	g.mu.Unlock()
	if stale {
		c.spare.end()
	}
}

// awaitFence has the hold woken once its fenced transactions have ended.
func (g *grips) awaitFence(row *Row) {
	if row == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.fenced[row.Claim.Ref] = pglock.Want{Key: pglock.PairKey(fenceClass, int32(row.Token%(1<<31)))}
}
