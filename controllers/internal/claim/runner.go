// Package claim runs the lock protocol for one claim at a time, whatever its kind:
//
//	observe ─▶ decide ─▶ effects ─▶ one ledger call ─▶ decide ─▶ effects
//
// It makes no decision itself, and reaches the world through [Cluster] and [Ledger] alone.
package claim

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/report"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/park"
	"dblock.dev/dblock/pglock"
)

// Cluster is Kubernetes, as the runner needs it. Package kube says what each method does.
type Cluster interface {
	read.Reader
	EachClaimant(ctx context.Context, from read.Source, namespace string, do func(object.Object) error) error

	Patch(ctx context.Context, change effect.Patch, version string) (string, error)
	SetStatus(ctx context.Context, change effect.Status, version string) (string, error)
	SetCondition(context.Context, effect.Condition) error
	Unfinalize(context.Context, *corev1.Pod) error
	Delete(context.Context, *corev1.Pod) error
	Event(on, related runtime.Object, c *cause.Cause)
}

// Ledger is the databases, as the runner needs them. Package backend says what each method does.
type Ledger interface {
	Find(ledger.Ref) []backend.Place
	Look(ledger.Ref, terms.Database) backend.Place
	Use(namespace string, db terms.Database)
	Do(context.Context, backend.Place, decide.Call) (decide.Reply, error)
	Handoff(backend.Place) (time.Duration, bool)

	LookNamed(asked ledger.Claim, row *ledger.Row) decide.Named
	UseNamed(ledger.Claim)
	Grip(ledger.Ref, decide.Grip, ledger.Claim)
}

// Runner makes passes over claims. Passes over one claim must not overlap.
type Runner struct {
	Cluster  Cluster
	Ledger   Ledger
	Arrivals *Arrivals
	// Namespaces are the ones to serve. None means all.
	Namespaces []string
	Tenancy    terms.Tenancy
	Log        logr.Logger

	leases   leases
	setbacks setbacks
	// terminating has the names of unserved namespaces that were last seen being deleted.
	terminating sync.Map
}

// Serves reports whether a namespace is this controller's to look after.
func (r *Runner) Serves(namespace string) bool {
	return len(r.Namespaces) == 0 || slices.Contains(r.Namespaces, namespace)
}

// Run makes one pass over a claim. It returns when to make the next, or zero to wait for news.
func (r *Runner) Run(ctx context.Context, ref ledger.Ref) (time.Duration, error) {
	if !r.Serves(ref.Namespace) {
		return r.abandon(ctx, ref)
	}
	p, err := r.observe(ctx, ref)
	if errors.Is(err, errForeign) {
		return decide.Later, nil
	} else if err != nil {
		r.Arrivals.settle(ref, decide.Leave, err)
		if apierrors.IsForbidden(err) && r.namespaceGone(ctx, ref.Namespace) {
			// The controller's Role went with it.
			return r.abandon(ctx, ref)
		}
		r.failUnobserved(ctx, ref, err)
		return 0, err
	}
	r.leases.remember(ref, p.ask, p.snapshot.Now)
	if p.home != nil {
		r.Ledger.Use(ref.Namespace, *p.home)
	}
	if p.queues {
		r.Ledger.UseNamed(p.snapshot.Terms.Claim)
	}

	opening := decide.First(p.snapshot)
	var reply decide.Reply
	if err = p.carryOut(ctx, opening.Effects); err == nil {
		err = p.leaveStrays(ctx, opening.Strays)
	}
	if err == nil {
		// Calls are made in the order that they are queued, so the next arrival need not wait for the reply.
		reply, err = p.call(park.Before(ctx, func() { r.Arrivals.settle(ref, opening.Arrival, nil) }), opening.Call)
	}
	r.Arrivals.settle(ref, opening.Arrival, err)
	grip, held := decide.Gripping(opening, reply)
	r.Ledger.Grip(ref, grip, held)
	var plan decide.Plan
	var showing bool
	if err == nil {
		plan = decide.Second(opening, reply)
		err, showing = p.carryOut(ctx, plan.Effects), !plan.Opens
	}
	if err != nil {
		p.fail(ctx, opening, reply, attempt{err: err, opening: plan.Opens, showing: showing})
		return 0, err
	}
	r.setbacks.pass(ref, plan.Opens || !opening.Wants)
	return decide.Earliest(plan.Again, p.again), nil
}

func (p *pass) call(ctx context.Context, call decide.Call) (decide.Reply, error) {
	if call.Op == decide.Reassert {
		return p.reassert(ctx, p.place, call)
	}
	return p.do(ctx, p.place, call)
}

// do makes a call, and counts the outcome that it has recorded. That of a claim which the ledger turned away is counted as its row goes.
func (r *Runner) do(ctx context.Context, at backend.Place, call decide.Call) (decide.Reply, error) {
	reply, err := r.Ledger.Do(ctx, at, call)
	switch {
	case reply.Verdict == ledger.Released && at.Row.TurnedAway() && at.Row.Claim.Dismissal == nil:
		report.Ended(at.Row.Outcome)
	case call.Outcome != "" && (reply.Verdict == ledger.Released || reply.Verdict == ledger.Deactivated):
		report.Ended(call.Outcome)
	}
	return reply, err
}

// Passing reports whether an error is part of the normal course of things, and
// means only that the claim needs another look.
func Passing(err error) bool {
	return errors.Is(err, read.ErrStale) || errors.Is(err, ledger.ErrStalled) || errors.Is(err, pglock.ErrLost) || errors.Is(err, pglock.ErrClosed) ||
		apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}
