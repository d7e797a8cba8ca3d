//go:build sim

package sim

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/sim/kubemodel"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/internal/timing"
)

// faultKind is one way for things to go wrong. strike returns false if it can't just now.
type faultKind struct {
	name   string
	strike func(e *episode, name string) bool
}

var faultKinds = []faultKind{
	{"crash before a write", trapFor(toCluster, crashBefore)},
	{"crash after a write", trapFor(toCluster, crashAfter)},
	{"crash with a write in flight", trapFor(toCluster, crashDuring)},
	{"crash before a ledger call", trapFor(toLedger, crashBefore)},
	{"crash after a ledger call", trapFor(toLedger, crashAfter)},
	{"API server's reply lost", trapFor(toCluster, replyLost)},
	{"database's reply lost", trapFor(toLedger, replyLost)},
	{"write refused", trapFor(toCluster, writeRefused)},
	{"calls fail within batches", failInLedger("after insert on dblock.fences")},
	{"batches fail at their commits", failInLedger("after delete on dblock.claims deferrable initially deferred")},
	{"one watch late", (*episode).lagWatch},
	{"Job controller paused", (*episode).pauseJobs},
	{"node dead", (*episode).killNode},
	{"a parallel Job loses a pod", (*episode).loseSibling},
	{"an opening lands after its release", (*episode).delayOpening},
	{twoSecrets, (*episode).crashUnderTwoSecrets},
	{"crash under a backlog that skips", (*episode).crashUnderBacklog},
	{"force release", (*episode).forceRelease},
	{"a slow pod evicted", (*episode).evict},
	{"held requests replaced", (*episode).replaceRequests},
	{"SQL clients take keys in a gap", (*episode).takeKeyInGap},
	{"an owner's API version retired", (*episode).retireVersion},
	{"cluster cloned", (*episode).cloneCluster},
	{"a second install", (*episode).installTwice},
	{"etcd rewound", (*episode).rewindCluster},
	{"keys of one lock edited", (*episode).editLock},
	{"keys of two locks edited", (*episode).editPair},
	{"DBLock recreated on another database", (*episode).moveLock},
	{"DBLock recreated", (*episode).recreateLock},
	{"DBLock drained", (*episode).drainLock},
	{"lock paused", (*episode).pauseLock},
	{"limit edited", (*episode).editLimit},
	{repointed, (*episode).repoint},
	{repointedWithRestart, (*episode).repoint},
	{namespaceDeleted, (*episode).deleteNamespace},
	{"takeover", (*episode).takeOver},
	{"database restarted", (*episode).restartDatabase},
	{"failover that loses commits", loseCommits((*episode).failOver)},
	{"restore of a disk snapshot", loseCommits((*episode).restoreSnapshot)},
	{"pg_restore under live sessions", loseCommits((*episode).restoreDump)},
}

const (
	repointed            = "Secrets repointed"
	repointedWithRestart = "Secrets repointed, with a restart"
	namespaceDeleted     = "namespace deleted"
	twoSecrets           = "crash under two Secrets' waiters"
)

// tenantFaults need a tenant, which only some episodes have.
var tenantFaults = []string{repointed, repointedWithRestart, namespaceDeleted, twoSecrets}

const takeoverAfter = 8 * time.Second

// deal returns a seed's faults. Seeds in a row draw from one deck, which has each kind once and is shuffled when it runs out.
func deal(seed uint64) (dealt []faultKind) {
	chosen := regexp.MustCompile(*only)
	kinds := slices.DeleteFunc(slices.Clone(faultKinds), func(kind faultKind) bool { return !chosen.MatchString(kind.name) })
	size := uint64(len(kinds))
	each := min(faultsEach, 3*size)
	for n := seed * each; n < (seed+1)*each; n++ {
		dealt = append(dealt, kinds[rand.New(rand.NewPCG(n/size, 0)).Perm(len(kinds))[n%size]])
	}
	return dealt
}

func (e *episode) isDealt(name string) bool {
	return slices.ContainsFunc(e.dealt, func(kind faultKind) bool { return kind.name == name })
}

// insist tries a fault until it strikes.
func (e *episode) insist(kind faultKind) {
	if time.Now().Before(e.calmFrom) && !kind.strike(e, kind.name) {
		e.After(time.Second, "a fault is due: "+kind.name, func() { e.insist(kind) })
	}
}

