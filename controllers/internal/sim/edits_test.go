//go:build sim

package sim

import (
	"fmt"
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/sim/kubemodel"
)

// These faults give locks other keys, or another database. Claims are still judged by the lock as it was first written.

// settles is how long after the last cluster's change a free lock may keep its waiters waiting.
const settles = 12 * time.Second

var (
	editedMutexes = []v1alpha1.Mutex{{Name: "edited"}, {Name: "edited", Key: "42"}, {Name: "renamed"}, {Name: "edited", Scope: v1alpha1.ScopeGlobal}}
	// pairMutexes are shared by locks of different namespaces too.
	pairMutexes = []v1alpha1.Mutex{{Name: "pair", Scope: v1alpha1.ScopeGlobal}, {Name: "pair", Key: "43"}, {Name: "couple", Scope: v1alpha1.ScopeGlobal}}
)

// apply is kubectl apply.
func (s *site) apply(l *lock, spec v1alpha1.DBLockSpec) {
	l.applied[s] = spec
	if stored := kubemodel.Find[*v1alpha1.DBLock](s.Cluster, l.namespace, l.name); stored != nil {
		kubemodel.Edit(s.Cluster, stored, func(stored *v1alpha1.DBLock) { stored.Spec, stored.Generation = *spec.DeepCopy(), stored.Generation+1 })
	} else {
		s.e.must(s.Add(l.object(spec)))
	}
}

// rollOut changes locks in one cluster, and in the other after a while. Mostly it first starts a long holder
// in either, and has each change followed by a newcomer. It returns false if the last change has yet to reach both.
func (e *episode) rollOut(name, text string, locks []*lock, apart time.Duration, change func(*site)) bool {
	const lead = 1500 * time.Millisecond
	if time.Now().Before(locks[0].movesUntil.Add(-settles)) {
		return false
	}
	e.keepMoving(locks, lead+apart+settles)
	bring := func(s *site, runFor time.Duration) {
		if l := pick(e, locks...); l.namespace != tenant || !e.tenantGone {
			e.newActorIn(s, l, pick(e, quietPod, quietExternal)).runFor = runFor
		}
	}
	if !e.Chance(4) {
		bring(pick(e, e.sites[:]...), e.Between(3*time.Second, 16*time.Second))
	}
	first := e.Rand.IntN(len(e.sites))
	e.After(lead, "a change begins: "+text, func() { e.fault(fmt.Sprintf("%s, %s apart", text, apart), name, apart+settles) })
	if lag := 5 * time.Second; apart > lag {
		// This one would be at work when the first cluster's change takes effect.
		e.After(lead+lag, "a claim comes to the cluster that lags: "+text, func() { bring(e.sites[1-first], 6*time.Second) })
	}
	for i, s := range []*site{e.sites[first], e.sites[1-first]} {
		e.After(lead+time.Duration(i)*apart, s.Name+" is changed: "+text, func() {
			e.Logf("FAULT: in %s, %s", s.Name, text)
			change(s)
			for _, s := range e.sites {
				bring(s, e.Between(time.Second, 4*time.Second))
			}
		})
	}
	return true
}

func (e *episode) keepMoving(locks []*lock, lasts time.Duration) {
	for _, l := range locks {
		l.movesUntil = latest(l.movesUntil, time.Now().Add(lasts))
	}
	e.each(func(a *actor) bool { return slices.Contains(locks, a.lock) }, func(a *actor) { a.Moved = true })
}

// another returns a mutex that a lock does not have now.
func (e *episode) another(l *lock, mutexes []v1alpha1.Mutex) v1alpha1.Mutex {
	has := l.object(l.applied[e.sites[0]]).EffectiveMutexes()[0]
	return pick(e, slices.DeleteFunc(slices.Clone(mutexes), func(m v1alpha1.Mutex) bool {
		return m.Name == has.Name && m.Key == has.Key && (m.Scope == v1alpha1.ScopeGlobal) == (has.Scope == v1alpha1.ScopeGlobal)
	})...)
}

// editLock gives one lock's mutex another name, key or scope.
func (e *episode) editLock(name string) bool {
	l := e.lock("edited")
	mutex := e.another(l, editedMutexes)
	return e.rollOut(name, fmt.Sprintf("the lock edited gets the mutex %v", mutex), []*lock{l}, e.Between(0, 15*time.Second), func(s *site) { s.apply(l, on(mutex)) })
}

