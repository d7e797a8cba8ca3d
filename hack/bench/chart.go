package main

import (
	"bytes"
	"fmt"
	"html"
	"time"

	"dblock.dev/dblock/hack/bench/figures"
)

const chartFile = "timeline.svg"

// chart draws each way's first round as a timeline, from its first task's start.
func chart(ways []*way) []byte {
	const width, margin, lane, bar = 840, 20, 56, 20
	spans := make([]time.Duration, len(ways))
	for i, w := range ways {
		round := w.rounds[0]
		spans[i] = round[len(round)-1].End.Sub(round[0].Begin)
	}
	longest := figures.Percentile(spans, 100)
	x := func(d time.Duration) float64 { return margin + (width-2*margin)*figures.Ratio(d, longest) }
	axis := 30 + lane*len(ways)

	var svg bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	line(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#222">`, width, axis+34)
	line(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	line(`<text x="%d" y="20" font-weight="bold">%d Jobs, one at a time. A bar is a task running, and a gap is idle time.</text>`, margin, len(ways[0].rounds[0]))
	for tick := time.Duration(0); tick <= longest; tick += 5 * time.Second {
		line(`<path d="M%.1f %dv6" stroke="#888"/><text x="%.1[1]f" y="%[3]d" text-anchor="middle">%.0f s</text>`, x(tick), axis, axis+22, tick.Seconds())
	}
	line(`<path d="M%d %dH%d" stroke="#888"/>`, margin, axis, width-margin)
	for i, w := range ways {
		top, round, colour := 52+lane*i, w.rounds[0], "#8b96a1"
		if i == 0 {
			colour = "#2166ac"
		}
		line(`<text x="%d" y="%d">%s (%.1f s)</text>`, margin, top-4, html.EscapeString(w.name), spans[i].Seconds())
		for _, turn := range round {
			begin, end := x(turn.Begin.Sub(round[0].Begin)), x(turn.End.Sub(round[0].Begin))
			line(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s" stroke="#fff" stroke-width="0.5"/>`, begin, top+2, end-begin, bar, colour)
		}
	}
	line(`</svg>`)
	return svg.Bytes()
}
