//go:build sim

// Package sim runs the real controller and the real ledger, on PostgreSQL, against
// a model of Kubernetes and on a simulated clock. Each seed gives one episode: a few
// hundred claims under random faults, in an order that the seed fixes unless Go preempts a goroutine.
package sim

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"text/tabwriter"
	"time"

	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/sim/pgsim"
	"dblock.dev/dblock/hack/sim/steps"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first episode's seed")
	episodes   = flag.Uint64("episodes", 10, "how many episodes to run")
	claimsEach = flag.Int("claims", 200, "how many claims of every kind each episode has")
	only       = flag.String("only", "", "deal only the faults whose name matches this regular expression")
	crowd      = flag.Int("crowd", 0, "how many simple claims to add to each episode, so that calls pile up into large batches")
	pastLimits = flag.Bool("past-limits", false, "also play two faults that are known to give two holders: a clone with a copy of a live claim, and a restart while a changed lock is made again")
	keepGoing  = flag.Bool("keep-going", false, "go on after an episode with a violation")
	repeat     = flag.Bool("repeat", true, "play the first of several episodes again, to check that its seed gives the same steps")
	until      = flag.Duration("for", 0, "begin no episode after this long")
	traceOf    = flag.String("trace", "", "print every step whose text matches this regular expression")

	postgres *pgtest.Server
)

func TestMain(m *testing.M) {
	// Goroutines that one step wakes then run in a fixed order, unless one is preempted.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(400)
	os.Exit(pgtest.Main(m, &postgres, pgtest.Options{Settings: map[string]string{
		"log_min_messages": "fatal", "scram_iterations": "1", "wal_level": "minimal", "max_wal_senders": "0", "full_page_writes": "off", "default_toast_compression": "lz4",
	}}))
}

// databases are the controllers' own, two that Secrets lead to, and that of a second install.
type databases [4]pgtest.Database

func newDatabases(t *testing.T) (dbs databases) {
	for i := range dbs {
		var err error
		if dbs[i], err = pgsim.NewDatabase(t.Context(), postgres); err != nil {
			t.Fatal(err)
		}
	}
	return dbs
}

func play(t *testing.T, dbs databases, seed uint64) (e *episode) {
	synctest.Test(t, func(t *testing.T) {
		e = newEpisode(t, dbs, seed, *crowd)
		e.run()
	})
	return e
}

func TestSimulation(t *testing.T) {
	dbs, total := newDatabases(t), tally{fired: map[string]int{}, rules: map[history.Rule][3]int{}}
	start := time.Now()
	for seed := *firstSeed; seed < *firstSeed+*episodes && (*keepGoing || total.failed == 0); seed++ {
		if *until > 0 && time.Since(start) > *until {
			break
		}
		e := play(t, dbs, seed)
		if seed == *firstSeed && *episodes > 1 && *repeat {
			wantRepeat(t, dbs, seed, e.Trace())
		}
		verdict := history.Check(e.history)
		total.add(e.history, verdict)
		if *traceOf != "" {
			fmt.Println(matching(e.Trace(), *traceOf, len(e.Trace())))
		}
		for _, rule := range history.Rules {
			if found := verdict.Violations[rule]; len(found) > 0 {
				t.Errorf("seed %d breaks the rule of %s %d times. Repeat it with: make sim SIM='-seed %[1]d -claims %[4]d -crowd %d -only %q -episodes 1 -trace .'\n%s\n%s",
					seed, rule, len(found), *claimsEach, *crowd, *only, found[0], e.traceOf(found[0]))
			}
		}
	}
	total.print(os.Stdout)
	if total.episodes*faultsEach < 3*len(faultKinds) || *only != "" || total.failed > 0 {
		return
	}
	for _, rule := range history.Rules {
		if total.rules[rule][0] == 0 {
			t.Errorf("no case of the rule of %s was judged", rule)
		}
	}
	for _, kind := range faultKinds {
		if total.fired[kind.name] == 0 {
			t.Errorf("the fault %q never fired", kind.name)
		}
	}
}

