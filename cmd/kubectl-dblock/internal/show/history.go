package show

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
)

// History asks the controller for a lock's past turns, and waits for the answer.
func History(ctx context.Context, c *cluster.Client, name string, timeout time.Duration) (*v1alpha1.History, error) {
	lock, err := c.Lock(ctx, name)
	if err != nil {
		return nil, err
	}
	if err := c.Annotate(ctx, lock, map[string]*string{v1alpha1.AnnotationHistory: new(rand.Text())}); err != nil {
		return nil, err
	}
	wait, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The answer to somebody else's later question is as good.
	lock, err = c.Await(wait, lock.Name, func(l *v1alpha1.DBLock) bool {
		return l.Status.History != nil && l.Status.History.Asked == l.Annotations[v1alpha1.AnnotationHistory]
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("no answer from the controller (%w): try kubectl dblock doctor, or read the view dblock.past in SQL", err)
	case lock.Status.History.Error != "":
		return nil, errors.New("the history can't be read: " + lock.Status.History.Error)
	default:
		return lock.Status.History, nil
	}
}
