package lockstatus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/terms"
)

// answerForget removes the success that the annotation names.
func (r *Reconciler) answerForget(ctx context.Context, lock *v1alpha1.DBLock) (time.Duration, error) {
	state := r.connect(lock.Namespace, terms.DatabaseOf(lock))
	if state.Problem.Inconclusive() {
		return decide.Soon, nil
	}
	asked, err := question[v1alpha1.ForgetRequest](lock, v1alpha1.AnnotationForget, "forget")
	if err == nil {
		err = r.forget(ctx, lock, state, asked)
	}
	if err == nil {
		r.Log.Info("Forgot a success", "namespace", lock.Namespace, "lock", lock.Name, "key", asked.Key)
	}
	edit := answered(lock, v1alpha1.AnnotationForget, v1alpha1.AnnotationForgetResult, answerTo(asked.ID, err))
	// After a conflict, a second try would find no success, or forget a later one.
	return decide.Soon, r.Cluster.PatchRegardless(ctx, edit)
}

func (r *Reconciler) forget(ctx context.Context, lock *v1alpha1.DBLock, state database.State, asked v1alpha1.ForgetRequest) error {
	work, bad := terms.Success(lock, asked.Key, asked.MutexID, r.Tenancy)
	switch {
	case lock.IsRequest():
		return errors.New("it is a request: name a lock")
	case bad != nil:
		return errors.New(bad.Message)
	case state.Member == nil:
		return errors.New(state.Problem.Message)
	}
	found, err := state.Member.Forget(ctx, work)
	if err == nil && !found {
		err = fmt.Errorf("no success is recorded for the once key %.253q on this lock's mutexes", work.Once.Key)
	}
	return err
}
