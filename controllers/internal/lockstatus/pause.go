package lockstatus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// answerPause carries out what the annotation asks. Doing so twice does no harm, so
// its answer can be guarded, and never removes a later question.
func (r *Reconciler) answerPause(ctx context.Context, lock *v1alpha1.DBLock) (time.Duration, error) {
	state := r.connect(lock.Namespace, terms.DatabaseOf(lock))
	if state.Problem.Inconclusive() {
		return decide.Soon, nil
	}
	asked, err := question[v1alpha1.PauseRequest](lock, v1alpha1.AnnotationPause, "pause")
	if err == nil {
		err = setPause(ctx, lock, state, asked)
		sessionLost := err != nil && state.Member != nil && state.Member.Context().Err() != nil
		if ctx.Err() != nil || sessionLost {
			// It may have taken effect, so the next session tries again.
			return decide.Soon, nil
		}
	}
	if err == nil {
		r.Log.Info("Set the pause", "namespace", lock.Namespace, "lock", lock.Name, "paused", !asked.Resume, "reason", asked.Reason, "seconds", asked.Seconds)
	}
	edit := answered(lock, v1alpha1.AnnotationPause, v1alpha1.AnnotationPauseResult, answerTo(asked.ID, err))
	_, err = r.Cluster.Patch(ctx, edit, lock.ResourceVersion)
	return decide.Shortly, err
}

func setPause(ctx context.Context, lock *v1alpha1.DBLock, state database.State, asked v1alpha1.PauseRequest) error {
	switch reason := strings.TrimSpace(asked.Reason); {
	case lock.IsRequest():
		return errors.New("it is a request: name a lock")
	case state.Member == nil:
		return errors.New(state.Problem.Message)
	case asked.Resume:
		_, err := state.Member.Unpause(ctx, lock.Namespace, lock.Name)
		return err
	case reason == "" || utf8.RuneCountInString(reason) > v1alpha1.MaxPauseReason || asked.Seconds < 0:
		return fmt.Errorf("a pause needs a reason of 1 to %d characters, and a length that is not negative", v1alpha1.MaxPauseReason)
	default:
		return state.Member.Pause(ctx, lock.Namespace, lock.Name, cause.Line(reason), terms.Seconds(asked.Seconds))
	}
}

// pauseOf converts the ledger's pause, which may be nil.
func pauseOf(pause *ledger.Pause) *v1alpha1.Pause {
	if pause == nil {
		return nil
	}
	shown := &v1alpha1.Pause{Reason: cause.Line(pause.Reason), Since: metav1.NewTime(pause.Since.Truncate(time.Second))}
	if !pause.Until.IsZero() {
		shown.Until = new(metav1.NewTime(pause.Until.Truncate(time.Second)))
	}
	return shown
}

func paused(lock *v1alpha1.DBLock, pause *ledger.Pause) *cause.Cause {
	if pause == nil {
		return nil
	}
	return cause.New(v1alpha1.ReasonPaused, "%s; to resume it, run: kubectl dblock resume %s -n %s", pauseOf(pause), lock.Name, lock.Namespace)
}
