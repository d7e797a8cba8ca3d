package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/width"
	"k8s.io/apimachinery/pkg/util/duration"

	"dblock.dev/dblock/api/v1alpha1"
)

// Timeline is the answer of history. It leaves out turns that ended longer ago than since, unless that is zero.
func Timeline(lock string, history *v1alpha1.History, since time.Duration, columns int, zone *time.Location) Report {
	turns := slices.DeleteFunc(append([]v1alpha1.Turn{}, history.Turns...), func(turn v1alpha1.Turn) bool {
		return since > 0 && history.At.Sub(turn.Ended.Time) > since
	})
	slices.SortStableFunc(turns, func(a, b v1alpha1.Turn) int { return a.Queued.Compare(b.Queued.Time) })
	return timeline{Lock: lock, Turns: turns, Partial: len(turns) >= v1alpha1.MaxTurns, width: columns, zone: zone}
}

// timeline has a row for each turn, with a bar on a common time axis.
type timeline struct {
	Lock string `json:"lock"`
	// Turns are in the order that they queued.
	Turns []v1alpha1.Turn `json:"turns"`
	// Partial: the ledger may have earlier ones.
	Partial bool `json:"partial,omitempty"`

	// width is the terminal's. Given zero, no name is cut short.
	width int
	zone  *time.Location
}

const (
	usualWidth = 80
	// Names give way to the bars, as far as leastName.
	leastBar, leastName = 24, 12
)

func (t timeline) Text() string {
	if len(t.Turns) == 0 {
		return "No turns found.\n"
	}
	from := t.Turns[0].Queued.In(t.zone)
	until := slices.MaxFunc(t.Turns, func(a, b v1alpha1.Turn) int { return a.Ended.Compare(b.Ended.Time) }).Ended.In(t.zone)
	clock := time.TimeOnly
	if until.Sub(from) >= 24*time.Hour {
		clock = "01-02 15:04"
	}

	rows := [][]string{{"WHO", "QUEUED", "WAIT", "HOLD", "OUTCOME"}}
	for _, turn := range t.Turns {
		wait, hold := turn.Ended.Sub(turn.Queued.Time), "-"
		if turn.Granted != nil {
			wait, hold = turn.Granted.Sub(turn.Queued.Time), length(turn.Ended.Sub(turn.Granted.Time))
		}
		who := turn.Holder
		if turn.Cluster != "" {
			who += "@" + turn.Cluster
		}
		rows = append(rows, []string{Plain(who), turn.Queued.In(t.zone).Format(clock), length(wait), hold, Plain(turn.Outcome)})
	}
	widths, bar := t.layOut(rows)

	var out strings.Builder
	Sayf(&out, "%s to %s (. waits, # holds, x got no turn)", from.Format("2006-01-02 15:04"), until.Format("01-02 15:04 MST"))
	for i, row := range rows {
		for column, cell := range row {
			row[column] = fit(cell, widths[column])
		}
		line := strings.Join(row, " ") + " "
		if i == 0 {
			line += axis(from.Format(clock), until.Format(clock), bar)
		} else {
			line += barOf(t.Turns[i-1], from, until, bar)
		}
		fmt.Fprintln(&out, strings.TrimRight(line, " "))
	}
	if t.Partial {
		Sayf(&out, "These are the last %d. The SQL view dblock.past may have more.", len(t.Turns))
	}
	return out.String()
}

// layOut returns the width of each column, and of the bars.
func (t timeline) layOut(rows [][]string) (widths []int, bar int) {
	widths, bar = make([]int, len(rows[0])), cmp.Or(t.width, usualWidth)
	for column := range widths {
		for _, row := range rows {
			widths[column] = max(widths[column], cells(row[column]))
		}
		bar -= widths[column] + 1
	}
	if t.width == 0 {
		return widths, max(bar, leastBar)
	}
	given := max(0, min(leastBar-bar, widths[0]-leastName))
	widths[0] -= given
	return widths, max(bar+given, 1)
}

func axis(from, until string, size int) string {
	if gap := size - len(from) - len(until) - 2; gap > 0 {
		return "|" + from + strings.Repeat(" ", gap) + until + "|"
	}
	return ""
}

// barOf gives every turn at least one mark, however short it was.
func barOf(turn v1alpha1.Turn, from, until time.Time, size int) string {
	at := func(t time.Time) int {
		return min(max(int(float64(size)*float64(t.Sub(from))/float64(max(until.Sub(from), 1))), 0), size-1)
	}
	queued, ended := at(turn.Queued.Time), at(turn.Ended.Time)
	granted, mark := ended, "x"
	if turn.Granted != nil {
		granted, mark = at(turn.Granted.Time), "#"
	}
	// The database's clock can be set back.
	granted = max(granted, queued)
	return strings.Repeat(" ", queued) + strings.Repeat(".", granted-queued) + strings.Repeat(mark, max(ended-granted, 0)+1)
}

func length(d time.Duration) string {
	if d < 10*time.Second {
		return fmt.Sprintf("%.1fs", max(d, 0).Seconds())
	}
	return duration.HumanDuration(d)
}

// cells is how many columns of a terminal a text takes.
func cells(text string) (n int) {
	for _, r := range text {
		if n++; slices.Contains([]width.Kind{width.EastAsianWide, width.EastAsianFullwidth}, width.LookupRune(r).Kind()) {
			n++
		}
	}
	return n
}

// fit pads a text to a width, or cuts its middle out, since names often differ only at the end.
func fit(text string, size int) string {
	runes := []rune(text)
	for kept := len(runes) - 1; cells(text) > size; kept-- {
		text = string(runes[:kept/2]) + "~" + string(runes[len(runes)-(kept+1)/2:])
	}
	return text + strings.Repeat(" ", size-cells(text))
}
