package hold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
	"dblock.dev/dblock/internal/ledger"
)

// Runs on any machine may be at work under a request. Each has an annotation on it, and stops its command when
// the request is deleted. The controller keeps the hold until the last has taken its annotation off, or has stopped renewing.

// goneWithin is how long to wait for a deleted request to go, so that a script's next command finds the lock free.
const goneWithin = 3 * time.Second

func newRunAnnotation() string { return v1alpha1.AnnotationRunPrefix + rand.String(10) }

// stopError says that a holder must stop, and is waited for.
type stopError struct{ reason, message string }

func (e stopError) Error() string { return fmt.Sprintf("%s (%s)", e.message, e.reason) }

// toldToStop returns a stopError, or nil.
func toldToStop(request *v1alpha1.DBLock) error {
	if told := objects.Stopping(request); told != nil {
		return stopError{told.Reason, told.Message}
	}
	if request.DeletionTimestamp != nil && request.RunLease() > 0 {
		return stopError{v1alpha1.ReasonRequestEnded, deleted(request.Name).Error()}
	}
	return nil
}

func deleted(name string) error { return fmt.Errorf("dblock/%s was deleted", name) }

// lost returns why the controller has failed a request or told it to stop, or nil.
func lost(request *v1alpha1.DBLock) error {
	if objects.Stopping(request) != nil {
		return toldToStop(request)
	}
	if request.Status.Phase == v1alpha1.PhaseFailed {
		return errors.New(objects.Ready(request).Message)
	}
	return nil
}

// lostByRun returns why a command can't be said to have run under the lock to its end, or nil.
// A newer claim is no such cause, since it only waits for the command.
func lostByRun(request *v1alpha1.DBLock) error {
	told := objects.Stopping(request)
	switch {
	case request.DeletionTimestamp != nil:
		return cmp.Or(toldToStop(request), deleted(request.Name))
	case request.Status.Phase != v1alpha1.PhaseAcquired:
		return cmp.Or(lost(request), errors.New("the request is no longer acquired"))
	case told != nil && told.Reason == v1alpha1.ReasonReplaced:
		return nil
	default:
		return lost(request)
	}
}

// release is the end of a request whose holder may have done work.
type release struct {
	cluster  *cluster.Client
	progress io.Writer
	// request is the latest version that was seen.
	request *v1alpha1.DBLock
	// run is the annotation of the run that releases, if one does.
	run    string
	failed bool

	// do sets these. repeated: the request had been deleted already.
	lost           error
	repeated, gone bool
}

// do says whether the work succeeded, and deletes the request, which stops any runs under it.
func (r *release) do(ctx context.Context) error {
	marks, judge := map[string]*string{}, lost
	if r.run != "" {
		marks[r.run], judge = nil, lostByRun
	}
	if r.failed {
		marks[v1alpha1.AnnotationFailed] = new("true")
	}
	request, err := annotate(ctx, r.cluster, r.request, marks)
	if apierrors.IsNotFound(err) {
		r.lost, r.repeated, r.gone = deleted(r.request.Name), true, true
		return nil
	} else if err != nil {
		return err
	}
	r.request, r.lost, r.repeated = request, judge(request), request.DeletionTimestamp != nil

	// The request of a run is that run's to judge. No work has begun under an acquire that has yet to return.
	_, ofARun := request.Labels[v1alpha1.LabelRun]
	var outcome ledger.Outcome
	switch {
	case r.repeated, request.MarkedFailed(), request.Acquiring():
	case r.lost != nil || request.RunLease() > 0 || ofARun && r.run == "":
		if _, err := annotate(ctx, r.cluster, request, map[string]*string{v1alpha1.AnnotationFailed: new("true")}); client.IgnoreNotFound(err) != nil {
			return err
		}
	case request.Status.Phase == v1alpha1.PhaseAcquired && !request.Says(string(ledger.OutcomeFailed)):
		outcome = ledger.OutcomeSucceeded
	}
	return r.delete(ctx, outcome)
}

// delete frees the lock. outcome is a success, a timeout or "".
func (r *release) delete(ctx context.Context, outcome ledger.Outcome) error {
	answer, cancel := context.WithTimeout(ctx, cluster.AnswerWithin)
	defer cancel()
	said := map[string]*string{v1alpha1.AnnotationOutcome: new(string(outcome))}
	if outcome != "" {
		// Only a success is worth keeping the lock for, if this fails.
		if _, err := annotate(answer, r.cluster, r.request, said); client.IgnoreNotFound(err) != nil && outcome == ledger.OutcomeSucceeded {
			return err
		}
	}
	err := r.cluster.Delete(answer, &v1alpha1.DBLock{ObjectMeta: r.request.ObjectMeta}, client.Preconditions{UID: &r.request.UID})
	// In a conflict, its name is a later request's by now.
	if r.gone = apierrors.IsNotFound(err) || apierrors.IsConflict(err); r.gone {
		return nil
	} else if err != nil {
		return err
	}
	r.awaitRuns(ctx)
	// The controller releases it whether or not we wait, which in an outage could be for hours.
	wait, cancel := context.WithTimeout(ctx, goneWithin)
	defer cancel()
	if r.request, r.gone = r.cluster.AwaitGone(wait, r.request); !r.gone {
		why := "the controller releases it once it can reach the database, and any pods that joined it have stopped"
		if objects.Stopping(r.request) == nil {
			why = cmp.Or(r.request.Status.Note, why)
		}
		render.Sayf(r.progress, "dblock: dblock/%s is deleted, and not yet gone: %s", r.request.Name, why)
	}
	return nil
}

// awaitRuns waits for as long as a run needs to stop its command, or for the lease of one that has died.
func (r *release) awaitRuns(ctx context.Context) {
	if r.request.RunLease() == 0 {
		return
	}
	longest := max(r.request.RunLease(), stopGrace+lostGrace)
	render.Sayf(r.progress, "dblock: a run under dblock/%s has not ended, so no success is recorded; waiting up to %s for it to stop", r.request.Name, longest)
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	// If this fails, the controller waits all the same.
	_, _ = r.cluster.Await(ctx, r.request.Name, func(l *v1alpha1.DBLock) bool { return l.UID != r.request.UID || l.RunLease() == 0 })
}

// giveUp deletes a request under which nothing has run.
func (l *lease) giveUp(ctx context.Context, progress io.Writer, outcome ledger.Outcome) error {
	l.stop()
	r := release{cluster: l.cluster, progress: progress, request: &v1alpha1.DBLock{ObjectMeta: l.request}}
	if l.run != "" {
		// It may just have been granted. If this fails, the controller waits for its lease.
		_, _ = annotate(ctx, l.cluster, r.request, map[string]*string{l.run: nil})
	}
	return r.delete(ctx, outcome)
}

// annotate returns the new version of a request, and leaves the given one as it is.
func annotate(ctx context.Context, c *cluster.Client, request *v1alpha1.DBLock, annotations map[string]*string) (*v1alpha1.DBLock, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.AnswerWithin)
	defer cancel()
	changed := &v1alpha1.DBLock{ObjectMeta: request.ObjectMeta}
	return changed, c.Annotate(ctx, changed, annotations)
}
