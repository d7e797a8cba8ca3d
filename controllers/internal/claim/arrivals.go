package claim

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// Arrivals makes the claims of one lock enter the ledger in the order that they
// were created. Workers run in parallel, so claims that piled up behind an outage
// or a missing DBLock would otherwise enter in any order. It is about fairness
// only: a claim that it doesn't know goes straight in.
type Arrivals struct {
	wake func(ledger.Ref)

	mu     sync.Mutex
	byDoor map[Door][]*arrival
	byRef  map[ledger.Ref]*arrival
}

// Door is where claims arrive. All at one door have the same database, so what
// keeps the first out keeps them all out.
type Door struct {
	Namespace, Lock string
	// A request with mutexes of its own arrives by its database, its first mutex and its MySQL servers.
	Database     terms.Database
	Mutex, MySQL string
}

type arrival struct {
	ref     ledger.Ref
	door    Door
	created time.Time
	// version breaks ties, since creation times are whole seconds.
	version string
}

// NewArrivals returns Arrivals that call wake for a claim that has become the earliest.
func NewArrivals(wake func(ledger.Ref)) *Arrivals {
	return &Arrivals{wake: wake, byDoor: map[Door][]*arrival{}, byRef: map[ledger.Ref]*arrival{}}
}

// Add notes a claim's arrival, by the object that brought it. The caller must queue a pass.
func (a *Arrivals) Add(ref ledger.Ref, at Door, o object.Object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byRef[ref] != nil {
		return
	}
	arrived := &arrival{ref: ref, door: at, created: o.GetCreationTimestamp().Time, version: o.GetResourceVersion()}
	i, _ := slices.BinarySearchFunc(a.byDoor[at], arrived, func(x, y *arrival) int {
		return cmp.Or(x.created.Compare(y.created), object.CompareVersions(x.version, y.version))
	})
	a.byRef[ref], a.byDoor[at] = arrived, slices.Insert(a.byDoor[at], i, arrived)
}

// Leave forgets a claim, because it is in the ledger or won't be.
func (a *Arrivals) Leave(ref ledger.Ref) {
	a.mu.Lock()
	defer a.mu.Unlock()
	arrived := a.byRef[ref]
	if arrived == nil {
		return
	}
	delete(a.byRef, ref)
	others := a.byDoor[arrived.door]
	i := slices.Index(others, arrived)
	if others = slices.Delete(others, i, i+1); len(others) == 0 {
		delete(a.byDoor, arrived.door)
		return
	}
	a.byDoor[arrived.door] = others
	if i == 0 {
		a.wake(others[0].ref)
	}
}

// earliest returns the first arrival at a claim's door, which is the claim itself if it has no door.
func (a *Arrivals) earliest(ref ledger.Ref) ledger.Ref {
	a.mu.Lock()
	defer a.mu.Unlock()
	if arrived := a.byRef[ref]; arrived != nil {
		return a.byDoor[arrived.door][0].ref
	}
	return ref
}

func (a *Arrivals) preceded(ref ledger.Ref) bool { return a.earliest(ref) != ref }

// settle does what a pass decided about a claim's place. A passing error costs it nothing.
func (a *Arrivals) settle(ref ledger.Ref, decided decide.Arrival, err error) {
	switch {
	case decided == decide.Defer:
		a.wake(a.earliest(ref))
	case decided == decide.Leave && !Passing(err), decided == decide.Move && err != nil && !Passing(err):
		a.Leave(ref)
	}
}
