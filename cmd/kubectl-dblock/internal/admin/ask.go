package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
)

// question names an annotation for the controller, the one that it answers in, and the ID that its answer repeats.
type question struct{ annotation, answer, id string }

// ask annotates a lock, and waits for the controller's answer.
func ask[T v1alpha1.PauseRequest | v1alpha1.ForgetRequest](ctx context.Context, c *cluster.Client, lock *v1alpha1.DBLock, q question, asked T, timeout time.Duration) error {
	// Nothing in it can fail to encode.
	text, _ := json.Marshal(asked)
	wait, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// Another's question must not be overwritten before it is answered.
	if unasked := func(l *v1alpha1.DBLock) bool { return l.Annotations[q.annotation] == "" }; !unasked(lock) {
		if _, err := c.Await(wait, lock.Name, unasked); err != nil {
			return fmt.Errorf("the controller has yet to answer an earlier %s (%w), so nothing was changed: try kubectl dblock doctor", q.annotation, err)
		}
	}
	if err := c.Annotate(ctx, lock, map[string]*string{q.annotation: new(string(text))}); err != nil {
		return err
	}
	var answer v1alpha1.Answer
	_, err := c.Await(wait, lock.Name, func(l *v1alpha1.DBLock) bool {
		answer = v1alpha1.Answer{}
		answered := json.Unmarshal([]byte(l.Annotations[q.answer]), &answer) == nil && answer.ID == q.id
		return answered || l.Annotations[q.annotation] != string(text)
	})
	switch {
	case err != nil:
		// It must not take effect by surprise, hours later.
		withdrawal := c.Annotate(ctx, lock, map[string]*string{q.annotation: nil})
		return errors.Join(fmt.Errorf("no answer from the controller (%w), so nothing may have changed: try kubectl dblock doctor", err), client.IgnoreNotFound(withdrawal))
	case answer.ID != q.id:
		return fmt.Errorf("somebody else asked the same of dblock/%s at the same moment: see kubectl dblock status %[1]s, and try again", lock.Name)
	case answer.Error != "":
		return errors.New("nothing was changed: " + answer.Error)
	default:
		return nil
	}
}
