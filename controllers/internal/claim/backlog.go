package claim

import (
	"maps"
	"sync"
	"time"

	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/timing"
)

// backlog has the rows that new sessions found, until their claims have had a pass. Those may
// have ended during the outage, so they are no reason to skip or fail another as busy.
type backlog struct {
	mu       sync.Mutex
	sessions map[*member.Member]*arrears
}

type arrears struct {
	claims map[ledger.Ref][]ledger.Mutex
	// until keeps a claim whose passes fail from holding others up.
	until time.Time
}

func (b *backlog) add(joined *member.Member, now time.Time) {
	found := &arrears{claims: map[ledger.Ref][]ledger.Mutex{}, until: now.Add(timing.Session)}
	for _, row := range joined.Rows() {
		if !row.Aside {
			found.claims[row.Claim.Ref] = row.Claim.Mutexes
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.forget(now); b.sessions == nil {
		b.sessions = map[*member.Member]*arrears{}
	}
	b.sessions[joined] = found
}

func (b *backlog) forget(now time.Time) {
	maps.DeleteFunc(b.sessions, func(_ *member.Member, a *arrears) bool { return len(a.claims) == 0 || now.After(a.until) })
}

// clear notes a pass over a claim that saw it in these places.
func (b *backlog) clear(places ...backend.Place) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, place := range places {
		if a := b.sessions[place.Member]; a != nil {
			if delete(a.claims, place.Ref); len(a.claims) == 0 {
				delete(b.sessions, place.Member)
			}
		}
	}
}

// hinders reports whether one of them may be what keeps a claim waiting in a ledger.
func (b *backlog) hinders(claim ledger.Claim, ledgerID string, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forget(now)
	for member, a := range b.sessions {
		if member.LedgerID() != ledgerID {
			continue
		}
		for ref, mutexes := range a.claims {
			if ref != claim.Ref && terms.Compete(mutexes, claim.Mutexes) {
				return true
			}
		}
	}
	return false
}
