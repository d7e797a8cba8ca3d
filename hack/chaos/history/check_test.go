package history

import (
	"maps"
	"slices"
	"testing"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
)

func at(second int) time.Time { return time.Date(2000, 1, 1, 0, 0, second, 0, time.UTC) }

func span(from, to int) Span { return Span{at(from), at(to)} }

var (
	exclusive = Mutex{Name: "m"}
	shared    = Mutex{Name: "m", Shared: true}
	twoSlots  = Mutex{Name: "m", Shared: true, Limit: 2}
	fiveSlots = Mutex{Name: "m", Shared: true, Limit: 5}
	another   = Mutex{Name: "n"}
)

// idle is a claim in east that was made at second 0, never ran, and is finished.
func idle(wants ...Mutex) *Claim {
	return &Claim{Name: "c", Cluster: "east", Mutexes: wants, Parallelism: 1, Created: at(0), Finished: at(99)}
}

func ran(token int64, from, to int, wants ...Mutex) *Claim {
	return idle(wants...).again(token, from, to)
}

func (c *Claim) again(token int64, from, to int) *Claim {
	c.Runs = append(c.Runs, Run{Span: span(from, to), Token: token})
	return c
}

func (c *Claim) with(edit func(*Claim)) *Claim { edit(c); return c }

func (c *Claim) created(second int) *Claim    { c.Created = at(second); return c }
func (c *Claim) queued(second int) *Claim     { c.Queued = at(second); return c }
func (c *Claim) priority(value int) *Claim    { c.Priority = value; return c }
func (c *Claim) in(cluster string) *Claim     { c.Cluster = cluster; return c }
func (c *Claim) once(key string) *Claim       { c.Once = key; return c }
func (c *Claim) succeeded() *Claim            { c.Runs[0].Succeeded = true; return c }
func (c *Claim) wrote(writes ...Write) *Claim { c.Writes = writes; return c }

func (c *Claim) tell(reasons ...string) *Claim { c.Told = reasons; return c }

func of(claims ...*Claim) *History { return &History{Claims: claims} }

func (h *History) session(cluster string, spans ...Span) *History {
	h.Sessions = map[string][]Span{cluster: spans}
	return h
}

func (h *History) sqlHold(from, to int) *History {
	h.SQLHolds = append(h.SQLHolds, SQLHold{Span: span(from, to), Mutex: "m"})
	return h
}

func election(leaders int, terms ...Term) *History {
	return &History{Election: &Election{Terms: terms, FinalLeaders: leaders}}
}

// cases are histories that break one rule and no other, and near misses that
// break none.
type cases struct{ bad, good map[string]*History }

func (c cases) check(t *testing.T, rule Rule) {
	t.Helper()
	for name, h := range c.bad {
		found := Check(h).Violations
		if !slices.Equal(slices.Collect(maps.Keys(found)), []Rule{rule}) {
			t.Errorf("%s: want a violation of %s alone, got %v", name, rule, found)
		}
	}
	for name, h := range c.good {
		if found := Check(h).Violations; len(found) > 0 {
			t.Errorf("%s: want no violation, got %v", name, found)
		}
	}
}

func TestExclusion(t *testing.T) {
	parallel := func(c *Claim) { c.Parallelism = 2 }
	cases{
		bad: map[string]*History{
			"overlap":                  of(ran(1, 1, 5, exclusive), ran(2, 4, 6, exclusive).in("west")),
			"overlap past a third":     of(ran(1, 1, 9, shared), ran(2, 2, 3, shared), ran(3, 4, 5, exclusive)),
			"one mutex of two":         of(ran(1, 1, 5, another, exclusive), ran(2, 4, 6, exclusive)),
			"reader beside a writer":   of(ran(1, 1, 5, exclusive), ran(2, 2, 3, shared)),
			"over the limit":           of(ran(1, 1, 9, twoSlots), ran(2, 2, 9, twoSlots), ran(3, 3, 9, twoSlots)),
			"over another's limit":     of(ran(1, 1, 9, twoSlots), ran(2, 2, 9, fiveSlots), ran(3, 3, 9, shared)),
			"between a Job's retries":  of(ran(1, 1, 2, exclusive).again(1, 7, 8), ran(2, 4, 5, exclusive)),
			"replacement too soon":     of(ran(1, 1, 5, exclusive).again(1, 4, 8)),
			"duplicates side by side":  of(ran(1, 1, 5, shared).once("k"), ran(2, 2, 6, shared).once("k")),
			"beside one that lives on": of(ran(1, 1, 2, exclusive).with(func(c *Claim) { c.Runs[0].To = time.Time{} }), ran(2, 7, 8, exclusive)),
		},
		good: map[string]*History{
			"in turn":              of(ran(1, 1, 4, exclusive), ran(2, 4, 6, exclusive)),
			"different mutexes":    of(ran(1, 1, 5, exclusive), ran(2, 2, 6, another)),
			"readers":              of(ran(2, 1, 9, shared), ran(1, 2, 9, shared), ran(3, 3, 9, shared)),
			"a slot is reused":     of(ran(1, 1, 9, twoSlots), ran(2, 2, 3, twoSlots), ran(3, 4, 9, twoSlots)),
			"a Job takes one slot": of(ran(1, 1, 9, twoSlots).again(3, 2, 9).with(parallel), ran(2, 3, 9, twoSlots)),
			"a Job queued again":   of(ran(1, 1, 2, exclusive).again(3, 7, 8), ran(2, 4, 5, exclusive)),
		},
	}.check(t, Exclusion)
}

