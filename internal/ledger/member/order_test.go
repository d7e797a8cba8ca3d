package member_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// model is the grant rule, stated over whole claims and with no thought for speed.
type model struct {
	// claims are in order of arrival.
	claims []*modelClaim
	absent [3]bool
	done   map[string]bool
}

type modelClaim struct {
	ledger.Claim
	member int
	held   bool
}

func (c *modelClaim) onceKey() string {
	if c.Once == nil {
		return ""
	}
	var keys []pglock.Key
	for _, m := range c.Mutexes {
		keys = append(keys, m.Key)
	}
	slices.SortFunc(keys, pglock.Key.Compare)
	return fmt.Sprint(keys, c.Once.Key)
}

func (c *modelClaim) on(key pglock.Key) (ledger.Mutex, bool) {
	if i := slices.IndexFunc(c.Mutexes, func(m ledger.Mutex) bool { return m.Key == key }); i >= 0 {
		return c.Mutexes[i], true
	}
	return ledger.Mutex{}, false
}

func (c *modelClaim) clashes(other *modelClaim) bool {
	return c.Once != nil && c.onceKey() == other.onceKey() || slices.ContainsFunc(c.Mutexes, func(mine ledger.Mutex) bool {
		theirs, ok := other.on(mine.Key)
		return ok && (!mine.Shared || !theirs.Shared)
	})
}

// ahead returns the holders, and the present waiters that come before c.
func (m *model) ahead(c *modelClaim) (ahead []*modelClaim) {
	arrival := slices.Index(m.claims, c)
	for i, other := range m.claims {
		earlier := other.Priority > c.Priority || other.Priority == c.Priority && i < arrival
		if other != c && (other.held || earlier && !m.absent[other.member]) {
			ahead = append(ahead, other)
		}
	}
	return ahead
}

func (m *model) shutOut(c *modelClaim) bool { return slices.ContainsFunc(m.ahead(c), c.clashes) }

func (m *model) verdict(c *modelClaim) ledger.Verdict {
	if m.done[c.onceKey()] {
		return ledger.TurnedAway
	}
	if m.shutOut(c) {
		return ledger.Waiting
	}
	for _, mine := range c.Mutexes {
		limits := []int32{mine.Limit}
		for _, other := range m.ahead(c) {
			if theirs, ok := other.on(mine.Key); ok && (other.held || !m.shutOut(other)) {
				limits = append(limits, theirs.Limit)
			}
		}
		if slices.ContainsFunc(limits, func(limit int32) bool { return limit > 0 && int(limit) < len(limits) }) {
			return ledger.Waiting
		}
	}
	return ledger.Granted
}

func randomClaim(random *rand.Rand, name string) ledger.Claim {
	c := claim(name)
	for _, key := range random.Perm(4)[:1+random.IntN(5)/2] {
		m := mutex(int64(key))
		// The higher keys are mostly semaphores, so that they fill.
		if m.Shared = random.IntN(5) <= key+1; m.Shared {
			m.Limit = random.Int32N(4)
		}
		c.Mutexes = append(c.Mutexes, m)
	}
	if random.IntN(4) == 0 {
		c.Priority = random.Int32N(3) - 1
	}
	if random.IntN(5) == 0 {
		c.Once = &ledger.Once{Key: "k", RetainSeconds: 3600}
	}
	return c
}

func TestGrantRuleMatchesModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			db := postgres.Database(t)
			client := db.Connect(t)
			m := model{done: map[string]bool{}}
			var members [len(m.absent)]*cluster
			for i := range members {
				members[i] = join(t, db, fmt.Sprint(i))
			}
			seen := map[ledger.Verdict]int{}
			var lastToken int64
			remove := func(c *modelClaim, succeeded bool) {
				members[c.member].release(c.Claim, succeeded, ledger.Released)
				if succeeded && c.held && c.Once != nil {
					m.done[c.onceKey()] = true
				}
				m.claims = slices.DeleteFunc(m.claims, func(other *modelClaim) bool { return other == c })
			}
			ask := func(c *modelClaim) {
				want := m.verdict(c)
				row := members[c.member].acquire(c.Claim, want)
				if seen[want]++; want == ledger.TurnedAway {
					remove(c, false)
				} else if c.held = want == ledger.Granted; c.held {
					if row.Token <= lastToken {
						t.Fatalf("token %d after %d", row.Token, lastToken)
					}
					lastToken = row.Token
				}
			}

			for step := range 500 {
				present := slices.DeleteFunc(slices.Clone(m.claims), func(c *modelClaim) bool { return m.absent[c.member] })
				who, roll := random.IntN(len(members)), random.IntN(100)
				switch {
				case m.absent[who] && roll < 15:
					members[who], m.absent[who] = join(t, db, fmt.Sprint(who)), false
				case who > 0 && roll < 3:
					members[who].Close()
					m.absent[who] = true
				case !m.absent[who] && len(present) < 12 && roll < 40:
					m.claims = append(m.claims, &modelClaim{Claim: randomClaim(random, fmt.Sprint(step)), member: who})
					ask(m.claims[len(m.claims)-1])
				case len(present) > 0:
					switch c := present[random.IntN(len(present))]; {
					case c.held || roll > 95:
						remove(c, roll%2 == 0)
					case roll > 90:
						c.Claim = randomClaim(random, c.Name)
						ask(c)
					default:
						ask(c)
					}
				}

				// No waiter that could run may be missing from the wake-ups.
				heads := value[[]string](t, client, `select array(select claim ->> 'name' from dblock.claims where seq in (
					select unnest(dblock.heads(key::text, dblock.present())) from generate_series(0, 3) key))`)
				for _, c := range m.claims {
					if !c.held && !m.absent[c.member] && m.verdict(c) == ledger.Granted && !slices.Contains(heads, c.Name) {
						t.Fatalf("step %d: %s may run, and only %v would be woken", step, c.Name, heads)
					}
				}
				if value[bool](t, client, "select exists (select from dblock.wants where blocked_elsewhere and not dblock.shut_out(seq, array[member]))") {
					t.Fatalf("step %d: a waiter is dormant, and nothing shuts it out", step)
				}
			}
			if seen[ledger.Granted] < 20 || seen[ledger.Waiting] < 20 {
				t.Errorf("too few verdicts to mean much: %v", seen)
			}
			if !value[bool](t, client, "select held = (select count(*) from dblock.wants where held) from dblock.ledger") {
				t.Error("the count of held mutexes has drifted")
			}
		})
	}
}
