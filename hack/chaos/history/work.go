package history

import (
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
)

// checkWork requires that somebody did the work of every claim that is Complete, unless a live holder made it skip.
func (c *checker) checkWork() {
	for _, claim := range c.Claims {
		if claim.Complete.IsZero() {
			continue
		}
		doers := []*Claim{claim}
		if claim.Once != "" {
			doers = c.claimsOn["once "+claim.Once]
		}
		done := slices.ContainsFunc(doers, func(doer *Claim) bool {
			return slices.ContainsFunc(doer.Runs, func(run Run) bool { return run.Succeeded && !run.To.After(claim.Complete) })
		})
		doubtful := slices.ContainsFunc(doers, func(doer *Claim) bool { return doer.Doubtful && doer.started().Before(claim.Complete) })
		// A skip of work that has begun would pass for the whole.
		if !done && claim.Skips && len(claim.Runs) == 0 {
			var unsure bool
			// A duplicate waits for its original, which may yet fail.
			done, unsure = c.heldLive(Span{claim.Created, claim.Complete}, claim.Mutexes, doers)
			doubtful = doubtful || unsure
		}
		if done || !c.exempt(WorkDone, doubtful) && !c.excused(WorkDone, claim) {
			c.judge(WorkDone, done, "%s was complete at %s, with its work not done and no live holder to make it skip", claim, clock(claim.Complete))
		}
	}
}

// checkBusy requires that a claim failed as busy only if a live holder kept it out, or kept out a waiter
// ahead of it. A holder whose controller is absent can't be asked, and counts too.
func (c *checker) checkBusy() {
	for _, claim := range c.Claims {
		if !claim.told(v1alpha1.ReasonLockBusy) {
			continue
		}
		asking, wanted := Span{claim.Created, orNever(claim.Finished)}, slices.Clone(claim.Mutexes)
		for _, mutex := range c.linkedTo(claim) {
			if !claim.wantsOne(mutex) {
				wanted = append(wanted, Mutex{Name: mutex})
			}
		}
		busy, unsure := c.heldLive(asking, wanted, []*Claim{claim})
		absent := slices.ContainsFunc(c.Claims, func(other *Claim) bool {
			return other.Cluster != claim.Cluster && contend(other.Mutexes, wanted) && other.life().overlaps(asking) && !c.connected(other.Cluster, asking)
		})
		if busy || !c.exempt(BusyLock, unsure || absent) && !c.excused(BusyLock, claim) {
			c.judge(BusyLock, busy, "%s failed as busy by %s, with no live holder in its way", claim, clock(claim.Finished))
		}
	}
}

// heldLive reports whether a SQL client or a live holder, other than those in but, had one of the mutexes at
// some time in a span. unsure means that a live claim may have held one then, and no run of it shows that.
func (c *checker) heldLive(during Span, mutexes []Mutex, but []*Claim) (held, unsure bool) {
	held = slices.ContainsFunc(c.SQLHolds, func(hold SQLHold) bool {
		return Span{hold.From.Add(-c.Blur), hold.To.Add(c.Blur)}.overlaps(during) && contend([]Mutex{{Name: hold.Mutex}}, mutexes)
	})
	for _, other := range c.Claims {
		if slices.Contains(but, other) || !contend(other.Mutexes, mutexes) || !other.liveIn(during) {
			continue
		}
		// A pod starts some time after its grant, which its token dates.
		granted := other.started()
		if len(other.Runs) > 0 && time.UnixMicro(other.Runs[0].Token).After(other.Created) {
			granted = time.UnixMicro(other.Runs[0].Token)
		}
		held = held || other.liveIn(during.within(Span{granted, never}))
		unsure = unsure || c.mayHoldUnused(other, during)
	}
	return held, unsure
}

// mayHoldUnused reports whether a claim may have had a grant in a span, and lost it before a process started.
func (c *checker) mayHoldUnused(claim *Claim, during Span) bool {
	return !claim.Withdrawn.IsZero() || c.toldToStop(claim) || slices.ContainsFunc(claim.Unready, during.overlaps) || c.lost(claim.life())
}

// liveIn reports whether the claim was there at some time in a span, and not halted throughout that.
func (c *Claim) liveIn(during Span) bool {
	during = during.within(Span{c.Created, orNever(c.Finished)})
	return !during.To.Before(during.From) && !slices.ContainsFunc(c.Halted, func(halted Span) bool {
		return halted.From.Before(during.From) && !orNever(halted.To).Before(during.To)
	})
}
