package history

import (
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
)

// checkFairness looks, for each claim that ran, at the waiters that were known
// to be ahead of it. It must not have started before one that it conflicts with.
func (c *checker) checkFairness() {
	type waiter struct {
		claim *Claim
		want  Mutex
	}
	waiters := map[string][]waiter{}
	for _, claim := range c.Claims {
		// Nobody can tell when a claim that gave up left the queue.
		if claim.Queued.IsZero() || len(claim.Runs) == 0 && (claim.MayGiveUp || claim.Once != "" || c.toldToStop(claim)) {
			continue
		}
		for _, want := range claim.wants() {
			waiters[want.Name] = append(waiters[want.Name], waiter{claim, want})
		}
	}

	for _, claim := range c.Claims {
		if len(claim.Runs) == 0 {
			continue
		}
		grant := Span{c.grantedAfter(claim, claim.started()), claim.started()}
		seen := map[*Claim]bool{}
		for _, want := range claim.wants() {
			lastSlot := c.tookLastSlot(claim, want)
			for _, w := range waiters[want.Name] {
				// A waiter with other mutexes may be blocked on those, and then reserves no slot.
				rival := conflict(want, w.want) || lastSlot && len(w.claim.wants()) == 1
				if rival && !seen[w.claim] && ahead(w.claim, claim, grant.From) {
					seen[w.claim] = true
					c.judgePair(w.claim, claim, grant)
				}
			}
		}
	}
}

// ahead reports whether first is known to have been before second in the queue,
// with both in it, by the time that second could be granted.
func ahead(first, second *Claim, grantedAfter time.Time) bool {
	switch {
	case first.started().Before(second.Created) || orNever(first.Withdrawn).Before(second.started()):
		return false
	case first.Priority > second.Priority:
		return first.Queued.Before(grantedAfter)
	default:
		return first.Priority == second.Priority && first.Queued.Before(second.Created)
	}
}

func (c *checker) judgePair(first, second *Claim, grant Span) {
	lacksMySQL := first.MySQL && c.lacksMySQL(first.Cluster, grant)
	// A controller that grants is present, so its own waiters always count.
	absent := first.Cluster != second.Cluster && (lacksMySQL || !c.connected(first.Cluster, grant))
	// A waiter that can't run is rightly passed, but not by one that the same thing held up.
	unready := slices.ContainsFunc(first.Unready, func(s Span) bool {
		return (s.overlaps(grant) || c.endedUnseen(first.Cluster, s, grant.To)) && !slices.Contains(second.Unready, s)
	})
	// Under onSessionLoss: Stop, a gap spoils a turn that has yet to start, and the next waiter has one first.
	// It queues again a little later, and later still if its calls fail.
	const comeback = 4 * time.Second
	spoilt := slices.Contains(c.mayStop(first), v1alpha1.ReasonSessionLost) && !c.connected(first.Cluster, Span{grant.From.Add(-comeback), grant.To})
	// A newcomer takes the place of a waiter that it supersedes.
	heir := second.Newest && slices.ContainsFunc(c.claimsOn[second.Mutexes[0].Name], func(other *Claim) bool {
		return other != second && other != first && other.Lock == second.Lock && other.life().has(first.Queued) && other.started().After(first.Queued)
	})
	// A lock's waiters enter a new ledger by their creation times, which Kubernetes keeps in whole seconds.
	inOrder := first.Cluster == second.Cluster && first.Lock == second.Lock && first.Priority == second.Priority && first.Created.Unix() != second.Created.Unix()
	moved := (first.Moved || second.Moved) && !inOrder
	if c.exempt(Fairness, absent || unready || spoilt || heir || moved) || c.excused(Fairness, first, second) {
		return
	}
	c.judge(Fairness, first.started().Before(second.started()),
		"%s (priority %d, created %s, started %s) passed %s (priority %d, queued by %s, started %s)",
		second, second.Priority, clock(second.Created), clock(second.started()),
		first, first.Priority, clock(first.Queued), clock(first.started()))
}

// lacksMySQL reports whether an outage of MySQL may have had a cluster's waiters out of the queue.
// They are back once its controller has reconnected and told the ledger. Other faults can delay that.
func (c *checker) lacksMySQL(cluster string, during Span) bool {
	faults := slices.SortedFunc(slices.Values(c.Faults), func(a, b Fault) int { return a.From.Compare(b.From) })
	return slices.ContainsFunc(faults, func(outage Fault) bool {
		if outage.Effect != StopsMySQL {
			return false
		}
		back := outage.To.Add(c.Blur)
		for _, fault := range faults {
			if fault.reachesLedger(cluster) && fault.From.Before(back) {
				back = latest(back, fault.To.Add(c.Blur))
			}
		}
		return during.overlaps(Span{outage.From, back})
	})
}

// endedUnseen reports whether something had ended by a time, and the cluster's controller had had no session since in which to see that.
func (c *checker) endedUnseen(cluster string, s Span, by time.Time) bool {
	const look = 2 * time.Second
	return s.To.Before(by) && !slices.ContainsFunc(c.Sessions[cluster], func(session Span) bool {
		from := latest(session.From, s.To.Add(-look))
		return from.Add(look).Before(by) && session.covers(Span{from, from.Add(look)})
	})
}

// tookLastSlot reports whether a claim's grant filled a semaphore: as it started,
// every other slot had a holder that was granted before it.
func (c *checker) tookLastSlot(claim *Claim, want Mutex) bool {
	turns := c.turns[want.Name]
	i := slices.IndexFunc(turns, func(t turn) bool { return t.claim == claim })
	holders := holdersWith(turns[i], turns[:i])
	return want.Shared && len(holders) == capacity(holders) &&
		!slices.ContainsFunc(holders, func(t turn) bool { return t.token > turns[i].token })
}
