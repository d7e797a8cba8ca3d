package route

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/report"
	"dblock.dev/dblock/internal/ledger"
)

// Standby lets a replica follow the news before it leads, so that it has little to do when it
// does. It keeps the work that the news calls for, and forgets what has gone meanwhile.
type Standby struct {
	// Router is set by the caller. Its Claim and Lock must be this Standby's.
	Router *Router

	queueClaim func(ledger.Ref, Priority, time.Duration)
	queueLock  func(types.NamespacedName, Priority, time.Duration)

	leading atomic.Bool
	// hearing keeps news apart from tidying, which could otherwise forget what has just come.
	hearing sync.Mutex

	mu     sync.Mutex
	claims map[ledger.Ref]Priority
	locks  map[types.NamespacedName]Priority
	// news counts the calls of Claim and Lock since the last tidying.
	news int
}

// NewStandby takes the functions that queue work, each after a time.
func NewStandby(claim func(ledger.Ref, Priority, time.Duration), lock func(types.NamespacedName, Priority, time.Duration)) *Standby {
	return &Standby{queueClaim: claim, queueLock: lock, claims: map[ledger.Ref]Priority{}, locks: map[types.NamespacedName]Priority{}}
}

// Hear runs a function that gives the Router news from a watch.
func (s *Standby) Hear(route func()) {
	if !s.leading.Load() {
		s.hearing.Lock()
		defer s.hearing.Unlock()
	}
	route()
}

// Claim queues a pass over a claim, or keeps that until [Standby.Lead]. Grants get a head start on background work.
func (s *Standby) Claim(ref ledger.Ref, priority Priority) {
	switch {
	case keep(s, &s.claims, ref, priority):
	case priority == Background:
		s.queueClaim(ref, priority, report.Delay)
	default:
		s.queueClaim(ref, priority, 0)
	}
}

// Lock is Claim for the status of a lock.
func (s *Standby) Lock(key types.NamespacedName, priority Priority, after time.Duration) {
	if !keep(s, &s.locks, key, priority) {
		s.queueLock(key, priority, after)
	}
}

func keep[K comparable](s *Standby, work *map[K]Priority, key K, priority Priority) (kept bool) {
	if s.leading.Load() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leading.Load() {
		return false
	}
	if before, known := (*work)[key]; !known || priority > before {
		(*work)[key] = priority
	}
	s.news++
	return true
}

// Lead queues the work that was kept. While a database is connecting, what no grant waits on is put
// off: it would come to nothing, and take the processor from the connecting. [Router.StateChanged] queues it again.
func (s *Standby) Lead(connecting bool) {
	s.hearing.Lock()
	defer s.hearing.Unlock()
	s.mu.Lock()
	claims, locks := s.claims, s.locks
	s.claims, s.locks = nil, nil
	s.leading.Store(true)
	s.mu.Unlock()

	var delay time.Duration
	if connecting {
		delay = min(time.Duration(len(claims)+len(locks))*time.Millisecond, 10*time.Second)
	}
	after := func(routine bool) time.Duration {
		if routine {
			return delay
		}
		return 0
	}
	for ref, priority := range claims {
		s.queueClaim(ref, priority, after(priority == Background))
	}
	for key, priority := range locks {
		s.queueLock(key, priority, after(priority != Urgent))
	}
}

// Tidy does for a standby what passes do for a leader. It goes through all the work
// once much of that may be out of date, and stops early if ctx ends.
func (s *Standby) Tidy(ctx context.Context) {
	s.mu.Lock()
	var claims []ledger.Ref
	var locks []types.NamespacedName
	if s.news > (len(s.claims)+len(s.locks))/4 {
		claims, locks, s.news = slices.Collect(maps.Keys(s.claims)), slices.Collect(maps.Keys(s.locks)), 0
	}
	s.mu.Unlock()
	for i := 0; i < len(claims) && ctx.Err() == nil; i++ {
		s.Hear(func() { s.tidyClaim(ctx, claims[i]) })
	}
	for i := 0; i < len(locks) && ctx.Err() == nil; i++ {
		s.Hear(func() {
			lock, err := read.Get[v1alpha1.DBLock](ctx, s.Router.Cluster, read.Cache, locks[i].Namespace, locks[i].Name, "")
			if err == nil {
				restate(s, s.locks, locks[i], lockPriority(lock), lock != nil)
			}
		})
	}
}

// tidyClaim leaves a claim as the news of a fresh start would.
func (s *Standby) tidyClaim(ctx context.Context, ref ledger.Ref) {
	r := s.Router
	pods, err := r.Cluster.Pods(ctx, ref.Namespace, read.ByClaim, ref.UID)
	var own object.Object
	switch {
	case err != nil:
	case ref.Kind == ledger.KindJob:
		own, err = cached[batchv1.Job](ctx, r, ref)
	case ref.Kind == ledger.KindRequest:
		own, err = cached[v1alpha1.DBLock](ctx, r, ref)
	case ref.Kind == ledger.KindCandidate:
		if own, err = cached[corev1.Pod](ctx, r, ref); own != nil {
			pods = []corev1.Pod{*own.(*corev1.Pod)}
		}
	}
	if err != nil {
		return
	}
	priority, waits := Normal, false
	if request, ok := own.(*v1alpha1.DBLock); ok {
		priority, waits = requestPriority(request), !request.Status.Phase.Final()
	} else if len(pods) > 0 {
		priority = Background
	}
	for i := range pods {
		priority = max(priority, priorityOf(&pods[i]))
		waits = waits || !object.Terminal(&pods[i]) && object.HasGate(&pods[i])
	}
	if !waits {
		r.Arrivals.Leave(ref)
	}
	restate(s, s.claims, ref, priority, own != nil || len(pods) > 0)
}

// cached returns a claim's own object, or an interface that is nil.
func cached[T any, P read.Pointer[T]](ctx context.Context, r *Router, ref ledger.Ref) (object.Object, error) {
	found, err := read.Get[T, P](ctx, r.Cluster, read.Cache, ref.Namespace, ref.Name, ref.UID)
	if found == nil {
		return nil, err
	}
	return found, err
}

func restate[K comparable](s *Standby, work map[K]Priority, key K, priority Priority, exists bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if exists {
		work[key] = priority
	} else {
		delete(work, key)
	}
}
