package main

import (
	"strconv"
	"strings"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/chaos/history"
)

// A lock is a DBLock that is in every cluster, and the work that queues on it.
type lock struct {
	name string
	spec v1alpha1.DBLockSpec
	// lanes take turns among the clusters. Each picks its scripts at random, and
	// rests for up to pause after each.
	lanes   int
	scripts []script
	pause   time.Duration
	// ids is how many values {id} takes.
	ids        int
	priorities bool
}

const (
	requestLock  = "requests"
	electionLock = "election"
	rawMutex     = "raw"
	rawKey       = "7,42"
	// clientMutex has no raw key, and a SQL client all the same.
	clientMutex = "application"

	rest = 6 * time.Second
)

// Bare pods are the cheapest claims, so they are the bulk.
var (
	pods     = []script{plainPod, plainPod, plainPod, plainPod, plainPod, fencingPod, deletedPod, withdrawnPod}
	requests = []script{request, request, forcedRequest, plainPod, fencingPod}
)

// A busy lock costs status writes in each cluster, however many claims it serves.
// So the bulk goes through one lock with many ids, and the other lanes rest.
var locks = []*lock{
	{name: "entities", spec: mutexes(exclusive("entity-{id}")), lanes: 12, ids: 3, scripts: pods, priorities: true},
	// With an even number of ids, each is in one cluster, which works on while the other is down.
	{name: "local", spec: mutexes(exclusive("local-{id}")), lanes: 12, ids: 6, scripts: pods},
	{name: requestLock, lanes: 3, scripts: requests, pause: rest},

	// A ring, which would deadlock if mutexes were taken one by one.
	{name: "ab", spec: mutexes(exclusive("a"), exclusive("b")), lanes: 1, scripts: pods, pause: rest},
	{name: "bc", spec: mutexes(exclusive("b"), exclusive("c")), lanes: 1, scripts: pods, pause: rest},
	{name: "ca", spec: mutexes(exclusive("c"), exclusive("a")), lanes: 1, scripts: pods, pause: rest},

	{name: "readers", spec: mutexes(shared("table", 0)), lanes: 2, scripts: pods, pause: rest},
	{name: "writers", spec: mutexes(exclusive("table")), lanes: 1, scripts: pods, pause: rest},
	{name: "exports", spec: mutexes(shared("slots", 3), exclusive("tenant-{id}")), lanes: 4, ids: 3, scripts: pods, pause: rest},
	{name: "pool", spec: mutexes(shared("slots", 2)), lanes: 3, scripts: pods, pause: rest},
	{name: "raw", spec: mutexes(v1alpha1.Mutex{Name: rawMutex, Key: rawKey}), lanes: 2, scripts: pods, pause: rest},
	{name: "raw-continue", spec: continuing(v1alpha1.Mutex{Name: rawMutex, Key: rawKey}), lanes: 1, scripts: pods, pause: rest},
	{name: "mysql", spec: mutexes(named(namedMutex)), lanes: 1, scripts: pods, pause: rest / 6},
	{name: "mysql-continue", spec: continuing(named(namedMutex)), lanes: 1, scripts: pods, pause: rest / 6},
	{name: clientMutex, lanes: 2, scripts: pods, pause: rest},

	{name: "jobs", lanes: 2, scripts: []script{parallelJob, parallelJob, deletedJob, plainPod}, pause: rest},
	{name: "retries", lanes: 2, scripts: []script{retriedJob, plainPod}, pause: rest},

	{name: "skip", spec: policy(v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip}), lanes: 1, scripts: pods, pause: 2 * rest},
	{name: "fail", spec: policy(v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusyFail}), lanes: 1, scripts: pods, pause: 2 * rest},
	{name: "timed", spec: policy(v1alpha1.Policy{WaitTimeoutSeconds: 2, MaxHoldSeconds: 2}), lanes: 2, scripts: []script{endlessPod, plainPod}, pause: 2 * rest},

	{name: "once", lanes: 2, scripts: []script{plainPod}, pause: rest, spec: v1alpha1.DBLockSpec{
		Mutexes: []v1alpha1.Mutex{shared("once", 0)},
		Policy:  v1alpha1.Policy{Once: &v1alpha1.Once{Key: "{id}"}},
	}},
	{name: electionLock},
}

func mutexes(list ...v1alpha1.Mutex) v1alpha1.DBLockSpec { return v1alpha1.DBLockSpec{Mutexes: list} }
func exclusive(name string) v1alpha1.Mutex               { return v1alpha1.Mutex{Name: name} }

func shared(name string, limit int32) v1alpha1.Mutex {
	return v1alpha1.Mutex{Name: name, Mode: v1alpha1.ModeShared, Limit: limit}
}

// continuing returns a spec whose holders run on through a gap.
func continuing(m v1alpha1.Mutex) v1alpha1.DBLockSpec {
	return v1alpha1.DBLockSpec{Mutexes: []v1alpha1.Mutex{m}, Policy: v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossContinue}}
}

// policy returns a spec for the mutex that claims of every policy contend for.
func policy(p v1alpha1.Policy) v1alpha1.DBLockSpec {
	return v1alpha1.DBLockSpec{Mutexes: []v1alpha1.Mutex{exclusive("policies")}, Policy: p}
}

// id is the {id} of a lane's nth claim. Run-once lanes all count upwards, so
// that every key has a duplicate in each. Any other lane keeps to one id.
func (l *lock) id(lane, n int) string {
	if l.spec.Once == nil {
		n = lane % max(l.ids, 1)
	}
	return strconv.Itoa(n)
}

// claim says, in the history's terms, what a claim on the lock asks for.
func (l *lock) claim(name, id string) *history.Claim {
	spec := l.spec
	claim := &history.Claim{
		Name: name, Lock: l.name, Parallelism: 1, OnGap: history.GapPolicyOf(spec), Skips: spec.WhenBusy == v1alpha1.WhenBusySkip,
		MayGiveUp: spec.WhenBusy != "" || spec.WaitTimeoutSeconds > 0 || spec.MaxHoldSeconds > 0,
	}
	if spec.MaxHoldSeconds > 0 {
		claim.MayStop = []string{v1alpha1.ReasonMaxHoldExceeded}
	}
	if spec.Once != nil {
		claim.Once = id
	}
	if len(spec.Mutexes) == 0 {
		spec = mutexes(exclusive(l.name))
	}
	for _, m := range spec.Mutexes {
		claim.MySQL = claim.MySQL || m.MySQL != nil
		claim.Mutexes = append(claim.Mutexes, history.Mutex{
			Name: strings.ReplaceAll(m.Name, "{id}", id), Shared: m.Mode == v1alpha1.ModeShared, Limit: int(m.Limit),
		})
	}
	return claim
}
