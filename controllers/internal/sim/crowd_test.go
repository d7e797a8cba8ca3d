//go:build sim

package sim

import (
	"fmt"
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
)

// A crowd is many simple claims beside an episode's usual ones, on locks of their own. An
// ordinary episode seldom has two calls in one batch, and a crowded one mostly has.

// Each set of locks gets about so many claims, which leaves it idle at times.
const claimsPerSet = 120

var crowdShapes = slices.Concat(
	slices.Repeat([]shape{{"a Pod", (*actor).barePod}}, 6),
	[]shape{{"a Job", (*actor).plainJob}, {"an External request", (*actor).externalRequest}},
)

func (e *episode) createCrowd() {
	type mutex = v1alpha1.Mutex
	for n := 0; n*claimsPerSet < e.crowd; n++ {
		name := func(base string) string { return fmt.Sprintf("%s-%d", base, n) }
		e.crowded = append(e.crowded,
			&lock{name: name("plain")},
			&lock{name: name("writers"), spec: on(mutex{Name: name("table")})},
			&lock{name: name("readers"), spec: on(mutex{Name: name("table"), Mode: v1alpha1.ModeShared})},
			&lock{name: name("slots"), spec: on(mutex{Name: name("slots"), Limit: 2}, mutex{Name: name("entity-{id}")})})
	}
}

func (e *episode) bringCrowd() {
	for range e.crowd {
		e.After(e.Between(0, busyFor), "one of the crowd comes", func() { e.newActor(pick(e, e.crowded...), pick(e, crowdShapes...)) })
	}
}
