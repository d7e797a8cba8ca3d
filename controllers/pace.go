package controllers

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

// A grant takes one API write, and telling people about it takes several. This
// file keeps the telling out of the grants' way.

// The queues' priorities.
const (
	// urgent work may have a handoff, or a person, waiting on it.
	urgent = 1
	// background work is on a holder that runs on. A restart brings it for all of them.
	background = -1
)

func priorityOf(pod *corev1.Pod) int {
	switch {
	case leads(pod) || hasFinalizer(pod) && (deleting(pod) || terminal(pod) || containersEnded(pod)):
		return urgent
	case hasFinalizer(pod):
		return background
	default:
		return 0
	}
}

const (
	// aside is how long what follows a release waits, so that the next grant goes first.
	aside = 30 * time.Millisecond
	// statusDelay gathers changes into one write, and lets a pod's scheduler go first.
	statusDelay = 200 * time.Millisecond
)

// A lock that changes all the time has its status written once every two seconds,
// after a burst. A status write costs the API server more than a grant does.
const (
	statusRate  = 0.5
	statusBurst = 10
)

// Events that come in bulk are dropped past this rate for one reason. Each costs
// a write, and client-go keeps it in memory for minutes.
const (
	eventRate  = 5
	eventBurst = 100
)

// inBulk reports a cause that every claim may have, and that a condition shows
// too. Others are never dropped: an event may be all that is left of a failed pod.
func (c *cause) inBulk() bool {
	return c.is(v1alpha1.ReasonWaiting, v1alpha1.ReasonAcquired, v1alpha1.ReasonReleased, v1alpha1.ReasonSessionLost)
}

// limiters has a rate limit for each key.
type limiters[K comparable] struct {
	rate  rate.Limit
	burst int
	byKey sync.Map
}

func (l *limiters[K]) of(key K) *rate.Limiter {
	found, _ := l.byKey.LoadOrStore(key, rate.NewLimiter(l.rate, l.burst))
	return found.(*rate.Limiter)
}

func (l *limiters[K]) forget(key K) { l.byKey.Delete(key) }

// lane lets one routine write run at a time, against many for grants. On an idle
// API server that is plenty. On a busy one, they fall behind and merge.
type lane chan struct{}

// lanePatience is how long a write keeps the lane, so that one that hangs, as in
// some namespace's webhook, doesn't hold up the rest.
const lanePatience = time.Second

func newLane() lane { return make(lane, 1) }

func (l lane) run(ctx context.Context, write func() error) error {
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	leave := sync.OnceFunc(func() { <-l })
	defer leave()
	defer time.AfterFunc(lanePatience, leave).Stop()
	return write()
}
