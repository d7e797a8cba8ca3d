//go:build sim

package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/sim/kubemodel"
)

// lock is a DBLock as its owner first wrote it. Claims are judged by that,
// whatever is done to the object later.
type lock struct {
	name string
	spec v1alpha1.DBLockSpec
	// rekeyed and relocated say that a fault may give it other keys, or another database.
	rekeyed, relocated bool
	// namespace is shop by default.
	namespace string
	// unready are the times in which it was drained or missing, by cluster.
	unready map[*site][]history.Span
	// applied is the spec that each cluster was last given.
	applied map[*site]v1alpha1.DBLockSpec
	// movesUntil is when every controller has heard of its last change of keys or database.
	movesUntil time.Time
}

func on(mutexes ...v1alpha1.Mutex) v1alpha1.DBLockSpec { return v1alpha1.DBLockSpec{Mutexes: mutexes} }

func under(policy v1alpha1.Policy) v1alpha1.DBLockSpec { return v1alpha1.DBLockSpec{Policy: policy} }

func runningOn(mutex v1alpha1.Mutex) v1alpha1.DBLockSpec {
	spec := on(mutex)
	spec.OnSessionLoss = v1alpha1.SessionLossContinue
	return spec
}

func skipping(mutexes ...string) v1alpha1.DBLockSpec {
	spec := under(v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip})
	for _, name := range mutexes {
		spec.Mutexes = append(spec.Mutexes, v1alpha1.Mutex{Name: name})
	}
	return spec
}

func through(secret string, spec v1alpha1.DBLockSpec) v1alpha1.DBLockSpec {
	spec.Database = &v1alpha1.Database{SecretRef: v1alpha1.LocalRef{Name: secret}}
	return spec
}

func (e *episode) createLocks() {
	type mutex = v1alpha1.Mutex
	once := v1alpha1.Policy{Once: &v1alpha1.Once{Key: "{id}", RetainSeconds: 86400}}
	onceAnd := func(whenBusy v1alpha1.BusyPolicy) v1alpha1.DBLockSpec {
		return under(v1alpha1.Policy{Once: once.Once, WhenBusy: whenBusy})
	}
	takeover := under(v1alpha1.Policy{TakeoverAfterSeconds: int32(takeoverAfter.Seconds())})
	e.locks = []*lock{
		{name: "plain"},
		{name: "both", spec: on(mutex{Name: "left"}, mutex{Name: "right"})},
		{name: "left"},
		{name: "readers", spec: on(mutex{Name: "right", Mode: v1alpha1.ModeShared})},
		{name: "slots", spec: on(mutex{Name: "slots", Limit: 2}, mutex{Name: "entity-{id}"})},
		{name: "once", spec: under(once)},
		{name: "once-and", spec: onceAnd(pick(e, v1alpha1.WhenBusySupersede, v1alpha1.WhenBusyReplace, v1alpha1.WhenBusySkip))},
		{name: "skip", spec: under(v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip})},
		{name: "fail", spec: under(v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusyFail})},
		{name: "timed", spec: under(v1alpha1.Policy{WaitTimeoutSeconds: 5, MaxHoldSeconds: 1})},
		{name: "fragile", spec: under(v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop})},
		{name: "takeover", spec: takeover},
		{name: "newest", spec: under(v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySupersede})},
		{name: "replace", spec: under(v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusyReplace})},
		{name: "bystander", spec: on(mutex{Name: "newest"}, mutex{Name: "replace"})},
		{name: "elastic", spec: on(mutex{Name: "elastic", Limit: mostElastic})},
		{name: "application"},
		{name: "raw", spec: on(mutex{Name: "raw", Key: "7"})},
		{name: "tolerant", spec: runningOn(mutex{Name: "tolerant", Key: "8"})},
		{name: "edited", rekeyed: true},
		{name: "pair-a", rekeyed: true, spec: on(pairMutexes[0])},
		{name: "pair-b", rekeyed: true, spec: on(pairMutexes[0]), namespace: pick(e, shop, office)},
		{name: "moved", relocated: true},
	}
	e.createCrowd()
	e.tenantGone = !e.Chance(3) && !slices.ContainsFunc(tenantFaults, e.isDealt)
	if !e.tenantGone {
		e.locks = append(e.locks,
			&lock{name: "first", namespace: tenant, relocated: true, spec: through("first", on(mutex{Name: "ledger"}))},
			&lock{name: "second", namespace: tenant, relocated: true, spec: through("second", on(mutex{Name: "ledger"}))},
			&lock{name: "third", namespace: tenant, relocated: true, spec: through("first", under(once))},
			&lock{name: "inhouse", namespace: tenant, spec: through("inhouse", under(once))})
	}
	for _, s := range e.sites {
		e.must(s.Add(e.secret(shop, "other", 1)))
		if !e.tenantGone {
			e.must(s.Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant}}))
			e.must(s.Add(e.secret(tenant, "inhouse", 2)))
			s.pointSecrets(1)
		}
	}
	e.contested = []*lock{
		{name: "gap"}, {name: "gap-raw", spec: on(mutex{Name: "gap-raw", Key: "9"})}, {name: "gap-tolerant", spec: runningOn(mutex{Name: "gap-tolerant"})},
	}
	door, pool := mutex{Name: "door"}, mutex{Name: "pool", Limit: 1}
	e.quiet = []*lock{
		{name: "door"}, {name: "pool", spec: on(pool)}, {name: "pooled", spec: on(door, pool)}, {name: "leader"}, {name: "quota"}, {name: "restored"},
		{name: "evicted"}, {name: "replaced"}, {name: "missing"}, {name: "revived"}, {name: "steps"}, {name: "frozen"},
		{name: "suspended"}, {name: "unstated", spec: under(once)}, {name: "wanted", spec: takeover}, {name: "unwanted", spec: takeover},
		{name: "forced", spec: skipping()}, {name: "ab", spec: skipping("a", "b")}, {name: "bc", spec: skipping("b", "c")}, {name: "cd", spec: skipping("c", "d")},
		{name: "once-supersede", spec: onceAnd(v1alpha1.WhenBusySupersede)}, {name: "once-replace", spec: onceAnd(v1alpha1.WhenBusyReplace)},
		{name: "once-skip", spec: onceAnd(v1alpha1.WhenBusySkip)},
		{name: "limited", spec: under(v1alpha1.Policy{MaxHoldSeconds: 1})},
		{name: "hurried", spec: under(v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusyReplace})}, {name: "widened", spec: on(mutex{Name: "widened", Limit: mostElastic})},
	}
	for _, l := range slices.Concat(e.locks, e.quiet, e.contested, e.crowded) {
		l.namespace, l.unready, l.applied = cmp.Or(l.namespace, shop), map[*site][]history.Span{}, map[*site]v1alpha1.DBLockSpec{}
		for _, s := range e.sites {
			l.applied[s] = l.spec
			e.must(s.Add(l.object(l.spec)))
		}
	}
}