// editPair does that to two locks that share the mutex. They stay one lock only if that is done at about the same time everywhere.
func (e *episode) editPair(name string) bool {
	pair := []*lock{e.lock("pair-a"), e.lock("pair-b")}
	mutex := e.another(pair[0], pairMutexes)
	return e.rollOut(name, fmt.Sprintf("the pair gets the mutex %v", mutex), pair, e.Between(0, 500*time.Millisecond), func(s *site) {
		for _, l := range pair {
			e.After(e.Between(0, 100*time.Millisecond), s.Name+" applies "+l.name, func() { s.apply(l, on(mutex)) })
		}
	})
}

// moveLock deletes a lock, and makes it again on the database that it is not on.
func (e *episode) moveLock(name string) bool {
	l, spec := e.lock("moved"), v1alpha1.DBLockSpec{}
	if l.applied[e.sites[0]].Database == nil {
		spec = through("other", spec)
	}
	var remake func(s *site)
	remake = func(s *site) {
		e.keepMoving([]*lock{l}, settles)
		if !s.remembers() {
			e.After(time.Second, s.Name+" is to make "+l.name+" again", func() { remake(s) })
			return
		}
		if stored := kubemodel.Find[*v1alpha1.DBLock](s.Cluster, l.namespace, l.name); stored != nil {
			s.Remove(stored)
		}
		l.applied[s] = spec
		e.After(e.Between(0, 500*time.Millisecond), s.Name+" applies "+l.name, func() { s.apply(l, l.applied[s]) })
	}
	return e.rollOut(name, fmt.Sprintf("the lock moved is made again on %v", spec.Database), []*lock{l}, e.Between(0, 15*time.Second), remake)
}

// A deleted lock's binding is only in its controller's memory, until the next lock of that name has one. If the lock
// is changing too, a restart then lets two holders in, which is a stated limit.
// Only -past-limits plays that: otherwise the one waits for the other.

func (s *site) remembers() bool {
	return s.process.session != nil && s.process.ctx.Err() == nil || *pastLimits
}

func (s *site) wouldForget() bool {
	return !*pastLimits && slices.ContainsFunc(s.e.locks, func(l *lock) bool {
		if !time.Now().Before(l.movesUntil) || l.namespace == tenant {
			return false
		}
		stored := kubemodel.Find[*v1alpha1.DBLock](s.Cluster, l.namespace, l.name)
		return stored == nil || stored.Status.Binding == nil
	})
}

// repoint has the tenant's Secrets lead to another database. After a restart, a controller has no way into the old one.
func (e *episode) repoint(name string) bool {
	if e.tenantGone || e.repointed {
		return false
	}
	locks, apart := []*lock{e.lock("first"), e.lock("second"), e.lock("third")}, e.Between(0, 15*time.Second)
	spared := pick(e, nil, e.sites[0], e.sites[1])
	e.repointed = true
	return e.rollOut(name, "the tenant's Secrets lead to another database", locks, apart, func(s *site) {
		if e.tenantGone {
			return
		}
		s.pointSecrets(2)
		if name == repointedWithRestart && s != spared {
			s.process.crashFor(e.Between(0, 2*time.Second))
		}
		// The new database knows of no earlier success, and of no holder that is between its pods.
		e.After(settles, "the old ledger is left in "+s.Name, func() {
			for _, a := range e.actors {
				if slices.Contains(locks, a.lock) {
					a.Doubtful, a.KeepsTurn = true, false
				}
			}
		})
	})
}

// installTwice runs another controller in a cluster for a while, with a database of its own.
func (e *episode) installTwice(name string) bool {
	const lasts = 10 * time.Second
	s := pick(e, e.sites[:]...)
	// A first install that stays away is taken to have been removed.
	if !e.upheaval(lasts) {
		return false
	}
	e.fault(s.Name+" gets a second install", name, lasts)
	for _, l := range e.locks {
		if l.rekeyed || l.relocated {
			// If it has announced a change of the lock's binding, that stands for half a minute.
			e.makeUnready(l, e.sites[:], from(time.Now(), lasts+30*time.Second+settles))
		}
	}
	s.second = s.install(s.Name+"'s second", e.dbs[3])
	e.After(lasts, "a second install is removed", s.second.shutDown)
	return true
}
