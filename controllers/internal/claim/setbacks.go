package claim

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/internal/ledger"
)

const (
	// repeated is how many passes in a row fail before the claim is told.
	repeated = 3
	// A claim whose opening was refused tries again after a second, and then less often.
	firstRetry, lastRetry = time.Second, 8 * time.Second
)

// setbacks remembers the errors that have ended each claim's latest passes. A new
// controller knows none, and finds out by trying.
type setbacks struct{ byClaim sync.Map }

type setback struct {
	failures int
	// shown is the message of the last event.
	shown string
	// refusal lasts until the claim has been let in.
	refusal *cause.Cause
	pause   time.Duration
	retryAt time.Time
}

// attempt is how a pass failed.
type attempt struct {
	err error
	// opening and showing say what its second plan was for, if it got that far.
	opening, showing bool
}

func (s *setbacks) of(ref ledger.Ref) setback {
	known, _ := s.byClaim.Load(ref)
	last, _ := known.(setback)
	return last
}

func (s *setbacks) refusal(ref ledger.Ref, now time.Time) (*cause.Cause, time.Duration) {
	last := s.of(ref)
	return last.refusal, max(0, last.retryAt.Sub(now))
}

// pass notes a pass with no error. over says that the claim no longer waits to be let in.
func (s *setbacks) pass(ref ledger.Ref, over bool) {
	if last := s.of(ref); over || last.refusal == nil {
		s.byClaim.Delete(ref)
	} else {
		last.failures, last.shown = 0, ""
		s.byClaim.Store(ref, last)
	}
}

// fail notes an error, and returns what to tell the claim, if it is time to. The
// database's failure, if there is one, explains more than any error of one call.
func (s *setbacks) fail(ref ledger.Ref, a attempt, database *cause.Cause, now time.Time) (tell *cause.Cause, news bool) {
	if Passing(a.err) {
		return database, false
	}
	last := s.of(ref)
	defer func() { s.byClaim.Store(ref, last) }()
	switch last.failures++; {
	case a.opening && refused(a.err) && (last.failures >= repeated || last.refusal != nil):
		last.pause = min(max(2*last.pause, firstRetry), lastRetry)
		last.refusal, last.retryAt, last.failures = cause.Refused(a.err), now.Add(last.pause), 0
		return nil, false
	case last.failures < repeated:
		return database, false
	}
	tell = cmp.Or(database, cause.Failing(a.err))
	news, last.shown = last.shown != tell.Message, tell.Message
	return tell, news
}

// refused reports an answer of the API server about this write, and not about its own
// health. A webhook can refuse with any code, and one that is down gives 500.
func refused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && !slices.Contains([]int32{
		http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}, status.ErrStatus.Code)
}

// fail shows an error that repeats, in every way that still works.
func (p *pass) fail(ctx context.Context, o decide.Opening, reply decide.Reply, a attempt) {
	failure, news := p.setbacks.fail(p.place.Ref, a, p.place.Failure, p.Cluster.Now())
	if news {
		p.Cluster.Event(referenceTo(p.place.Ref), nil, failure)
	}
	if failure == nil {
		return
	}
	// A version from a write that failed would make every later one fail too.
	p.versions = nil
	call, effects := decide.Failed(o, reply, failure, a.showing)
	// The pass has failed already, and its own error is the one to report.
	_, _ = p.Ledger.Do(ctx, p.place, call)
	_ = p.carryOut(ctx, effects)
}

// failUnobserved is fail for a claim whose objects can't be read.
func (r *Runner) failUnobserved(ctx context.Context, ref ledger.Ref, err error) {
	failure, news := r.setbacks.fail(ref, attempt{err: err}, nil, r.Cluster.Now())
	if !news {
		return
	}
	r.Cluster.Event(referenceTo(ref), nil, failure)
	for _, place := range r.Ledger.Find(ref) {
		if place.Row.Granted() {
			_, _ = r.Ledger.Do(ctx, place, decide.Note(failure.Message))
		}
	}
}
