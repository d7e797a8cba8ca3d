package history

import (
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
)

func (c *Claim) complete(second int) *Claim { c.Complete, c.MayGiveUp = at(second), true; return c }
func (c *Claim) skipping() *Claim           { c.Skips = true; return c }

// halted has a claim deleted or ended from a second on.
func (c *Claim) halted(second int) *Claim {
	c.Halted = append(c.Halted, Span{From: at(second)})
	return c
}

func TestWorkDone(t *testing.T) {
	// It asks between seconds 10 and 12.
	skipped := func(wants ...Mutex) *Claim { return idle(wants...).created(10).complete(12).skipping() }
	holder := func(wants ...Mutex) *Claim { return ran(1, 1, 20, wants...).halted(20) }
	faulty := of(skipped(exclusive))
	faulty.Faults = []Fault{{Span: span(0, 30)}}
	cases{
		bad: map[string]*History{
			"on a free lock":               of(skipped(exclusive), holder(another)),
			"in a fault":                   faulty,
			"beside a reader":              of(skipped(shared), holder(shared)),
			"behind a waiter":              of(skipped(exclusive), holder(another), ran(at(21).UnixMicro(), 21, 22, exclusive, another)),
			"behind one that skips too":    of(skipped(exclusive), skipped(exclusive)),
			"behind a deleted holder":      of(skipped(exclusive), holder(exclusive).halted(9)),
			"behind one that has ended":    of(skipped(exclusive), ran(1, 1, 5, exclusive).halted(5)),
			"behind its own original":      of(skipped(exclusive).once("k"), holder(exclusive).once("k")),
			"under another policy":         of(idle(exclusive).complete(12), holder(exclusive)),
			"after a part of its work":     of(skipped(exclusive).created(0).again(1, 1, 2), ran(2, 3, 20, exclusive)),
			"before its duplicate is done": of(skipped(shared).once("k"), ran(1, 15, 20, shared).once("k").succeeded()),
		},
		good: map[string]*History{
			"by itself":                    of(ran(1, 1, 2, exclusive).succeeded().complete(3)),
			"by its original":              of(idle(exclusive).once("k").complete(3), ran(1, 1, 2, exclusive).once("k").succeeded()),
			"behind a holder":              of(skipped(exclusive), holder(exclusive)),
			"behind one that was deleted":  of(skipped(exclusive), holder(exclusive).halted(11)),
			"behind one that starts later": of(skipped(exclusive), ran(at(9).UnixMicro(), 15, 20, exclusive)),
			"behind a SQL client":          of(skipped(exclusive)).sqlHold(9, 11),
		},
	}.check(t, WorkDone)
}

func TestASkipBehindAWithdrawnClaimIsExempt(t *testing.T) {
	withdrawn := idle(exclusive).halted(11).with(func(c *Claim) { c.Withdrawn = at(11) })
	if v := Check(of(idle(exclusive).created(10).complete(12).skipping(), withdrawn)); v.Judged[WorkDone] != 0 || v.Exempt[WorkDone] != 1 {
		t.Errorf("got %d judged and %d exempt, want 0 and 1", v.Judged[WorkDone], v.Exempt[WorkDone])
	}
}

func TestBusyLock(t *testing.T) {
	failed := func() *Claim {
		return idle(exclusive).created(10).tell(v1alpha1.ReasonLockBusy).with(func(c *Claim) { c.MayGiveUp, c.Finished = true, at(12) })
	}
	deleted := func() *Claim { return ran(1, 1, 20, exclusive).in("west").halted(9) }
	cases{
		bad: map[string]*History{
			"on a free lock":          of(failed(), ran(1, 1, 20, another)),
			"behind a deleted holder": of(failed(), deleted()).session("west", span(0, 30)),
		},
		good: map[string]*History{
			"behind a holder":                 of(failed(), ran(1, 1, 20, exclusive)),
			"behind a waiter that's kept out": of(failed(), ran(1, 1, 20, another), ran(2, 21, 22, exclusive, another)),
			"its holder can't be asked":       of(failed(), deleted()).session("west", span(0, 2)),
		},
	}.check(t, BusyLock)
}

func TestTakeovers(t *testing.T) {
	// The holder's controller is absent from second 5 to 30.
	taken := func(others ...*Claim) *History {
		holder := ran(2, 4, 40, exclusive).tell(v1alpha1.ReasonTakenOver).with(func(c *Claim) { c.Overridden = at(5) })
		return of(append(others, holder)...).session("east", span(0, 5), span(30, 999))
	}
	cases{
		bad: map[string]*History{
			"by nobody":              taken(),
			"for another mutex":      taken(ran(3, 20, 21, another).in("west")),
			"for its own cluster":    taken(ran(3, 41, 42, exclusive)),
			"for one that had run":   taken(ran(1, 1, 2, exclusive).in("west")),
			"for one that came late": taken(ran(3, 41, 42, exclusive).in("west").created(35)),
		},
		good: map[string]*History{"for a waiter": taken(ran(3, 20, 21, exclusive).in("west"))},
	}.check(t, Stops)
}
