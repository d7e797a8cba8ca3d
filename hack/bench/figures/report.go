package figures

import (
	"fmt"
	"math"
	"strings"
)

// Report is one suite's measurements, and how they stand against its targets.
type Report struct {
	// Table starts with its heading.
	Table   [][]string
	Targets []Target
}

// Target is a figure and its bound.
type Target struct {
	What         string
	Value, Bound float64
	// Unit follows both numbers.
	Unit string
	// AtLeast makes Bound a floor. The default is a ceiling.
	AtLeast bool
}

// Row adds a row to the table.
func (r *Report) Row(cells ...string) { r.Table = append(r.Table, cells) }

// AtMost adds a target with a ceiling.
func (r *Report) AtMost(what string, value, bound float64, unit string) {
	r.Targets = append(r.Targets, Target{What: what, Value: value, Bound: bound, Unit: unit})
}

// AtLeast adds a target with a floor.
func (r *Report) AtLeast(what string, value, bound float64, unit string) {
	r.Targets = append(r.Targets, Target{What: what, Value: value, Bound: bound, Unit: unit, AtLeast: true})
}

func (t Target) cells() []string {
	side, met := "at most", t.Value <= t.Bound
	if t.AtLeast {
		side, met = "at least", t.Value >= t.Bound
	}
	verdict := "met"
	if !met && t.Bound == 0 {
		verdict = "**missed**"
	} else if !met {
		verdict = fmt.Sprintf("**missed by %.0f%%**", math.Ceil(math.Abs(t.Value/t.Bound-1)*100))
	}
	return []string{t.What, strings.TrimSpace(fmt.Sprintf("%.3g %s", t.Value, t.Unit)), strings.TrimSpace(fmt.Sprintf("%s %g %s", side, t.Bound, t.Unit)), verdict}
}

// Markdown returns the report as two tables.
func (r *Report) Markdown() string {
	targets := [][]string{{"figure", "measured", "target", ""}}
	for _, target := range r.Targets {
		targets = append(targets, target.cells())
	}
	if len(r.Table) == 0 {
		return table(targets)
	}
	return table(r.Table) + "\n" + table(targets)
}

func table(rows [][]string) string {
	var text strings.Builder
	for i, row := range rows {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|%s\n", strings.Repeat("---|", len(row)))
		}
	}
	return text.String()
}

// Splice returns page with text in place of its block of that name.
func Splice(page, name, text string) (string, error) {
	start, end := "<!-- bench: "+name+" -->\n", "<!-- end -->\n"
	before, rest, _ := strings.Cut(page, start)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("the page has no block from %q to %q", start, end)
	}
	return before + start + text + end + after, nil
}
