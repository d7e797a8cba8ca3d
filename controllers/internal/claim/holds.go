package claim

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// Holds are this cluster's holds, in all databases. A ledger keeps apart the claims
// that meet in it, on one key. This is for those that no longer meet, because a
// DBLock was edited or a Secret repointed under a holder: see rivals.go.
type Holds struct {
	wake func(ledger.Ref)

	mu         sync.Mutex
	namespaces map[string]*tenantHolds
}

// tenantHolds are one namespace's. Another's claims look at them only if they have a Global mutex or a raw key.
type tenantHolds struct {
	all    map[ledger.Ref]*hold
	byKey  map[pglock.Key]holdSet
	byLock map[string]holdSet
	// edited are those whose lock has changed under them.
	edited holdSet
	// behind has the hold that each claim, of any namespace, was last sure to have to wait for.
	behind map[ledger.Ref]wait
	// reviewed has the version of each lock that its holds were compared with. unreviewed
	// has the locks that may have changed since, each with a count of such news.
	reviewed   map[string]version
	unreviewed map[string]int
}

// holdSet is a list, since most have one hold, and a map of one takes twenty times the memory.
type holdSet []*hold

func (s holdSet) without(h *hold) holdSet {
	return slices.DeleteFunc(s, func(other *hold) bool { return other == h })
}

type hold struct {
	object.Stamp
	edit *terms.Edit
	// suspected: it is known only from a stamp.
	suspected bool
	// waiters are woken when it ends or changes.
	waiters map[ledger.Ref]bool
}

func (h *hold) editedDatabase() database.Ref {
	return backend.RefOf(h.Claim.Namespace, h.edit.Database)
}

// wait is for a hold, by a claim that asked for this lock and id.
type wait struct {
	held     *hold
	lock, id string
}

type version struct {
	uid        types.UID
	generation int64
}

func versionOf(lock *v1alpha1.DBLock) version {
	if lock == nil {
		return version{}
	}
	return version{lock.UID, lock.Generation}
}

// NewHolds returns Holds that call wake for a claim whose rival has gone.
func NewHolds(wake func(ledger.Ref)) *Holds {
	return &Holds{wake: wake, namespaces: map[string]*tenantHolds{}}
}

// Suspect adds the hold that a stamp, which may be nil, speaks of, unless a pass or a
// ledger has shown its claim's. The caller must queue a pass over that claim, which finds out the truth.
func (h *Holds) Suspect(stamp *object.Stamp) {
	if stamp == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if known := h.of(stamp.Claim.Namespace).all[stamp.Claim.Ref]; known == nil || known.suspected {
		h.set(stamp.Claim.Ref, stamp).suspected = true
	}
}

// Acquit undoes [Holds.Suspect], for a claim that no stamp speaks of any more.
func (h *Holds) Acquit(ref ledger.Ref) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.namespaces[ref.Namespace]; t != nil && t.all[ref] != nil && t.all[ref].suspected {
		h.set(ref, nil)
	}
}

// databases returns those that each namespace has holds in.
func (h *Holds) databases() map[string][]terms.Database {
	h.mu.Lock()
	defer h.mu.Unlock()
	found := map[string][]terms.Database{}
	for namespace, t := range h.namespaces {
		for _, held := range t.all {
			if !slices.Contains(found[namespace], held.Database) {
				found[namespace] = append(found[namespace], held.Database)
			}
		}
	}
	return found
}

// LockChanged has a lock's holds compared with it again, before the next grant, and
// wakes those whose limits it has raised.
func (h *Holds) LockChanged(lock *v1alpha1.DBLock) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.namespaces[lock.Namespace]; t != nil && t.byLock[lock.Name] != nil {
		t.doubt(lock.Name)
		for _, held := range t.byLock[lock.Name] {
			if terms.Raised(held.Claim, held.Database, lock) != nil {
				h.wake(held.Claim.Ref)
			}
		}
	}
}

// settle records a claim's hold, or given nil that it has none.
func (h *Holds) settle(ref ledger.Ref, stamp *object.Stamp) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held := h.set(ref, stamp); held != nil {
		held.suspected = false
	}
}

