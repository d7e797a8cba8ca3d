package claim

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// entrant is a claim that has no grant yet.
type entrant struct {
	// Stamp is what it asks for, and of which ledger.
	object.Stamp
	// lock is the version that those terms came from.
	lock *v1alpha1.DBLock
	// rows are all that it has, which may be on earlier terms.
	rows []decide.Standing
	// apart are databases that were just found to be other than its own.
	apart []database.Ref
	// neighbours is set if it has or had a key that other namespaces may lock too.
	neighbours *neighbours
}

func (r *Runner) newEntrant(asked object.Stamp, lock *v1alpha1.DBLock, rows []decide.Standing) *entrant {
	e := &entrant{Stamp: asked, lock: lock, rows: rows}
	if terms.Wide(asked.Claim) || slices.ContainsFunc(rows, func(row decide.Standing) bool { return terms.Wide(row.Row.Claim) }) {
		e.neighbours = &neighbours{tenancy: r.Tenancy, mayFollow: r.Ledger.MayFollow}
	}
	return e
}

func databaseOf(stamp object.Stamp) database.Ref {
	return backend.RefOf(stamp.Claim.Namespace, stamp.Database)
}

// rivalOf returns a hold that an entrant must wait for although its ledger can't
// see why, or nil. Only a hold on one of its keys in another ledger costs a live read.
func (r *Runner) rivalOf(ctx context.Context, e entrant) (_ *decide.Rival, apart []database.Ref, _ error) {
	if err := r.review(ctx, e.Claim.Namespace); err != nil {
		return nil, nil, err
	}
	if e.neighbours != nil {
		r.Review(ctx)
	}
	for {
		found := r.Holds.find(e)
		if found.held == nil || found.rival.Sure || found.at == databaseOf(e.Stamp) || !r.Ledger.Apart(ctx, databaseOf(e.Stamp), found.at, found.address) {
			return found.rival, e.apart, nil
		}
		e.apart = append(e.apart, found.at)
	}
}

// review compares a namespace's holds with those of their locks that may have changed.
func (r *Runner) review(ctx context.Context, namespace string) error {
	for _, name := range r.Holds.unreviewed(namespace) {
		if count := r.Holds.doubts(namespace, name); count > 0 {
			lock, err := read.Get[v1alpha1.DBLock](ctx, r.Cluster, read.Cache, namespace, name, "")
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			r.Holds.review(namespace, name, count, lock)
		}
	}
	return nil
}

// Review does ahead of time what the first grant in each namespace would have to.
func (r *Runner) Review(ctx context.Context) {
	r.Holds.mu.Lock()
	namespaces := slices.Collect(maps.Keys(r.Holds.namespaces))
	r.Holds.mu.Unlock()
	for _, namespace := range namespaces {
		// What fails is left for that grant.
		_ = r.review(ctx, namespace)
	}
}

// UseHeld starts connecting to each database that has a hold.
func (r *Runner) UseHeld() {
	for namespace, databases := range r.Holds.databases() {
		for _, db := range databases {
			r.Ledger.Use(namespace, db)
		}
	}
}

// finding is a hold that an entrant must wait for. The zero value is none.
type finding struct {
	held  *hold
	rival *decide.Rival
	// A rival that is not sure is one only if the database at may be the entrant's too. address is where that was, if known.
	at      database.Ref
	address string
}

// find returns an entrant's rival, whose end then wakes it.
func (h *Holds) find(e entrant) finding {
	h.mu.Lock()
	defer h.mu.Unlock()
	found := h.rivalOf(e)
	if found.held == nil {
		return found
	}
	if found.held.waiters == nil {
		found.held.waiters = map[ledger.Ref]bool{}
	}
	if found.held.waiters[e.Claim.Ref] = true; found.rival.Sure {
		h.namespaces[found.held.Claim.Namespace].behind[e.Claim.Ref] = wait{found.held, e.Claim.Lock, e.Claim.ID}
	}
	return found
}

// reserve counts an entrant as a holder from before its grant, unless it has got a rival.
func (h *Holds) reserve(e entrant) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.rivalOf(e).held != nil {
		return false
	}
	t := h.of(e.Claim.Namespace)
	if known := t.all[e.Claim.Ref]; known != nil {
		h.remove(t, known)
	}
	t.add(e.Stamp)
	t.reviewed[e.Claim.Lock] = versionOf(e.lock)
	// The lock may have changed since the entrant read it, while it had no hold to hear that for.
	t.unreviewed[e.Claim.Lock]++
	return true
}

