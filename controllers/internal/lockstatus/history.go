package lockstatus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// historyStays is how long a lock's status has its history. Kept for good, it would
// multiply the cost of every status write, and the memory that each lock takes.
const historyStays = 30 * time.Second

func (r *Reconciler) answerHistory(ctx context.Context, lock *v1alpha1.DBLock) (time.Duration, error) {
	state := r.connect(lock.Namespace, terms.DatabaseOf(lock))
	if state.Problem.Inconclusive() {
		return decide.Soon, nil
	}
	var turns []ledger.Turn
	var err error
	if state.Member == nil {
		err = errors.New(state.Problem.Message)
	} else {
		turns, err = state.Member.Past(ctx, lock.Namespace, lock.Name, v1alpha1.MaxTurns)
	}
	history := &v1alpha1.History{Asked: lock.Annotations[v1alpha1.AnnotationHistory], At: metav1.NewTime(r.Cluster.Now())}
	if err != nil {
		history.Error = cause.Line(err.Error())
	}
	for _, turn := range slices.Backward(turns[:min(len(turns), v1alpha1.MaxTurns)]) {
		history.Turns = append(history.Turns, turnOf(turn, r.ClusterUID))
	}
	change := effect.Edit("answer", lock, func(lock *v1alpha1.DBLock) { lock.Status.History = history })
	_, err = r.Cluster.SetStatus(ctx, effect.Status(change), lock.ResourceVersion)
	return decide.Later, err
}

func turnOf(turn ledger.Turn, cluster string) v1alpha1.Turn {
	// 500 of these have to fit in one object.
	short := func(text string) string { return cause.Line(fmt.Sprintf("%.120s", text)) }
	shown := v1alpha1.Turn{
		Holder: short(turn.Holder), ID: short(turn.ID), Token: turn.Token, Outcome: short(string(turn.Outcome)), DisplacedBy: short(turn.DisplacedBy),
		Queued: metav1.NewMicroTime(turn.QueuedAt), Ended: metav1.NewMicroTime(turn.EndedAt),
	}
	if turn.Cluster != cluster {
		shown.Cluster = short(turn.ClusterName)
	}
	if !turn.GrantedAt.IsZero() {
		shown.Granted = new(metav1.NewMicroTime(turn.GrantedAt))
	}
	return shown
}

// historyLeft is how long a lock's answered history is to stay. It is zero if there is none.
func historyLeft(lock *v1alpha1.DBLock, now time.Time) time.Duration {
	if lock.Status.History == nil || lock.Annotations[v1alpha1.AnnotationHistory] == "" {
		return 0
	}
	left := historyStays - now.Sub(lock.Status.History.At.Time)
	if left == 0 {
		return -1
	}
	return left
}

// forgetHistory removes the question. The next status leaves the answer out.
func (r *Reconciler) forgetHistory(ctx context.Context, lock *v1alpha1.DBLock) (time.Duration, error) {
	_, err := r.Cluster.Patch(ctx, effect.Edit("forget", lock, func(lock *v1alpha1.DBLock) {
		delete(lock.Annotations, v1alpha1.AnnotationHistory)
	}), lock.ResourceVersion)
	return decide.Soon, err
}