// set returns the claim's hold, which is nil if stamp is.
func (h *Holds) set(ref ledger.Ref, stamp *object.Stamp) *hold {
	t := h.of(ref.Namespace)
	known := t.all[ref]
	if known != nil && stamp != nil && known.Ledger == stamp.Ledger && known.Database == stamp.Database &&
		slices.Equal(known.Claim.Mutexes, stamp.Claim.Mutexes) {
		return known
	}
	if known != nil {
		h.remove(t, known)
	}
	if stamp != nil {
		t.add(*stamp)
		t.doubt(stamp.Claim.Lock)
	} else if len(t.all) == 0 {
		delete(h.namespaces, ref.Namespace)
	}
	return t.all[ref]
}

// unreviewed returns a namespace's locks that review must be given.
func (h *Holds) unreviewed(namespace string) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.namespaces[namespace]; t != nil && len(t.unreviewed) > 0 {
		return slices.Sorted(maps.Keys(t.unreviewed))
	}
	return nil
}

// doubts counts the news of a lock since it was last reviewed.
func (h *Holds) doubts(namespace, name string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.namespaces[namespace]; t != nil {
		return t.unreviewed[name]
	}
	return 0
}

// review takes a lock, or nil, that was read after doubts returned this count for it.
func (h *Holds) review(namespace, name string, count int, lock *v1alpha1.DBLock) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.namespaces[namespace]; t != nil {
		if t.compare(name, lock); t.unreviewed[name] == count {
			delete(t.unreviewed, name)
		}
		if len(t.unreviewed) == 0 {
			// A map that was once large stays slow to go through.
			t.unreviewed = map[string]int{}
		}
	}
}

func (h *Holds) of(namespace string) *tenantHolds {
	if h.namespaces[namespace] == nil {
		h.namespaces[namespace] = &tenantHolds{
			all: map[ledger.Ref]*hold{}, byKey: map[pglock.Key]holdSet{}, byLock: map[string]holdSet{},
			reviewed: map[string]version{}, unreviewed: map[string]int{}, behind: map[ledger.Ref]wait{},
		}
	}
	return h.namespaces[namespace]
}

func (t *tenantHolds) add(stamp object.Stamp) {
	added := &hold{Stamp: stamp}
	t.all[stamp.Claim.Ref] = added
	include(t.byLock, stamp.Claim.Lock, added)
	for _, mutex := range stamp.Claim.Mutexes {
		include(t.byKey, mutex.Key, added)
	}
}

func (h *Holds) remove(t *tenantHolds, gone *hold) {
	delete(t.all, gone.Claim.Ref)
	t.edited = t.edited.without(gone)
	for _, mutex := range gone.Claim.Mutexes {
		exclude(t.byKey, mutex.Key, gone)
	}
	if exclude(t.byLock, gone.Claim.Lock, gone); t.byLock[gone.Claim.Lock] == nil {
		delete(t.reviewed, gone.Claim.Lock)
		delete(t.unreviewed, gone.Claim.Lock)
	}
	for ref := range gone.waiters {
		if t.behind[ref].held == gone {
			delete(t.behind, ref)
		}
		h.wake(ref)
	}
}

func (t *tenantHolds) doubt(lock string) {
	delete(t.reviewed, lock)
	t.unreviewed[lock]++
}

// compare finds the holds that a version of their lock has changed under, and reports whether that was news.
func (t *tenantHolds) compare(name string, lock *v1alpha1.DBLock) bool {
	if last, known := t.reviewed[name]; t.byLock[name] == nil || known && last == versionOf(lock) {
		return false
	}
	t.reviewed[name] = versionOf(lock)
	t.edited = slices.DeleteFunc(t.edited, func(held *hold) bool { return held.Claim.Lock == name })
	for _, held := range t.byLock[name] {
		if held.edit = terms.EditOf(held.Claim, held.Database, lock); held.edit != nil {
			t.edited = append(t.edited, held)
		}
	}
	return true
}

func include[K comparable](index map[K]holdSet, key K, h *hold) {
	index[key] = append(index[key], h)
}

func exclude[K comparable](index map[K]holdSet, key K, h *hold) {
	if index[key] = index[key].without(h); len(index[key]) == 0 {
		delete(index, key)
	}
}