func TestSQLClients(t *testing.T) {
	holder := func() *History { return of(ran(1, 10, 20, exclusive).created(5)) }
	warned := func() *History { return of(ran(1, 10, 20, exclusive).created(5).tell(v1alpha1.ReasonSessionLost)) }
	cases{
		bad: map[string]*History{
			"within one session":             holder().sqlHold(12, 13).session("east", span(0, 30)),
			"after the gap":                  warned().sqlHold(16, 17).session("east", span(0, 11), span(13, 30)),
			"in a gap that was not reported": holder().sqlHold(12, 14).session("east", span(0, 11), span(13, 30)),
			"in a planned restart":           restarted(warned().sqlHold(12, 14), Fault{Span: span(11, 13), Cluster: "west"}),
		},
		good: map[string]*History{
			"before and after":     holder().sqlHold(8, 9).sqlHold(21, 22).session("east", span(0, 30)),
			"a gap in the hold":    warned().sqlHold(12, 14).session("east", span(0, 11), span(13, 30)),
			"a gap after a grant":  warned().sqlHold(8, 13).session("east", span(0, 7), span(9, 30)),
			"a crash in a restart": restarted(warned().sqlHold(12, 14), Fault{Span: span(11, 12)}),
		},
	}.check(t, SQLClients)
}

func TestMySQLClients(t *testing.T) {
	// The client has the named lock beside the holder, at second 12.
	beside := func(effect Effect, fault Span, told ...string) *History {
		h := of(ran(1, 10, 20, exclusive).created(5).tell(told...)).sqlHold(12, 13).session("east", span(0, 30))
		h.Claims[0].MySQL, h.SQLHolds[0].MySQL, h.Faults = true, true, []Fault{{Span: fault, Effect: effect}}
		return h
	}
	cases{
		bad: map[string]*History{
			"long after a fault of MySQL's":  beside(DropsNamed, span(1, 2), v1alpha1.ReasonSessionLost),
			"under another fault":            beside(KeepsLocks, span(11, 13), v1alpha1.ReasonSessionLost),
			"in a gap that was not reported": beside(DropsNamed, span(11, 13)),
		},
		good: map[string]*History{
			"in a gap that was reported": beside(DropsNamed, span(11, 13), v1alpha1.ReasonSessionLost),
			"in a planned restart":       restarted(beside(KeepsLocks, span(1, 2), v1alpha1.ReasonSessionLost)),
		},
	}.check(t, SQLClients)
}

// restarted has east change its session by a planned restart, among other faults.
func restarted(h *History, others ...Fault) *History {
	h.Faults = append([]Fault{{Span: span(10, 14), Effect: Restarts, Cluster: "east"}}, others...)
	return h.session("east", span(0, 11), span(13, 30))
}

func TestRestarts(t *testing.T) {
	holder := func(told ...string) *History {
		return of(ran(1, 10, 20, exclusive).created(5).tell(told...).with(func(c *Claim) { c.Finished = at(21) }))
	}
	cases{
		bad: map[string]*History{"a gap": restarted(holder(v1alpha1.ReasonSessionLost), Fault{Span: span(11, 12), Effect: KeepsLocks})},
		good: map[string]*History{
			"no gap":                    restarted(holder()),
			"a gap, in a crash as well": restarted(holder(v1alpha1.ReasonSessionLost), Fault{Span: span(11, 12), Cluster: "east"}),
		},
	}.check(t, SQLClients)
}

