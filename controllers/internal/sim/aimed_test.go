//go:build sim

package sim

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/hack/sim/kubemodel"
	"dblock.dev/dblock/hack/sim/pgsim"
)

// These faults and workloads matter only at a moment that chance seldom finds, so each brings claims of its own.

// loseSibling takes one pod of a parallel Job, with no word from its kubelet, while the other works on.
func (e *episode) loseSibling(name string) bool {
	a := e.newActor(e.lock("plain"), shape{"a parallel Job", (*actor).parallelJob})
	a.runFor = 4 * time.Second
	a.started = func() {
		pods := slices.DeleteFunc(a.sortedPods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" || object.Terminal(pod) })
		nodes := slices.DeleteFunc(a.Nodes(), func(node *corev1.Node) bool { return len(pods) == 0 || node.Name != pods[0].Spec.NodeName })
		if a.running == 2 && len(nodes) > 0 {
			a.started, a.runFor = nil, 0
			e.kill(name, a.site, nodes[0], time.Second)
			e.After(3*time.Second, "a sibling fences", func() { e.fenceWith(issued{a, a.Runs[0].Token}) })
		}
	}
	return true
}

// delayOpening has a controller die as it opens a pod. The gap spoils that turn, and
// the write arrives once the next waiter has started.
func (e *episode) delayOpening(name string) bool {
	var claims [3]*actor
	for i := range claims {
		claims[i] = e.newActor(e.lock("fragile"), quietPod)
	}
	for _, a := range claims {
		a.opening = func(send func()) {
			e.fault(a.Name+"'s controller dies, with its opening in flight", name, 4*time.Second)
			a.process.crashFor(time.Second)
			for _, other := range claims {
				other.opening, other.started = nil, send
			}
		}
	}
	return true
}

// intercept reports whether an actor has taken a write for itself. One that has yet to
// be told to wait does not, since that condition would defeat the write anyway.
func (p *process) intercept(o client.Object, send func()) bool {
	pod, ok := o.(*corev1.Pod)
	a := p.actorOf(o.GetName())
	if p.dead || p != p.process || !ok || a == nil || a.opening == nil || len(a.Told) == 0 || !object.HasFinalizer(pod) || object.HasGate(pod) {
		return false
	}
	a.opening(send)
	return true
}

// waitTwice has a claim wait for one mutex and then for a semaphore's slot, with no other traffic to wake it.
func (e *episode) waitTwice() {
	door, pool, both := e.quiet[0], e.quiet[1], e.quiet[2]
	e.newActor(pool, quietPod).runFor = 2 * time.Second
	first := e.newActor(door, quietPod)
	first.runFor, first.started = time.Second, func() { e.newActor(both, quietPod) }
}

// overtakeGated has a claim come behind a pod that another gate or admission keeps back for minutes, or until that claim has started.
func (e *episode) overtakeGated() {
	const blocked = 3 * time.Minute
	var lift func()
	gated := e.newActor(e.lock("quota"), shape{"a Pod that is kept back", func(a *actor) {
		pod := a.newPod()
		if a.Unready = append(a.Unready, from(time.Now(), blocked+10*time.Second)); e.Chance(2) {
			lift = a.addOtherGate(pod)
		} else {
			a.refusedUntil, lift = time.Now().Add(blocked), func() { a.refusedUntil = time.Now() }
		}
		e.must(a.Add(pod))
	}})
	gated.later(blocked, lift)
	e.After(time.Second, "a claim comes behind "+gated.Name, func() {
		next := e.newActor(gated.lock, quietPod)
		next.Due, next.started = time.Now().Add(2*time.Minute), lift
	})
}

// crashUnderTwoSecrets has a mutex come free while the controller is down, with waiters that came through two Secrets.
func (e *episode) crashUnderTwoSecrets(name string) bool {
	if e.tenantGone {
		return false
	}
	const down = 2 * time.Second
	locks := []*lock{e.lock("first"), e.lock("second")}
	if e.Chance(2) {
		slices.Reverse(locks)
	}
	holder := e.newActor(locks[1], quietPod)
	holder.runFor = 2 * time.Second
	holder.started = func() {
		for i, l := range locks {
			e.After(time.Duration(i)*500*time.Millisecond, "a claim comes through the Secret "+l.name, func() {
				if !e.tenantGone {
					e.newActorIn(holder.site, l, quietPod.at(0))
				}
			})
		}
		e.After(time.Second, "the Secrets' controller crashes", func() {
			if time.Now().Before(e.calmFrom) {
				e.fault(name, name, down+3*time.Second)
				holder.process.crashFor(down)
			}
		})
	}
	return true
}

// strandHolder starts a holder that a backup made just now lacks. The function that it returns is for
// the restore: it has the holder's controller come back late, and a rival ask the other one meanwhile.
func (e *episode) strandHolder() func() {
	home := e.Rand.IntN(len(e.sites))
	holder := e.newActorIn(e.sites[home], e.lock("restored"), quietPod)
	holder.runFor = 10 * time.Second
	return func() {
		holder.process.crashFor(5 * time.Second)
		e.newActorIn(e.sites[1-home], holder.lock, quietPod)
	}
}

// challengeHolders brings a newcomer to each lock that is in use, just after commits were lost.
func (e *episode) challengeHolders() {
	e.each(func(a *actor) bool { return a.running > 0 && a.lock.namespace == shop }, func(a *actor) { e.newActor(a.lock, quietPod) })
}

// evict deletes a pod that takes longer to stop than its Job takes to replace it.
func (e *episode) evict(name string) bool {
	a := e.newActor(e.lock("evicted"), pick(e, quietJob, quietJobRequest, shape{"a request that a Job joins", (*actor).joinedJob}))
	a.runFor, a.shutdown = 2*time.Second, 14*time.Second
	a.started = func() {
		a.started, a.runFor, a.shutdown = nil, 0, 0
		a.later(300*time.Millisecond, func() {
			e.fault(a.Name+"'s pod is evicted", name, 0)
			a.interrupt()
			for _, pod := range a.sortedPods() {
				a.Remove(pod)
			}
		})
	}
	return true
}

// replaceRequests is kubectl replace, on every held request of a cluster. One has its Job replaced too, while the old pod works on.
func (e *episode) replaceRequests(name string) bool {
	a := e.newActor(e.lock("replaced"), quietJobRequest)
	a.runFor, a.shutdown = 3*time.Second, 4*time.Second
	a.started = func() {
		a.started, a.runFor, a.shutdown = nil, 0, 0
		a.later(300*time.Millisecond, func() {
			e.fault(a.site.Name+"'s held requests are replaced", name, 0)
			e.each(func(other *actor) bool { return other.site == a.site && other.acquired() }, (*actor).replaceRequest)
			a.applyJobAgain()
			e.newActor(a.lock, quietPod)
		})
	}
	return true
}

// replaceRequest keeps the status, and drops all that the controller has added to the metadata.
func (a *actor) replaceRequest() {
	if object.Deleting(a.request) {
		return
	}
	a.logf("has its request replaced")
	// Until it has its finalizer again, it can go unseen, and take its outcome with it.
	a.Doubtful, a.mayGoMissing = true, true
	kubemodel.Edit(a.site.Cluster, a.request, func(r *v1alpha1.DBLock) {
		r.Labels, r.Annotations, r.Finalizers = maps.Clone(a.manifest.Labels), maps.Clone(a.manifest.Annotations), nil
	})
}

// takeKeyInGap has SQL clients take the keys of long holders, under each kind of onSessionLoss, while their controller is down.
func (e *episode) takeKeyInGap(name string) bool {
	const lasts = 20 * time.Second
	s := pick(e, e.sites[:]...)
	if time.Now().Before(e.keysTakenUntil) {
		return false
	}
	e.keysTakenUntil = time.Now().Add(lasts + 2*time.Second)
	for _, l := range e.contested {
		e.newActorIn(s, l, pick(e, quietPod, quietExternal)).runFor = lasts
	}
	e.After(1500*time.Millisecond, "a controller crashes under SQL clients", func() {
		e.fault(name+" in "+s.Name, name, 4*time.Second)
		s.process.crashFor(time.Second)
		for _, l := range e.contested {
			if !e.Chance(3) {
				e.lockAsClient(l, lasts-3*time.Second)
			}
		}
	})
	return true
}

// deleteNamespace first takes the database that is in it, as a run-once pod works.
func (e *episode) deleteNamespace(name string) bool {
	// The tenant's other faults come first.
	if e.tenantGone || time.Until(e.calmFrom) > busyFor/4 {
		return false
	}
	a := e.newActor(e.lock("inhouse"), quietPod)
	e.tenantGone, a.runFor = true, 300*time.Millisecond
	down := func() {
		e.downUntil[2] = forEver
		e.server.Cut(func(c *pgsim.Conn) bool { return c.Database == e.dbs[2].Name })
	}
	const notice = 3 * time.Second
	a.started = down
	e.fault("the tenant's namespace is about to be deleted", name, notice)
	e.After(notice, "a namespace is deleted", func() {
		down()
		e.each(func(a *actor) bool { return a.lock.namespace == tenant }, func(a *actor) {
			a.interrupt()
			// An External holder works on, with nothing left to guard.
			a.Doubtful, a.Overridden = true, time.Now()
		})
		for _, s := range e.sites {
			s.Remove(kubemodel.Find[*corev1.Namespace](s.Cluster, "", tenant))
		}
	})
	return true
}
