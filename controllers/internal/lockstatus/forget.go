package lockstatus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/terms"
)

// answerForget removes the success that the annotation names.
func (r *Reconciler) answerForget(ctx context.Context, lock *v1alpha1.DBLock) (time.Duration, error) {
	state := r.connect(lock.Namespace, terms.DatabaseOf(lock))
	if state.Problem.Inconclusive() {
		return decide.Soon, nil
	}
	var asked v1alpha1.ForgetRequest
	err := json.Unmarshal([]byte(lock.Annotations[v1alpha1.AnnotationForget]), &asked)
	if err != nil {
		err = fmt.Errorf("the annotation %s is not for people: use kubectl dblock forget (%w)", v1alpha1.AnnotationForget, err)
	} else {
		err = r.forget(ctx, lock, state, asked)
	}
	result := v1alpha1.Answer{ID: asked.ID}
	if err != nil {
		result.Error = cause.Line(err.Error())
	} else {
		r.Log.Info("Forgot a success", "namespace", lock.Namespace, "lock", lock.Name, "key", asked.Key)
	}
	answer, _ := json.Marshal(result)
	// After a conflict, a second try would find no success, or forget a later one.
	return decide.Soon, r.Cluster.PatchRegardless(ctx, effect.Edit("answer", lock, func(lock *v1alpha1.DBLock) {
		delete(lock.Annotations, v1alpha1.AnnotationForget)
		lock.Annotations[v1alpha1.AnnotationForgetResult] = string(answer)
	}))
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