func TestTokenOrder(t *testing.T) {
	cases{
		bad: map[string]*History{
			"shrinks":                   of(ran(2, 1, 2, exclusive), ran(1, 3, 4, exclusive)),
			"below an earlier reader's": of(ran(3, 1, 2, shared), ran(1, 2, 3, shared), ran(2, 4, 5, exclusive)),
			"used twice":                of(ran(1, 1, 2, exclusive), ran(1, 3, 4, another)),
			"missing":                   of(ran(0, 1, 2, exclusive)),
		},
		good: map[string]*History{"unrelated mutexes": of(ran(2, 1, 2, exclusive), ran(1, 3, 4, another))},
	}.check(t, TokenOrder)
}

func TestFencing(t *testing.T) {
	writer := func(write Write) *History {
		return of(ran(1, 1, 3, exclusive).wrote(write), ran(2, 6, 7, exclusive), ran(3, 4, 9, another))
	}
	cases{
		bad: map[string]*History{
			"open under the next holder": writer(Write{Token: 1, At: at(8)}),
			"refused while it runs":      writer(Write{Token: 1, At: at(2), Refused: true}),
		},
		good: map[string]*History{
			"outlives its holder": writer(Write{Token: 1, At: at(5)}),
			"refused afterwards":  writer(Write{Token: 1, At: at(8), Refused: true}),
		},
	}.check(t, Fencing)
}

func TestFairness(t *testing.T) {
	// The waiter is queued by second 1 and starts at 20. The other starts at 10.
	waiter := func(wants ...Mutex) *Claim { return ran(9, 20, 21, wants...).queued(1) }
	other := func(wants ...Mutex) *Claim { return ran(5, 10, 11, wants...).created(2) }
	holder := func(wants ...Mutex) *Claim { return ran(1, 0, 8, wants...) }
	gone := func(edit func(*Claim)) *Claim { return idle(exclusive).queued(1).with(edit) }
	mended := func() *Claim { return waiter(exclusive).with(func(c *Claim) { c.Unready = []Span{span(1, 4)} }) }
	cases{
		bad: map[string]*History{
			"passed long after it was mended": of(holder(exclusive), mended(), other(exclusive)).session("east", span(0, 3), span(6, 30)),
			"passed":                          of(waiter(exclusive), other(exclusive)),
			"a reader passes a writer":        of(waiter(exclusive), other(shared)),
			"passed on one mutex of two":      of(waiter(exclusive, another), other(another)),
			"passed from elsewhere":           of(waiter(exclusive), other(exclusive).in("west")).session("east", span(0, 30)),
			"absent before it mattered":       of(holder(exclusive), waiter(exclusive), other(exclusive).in("west")).session("east", span(0, 3), span(6, 30)),
			"a later, higher priority":        of(holder(exclusive), waiter(exclusive).queued(5).priority(1), other(exclusive)),
			"the last slot":                   of(ran(1, 0, 15, twoSlots), waiter(twoSlots), other(twoSlots)),
			"withdrawn only afterwards":       of(gone(func(c *Claim) { c.Withdrawn = at(15) }), other(exclusive)),
		},
		good: map[string]*History{
			"not known to be first":      of(waiter(exclusive).queued(3), other(exclusive)),
			"passed by priority":         of(waiter(exclusive), other(exclusive).priority(1)),
			"a priority that came late":  of(holder(exclusive), waiter(exclusive).queued(9).priority(1), other(exclusive)),
			"its controller was absent":  of(waiter(exclusive), other(exclusive).in("west")).session("east", span(0, 5), span(6, 30)),
			"mended in that absence":     of(holder(exclusive), mended(), other(exclusive)).session("east", span(0, 3), span(9, 30)),
			"readers start in any order": of(waiter(shared), other(shared)),
			"there was a slot for each":  of(waiter(twoSlots), other(twoSlots)),
			"blocked on another mutex":   of(ran(1, 0, 15, twoSlots, another), waiter(twoSlots, another), other(twoSlots)),
			"withdrawn":                  of(gone(func(c *Claim) { c.Withdrawn = at(9) }), other(exclusive)),
			"gave up":                    of(gone(func(c *Claim) { c.MayGiveUp = true }), other(exclusive)),
		},
	}.check(t, Fairness)
}

