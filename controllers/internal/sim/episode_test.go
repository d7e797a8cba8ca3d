//go:build sim

package sim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/sim/kubemodel"
	"dblock.dev/dblock/hack/sim/pgsim"
	"dblock.dev/dblock/hack/sim/steps"
)

const (
	// busyFor is how long claims keep coming, and faults with them.
	busyFor     = 60 * time.Second
	faultsEach  = 16
	longestTail = 15 * time.Minute
	shop        = "shop"
	office      = "office"
	tenant      = "tenant"
)

// episode is one simulation: two clusters, a server, and all that they record.
type episode struct {
	*steps.Scheduler
	t       *testing.T
	history *history.History
	sites   [2]*site
	server  *pgsim.Server
	dbs     databases
	sql     sqlClients
	// Claims come to locks at random, and to quiet ones only by design.
	locks, quiet []*lock
	// contested are quiet locks, whose keys SQL clients take in a gap until keysTakenUntil.
	contested      []*lock
	keysTakenUntil time.Time
	actors         map[string]*actor
	// live are the actors that have yet to finish, oldest first.
	live []*actor
	// tokens are the runs so far, whose tokens are tried again and again.
	tokens []issued

	// crowd is how many more claims come, to the crowded locks.
	crowd   int
	crowded []*lock
	// dealt are the faults that this episode is to have.
	dealt []faultKind
	// withStatus has the status of locks written even where no grant depends on that. It takes much of an episode's time.
	withStatus bool
	// upheavalUntil keeps faults of the whole database, or of a whole cluster, apart.
	upheavalUntil         time.Time
	downUntil             [len(databases{})]time.Time
	repointed, tenantGone bool
	// No fault begins after calmFrom, and none lasts beyond quietFrom.
	calmFrom, quietFrom time.Time
}

func newEpisode(t *testing.T, dbs databases, seed uint64, crowd int) *episode {
	e := &episode{Scheduler: steps.New(seed), t: t, dbs: dbs, actors: map[string]*actor{}, dealt: deal(seed), withStatus: seed%8 == 0 && crowd == 0, crowd: crowd}
	e.history = &history.History{Sessions: map[string][]history.Span{}, Pauses: map[string][]history.Span{},
		Election: &history.Election{}, Patience: 12 * time.Second, Blur: time.Second}
	e.server = pgsim.New(e.Scheduler)
	// Calls pile up into batches behind a database that is far away.
	e.server.Distance = []time.Duration{0, 20 * time.Millisecond}[seed/2%2]
	if crowd > 0 {
		e.server.Distance = 80 * time.Millisecond
	}
	e.server.Down = func(name string) bool {
		return time.Now().Before(e.downUntil[slices.IndexFunc(dbs[:], func(db database) bool { return db.Name == name })])
	}
	e.connectSQLClients()
	for i, name := range []string{"east", "west"} {
		e.sites[i] = newSite(e, name)
	}
	e.createLocks()
	return e
}

func (e *episode) run() {
	for _, s := range e.sites {
		s.start()
	}
	e.Run(2*time.Second, nil)
	e.calmFrom = time.Now().Add(busyFor)
	for left := *claimsEach - policyClaims; left > 0; {
		claims := min(left, pick(e, 1, 1, 1, 1, 1, 2, 5))
		e.After(e.Between(0, busyFor), "claims come", func() { e.come(claims) })
		left -= claims
	}
	for _, kind := range e.dealt {
		e.After(e.Between(0, busyFor*5/6), "a fault is due: "+kind.name, func() { e.insist(kind) })
	}
	e.bringCrowd()
	// Pauses that are dealt as faults mostly meet a loss, which exempts them.
	e.pause(e.lock("frozen"), 3*time.Second)
	e.After(e.Between(0, busyFor), "a claim is to wait twice", e.waitTwice)
	e.After(e.Between(0, busyFor), "claims are to be hurried", e.hurry)
	e.After(e.Between(0, busyFor), "a pod is to be kept back", e.overtakeGated)
	e.After(e.Between(0, busyFor), "work is to be repeated", e.repeatWork)
	e.After(e.Between(0, busyFor), "a holder is to be replaced", e.replaceByForce)
	e.After(e.Between(0, busyFor), "a request is to go in silence", e.deleteInSilence)
	e.After(e.Between(0, busyFor), "a waiter is to be suspended", e.suspendWaiter)
	stopped := false
	e.every(200*time.Millisecond, "an application locks", &stopped, e.lockAsApplication)
	e.every(150*time.Millisecond, "a writer fences", &stopped, e.fence)
	e.every(4*time.Second, "a candidate is replaced", &stopped, e.replaceCandidate)
	e.every(2*time.Second, "an operator reads the notes", new(false), e.releaseMissing)

	e.Run(busyFor+time.Second, nil)
	stopped = true
	e.Run(longestTail, func() bool { return len(e.live) == 0 && time.Now().After(latest(e.quietFrom, e.upheavalUntil)) })
	e.Run(3*time.Second, nil)
	e.endElection()
	e.Run(time.Minute, func() bool { return len(e.leftObjects()) == 0 })
	e.Run(10*time.Second, nil)
	e.history.Leftovers = append(e.leftObjects(), e.leftRows()...)
	e.readPast()

	for _, s := range e.sites {
		s.process.crash()
	}
	e.Run(20*time.Second, nil)
	e.sql.close()
}

func (e *episode) every(about time.Duration, name string, stopped *bool, do func()) {
	e.After(e.Between(about/2, about*3/2), name, func() {
		if !*stopped {
			do()
			e.every(about, name, stopped, do)
		}
	})
}

func (e *episode) leftObjects() (left []string) {
	for _, s := range e.sites {
		for _, name := range slices.Sorted(maps.Keys(s.owned)) {
			left = append(left, name+" in "+s.Name)
		}
		if namespace := kubemodel.Find[*corev1.Namespace](s.Cluster, "", tenant); namespace != nil && namespace.DeletionTimestamp != nil {
			left = append(left, fmt.Sprintf("the namespace %s, with %d DBLocks", tenant, len(kubemodel.All(s.Cluster,
				func(l *v1alpha1.DBLock) bool { return l.Namespace == tenant }))))
		}
	}
	return left
}

func (e *episode) must(err error) {
	e.t.Helper()
	if err != nil {
		panic(err)
	}
}

// background is for the simulation's own SQL, which takes no simulated time.
var background = context.Background()

func pick[T any](e *episode, from ...T) T { return from[e.Rand.IntN(len(from))] }

func from(now time.Time, d time.Duration) history.Span {
	return history.Span{From: now, To: now.Add(d)}
}
