package history

import (
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
)

// born is when Kubernetes says that a claim was created.
func (c *Claim) born() time.Time { return c.Created.Truncate(time.Second) }

func (c *Claim) displaced() bool { return c.told(v1alpha1.ReasonSuperseded, v1alpha1.ReasonReplaced) }

// mayBeDuplicate reports whether another claim with the same once key was there in a claim's life. It then displaces nobody.
func (c *checker) mayBeDuplicate(claim *Claim) bool {
	return slices.ContainsFunc(c.claimsOn["once "+claim.Once], func(other *Claim) bool { return other != claim && other.life().overlaps(claim.life()) })
}

// checkNewest requires that only a newer claim of its own lock displaces one, and that none runs once such a claim has come.
func (c *checker) checkNewest() {
	for _, claim := range c.Claims {
		if !claim.Newest && !claim.displaced() || c.excused(Newest, claim) {
			continue
		}
		kin := slices.DeleteFunc(slices.Clone(c.claimsOn[claim.Mutexes[0].Name]), func(other *Claim) bool {
			return other == claim || claim.Once != "" && other.Once == claim.Once || !other.Newest || other.Lock != claim.Lock || other.Priority < claim.Priority || other.born().Before(claim.born())
		})
		switch {
		case claim.displaced():
			newer := slices.ContainsFunc(kin, func(other *Claim) bool {
				// Work that another has done is no newer than that other. Of those that were created in one second, one must be left, or have run.
				repeats := len(other.Runs) == 0 && other.told(v1alpha1.ReasonAlreadyDone)
				return !repeats && other.Created.Before(orNever(claim.Finished)) && (other.Created.After(claim.Created) || !other.displaced() || len(other.Runs) > 0)
			})
			c.judge(Newest, newer, "%s was displaced, and no work was newer", claim)
		case len(claim.Runs) == 0:
			c.judge(Newest, claim.Interrupted || !claim.Withdrawn.IsZero() || claim.told(v1alpha1.ReasonLeaseExpired, v1alpha1.ReasonAlreadyDone), "%s never ran, and was told only %v", claim, claim.Told)
		}
		if len(claim.Runs) == 0 {
			continue
		}
		granted := c.grantedAfter(claim, claim.started())
		for _, newer := range kin {
			met := orNever(claim.Queued).Before(orNever(newer.Queued)) && orNever(newer.Queued).Before(granted)
			if newer.born().After(claim.born()) && newer.Created.Before(claim.started()) && !c.excused(Newest, newer) && !c.exempt(Newest, c.mayBeDuplicate(newer)) {
				c.judge(Newest, !met && newer.started().After(claim.started()), "%s ran at %s, after the newer %s had come", claim, clock(claim.started()), newer)
			}
		}
	}
}
