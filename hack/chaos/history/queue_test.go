package history

import (
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
)

func (c *Claim) pushed(second int) *Claim {
	c.Newest, c.MayGiveUp = true, true
	return c.created(second)
}

func TestNewest(t *testing.T) {
	dropped := func(second int) *Claim { return idle(exclusive).pushed(second).tell(v1alpha1.ReasonSuperseded) }
	holder := func() *Claim { return ran(1, 1, 5, exclusive) }
	cases{
		bad: map[string]*History{
			"the newest is dropped":     of(ran(1, 3, 4, exclusive).pushed(1), dropped(2)),
			"each drops the other":      of(dropped(1), dropped(1)),
			"by a lower priority":       of(dropped(1).priority(1), ran(1, 3, 4, exclusive).pushed(2)),
			"by another lock":           of(dropped(1), ran(1, 3, 4, exclusive).pushed(2).with(func(c *Claim) { c.Lock = "other" })),
			"an older one runs later":   of(ran(1, 3, 4, exclusive).pushed(2), ran(2, 5, 6, exclusive).pushed(1)),
			"an older waiter is spared": of(holder(), ran(2, 6, 7, exclusive).pushed(1).queued(2), ran(3, 8, 9, exclusive).pushed(3).queued(4)),
			"by a duplicate":            of(holder().pushed(0).once("k").succeeded(), dropped(2), idle(exclusive).pushed(3).once("k").tell(v1alpha1.ReasonAlreadyDone)),
			"by its own duplicate":      of(dropped(1).once("k"), ran(1, 3, 4, exclusive).pushed(2).once("k")),
			"dropped in silence":        of(idle(exclusive).pushed(1)),
		},
		good: map[string]*History{
			"the last of three":        of(dropped(1), dropped(2), ran(1, 3, 4, exclusive).pushed(2)),
			"the holder is waited for": of(ran(1, 1, 5, exclusive).pushed(0), ran(2, 6, 7, exclusive).pushed(2).queued(3)),
			"in an older one's place":  of(holder(), dropped(1), ran(3, 8, 9, exclusive).created(1).queued(2), ran(2, 6, 7, exclusive).pushed(3)),
		},
	}.check(t, Newest)
}

func TestPauses(t *testing.T) {
	paused := func(claims ...*Claim) *History {
		return &History{Claims: claims, Pauses: map[string][]Span{"": {span(0, 100)}}}
	}
	skipped := idle(exclusive).tell(v1alpha1.ReasonSkipped).with(func(c *Claim) { c.MayGiveUp = true })
	before := func() *Claim { return ran(at(-1).UnixMicro(), 1, 5, exclusive) }
	cases{
		bad:  map[string]*History{"granted": paused(ran(at(3).UnixMicro(), 3, 4, exclusive)), "skipped": paused(before(), skipped)},
		good: map[string]*History{"granted before": paused(before())},
	}.check(t, Pauses)
}

func TestSlots(t *testing.T) {
	in := func(c *Claim, slots ...int) *Claim {
		for i := range slots {
			c.Runs[i].Slot = &slots[i]
		}
		return c
	}
	cases{
		bad: map[string]*History{
			"shared":         of(in(ran(1, 1, 5, twoSlots), 0), in(ran(2, 2, 6, twoSlots), 0)),
			"past the limit": of(in(ran(1, 1, 5, twoSlots), 2)),
			"changed":        of(in(ran(1, 1, 2, twoSlots).again(1, 3, 4), 0, 1)),
			"missing":        of(in(ran(1, 1, 5, twoSlots), 0), ran(2, 2, 6, twoSlots)),
		},
		good: map[string]*History{"reused": of(in(ran(1, 1, 9, twoSlots), 0), in(ran(2, 2, 3, twoSlots), 1), in(ran(3, 4, 5, twoSlots), 1))},
	}.check(t, Slots)
}

func TestRecords(t *testing.T) {
	recorded := func(c *Claim, records ...Record) *History {
		c.Records = &records
		return of(c).session("east", span(0, 999))
	}
	worked := func() *Claim { return ran(1, 1, 2, exclusive).succeeded() }
	goneAtOnce := func(c *Claim) { c.GoneAtOnce = true }
	cases{
		bad: map[string]*History{
			"missing":          recorded(ran(1, 1, 2, exclusive)),
			"twice":            recorded(worked(), Record{1, "Succeeded"}, Record{1, "Succeeded"}),
			"a false success":  recorded(ran(1, 1, 2, exclusive), Record{1, "Succeeded"}),
			"a hidden success": recorded(worked(), Record{1, "Released"}),
			"lost under once":  recorded(worked().with(goneAtOnce).once("k"), Record{1, "Released"}),
		},
		good: map[string]*History{
			"a success":               recorded(worked(), Record{1, "Succeeded"}),
			"a Job that went at once": recorded(worked().with(goneAtOnce), Record{1, "Released"}),
		},
	}.check(t, Records)
}
