package history

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Rule is one thing that a history can violate.
type Rule string

// The rules.
const (
	Exclusion  Rule = "exclusion"
	SQLClients Rule = "SQL clients"
	TokenOrder Rule = "token order"
	Fencing    Rule = "fencing"
	Fairness   Rule = "fairness"
	RunOnce    Rule = "run once"
	Leadership Rule = "leadership"
	Progress   Rule = "progress"
	FreeLock   Rule = "free lock"
	WorkDone   Rule = "work done"
	BusyLock   Rule = "busy lock"
	Retries    Rule = "retries"
	Stops      Rule = "stops"
	Endings    Rule = "endings"
	Newest     Rule = "newest wins"
	Pauses     Rule = "pauses"
	Slots      Rule = "slots"
	Records    Rule = "history"
)

// Rules lists them all.
var Rules = []Rule{
	Exclusion, SQLClients, TokenOrder, Fencing, Fairness, RunOnce, Leadership, Progress, FreeLock, WorkDone, BusyLock, Retries, Stops,
	Endings, Newest, Pauses, Slots, Records,
}

// Verdict is what Check found.
type Verdict struct {
	// Grants counts the claims that ran.
	Grants int
	// Judged counts, by rule, the cases that could have been violations, and
	// Exempt those that the guarantees leave open.
	Judged, Exempt map[Rule]int
	Violations     map[Rule][]string
}

// Check judges a history.
func Check(h *History) Verdict {
	c := &checker{History: h, turns: map[string][]turn{}, claimsOn: map[string][]*Claim{}, Verdict: Verdict{
		Judged: map[Rule]int{}, Exempt: map[Rule]int{}, Violations: map[Rule][]string{},
	}}
	c.index()
	for _, mutex := range slices.Sorted(maps.Keys(c.turns)) {
		c.checkTurns(mutex)
	}
	c.checkParallelism()
	c.checkSQLClients()
	c.checkTokens()
	c.checkFences()
	c.checkFairness()
	c.checkOnce()
	c.checkElection()
	c.checkProgress()
	c.checkFreeLocks()
	c.checkWork()
	c.checkBusy()
	c.checkRetries()
	c.checkStops()
	c.checkGaps()
	c.checkTakeovers()
	c.checkEndings()
	c.checkNewest()
	c.checkPauses()
	c.checkSlots()
	c.checkRecords()
	return c.Verdict
}

type checker struct {
	*History
	Verdict
	// turns has each mutex's, in order of start.
	turns map[string][]turn
	// claimsOn has the claims that want each mutex.
	claimsOn map[string][]*Claim
}

// A turn is a claim's hold on one mutex under one token. It spans the gaps
// between a Job's pods, in which the Job keeps its hold.
type turn struct {
	Span
	claim *Claim
	token int64
	want  Mutex
}

func (t turn) String() string { return fmt.Sprintf("%s (token %d, %s)", t.claim, t.token, t.Span) }

// excludes reports whether the turn rules out another claim's use of its mutex.
func (t turn) excludes(claim *Claim, want Mutex) bool {
	return t.claim != claim && conflict(t.want, want)
}

func conflict(a, b Mutex) bool { return !a.Shared || !b.Shared || a.Limit == 1 || b.Limit == 1 }

// never stands in for the time of what did not happen.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

func orNever(t time.Time) time.Time {
	if t.IsZero() {
		return never
	}
	return t
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (r Run) span() Span { return Span{r.From, orNever(r.To)} }

// wants adds the mutex that keeps run-once duplicates apart.
func (c *Claim) wants() []Mutex {
	if c.Once == "" {
		return c.Mutexes
	}
	return append(slices.Clone(c.Mutexes), Mutex{Name: "once " + c.Once})
}

func (c *Claim) started() time.Time {
	if len(c.Runs) == 0 {
		return never
	}
	return c.Runs[0].From
}

func (c *checker) index() {
	for _, claim := range c.Claims {
		if len(claim.Runs) > 0 {
			c.Grants++
		}
		for _, want := range claim.wants() {
			c.claimsOn[want.Name] = append(c.claimsOn[want.Name], claim)
		}
		holds := map[int64]Span{}
		for _, run := range claim.Runs {
			hold, ok := holds[run.Token]
			if !ok {
				hold.From = run.From
			}
			hold.To = latest(hold.To, orNever(run.To))
			holds[run.Token] = hold
		}
		for _, token := range slices.Sorted(maps.Keys(holds)) {
			for _, want := range claim.wants() {
				c.turns[want.Name] = append(c.turns[want.Name], turn{holds[token], claim, token, want})
			}
		}
	}
	for _, turns := range c.turns {
		slices.SortStableFunc(turns, func(a, b turn) int { return a.From.Compare(b.From) })
	}
}

// judge counts one case, which is a violation unless ok.
func (c *checker) judge(rule Rule, ok bool, format string, args ...any) {
	c.Judged[rule]++
	if !ok {
		c.Violations[rule] = append(c.Violations[rule], fmt.Sprintf(format, args...))
	}
}

// grantedAfter returns a time before the grant that let a claim start: its
// creation, or the end of the last turn that stood in its way.
func (c *checker) grantedAfter(claim *Claim, start time.Time) time.Time {
	after := claim.Created
	for _, want := range claim.wants() {
		for _, t := range c.turns[want.Name] {
			if t.To.Before(start) && t.excludes(claim, want) {
				after = latest(after, t.To)
			}
		}
	}
	return after
}

// connected reports whether a cluster's controller had one session throughout.
func (c *checker) connected(cluster string, during Span) bool {
	return slices.ContainsFunc(c.Sessions[cluster], func(s Span) bool { return s.covers(during) })
}

// life reaches from a claim's creation until a little after it has finished, by
// when its hold should be over.
func (c *Claim) life() Span { return Span{c.Created, orNever(c.Finished).Add(5 * time.Second)} }

func (c *Claim) told(reasons ...string) bool {
	return slices.ContainsFunc(c.Told, func(reason string) bool { return slices.Contains(reasons, reason) })
}

// excused reports whether an override or lost commits void what is promised to one
// of the claims, and if so counts a case of the rule as exempt.
func (c *checker) excused(rule Rule, claims ...*Claim) bool {
	return c.exempt(rule, slices.ContainsFunc(claims, func(claim *Claim) bool {
		return claim != nil && (!claim.Overridden.IsZero() || c.lost(claim.life()))
	}))
}

func (c *checker) lost(during Span) bool {
	return slices.ContainsFunc(c.Losses, func(loss Loss) bool { return loss.overlaps(during) })
}

func (c *checker) disturbed(during Span) bool {
	return slices.ContainsFunc(c.Faults, func(f Fault) bool { return f.overlaps(during) })
}

func (c *checker) exempt(rule Rule, exempt bool) bool {
	if exempt {
		c.Exempt[rule]++
	}
	return exempt
}
