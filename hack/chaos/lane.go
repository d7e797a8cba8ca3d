package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/chaos/history"
)

// A lane makes one claim after another on one lock in one cluster. Lanes wait
// only for their own lock, so one that is stalled leaves the others busy.
type lane struct {
	number  int
	lock    *lock
	cluster *cluster
	rand    *rand.Rand
	sql     connection
	// grants is the count of all lanes.
	grants *atomic.Int64
	claims []*history.Claim
}

// A script is the life of one claim, from its creation to its deletion.
type script func(context.Context, *attempt) error

// attempt is a claim that is being made.
type attempt struct {
	*lane
	claim *history.Claim
	// id fills {id}.
	id     string
	object client.Object
	// ran means that a process of the claim is known to have run.
	ran bool
}

// work makes claims until stop is closed.
func (l *lane) work(ctx context.Context, stop <-chan struct{}) error {
	defer l.sql.close()
	for n := 0; !closed(stop); n++ {
		a := &attempt{lane: l, id: l.lock.id(l.number, n)}
		a.claim = l.lock.claim(fmt.Sprintf("%s-%d-%d", l.lock.name, l.number, n), a.id)
		a.claim.Cluster = l.cluster.name
		if l.lock.priorities {
			a.claim.Priority = l.rand.IntN(5) / 4
		}
		l.claims = append(l.claims, a.claim)
		if err := a.play(ctx, l.lock.scripts[l.rand.IntN(len(l.lock.scripts))]); err != nil {
			return fmt.Errorf("%s: %w", a.claim, err)
		}
		select {
		case <-time.After(l.upTo(l.lock.pause + 1)):
		case <-stop:
		}
	}
	return nil
}

func (a *attempt) play(ctx context.Context, script script) error {
	a.cluster.observer.follow(a.claim.Name)
	defer a.cluster.observer.forget(a.claim.Name)
	err := script(ctx, a)
	s, _ := a.cluster.observer.look(a.claim.Name)
	a.claim.Queued, a.claim.Told, a.claim.Complete = s.queued, s.told, s.complete
	if !s.halted.IsZero() {
		a.claim.Halted = []history.Span{{From: s.halted}}
	}
	// Each replica reaches the database at an address of its own. To a new leader, a server that has restarted since is another database.
	a.claim.Moved = slices.Contains(s.told, v1alpha1.ReasonLockChanged)
	if s.started || a.ran {
		a.grants.Add(1)
	}
	if err == nil {
		a.claim.Finished = time.Now()
	}
	return err
}

func (a *attempt) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: a.claim.Name, Labels: map[string]string{labelClaim: a.claim.Name}}
}

func (a *attempt) create(ctx context.Context, object client.Object) error {
	a.object, a.claim.Created = object, time.Now()
	return a.cluster.create(ctx, object)
}

// await returns the first sight that satisfies done, or in which the claim is gone.
func (a *attempt) await(ctx context.Context, done func(sight) bool) (sight, error) {
	for {
		s, changed := a.cluster.observer.look(a.claim.Name)
		if s.gone() || done(s) {
			return s, nil
		}
		select {
		case <-changed:
		case <-time.After(2 * time.Second):
			// A watch that is broken for an object's whole life never shows it.
			if !s.seen && apierrors.IsNotFound(a.cluster.Client.Get(ctx, client.ObjectKeyFromObject(a.object), a.object)) {
				return s, nil
			}
		case <-ctx.Done():
			return s, context.Cause(ctx)
		}
	}
}

// remove deletes the claim's object, and waits until all of the claim is gone.
func (a *attempt) remove(ctx context.Context, options ...client.DeleteOption) error {
	a.claim.Interrupted = true
	if err := a.cluster.delete(ctx, a.object, options...); err != nil {
		return err
	}
	_, err := a.await(ctx, sight.gone)
	return err
}

// upTo is a random duration.
func (l *lane) upTo(most time.Duration) time.Duration {
	return time.Duration(l.rand.Int64N(int64(most)))
}

func (l *lane) oneIn(n int) bool { return l.rand.IntN(n) == 0 }

// create and delete outlast a restart of the API server.

func (c *cluster) create(ctx context.Context, object client.Object) error {
	return persist(ctx, func(ctx context.Context) error {
		return client.IgnoreAlreadyExists(c.Client.Create(ctx, object, client.FieldValidation("Strict")))
	})
}

func (c *cluster) delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	options = append(options, client.PropagationPolicy(metav1.DeletePropagationBackground))
	return persist(ctx, func(ctx context.Context) error {
		return client.IgnoreNotFound(c.Client.Delete(ctx, object, options...))
	})
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