func TestFairnessCountsPairs(t *testing.T) {
	v := Check(of(
		ran(1, 10, 11, exclusive).queued(1),
		ran(2, 12, 13, exclusive).created(2),
		ran(3, 14, 15, exclusive).created(3).in("west"),
		ran(4, 16, 17, exclusive).created(15),
	))
	if v.Grants != 4 || v.Judged[Fairness] != 1 || v.Exempt[Fairness] != 1 {
		t.Errorf("got %d grants, %d pairs judged and %d exempt, want 4, 1 and 1", v.Grants, v.Judged[Fairness], v.Exempt[Fairness])
	}
}

func TestFairnessWhenMySQLComesBack(t *testing.T) {
	// A waiter in east is passed from west, between seconds 8 and 10.
	passed := func(faults ...Fault) *History {
		h := of(ran(1, 0, 8, exclusive), ran(9, 20, 21, exclusive).queued(1), ran(5, 10, 11, exclusive).created(2).in("west"))
		h.Claims[1].MySQL, h.Faults, h.Blur = true, faults, 2*time.Second
		return h.session("east", span(0, 30))
	}
	early, late := Fault{Span: span(1, 2), Effect: StopsMySQL}, Fault{Span: span(6, 7), Effect: StopsMySQL}
	fromEast, withoutMySQL := passed(late), passed(late)
	fromEast.Claims[2].Cluster, withoutMySQL.Claims[1].MySQL = "east", false
	cases{
		bad: map[string]*History{
			"long afterwards":          passed(early),
			"by its own cluster":       fromEast,
			"it needs no MySQL":        withoutMySQL,
			"only a connection ended":  passed(Fault{Span: span(7, 9), Effect: DropsNamed}),
			"cut off once it was back": passed(early, Fault{Span: span(5, 12), Cluster: "east"}),
			"another was cut off":      passed(early, Fault{Span: span(3, 12), Cluster: "west"}),
			"its watches were late":    passed(early, Fault{Span: span(3, 12), Cluster: "east", Effect: KeepsLocks}),
		},
		good: map[string]*History{
			"by a cluster that was back first": passed(late),
			"cut off before it was back":       passed(Fault{Span: span(3, 7), Cluster: "east"}, early),
		},
	}.check(t, Fairness)
}

func TestRunOnce(t *testing.T) {
	first := func() *Claim { return ran(1, 1, 2, shared).once("k") }
	cases{
		bad: map[string]*History{
			"ran again":                   of(first().succeeded(), ran(2, 3, 4, shared).once("k")),
			"succeeded twice":             of(first().succeeded(), ran(2, 3, 4, shared).once("k").succeeded()),
			"recorded for work cut short": of(first().with(func(c *Claim) { c.Runs[0].Signalled, c.Interrupted = true, true }), idle(shared).once("k").tell(v1alpha1.ReasonAlreadyDone)),
			"skipped after a failure":     of(first(), idle(shared).once("k")),
		},
		good: map[string]*History{
			"skipped":             of(first().succeeded(), idle(shared).once("k")),
			"ran after a failure": of(first(), ran(2, 3, 4, shared).once("k").succeeded()),
			"another key":         of(first().succeeded(), ran(2, 3, 4, shared).once("l")),
		},
	}.check(t, RunOnce)
}

func TestLeadership(t *testing.T) {
	first := Term{Pod: "a", Token: 5, Created: at(0), Seen: at(2)}
	cases{
		bad: map[string]*History{
			"a successor's token shrinks": election(1, first, Term{Pod: "b", Token: 4, Created: at(3), Seen: at(4)}),
			"a leader's token shrinks":    election(1, first, Term{Pod: "a", Token: 4, Created: at(0), Seen: at(4)}),
			"two leaders for a while":     election(1, Term{Pod: "a", Token: 5, Seen: at(2), Until: at(9)}, Term{Pod: "b", Token: 6, Seen: at(4)}),
			"no leader":                   election(0, first),
			"two leaders":                 election(2, first),
		},
		good: map[string]*History{"an old term seen late": election(1, first, Term{Pod: "b", Token: 4, Created: at(1), Seen: at(4)})},
	}.check(t, Leadership)
}

func TestProgress(t *testing.T) {
	cases{
		bad: map[string]*History{
			"never finished": of(ran(1, 1, 2, exclusive).with(func(c *Claim) { c.Finished = time.Time{} })),
			"never ran":      of(idle(exclusive)),
			"left a row":     {Leftovers: []string{"a row"}},
		},
		good: map[string]*History{"gave up": of(idle(exclusive).with(func(c *Claim) { c.MayGiveUp = true }))},
	}.check(t, Progress)
}

