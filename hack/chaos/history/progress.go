package history

import (
	"time"

	"dblock.dev/dblock/api/v1alpha1"
)

// checkOnce requires that a claim with a run-once key runs unless the key has
// succeeded, and not after.
func (c *checker) checkOnce() {
	type success struct {
		claim *Claim
		at    time.Time
	}
	first, doubtful := map[string]success{}, map[string]bool{}
	for _, claim := range c.Claims {
		doubtful[claim.Once] = doubtful[claim.Once] || claim.Doubtful
		for _, run := range claim.Runs {
			if known, ok := first[claim.Once]; run.Succeeded && (!ok || run.To.Before(known.at)) {
				first[claim.Once] = success{claim, run.To}
			}
		}
	}
	for _, claim := range c.Claims {
		done := first[claim.Once]
		switch {
		case claim.Once == "" || claim == done.claim:
		case c.exempt(RunOnce, doubtful[claim.Once]) || c.excused(RunOnce, done.claim):
		case len(claim.Runs) > 0 && done.claim != nil:
			last := claim.Runs[len(claim.Runs)-1].From
			c.judge(RunOnce, last.Before(done.at), "%s ran key %s at %s, after %s had succeeded at %s", claim, claim.Once, clock(last), done.claim, clock(done.at))
		// The rules of work done and of newest wins judge these.
		case claim.Skips && !claim.told(v1alpha1.ReasonAlreadyDone), claim.displaced():
		case claim.told(v1alpha1.ReasonAlreadyDone), len(claim.Runs) == 0 && !claim.Finished.IsZero() && claim.Withdrawn.IsZero() && claim.Overridden.IsZero() && !c.toldToStop(claim):
			c.judge(RunOnce, orNever(done.at).Before(orNever(claim.Finished)), "%s was skipped, but key %s had not succeeded", claim, claim.Once)
		}
	}
}

// checkProgress requires every claim to finish, by running unless it had a
// reason not to, and to leave nothing behind.
func (c *checker) checkProgress() {
	for _, claim := range c.Claims {
		if claim.Finished.IsZero() {
			c.judge(Progress, false, "%s, created at %s, never finished (%d runs)", claim, clock(claim.Created), len(claim.Runs))
			continue
		}
		excused := claim.MayGiveUp || claim.Once != "" || !claim.Withdrawn.IsZero() || c.toldToStop(claim)
		c.judge(Progress, excused || len(claim.Runs) > 0 || c.excused(Progress, claim), "%s finished without running", claim)
	}
	c.judge(Progress, len(c.Leftovers) == 0, "left behind: %v", c.Leftovers)
}
