// Package lockstatus writes the status of locks, from the ledger's descriptions,
// and answers what is asked through them: force releases, pauses, histories and successes to forget. A grant waits
// on it only for a new binding.
package lockstatus

import (
	"cmp"
	"context"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/binding"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/kube"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/report"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// A lock that changes all the time has its status written once every two seconds,
// after a burst. A status write costs the API server more than a grant does.
const (
	statusRate  = 0.5
	statusBurst = 10
)

// Options are what a Reconciler works with.
type Options struct {
	Cluster *kube.Cluster
	Ledgers backend.Ledgers
	Binder  *binding.Binder
	// ClusterUID tells this cluster's claims from others'.
	ClusterUID string
	Tenancy    terms.Tenancy
	Log        logr.Logger
}

// Reconciler keeps the status of locks current.
type Reconciler struct {
	Options
	pace report.Limiters[types.NamespacedName]
}

// New returns a Reconciler.
func New(options Options) *Reconciler {
	return &Reconciler{Options: options, pace: report.Limiters[types.NamespacedName]{Rate: statusRate, Burst: statusBurst}}
}

// Run brings one DBLock up to date. It returns when to look again, or zero to wait for news.
func (r *Reconciler) Run(ctx context.Context, key types.NamespacedName) (time.Duration, error) {
	lock, err := read.Get[v1alpha1.DBLock](ctx, r.Cluster, read.Cache, key.Namespace, key.Name, "")
	if lock == nil {
		r.pace.Forget(key)
		return 0, err
	}
	if err := r.Cluster.Current(lock); err != nil {
		return 0, err
	}
	step, err := r.bind(ctx, lock)
	left := historyLeft(lock, r.Cluster.Now())
	switch {
	case err != nil:
		return 0, err
	case step.After > 0:
		return step.After, nil
	case step.Foreign:
		return rebindEvery, r.writeBinding(ctx, lock, step.Binding)
	case object.AsksForRebind(lock) && step.Wait == nil && !urgent(lock, step):
		return r.answerRebind(ctx, lock)
	case object.AsksForRelease(lock):
		return r.forceRelease(ctx, lock)
	case object.AsksForPause(lock):
		return r.answerPause(ctx, lock)
	case object.AsksToForget(lock):
		return r.answerForget(ctx, lock)
	case lock.Status.Unreadable != "":
		return decide.Soon, r.repair(ctx, lock)
	case lock.IsRequest():
		return 0, r.restate(ctx, lock)
	case object.AsksForHistory(lock):
		return r.answerHistory(ctx, lock)
	case left < 0:
		return r.forgetHistory(ctx, lock)
	default:
		again, err := r.update(ctx, lock, step, r.pace.Of(key))
		return decide.Earliest(again, left), err
	}
}

// repair rewrites a status that could be read only in part.
func (r *Reconciler) repair(ctx context.Context, dblock *v1alpha1.DBLock) error {
	status := object.RepairedStatus(dblock, r.Cluster.Now())
	change := effect.Edit("repair", dblock, func(dblock *v1alpha1.DBLock) { dblock.Status = status })
	_, err := r.Cluster.SetStatus(ctx, effect.Status(change), dblock.ResourceVersion)
	if err == nil {
		r.Cluster.Event(dblock, nil, cause.New(v1alpha1.ReasonUnreadable,
			"its status had a value that is out of range or malformed (%s), and was rewritten", dblock.Status.Unreadable))
	}
	return err
}

// update writes a lock's status, if that has changed and its pace allows.
func (r *Reconciler) update(ctx context.Context, lock *v1alpha1.DBLock, step binding.Step, pace *rate.Limiter) (time.Duration, error) {
	if lacking := 1 - pace.TokensAt(r.Cluster.Now()); lacking > 0 && !urgent(lock, step) {
		return time.Duration(lacking/statusRate*float64(time.Second)) + time.Millisecond, nil
	}
	state := r.connect(lock.Namespace, terms.DatabaseOf(lock))
	servers := terms.MySQLSecrets(lock)
	r.Ledgers.Named.Use(lock.Namespace, servers)
	mysql, connecting := r.Ledgers.Named.Problem(lock.Namespace, servers)
	if told := lock.Status.ObservedGeneration == lock.Generation; state.Problem.Withheld(told) || connecting && !told {
		return 0, nil
	}
	s, err := r.describe(ctx, lock, step, state, mysql)
	if err != nil {
		return 0, err
	}
	status := s.status()
	again := decide.Earliest(s.again(), object.StallsIn(status, s.now))
	if equality.Semantic.DeepEqual(lock.Status, status) {
		return again, nil
	}
	pace.AllowN(r.Cluster.Now(), 1)
	write := func() error {
		change := effect.Edit("describe", lock, func(lock *v1alpha1.DBLock) { lock.Status = status })
		_, err := r.Cluster.SetStatus(ctx, effect.Status(change), lock.ResourceVersion)
		if err == nil && object.ReadyIsNews(lock, s.ready) {
			r.Cluster.Event(lock, nil, s.ready)
		}
		return err
	}
	if urgent(lock, step) {
		return again, write()
	}
	return again, r.Cluster.Routine.Run(ctx, write)
}

// connect asks for a database's session, and returns how that stands.
func (r *Reconciler) connect(namespace string, db terms.Database) database.State {
	r.Ledgers.Databases.Use(backend.RefOf(namespace, db))
	state, _ := r.Ledgers.Databases.Peek(backend.RefOf(namespace, db))
	return state
}

func (r *Reconciler) describe(ctx context.Context, lock *v1alpha1.DBLock, step binding.Step, state database.State, mysql *cause.Cause) (snapshot, error) {
	bad := terms.Check(lock, r.Tenancy)
	s := snapshot{lock: lock, binding: step.Binding, cluster: r.ClusterUID, address: cause.Line(state.Address), ready: bad, failing: state.Failing, now: r.Cluster.Now()}
	s.ready = cmp.Or(s.ready, state.Problem, mysql, step.Wait)
	if len(step.Holders) > 0 {
		s.claims = &ledger.Description{Holders: step.Holders[:min(len(step.Holders), listed)], HolderCount: int32(len(step.Holders)), Pause: object.PauseOf(lock)}
	} else if member := state.Member; member != nil && !step.Leaving {
		keys := terms.Keys(lock)
		if !terms.Usable(lock, r.Tenancy) {
			// A namespace may not see who holds keys that it may not use, and another fault can hide ScopeForbidden.
			keys = nil
		}
		claims, err := member.Describe(ctx, keys, lock.Namespace, lock.Name, listed)
		if err == nil && claims.Pause == nil && lock.Status.Pause != nil {
			// A pause that a restore has lost is put back from this status.
			err = member.Confirm(ctx)
		}
		if err != nil && state.Failing {
			return s, nil
		} else if err != nil {
			return s, err
		}
		moved, err := r.closedByMove(ctx, s, member, claims.Moves)
		if err != nil {
			return s, err
		}
		s.claims, s.ready = &claims, cmp.Or(s.ready, moved, paused(lock, claims.Pause))
		if member.Health().Recovering {
			s.ready = cmp.Or(s.ready, cause.Recovering())
		} else if verdict := member.Limit(lock.Namespace, min(len(terms.Outlines(lock)), v1alpha1.MaxMutexes)); verdict != "" && claims.HolderCount == 0 {
			// The lock is free, and yet a limit would keep it from being granted.
			anyone := ledger.Claim{Ref: ledger.Ref{Namespace: lock.Namespace}}
			s.ready = cmp.Or(s.ready, cause.NotGranted(verdict, anyone, nil, cause.Limits{Budget: member.Budget(), MaxClaims: r.Ledgers.MaxClaims}))
		}
	}
	s.ready = cmp.Or(s.ready, cause.New(v1alpha1.ReasonAvailable, "the lock is usable%s", installedTwice(step.Binding)))
	return s, nil
}

// again is when to look again at what can change with no notification that names this lock.
func (s snapshot) again() time.Duration {
	if s.binding != nil && s.binding.Next != nil {
		return rebindEvery
	}
	// What a waiter's id names may be held through another DBLock.
	perEntity := s.claims != nil && s.claims.Waiting > 0 && s.lock.MutexesNeedID()
	if perEntity || s.failing || s.ready.Is(v1alpha1.ReasonTooManyDatabases) {
		// All such locks look at the same moment, and so in the same statements.
		return s.now.Truncate(decide.Later).Add(decide.Later).Sub(s.now)
	}
	return 0
}
