package history

import (
	"cmp"
	"slices"
	"time"
)

func (c *checker) patience() time.Duration { return cmp.Or(c.Patience, 2*time.Minute) }

// checkFreeLocks requires that no claim waits for long with nothing to wait for.
func (c *checker) checkFreeLocks() {
	patience := c.patience()
	for _, claim := range c.Claims {
		if !claim.Due.IsZero() && !claim.Interrupted && !c.excused(FreeLock, claim) {
			c.judge(FreeLock, claim.started().Before(claim.Due), "%s was due by %s, and started at %s", claim, clock(claim.Due), clock(claim.started()))
		}
		// One that waits for ever is for checkProgress.
		end := slices.MinFunc([]time.Time{claim.started(), orNever(claim.Withdrawn), orNever(claim.Finished)}, time.Time.Compare)
		if end.Equal(never) {
			continue
		}
		longest := Span{claim.Created, end}
		if end.Sub(claim.Created) > patience {
			longest = longestOutside(longest, c.excusesFor(claim))
		}
		c.judge(FreeLock, longest.To.Sub(longest.From) <= patience, "%s waited on a free lock, from %s", claim, longest)
	}
}

// excusesFor returns the times in which something may have kept a claim waiting.
func (c *checker) excusesFor(claim *Claim) []Span {
	excuses := slices.Clone(claim.Unready)
	for _, fault := range c.Faults {
		excuses = append(excuses, fault.Span)
	}
	linked := c.linkedTo(claim)
	for _, mutex := range linked {
		for _, t := range c.turns[mutex] {
			excuses = append(excuses, t.Span)
		}
		for _, other := range c.claimsOn[mutex] {
			excuses = append(excuses, other.Idle...)
		}
	}
	for _, hold := range c.SQLHolds {
		if slices.Contains(linked, hold.Mutex) {
			excuses = append(excuses, hold.Span)
		}
	}
	return excuses
}

// linkedTo returns the mutexes that can keep a claim waiting. It may wait behind a waiter that waits for another mutex, and so on.
func (c *checker) linkedTo(claim *Claim) (linked []string) {
	var unvisited []string
	link := func(claim *Claim) {
		for _, want := range claim.wants() {
			if !slices.Contains(linked, want.Name) {
				linked, unvisited = append(linked, want.Name), append(unvisited, want.Name)
			}
		}
	}
	link(claim)
	for ; len(unvisited) > 0; unvisited = unvisited[1:] {
		for _, other := range c.claimsOn[unvisited[0]] {
			link(other)
		}
	}
	return linked
}

// longestOutside returns the longest stretch of whole that none of parts touches.
func longestOutside(whole Span, parts []Span) (longest Span) {
	slices.SortFunc(parts, func(a, b Span) int { return a.From.Compare(b.From) })
	from := whole.From
	for _, part := range append(parts, Span{whole.To, whole.To}) {
		if to := slices.MinFunc([]time.Time{part.From, whole.To}, time.Time.Compare); to.Sub(from) > longest.To.Sub(longest.From) {
			longest = Span{from, to}
		}
		from = latest(from, part.To)
	}
	return longest
}
