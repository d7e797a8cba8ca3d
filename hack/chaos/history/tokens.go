package history

import (
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
)

// checkTokens requires every run to have a token that is its claim's alone.
func (c *checker) checkTokens() {
	owners := map[int64]*Claim{}
	for _, claim := range c.Claims {
		for _, run := range claim.Runs {
			if owners[run.Token] == nil {
				owners[run.Token] = claim
			}
			// A clone's copy of a pod that is past its gate can start with the dead token, until it is stopped.
			copied := owners[run.Token] != claim && owners[run.Token].Name == claim.Name && claim.told(v1alpha1.ReasonNotGranted)
			if c.exempt(TokenOrder, copied) {
				continue
			}
			c.judge(TokenOrder, run.Token > 0 && owners[run.Token] == claim,
				"%s ran with token %d, which is none or is that of %s", claim, run.Token, owners[run.Token])
		}
	}
}

// checkFences requires a transaction that passed the fence to end before the
// next holder starts, and the fence to let a running holder pass.
func (c *checker) checkFences() {
	for _, claim := range c.Claims {
		for _, write := range claim.Writes {
			if write.Refused {
				running := slices.ContainsFunc(claim.Runs, func(run Run) bool { return run.Token == write.Token && write.At.Before(run.span().To) })
				c.judge(Fencing, !running || c.excused(Fencing, claim), "%s was refused at %s, while it ran", claim, clock(write.At))
				continue
			}
			next := c.successor(claim, write.Token)
			c.judge(Fencing, write.At.Before(next.From) || c.exempt(Fencing, c.lost(claim.life())),
				"%s had a fenced transaction with token %d open at %s, after the start of %s", claim, write.Token, clock(write.At), next)
		}
	}
}

// successor returns the first turn that had to wait for a token's hold to end.
func (c *checker) successor(claim *Claim, token int64) turn {
	first := turn{Span: Span{never, never}}
	for _, want := range claim.wants() {
		turns := c.turns[want.Name]
		i := slices.IndexFunc(turns, func(t turn) bool { return t.token > token && t.excludes(claim, want) })
		if i >= 0 && turns[i].From.Before(first.From) {
			first = turns[i]
		}
	}
	return first
}

// checkElection requires growing tokens, never two leaders, and one in the end. Clusters are
// watched with different delays, so of two pods' terms it orders only those
// where one was seen before the other's pod existed.
func (c *checker) checkElection() {
	if c.Election == nil {
		return
	}
	for _, term := range c.Election.Terms {
		var highest Term
		for _, earlier := range c.Election.Terms {
			if earlier.Pod != term.Pod && earlier.Seen.Before(term.Seen) && term.Seen.Before(earlier.Until) {
				// A leader's hold is not put back, so after a loss the next may come before it has heard.
				cloned := slices.ContainsFunc(c.Cloned, func(s Span) bool { return s.has(term.Seen) })
				c.judge(Leadership, c.exempt(Leadership, cloned || c.lost(Span{term.Seen, term.Seen})), "%s and %s both led at %s", earlier.Pod, term.Pod, clock(term.Seen))
			}
			before := earlier.Seen.Before(term.Created) || earlier.Pod == term.Pod && earlier.Seen.Before(term.Seen)
			if before && earlier.Token > highest.Token {
				highest = earlier
			}
		}
		c.judge(Leadership, term.Token > highest.Token || c.exempt(Leadership, c.lost(Span{term.Seen, term.Seen})),
			"%s led with token %d, after %s with %d", term.Pod, term.Token, highest.Pod, highest.Token)
	}
	c.judge(Leadership, c.Election.FinalLeaders == 1, "there were %d leaders in the end", c.Election.FinalLeaders)
}
