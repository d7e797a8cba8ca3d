package claim

import (
	"sync"
	"time"

	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
)

// leases remembers when this controller first saw each claim's current renewal.
// It compares no clocks, and a new controller gives every holder a whole lease.
type leases struct{ renewals sync.Map }

type renewal struct {
	value string
	seen  time.Time
}

// since returns when a renewal was first seen, if it is the one remembered.
func (l *leases) since(ref ledger.Ref, ask workload.Ask) (time.Time, bool) {
	last, ok := l.renewals.Load(ref)
	if !ok || last.(renewal).value != ask.Renewal {
		return time.Time{}, false
	}
	return last.(renewal).seen, true
}

// age returns how long a claim's renewal has stayed the same.
func (l *leases) age(ref ledger.Ref, ask workload.Ask, now time.Time) time.Duration {
	if seen, ok := l.since(ref, ask); ok {
		return now.Sub(seen)
	}
	return 0
}

func (l *leases) remember(ref ledger.Ref, ask workload.Ask, now time.Time) {
	if ask.Lease == 0 {
		l.renewals.Delete(ref)
	} else if _, ok := l.since(ref, ask); !ok {
		l.renewals.Store(ref, renewal{value: ask.Renewal, seen: now})
	}
}