func (h *Holds) rivalOf(e entrant) finding {
	own := h.namespaces[e.Claim.Namespace]
	if own != nil && own.compare(e.Claim.Lock, e.lock) {
		// The entrant's version may not be the latest.
		own.unreviewed[e.Claim.Lock]++
	}
	found := own.rivalOf(e)
	if found.held != nil || e.neighbours == nil {
		return found
	}
	for _, t := range h.namespaces {
		if other := t.rivalOf(e); other.held != nil && (found.held == nil || other.held.Claim.UID < found.held.Claim.UID) {
			found = other
		}
	}
	return found
}

func (t *tenantHolds) rivalOf(e entrant) finding {
	if t == nil {
		return finding{}
	}
	if held, keep := t.sureRivalOf(e); held != nil {
		return finding{held: held, rival: &decide.Rival{Sure: true, Terms: keep, Cause: cause.New(v1alpha1.ReasonLockChanged,
			"waiting for %s, which has held since before DBLock %s got other keys or another database", e.nameOf(held), e.Claim.Lock)}}
	}
	possible := func(held *hold, at database.Ref) finding {
		found := finding{held: held, at: at, rival: &decide.Rival{Cause: cause.New(v1alpha1.ReasonLockChanged,
			"waiting for %s, which has the same mutex through DBLock %s, until that is known to be on another database: see that lock's condition Ready",
			e.nameOf(held), held.Claim.Lock)}}
		if at == databaseOf(held.Stamp) {
			found.address = held.Address
		}
		return found
	}
	if held := t.on(e.Claim.Mutexes, e, func(held *hold) bool {
		return held.Ledger != e.Ledger && !slices.Contains(e.apart, databaseOf(held.Stamp)) && terms.Compete(held.Claim.Mutexes, e.Claim.Mutexes) && e.mayMeet(held)
	}); held != nil {
		return possible(held, databaseOf(held.Stamp))
	}
	if held := first(t.edited, e, func(held *hold) bool {
		return !slices.Contains(e.apart, held.editedDatabase()) && e.hiddenFrom(held, held.edit.Database) && e.mayMeet(held)
	}); held != nil {
		return possible(held, held.editedDatabase())
	}
	return finding{}
}

// sureRivalOf also returns the terms that keep the entrant's place in an earlier queue, if it needs any.
func (t *tenantHolds) sureRivalOf(e entrant) (_ *hold, keep *ledger.Claim) {
	// Two locks that are edited in one apply differ for a moment, and their waiters must not start in it.
	for _, row := range e.rows {
		before, together := row.Row.Claim, row.LedgerID == e.Ledger
		if !e.isStill(before.Lock, before.ID) || together && terms.SameKeys(before.Mutexes, e.Claim.Mutexes) {
			continue
		}
		if held := t.on(before.Mutexes, e, func(held *hold) bool {
			return e.met(held, row.Database, row.LedgerID) && terms.Excludes(held.Claim.Mutexes, before.Mutexes) &&
				(!together || !terms.Excludes(held.Claim.Mutexes, e.Claim.Mutexes))
		}); held != nil && together {
			return held, new(terms.Both(e.Claim, before))
		} else if held != nil {
			return held, nil
		}
	}
	// Nor in a later apply's, when no row shows whom they wait for.
	if was := t.behind[e.Claim.Ref]; was.held != nil && e.isStill(was.lock, was.id) &&
		(was.held.Ledger != e.Ledger || !terms.Compete(was.held.Claim.Mutexes, e.Claim.Mutexes)) {
		return was.held, nil
	}
	return first(t.edited, e, func(held *hold) bool {
		if e.met(held, e.Database, e.Ledger) && e.hiddenFrom(held, held.Database) {
			return true
		}
		return e.livesWith(held) && e.hiddenFrom(held, e.Database)
	}), nil
}

// isStill reports whether the entrant asks for the same lock and entity as before.
func (e entrant) isStill(lock, id string) bool {
	return lock == e.Claim.Lock && (id == e.Claim.ID || id == "" || e.Claim.ID == "")
}

// on is first among the holds on some mutexes.
func (t *tenantHolds) on(mutexes []ledger.Mutex, e entrant, match func(*hold) bool) (found *hold) {
	for _, mutex := range mutexes {
		found = cmp.Or(found, first(t.byKey[mutex.Key], e, match))
	}
	return found
}

// first returns another claim's hold that matches, and the same one each time.
func first(holds holdSet, e entrant, match func(*hold) bool) (found *hold) {
	for _, held := range holds {
		if held.Claim.Ref != e.Claim.Ref && match(held) && (found == nil || held.Claim.UID < found.Claim.UID) {
			found = held
		}
	}
	return found
}
