package history

import (
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
)

func (c *Claim) wantsOne(mutexes ...string) bool {
	return slices.ContainsFunc(c.wants(), func(want Mutex) bool { return slices.Contains(mutexes, want.Name) })
}

// contend reports whether holders of some mutexes can keep out a claim that wants others.
func contend(held, wanted []Mutex) bool {
	return slices.ContainsFunc(held, func(a Mutex) bool {
		return slices.ContainsFunc(wanted, func(b Mutex) bool { return a.Name == b.Name && (conflict(a, b) || a.Limit+b.Limit > 0) })
	})
}

// checkRetries requires that nobody else has a turn between two pods of a Job,
// even if the Job then gets a new token.
func (c *checker) checkRetries() {
	for _, claim := range c.Claims {
		if !claim.KeepsTurn || len(claim.Runs) < 2 || c.excused(Retries, claim) || c.exempt(Retries, c.toldToStop(claim)) {
			continue
		}
		// A Job gives its turn up when its last pod exits 0. If that is deleted just then, Kubernetes may retry it.
		if c.exempt(Retries, claim.Interrupted && claim.Parallelism == 1 && claim.Runs[0].Succeeded) {
			continue
		}
		between := Span{claim.started(), claim.Runs[len(claim.Runs)-1].From}
		// Under onSessionLoss: Stop a gap ends the turn, and a Job with no pod to stop queues again.
		if c.exempt(Retries, claim.OnGap == Stop && !c.connected(claim.Cluster, between)) {
			continue
		}
		var intruders []turn
		for _, want := range claim.wants() {
			for _, t := range c.turns[want.Name] {
				// One that starts under the Job's own token breaks exclusion, which says so.
				if between.has(t.From) && t.excludes(claim, want) && t.token < claim.Runs[len(claim.Runs)-1].Token && t.claim.Overridden.IsZero() {
					intruders = append(intruders, t)
				}
			}
		}
		c.judge(Retries, len(intruders) == 0, "%s lost its turn between its pods, to %v", claim, intruders)
	}
}

// checkStops requires that a holder that dblock stopped was told a reason that applies to it.
func (c *checker) checkStops() {
	for _, claim := range c.Claims {
		if claim.Interrupted || !slices.ContainsFunc(claim.Runs, func(run Run) bool { return run.Signalled }) {
			continue
		}
		stated := c.toldToStop(claim) || c.lost(claim.life()) && claim.told(v1alpha1.ReasonConflict, v1alpha1.ReasonForceReleased)
		// A clone releases a hold whose start has yet to be recorded, and the original then stops it.
		stated = stated || !claim.Overridden.IsZero() && claim.told(v1alpha1.ReasonNotGranted)
		c.judge(Stops, stated, "%s was stopped, which only %v could justify, and was told %v", claim, c.mayStop(claim), claim.Told)
	}
}

// mayStop returns the reasons for which dblock has a right to stop a claim.
func (c *checker) mayStop(claim *Claim) []string {
	if claim.OnGap == Stop || claim.OnGap == StopForClient && c.clientHad(claim, claim.life().overlaps) {
		return append(slices.Clip(claim.MayStop), v1alpha1.ReasonSessionLost)
	}
	return claim.MayStop
}

func (c *checker) toldToStop(claim *Claim) bool { return claim.told(c.mayStop(claim)...) }

// clientHad reports whether a SQL client had one of a claim's mutexes, in a span that matches.
func (c *checker) clientHad(claim *Claim, match func(Span) bool) bool {
	return slices.ContainsFunc(c.SQLHolds, func(hold SQLHold) bool { return match(hold.Span) && claim.wantsOne(hold.Mutex) })
}

// checkGaps requires that a holder which a gap must stop has stopped, once its controller has been back for a while.
func (c *checker) checkGaps() {
	for _, claim := range c.Claims {
		for _, session := range c.Sessions[claim.Cluster] {
			back := Span{session.From, session.From.Add(c.patience())}
			for _, run := range claim.Runs {
				inGap := run.span().has(back.From) && !c.locked(claim.Cluster, Span{run.From, back.From})
				if claim.OnGap == "" || !inGap || !session.covers(back) {
					continue
				}
				clientStayed := c.clientHad(claim, func(hold Span) bool { return hold.covers(back) })
				if (claim.OnGap == Stop || clientStayed) && !c.excused(Stops, claim) {
					c.judge(Stops, run.span().To.Before(back.To), "%s ran on after a gap, from %s, under the policy %s", claim, back, claim.OnGap)
				}
			}
		}
	}
}

// checkTakeovers requires that a hold was taken over only if a claim of another cluster waited for it while its own was absent.
func (c *checker) checkTakeovers() {
	for _, claim := range c.Claims {
		recorded := claim.Records != nil && slices.ContainsFunc(*claim.Records, func(r Record) bool { return r.Outcome == v1alpha1.ReasonTakenOver })
		if !recorded && !claim.told(v1alpha1.ReasonTakenOver) {
			continue
		}
		needed := slices.ContainsFunc(c.Claims, func(other *Claim) bool {
			// A Job may queue again, so it can be waiting until its last run.
			until := orNever(other.Finished)
			if len(other.Runs) > 0 && !other.Interrupted {
				until = other.Runs[len(other.Runs)-1].From
			}
			waited := Span{other.Created, until}.within(claim.life())
			return other.Cluster != claim.Cluster && contend(claim.wants(), other.wants()) && waited.From.Before(waited.To) && !c.connected(claim.Cluster, waited)
		})
		c.judge(Stops, needed, "%s was taken over, and no waiter needed that", claim)
	}
}

// checkEndings requires that no pod runs which came after its request or run had ended.
func (c *checker) checkEndings() {
	for _, claim := range c.Claims {
		if !claim.Ended.IsZero() {
			late := slices.ContainsFunc(claim.Runs, func(run Run) bool { return run.Asked.After(claim.Ended) })
			cloned := slices.ContainsFunc(c.Cloned, Span{claim.Ended, claim.life().To}.overlaps)
			c.judge(Endings, !late || c.exempt(Endings, cloned || c.lost(claim.life())), "%s ended at %s, and a later pod of it ran", claim, clock(claim.Ended))
		}
	}
}
