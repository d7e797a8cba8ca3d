//go:build sim

package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// These faults show a controller a backup of its cluster, which lacks holders that run and has some that have ended.

// backUp starts a request that is held in the backup and ends just after, with a long holder
// in the other cluster behind it. It then calls next, with a function that tries the ended token.
func (e *episode) backUp(home *site, next func(backup []client.Object, fence func())) {
	ended := e.newActorIn(home, e.lock("revived"), pick(e, quietExternal, quietExternal, quietPod))
	ended.runFor = 1500 * time.Millisecond
	e.After(time.Second, home.Name+" is backed up", func() {
		e.newActorIn(e.other(home), ended.lock, quietPod).runFor = 12 * time.Second
		next(home.Backup(), func() {
			if len(ended.Runs) > 0 {
				e.fenceWith(issued{ended, ended.Runs[0].Token})
			}
		})
	})
}

func (e *episode) other(s *site) *site { return e.sites[1-slices.Index(e.sites[:], s)] }

// startMissing starts a long holder that the backup lacks.
func (e *episode) startMissing(home *site) {
	a := e.newActorIn(home, e.lock("missing"), pick(e, quietPod, quietExternal, quietJobRequest, quietJob))
	a.runFor, a.shutdown = 9*time.Second, 6*time.Second
}

// rewindCluster restores a cluster's etcd under its running processes. Locks and Secrets are applied again at once,
// so only claims go back. The controller restarts, or lists everything again.
func (e *episode) rewindCluster(name string) bool {
	const recovery = 12 * time.Second
	home, lost := pick(e, e.sites[:]...), e.Between(2*time.Second, 5*time.Second)
	if !e.upheaval(lost + recovery/2) {
		return false
	}
	e.backUp(home, func(backup []client.Object, fence func()) {
		e.startMissing(home)
		e.After(lost, "etcd is restored", func() {
			e.fault(fmt.Sprintf("%s goes back by %s", home.Name, lost), name, recovery)
			home.exemptNewHolders()
			if e.Chance(2) {
				home.process.crashFor(e.Between(0, 2*time.Second))
			}
			home.restore(backup, func(o client.Object) bool { return home.actorOf(o.GetName()) != nil && o.GetNamespace() != tenant })
			e.newActor(e.lock("missing"), quietPod)
			e.After(2500*time.Millisecond, "an ended holder fences", fence)
		})
	})
	return true
}

// exemptNewHolders allows for a stated limit: a hold is known to have started
// only once its controller has had a session for a quarter of a second after the grant.
func (s *site) exemptNewHolders() {
	const margin = 500 * time.Millisecond
	var since time.Time
	for _, session := range s.e.history.Sessions[s.Name] {
		if session.To.Sub(session.From) > margin {
			since = session.To.Add(-margin)
		}
	}
	if s.process.session != nil && time.Since(s.process.sessionSpan().From) > margin {
		since = time.Now().Add(-margin)
	}
	// A pod that has just been let in has yet to start.
	s.e.After(margin, s.Name+" has new holders", func() {
		for _, a := range s.e.actors {
			if a.site == s && a.Overridden.IsZero() && len(a.Runs) > 0 && a.Runs[len(a.Runs)-1].From.After(since) {
				a.Overridden = since
			}
		}
	})
}

func (s *site) restore(backup []client.Object, match func(client.Object) bool) {
	s.abandoned = map[*actor]bool{}
	s.Restore(backup, match)
	s.abandoned = nil
}

// abandon is what an owner does on finding its objects restored: it makes no more, and in a while deletes them all.
func (a *actor) abandon() {
	if !a.Finished.IsZero() {
		a.Finished, a.e.live = time.Time{}, append(a.e.live, a)
	}
	a.interrupt()
	a.loseRecord()
	// Nobody can stop a holder that is missing, so its waiters may have to wait for its end.
	a.e.each(func(other *actor) bool { return other.lock == a.lock }, func(other *actor) { other.Due = time.Time{} })
	if a.Ended = (time.Time{}); a.group != nil {
		a.group.done, a.group.look = true, func() {}
	}
	var giveUp func()
	giveUp = func() {
		if a.external && a.running > 0 {
			a.e.After(time.Second, a.Name+" gives up", giveUp)
			return
		}
		if a.cleaningUp = true; a.owner != nil {
			a.Remove(a.owner)
		}
		a.removeAll()
	}
	a.e.After(a.e.Between(4*time.Second, 8*time.Second), a.Name+" gives up", giveUp)
}