func (e *episode) lock(name string) *lock {
	all := slices.Concat(e.locks, e.quiet)
	return all[slices.IndexFunc(all, func(l *lock) bool { return l.name == name })]
}

func (l *lock) object(spec v1alpha1.DBLockSpec) *v1alpha1.DBLock {
	return &v1alpha1.DBLock{ObjectMeta: metav1.ObjectMeta{Namespace: l.namespace, Name: l.name}, Spec: *spec.DeepCopy()}
}

func (e *episode) secret(namespace, name string, db int) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string][]byte{"uri": []byte(e.dbs[db].URL())}}
}

// pointSecrets applies both of the tenant's Secrets at once.
func (s *site) pointSecrets(db int) {
	for _, name := range []string{"first", "second"} {
		wanted := s.e.secret(tenant, name, db)
		if secret := kubemodel.Find[*corev1.Secret](s.Cluster, tenant, name); secret != nil {
			kubemodel.Edit(s.Cluster, secret, func(secret *corev1.Secret) { secret.Data = wanted.Data })
		} else {
			s.e.must(s.Add(wanted))
		}
	}
}

// claim is what the checker is to expect of a claim on the lock.
func (l *lock) claim(name, id string) *history.Claim {
	claim := &history.Claim{Name: name, Lock: l.name, Parallelism: 1, MayGiveUp: l.spec.WhenBusy != "" || l.spec.WaitTimeoutSeconds > 0}
	for _, mutex := range l.object(l.spec).EffectiveMutexes() {
		claim.Mutexes = append(claim.Mutexes, history.Mutex{
			Name: strings.ReplaceAll(mutex.Name, v1alpha1.IDField, id), Shared: mutex.Mode == v1alpha1.ModeShared || mutex.Limit > 0, Limit: int(mutex.Limit),
		})
	}
	claim.Skips = l.spec.WhenBusy == v1alpha1.WhenBusySkip
	claim.Newest = l.spec.WhenBusy == v1alpha1.WhenBusySupersede || l.spec.WhenBusy == v1alpha1.WhenBusyReplace
	if l.spec.WhenBusy == v1alpha1.WhenBusyReplace {
		claim.MayStop = append(claim.MayStop, v1alpha1.ReasonReplaced)
	}
	if l.spec.Once != nil {
		claim.Once = l.name + "/" + id
	}
	if l.spec.MaxHoldSeconds > 0 {
		// A request's pod that waits in vain is stopped too.
		claim.MayStop = append(claim.MayStop, v1alpha1.ReasonMaxHoldExceeded, v1alpha1.ReasonWaitTimeout)
	}
	claim.OnGap, claim.Moved = history.GapPolicyOf(l.spec), time.Now().Before(l.movesUntil)
	if l.rekeyed {
		// It may get a raw key.
		claim.MayStop = append(claim.MayStop, v1alpha1.ReasonSessionLost)
	}
	return claim
}

// onOwnDatabase reports whether the lock is surely in the database that the simulation's SQL clients use.
func (l *lock) onOwnDatabase() bool { return l.spec.Database == nil && !l.relocated }