func TestFreeLock(t *testing.T) {
	patient := func(claims ...*Claim) *History { return &History{Claims: claims, Patience: 10 * time.Second} }
	faulty := patient(ran(1, 30, 31, exclusive))
	faulty.Faults = []Fault{{Span: span(5, 25)}}
	cases{
		bad: map[string]*History{
			"nobody held":               patient(ran(1, 30, 31, exclusive)),
			"long after the holder":     patient(ran(1, 1, 5, exclusive), ran(2, 30, 31, exclusive)),
			"behind an unrelated mutex": patient(ran(1, 1, 29, another), ran(2, 30, 31, exclusive)),
		},
		good: map[string]*History{
			"behind a holder": patient(ran(1, 1, 29, exclusive), ran(2, 30, 31, exclusive)),
			"it was unready":  patient(ran(1, 30, 31, exclusive).with(func(c *Claim) { c.Unready = []Span{span(0, 25)} })),
			"during a fault":  faulty,
		},
	}.check(t, FreeLock)
}

func TestRetries(t *testing.T) {
	job := func() *Claim {
		return ran(1, 1, 2, exclusive).again(3, 7, 8).with(func(c *Claim) { c.KeepsTurn = true })
	}
	cases{
		bad:  map[string]*History{"another ran in between": of(job(), ran(2, 4, 5, exclusive))},
		good: map[string]*History{"a new token, and nobody in between": of(job(), ran(4, 9, 10, exclusive))},
	}.check(t, Retries)
}

func TestStops(t *testing.T) {
	stopped := func(told ...string) *Claim {
		return ran(1, 1, 2, exclusive).tell(told...).with(func(c *Claim) {
			c.Runs[0].Signalled, c.MayStop = true, []string{v1alpha1.ReasonMaxHoldExceeded}
		})
	}
	cases{
		bad: map[string]*History{
			"for no reason":              of(stopped()),
			"for one that doesn't apply": of(stopped(v1alpha1.ReasonConflict)),
		},
		good: map[string]*History{
			"for its limit": of(stopped(v1alpha1.ReasonMaxHoldExceeded)),
			"by its owner":  of(stopped().with(func(c *Claim) { c.Interrupted = true })),
		},
	}.check(t, Stops)
}

func TestGaps(t *testing.T) {
	// The controller is back at second 5, and has 10 seconds to stop a holder.
	gap := func(policy GapPolicy, end int, stopped bool) *History {
		h := of(ran(1, 1, end, exclusive).tell(v1alpha1.ReasonSessionLost)).session("east", span(0, 2), span(5, 50))
		h.Claims[0].OnGap, h.Claims[0].Runs[0].Signalled, h.Patience = policy, stopped, 10*time.Second
		return h
	}
	cases{
		bad: map[string]*History{
			"runs on under Stop":      gap(Stop, 30, false),
			"runs on beside a client": gap(StopForClient, 30, false).sqlHold(3, 20),
			"stopped with no client":  gap(StopForClient, 7, true),
			"stopped under Continue":  gap("", 7, true).sqlHold(3, 20),
		},
		good: map[string]*History{
			"stopped under Stop":           gap(Stop, 7, true),
			"stopped for a client":         gap(StopForClient, 7, true).sqlHold(3, 20),
			"runs on after a brief client": gap(StopForClient, 30, false).sqlHold(3, 4),
			"runs on under Continue":       gap("", 30, false).sqlHold(3, 20),
		},
	}.check(t, Stops)
}

func TestAChangedLockKeepsOnlyEachClustersOrder(t *testing.T) {
	passes := func(cluster string) *History {
		first := ran(2, 8, 9, exclusive).queued(1).with(func(c *Claim) { c.Moved = true })
		return of(first, ran(1, 5, 6, exclusive).created(2).in(cluster)).session("east", span(0, 50))
	}
	cases{bad: map[string]*History{"in one cluster": passes("east")}, good: map[string]*History{"from another": passes("west")}}.check(t, Fairness)
}

func TestEndings(t *testing.T) {
	asked := func(second int) *Claim {
		return ran(1, 20, 30, exclusive).with(func(c *Claim) { c.Ended, c.Runs[0].Asked = at(10), at(second) })
	}
	for second, violations := range map[int]int{5: 0, 15: 1} {
		if got := Check(of(asked(second))).Violations[Endings]; len(got) != violations {
			t.Errorf("a pod that came at second %d, of a claim that ended at 10: %q", second, got)
		}
	}
}