// fault records one that has fired, and that may hold claims up for so long.
func (e *episode) fault(text, name string, lasts time.Duration) {
	e.Logf("FAULT: %s", text)
	span := from(time.Now(), lasts)
	e.history.Faults, e.quietFrom = append(e.history.Faults, history.Fault{Name: name, Span: span}), latest(e.quietFrom, span.To)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// upheaval reserves a time for a fault that must not overlap with its like.
func (e *episode) upheaval(lasts time.Duration) bool {
	if time.Now().Before(e.upheavalUntil) {
		return false
	}
	e.upheavalUntil = time.Now().Add(lasts)
	return true
}

// each visits the actors that have yet to finish.
func (e *episode) each(match func(*actor) bool, do func(*actor)) {
	for _, a := range slices.Clone(e.live) {
		if match(a) {
			do(a)
		}
	}
}

// failInLedger has a trigger fail every other row for a while. By then the call has changed its advisory locks.
func failInLedger(when string) func(*episode, string) bool {
	return func(e *episode, name string) bool {
		lasts := e.Between(200*time.Millisecond, 2*time.Second)
		e.fault(fmt.Sprintf("%s for %s", name, lasts), name, lasts+3*time.Second)
		e.exec(e.sql.admin, fmt.Sprintf("create constraint trigger fault_%d %s for each row execute function sim.fail('%s')",
			len(e.history.Faults), when, time.Now().Add(lasts).UTC().Format(time.RFC3339Nano)))
		return true
	}
}

func (e *episode) lagWatch(name string) bool {
	s, kind, lag := pick(e, e.sites[:]...), pick(e, watched...), e.Between(0, 4*time.Second)
	s.lagUntil[kind] = time.Now().Add(lag)
	e.fault(fmt.Sprintf("%s's watch on %s is late by %s", s.Name, kind, lag), name, lag+time.Second)
	return true
}

func (e *episode) pauseJobs(name string) bool {
	s, pause := pick(e, e.sites[:]...), pick(e, 2*time.Second, 40*time.Second)
	if s.paused {
		return false
	}
	s.paused = true
	s.PauseJobs(true)
	e.fault(fmt.Sprintf("%s's Job controller pauses for %s", s.Name, pause), name, pause+time.Second)
	e.After(pause, "the Job controller resumes", func() {
		s.paused = false
		s.PauseJobs(false)
		// A Job that can't make its next pod gives up its turn.
		e.each(func(a *actor) bool { return a.site == s && a.job != nil && pause > 10*time.Second }, func(a *actor) { a.KeepsTurn = false })
	})
	return true
}

func (e *episode) killNode(name string) bool {
	s := pick(e, e.sites[:]...)
	e.kill(name, s, pick(e, s.Nodes()...), e.Between(time.Second, 8*time.Second))
	return true
}

func (e *episode) kill(name string, s *site, node *corev1.Node, unnoticed time.Duration) {
	e.fault(fmt.Sprintf("%s loses %s", s.Name, node.Name), name, unnoticed+3*time.Second)
	onNode := func(a *actor) bool {
		return a.site == s && slices.ContainsFunc(a.sortedPods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
	}
	e.each(onNode, (*actor).interrupt)
	s.AddNode()
	s.PowerOff(node)
	e.After(unnoticed, "a node is declared dead", func() {
		e.each(onNode, (*actor).interrupt)
		s.DeclareDead(node)
	})
}

func (e *episode) forceRelease(name string) bool {
	i := slices.IndexFunc(e.tokens, func(t issued) bool { return t.running > 0 })
	if i < 0 || e.server.Down(e.dbs[0].Name) {
		return false
	}
	held := e.tokens[i]
	held.override(v1alpha1.ReasonForceReleased)
	e.fault(held.Name+" is force-released", name, 0)
	e.operate(fmt.Sprintf("select dblock.force_release(%d)", held.token))
	return true
}

func (a *actor) override(reason string) {
	if a.MayStop, a.Doubtful = append(a.MayStop, reason), true; a.Overridden.IsZero() {
		a.Overridden = time.Now()
	}
}

func (e *episode) takeOver(name string) bool {
	const away = takeoverAfter + 6*time.Second
	s := pick(e, e.sites[:]...)
	if s.process.dead || !e.upheaval(away+time.Second) {
		return false
	}
	// Of two long holders, only one gets a waiter.
	for _, l := range []string{"wanted", "unwanted"} {
		e.newActorIn(s, e.lock(l), quietPod).runFor = away
	}
	e.After(time.Second, s.Name+" is about to be cut off", func() {
		e.fault(s.Name+" is cut off", name, away+3*time.Second)
		e.each(func(a *actor) bool { return a.site == s && a.lock.spec.TakeoverAfterSeconds > 0 }, func(a *actor) { a.override(v1alpha1.ReasonTakenOver) })
		s.process.crashFor(away)
		e.newActorIn(e.other(s), e.lock("wanted"), quietPod)
	})
	return true
}

// withhold picks a lock of one cluster to be unusable for a while.
func (e *episode) withhold(lasts time.Duration) (*lock, *site, *v1alpha1.DBLock) {
	l := pick(e, slices.Concat(e.locks, e.crowded)...)
	s := pick(e, e.sites[:]...)
	stored := kubemodel.Find[*v1alpha1.DBLock](s.Cluster, l.namespace, l.name)
	if spans := l.unready[s]; stored == nil || l.namespace == tenant || len(spans) > 0 && time.Now().Before(spans[len(spans)-1].To) {
		return nil, nil, nil
	}
	// The controller may hear of the end as late as a watch or a restart allows.
	e.makeUnready(l, []*site{s}, from(time.Now(), lasts+5*time.Second))
	return l, s, stored
}

func (e *episode) makeUnready(l *lock, sites []*site, span history.Span) {
	for _, s := range sites {
		l.unready[s] = append(l.unready[s], span)
	}
	e.each(func(a *actor) bool { return a.lock == l && slices.Contains(sites, a.site) }, func(a *actor) { a.Unready = append(a.Unready, span) })
}

func (e *episode) recreateLock(name string) bool {
	missing := e.Between(0, 2*time.Second)
	l, s, stored := e.withhold(missing)
	if l == nil || time.Now().Before(l.movesUntil) && !s.remembers() {
		return false
	}
	e.fault(fmt.Sprintf("%s deletes the lock %s for %s", s.Name, l.name, missing), name, 0)
	s.Remove(stored)
	e.After(missing, "a lock is created again", func() { s.apply(l, l.applied[s]) })
	return true
}

func (e *episode) drainLock(name string) bool {
	lasts := e.Between(0, 4*time.Second)
	l, s, stored := e.withhold(lasts)
	if l == nil {
		return false
	}
	e.fault(fmt.Sprintf("%s drains the lock %s for %s", s.Name, l.name, lasts), name, 0)
	kubemodel.Edit(s.Cluster, stored, func(l *v1alpha1.DBLock) { object.Annotate(l, v1alpha1.AnnotationDraining, "") })
	e.After(lasts, "a drain is undone", func() {
		kubemodel.Edit(s.Cluster, stored, func(l *v1alpha1.DBLock) { delete(l.Annotations, v1alpha1.AnnotationDraining) })
	})
	return true
}

// stopServer takes every database down for a moment, and returns how long that is.
func (e *episode) stopServer(restart func()) time.Duration {
	down := e.Between(0, 2*time.Second)
	e.sql.endAll()
	restart()
	for i := range e.downUntil {
		e.downUntil[i] = latest(e.downUntil[i], time.Now().Add(down))
	}
	// The tenant's members are still in the ledger that it has left. With no session anywhere, nothing
	// shows that they have no holds there, so that ledger's recovery takes all the time that it may.
	if e.repointed && e.tenantGone {
		e.history.Faults = append(e.history.Faults, history.Fault{Name: "a recovery that nothing ends", Span: from(time.Now(), down+timing.Recovery+time.Second)})
	}
	// A crash empties unlogged tables.
	e.exec(e.sql.admin, "delete from dblock.absences")
	return down
}

func (e *episode) restartDatabase(name string) bool {
	if !e.upheaval(8 * time.Second) {
		return false
	}
	e.fault(name, name, e.stopServer(e.server.Restart)+6*time.Second)
	return true
}

// loseCommits takes a backup now, and goes back to it in a while.
func loseCommits(restore func(e *episode, load string)) func(*episode, string) bool {
	return func(e *episode, name string) bool {
		const recovery = 10 * time.Second
		lost, backedUp := e.Between(0, 5*time.Second), time.Now()
		if !e.upheaval(lost + recovery) {
			return false
		}
		load := "select sim.restore($json$" + e.exec(e.sql.admin, "select sim.backup()") + "$json$)"
		strand := func() {}
		if e.Chance(2) {
			strand = e.strandHolder()
		}
		e.After(lost, "commits are lost", func() {
			e.fault(fmt.Sprintf("%s, back by %s", name, lost), name, recovery)
			e.history.Losses = append(e.history.Losses, history.Loss{Span: from(backedUp, lost+recovery), At: time.Now()})
			// A Job whose force release is lost holds again, and may be between its pods.
			e.each(func(a *actor) bool { return a.job != nil && a.Overridden.After(backedUp) }, func(a *actor) {
				a.Idle = append(a.Idle, from(time.Now(), retryTakes))
			})
			// A hold that comes back may be that of an object which has gone since.
			for _, a := range e.actors {
				a.mayGoMissing = a.mayGoMissing || a.Finished.IsZero() || a.Finished.After(backedUp.Add(-recovery))
			}
			// A stated limit: a holder that its restored cluster lacks has no object to be put back from.
			e.each(func(a *actor) bool { return a.restored && a.running > 0 && a.Overridden.IsZero() }, func(a *actor) { a.Overridden = time.Now() })
			restore(e, load)
			e.challengeHolders()
			strand()
		})
		return true
	}
}

func (e *episode) failOver(load string) {
	e.stopServer(e.server.Promote)
	e.exec(e.sql.admin, load)
}

func (e *episode) restoreSnapshot(load string) {
	e.stopServer(e.server.Restart)
	e.exec(e.sql.admin, load)
}

// restoreDump is pg_restore --clean --single-transaction: new tables, under the same sessions.
func (e *episode) restoreDump(load string) {
	e.sql.endAll()
	// The restore is one step, so it can't wait for a controller that is part way through a transaction.
	e.exec(e.sql.admin, "select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and state like 'idle in transaction%'")
	owner := e.dbs[0].User
	e.exec(e.sql.admin, "drop schema dblock cascade; set role "+owner)
	e.exec(e.sql.admin, schema.Current().Script(owner))
	e.exec(e.sql.admin, "reset role; "+load)
}
