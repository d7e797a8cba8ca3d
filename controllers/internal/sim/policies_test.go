//go:build sim

package sim

import "time"

// These workloads bring claims together in the ways that could have a policy drop work, or a waiter lose its place.

// policyClaims is how many of an episode's claims they bring, faults apart.
const policyClaims = 16

// whenStarted calls do once, a while after the actor's first process has started.
func (a *actor) whenStarted(wait time.Duration, do func()) {
	a.started = func() {
		a.started = nil
		a.e.After(wait, "claims come behind "+a.Name, do)
	}
}

// repeatWork has other work come behind a run-once holder, and then a duplicate of the holder, under each policy that can turn a claim away.
func (e *episode) repeatWork() {
	for _, name := range []string{"once-supersede", "once-replace", "once-skip"} {
		first := e.newActor(e.lock(name), pick(e, quietPod, quietJob).withID("v1"))
		first.runFor, first.shutdown = 4*time.Second, 2*time.Second
		first.whenStarted(time.Second, func() {
			// Under Replace, other work would stop the holder before its duplicate came.
			if name != "once-replace" || e.Chance(2) {
				e.newActor(first.lock, quietPod.withID("v2"))
			}
			e.After(time.Second, "a duplicate comes", func() { e.newActor(first.lock, pick(e, quietPod, quietJob).withID("v1")) })
		})
	}
}

// replaceByForce is kubectl replace --force of a holder under Skip, whose old pod is slow to stop.
func (e *episode) replaceByForce() {
	kind := pick(e, quietPod, quietJob)
	old := e.newActor(e.lock("forced"), kind)
	old.runFor, old.shutdown = 5*time.Second, 3*time.Second
	old.whenStarted(time.Second, func() {
		old.interrupt()
		old.KeepsTurn = false
		old.removeAll()
		e.After(time.Millisecond, old.Name+" is made again", func() { e.newActorIn(old.site, old.lock, kind) })
	})
}

// deleteInSilence has a run-once request deleted with its work undone and no outcome stated. Its retry must run.
func (e *episode) deleteInSilence() {
	first := e.newActor(e.lock("unstated"), quietExternal.withID("v1"))
	first.failures, first.silent = 1, true
	first.whenStarted(0, func() { e.newActor(first.lock, quietJob.withID("v1")) })
}

// suspendWaiter suspends and resumes a Job that waits, as Kueue does, with a later claim behind it.
func (e *episode) suspendWaiter() {
	holder := e.newActor(e.lock("suspended"), quietPod)
	holder.runFor = 10 * time.Second
	holder.whenStarted(0, func() {
		a := e.newActor(holder.lock, quietJob.at(0))
		a.later(time.Second, func() {
			if a.Queued.IsZero() || holder.running == 0 {
				return
			}
			e.newActor(holder.lock, quietPod.at(0))
			a.suspend(true)
			a.unreadyUntilResumed()
			a.later(time.Second, func() { a.suspend(false) })
		})
	})
}

// unreadyUntilResumed has a suspended Job unready until its controller must have seen its next pod, even with a late watch.
func (a *actor) unreadyUntilResumed() {
	a.Unready = append(a.Unready, from(time.Now(), 5*time.Second))
	if a.halted() || len(a.pods) == 0 {
		a.later(500*time.Millisecond, a.unreadyUntilResumed)
	}
}

// crashUnderBacklog has claims under Skip come to a chain of free mutexes while their controller is down.
func (e *episode) crashUnderBacklog(name string) bool {
	const down = 2 * time.Second
	s := pick(e, e.sites[:]...)
	e.fault(name+" in "+s.Name, name, down+3*time.Second)
	s.process.crashFor(down)
	for i, l := range []string{"ab", "bc", "cd", "ab"} {
		e.After(time.Duration(i)*400*time.Millisecond, "a claim joins the backlog", func() { e.newActorIn(s, e.lock(l), quietJob).runFor = 2 * time.Second })
	}
	return true
}