// loseRecord notes that a controller has seen a backup in place of the actor's objects. Exclusion and fencing must hold all the same.
func (a *actor) loseRecord() {
	a.restored, a.mayGoMissing, a.Doubtful, a.KeepsTurn = true, true, true, false
	a.Queued, a.unplaced = time.Time{}, true
}

// cloneCluster starts a copy of a cluster from a backup. It gets the session at the original's planned restart, and is switched off later.
func (e *episode) cloneCluster(name string) bool {
	const usurped, recovery = 5 * time.Second, 10 * time.Second
	home, age := pick(e, e.sites[:]...), e.Between(3*time.Second, 6*time.Second)
	if !e.upheaval(age + usurped + recovery/2) {
		return false
	}
	e.backUp(home, func(backup []client.Object, fence func()) {
		e.After(age-1500*time.Millisecond, "a holder comes after the backup", func() { e.startMissing(home) })
		var restart func()
		restart = func() {
			if home.process.ctx.Err() != nil || home.wouldForget() {
				e.After(time.Second, "a planned restart is due", restart)
				return
			}
			e.fault(home.Name+" restarts, and its clone takes over", name, usurped+recovery)
			e.history.Cloned = append(e.history.Cloned, from(time.Now(), usurped+recovery))
			home.exemptNewHolders()
			home.process.shutDown()
			e.After(e.Between(2*time.Second, usurped), home.Name+" restarts", home.start)
			clone := home.clone(backup)
			clone.start()
			e.newActorIn(clone, e.lock("missing"), quietPod).mayGoMissing = true
			e.newActorIn(clone, e.locks[0], quietPod).runFor = usurped + 2*time.Second
			e.After(2500*time.Millisecond, "an ended holder fences", fence)
			e.After(usurped, "a clone's controller is stopped", func() {
				clone.exemptNewHolders()
				clone.process.shutDown()
				e.each(func(a *actor) bool { return a.site == home || a.site == clone }, (*actor).loseRecord)
			})
			e.After(usurped+3*time.Second, "a clone is switched off", clone.switchOff)
		}
		e.After(age, "a planned restart is due", restart)
	})
	return true
}

// clone copies locks, Secrets and the claims that have finished since the backup. No controller can tell
// two copies of one claim apart, so only -past-limits copies those that the original still has.
func (s *site) clone(backup []client.Object) *site {
	e, clone := s.e, newSite(s.e, fmt.Sprintf("clone%d", len(s.e.history.Faults)))
	clone.identity, clone.copies = s.identity, map[string]*actor{}
	e.each(func(a *actor) bool { return a.site == s }, (*actor).loseRecord)
	for _, o := range backup {
		if a := s.actorOf(o.GetName()); a != nil && (!a.Finished.IsZero() || *pastLimits) && a.copied == nil {
			a.loseRecord()
			claim := a.lock.claim(a.Name, a.id)
			claim.Cluster, claim.Created, claim.Withdrawn, claim.Priority, claim.Parallelism = clone.Name, a.Created, a.Created, a.Priority, a.Parallelism
			if !*pastLimits {
				// A stated limit: a copy of a pod that is past its gate starts again, with its dead token.
				claim.Overridden = time.Now()
			}
			a.copied = &actor{Claim: claim, site: clone, lock: a.lock, id: a.id, pods: map[string]*corev1.Pod{}, owed: 1, cleaningUp: true}
			clone.copies[a.Name], e.live, e.history.Claims = a.copied, append(e.live, a.copied), append(e.history.Claims, claim)
		}
	}
	clone.restore(backup, func(o client.Object) bool {
		_, node := o.(*corev1.Node)
		return !node && !strings.HasPrefix(o.GetName(), "leader-") && (e.actorOf(o.GetName()) == nil || clone.actorOf(o.GetName()) != nil)
	})
	return clone
}

// switchOff ends a clone's processes, and leaves its objects where nobody will see them.
func (s *site) switchOff() {
	s.PauseJobs(true)
	s.e.each(func(a *actor) bool { return a.site == s }, (*actor).interrupt)
	s.restore(nil, func(o client.Object) bool { return s.actorOf(o.GetName()) != nil })
	for _, node := range s.Nodes() {
		s.PowerOff(node)
	}
}