// incidental matches all that two runs of a seed don't have in common: pids, and databases' addresses.
var incidental = regexp.MustCompile(`pid \d+|127\.0\.0\.1:\d+/\w+`)

// wantRepeat plays an episode's seed again, which must give the same steps. On a busy machine, Go now
// and then preempts one of the goroutines that a step woke, and so reorders them. No seed
// can fix that, so two plays that differ are followed by a third, which must match one of them.
func wantRepeat(t *testing.T, dbs databases, seed uint64, first []steps.Event) {
	second := play(t, dbs, seed).Trace()
	parting := firstDifference(first, second)
	if parting == "" {
		return
	}
	t.Log(parting)
	if third := play(t, dbs, seed).Trace(); firstDifference(first, third) != "" && firstDifference(second, third) != "" {
		t.Fatalf("three plays of seed %d all differ", seed)
	}
}

// firstDifference shows where two traces part, or returns "".
func firstDifference(a, b []steps.Event) string {
	for i := range max(len(a), len(b)) {
		if i >= min(len(a), len(b)) || !a[i].At.Equal(b[i].At) ||
			incidental.ReplaceAllString(a[i].Text, "") != incidental.ReplaceAllString(b[i].Text, "") {
			return fmt.Sprintf("two plays of one seed part at step %d:\n%s\n\n%s", i, matching(a[:min(i+1, len(a))], ".", 8), matching(b[:min(i+1, len(b))], ".", 8))
		}
	}
	return ""
}

var claimName = regexp.MustCompile(`\bc\d+\b`)

// traceOf returns the last steps that concern the claims that a violation names.
func (e *episode) traceOf(violation string) string {
	names := claimName.FindAllString(violation, 3)
	var from, until time.Time
	for _, name := range names {
		claim := e.actors[name].Claim
		if from.IsZero() || claim.Created.Before(from) {
			from = claim.Created
		}
		if last := e.actors[name].lastChange; last.After(until) {
			until = last
		}
	}
	trace := slices.DeleteFunc(slices.Clone(e.Trace()), func(event steps.Event) bool {
		return len(names) > 0 && (event.At.Before(from) || event.At.After(until))
	})
	return matching(trace, `FAULT|\b(`+strings.Join(append(names, "FAULT"), "|")+`)\b`, 40)
}

func matching(trace []steps.Event, pattern string, most int) string {
	var lines []string
	match := regexp.MustCompile(pattern)
	for _, event := range trace {
		if match.MatchString(event.Text) {
			lines = append(lines, event.String())
		}
	}
	return strings.Join(lines[max(0, len(lines)-most):], "\n")
}

type tally struct {
	episodes, failed, grants, faults int
	fired                            map[string]int
	// rules has the cases judged, exempt and violated.
	rules map[history.Rule][3]int
}

func (t *tally) add(h *history.History, verdict history.Verdict) {
	t.episodes, t.grants, t.faults = t.episodes+1, t.grants+verdict.Grants, t.faults+len(h.Faults)
	if len(verdict.Violations) > 0 {
		t.failed++
	}
	for _, fault := range h.Faults {
		t.fired[fault.Name]++
	}
	for _, rule := range history.Rules {
		sum := t.rules[rule]
		t.rules[rule] = [3]int{sum[0] + verdict.Judged[rule], sum[1] + verdict.Exempt[rule], sum[2] + len(verdict.Violations[rule])}
	}
}

func (t *tally) print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "FAULT\tFIRED")
	for _, name := range slices.Sorted(maps.Keys(t.fired)) {
		fmt.Fprintf(table, "%s\t%d\n", name, t.fired[name])
	}
	fmt.Fprintln(table, "\nRULE\tJUDGED\tEXEMPT\tVIOLATIONS")
	for _, rule := range history.Rules {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\n", rule, t.rules[rule][0], t.rules[rule][1], t.rules[rule][2])
	}
	fmt.Fprintf(table, "\n%d episodes, %d with a violation: %d grants, %d faults\n", t.episodes, t.failed, t.grants, t.faults)
}
