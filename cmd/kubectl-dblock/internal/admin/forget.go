package admin

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// Forget asks the controller to forget the success of one once key. id fills {id} in the lock's mutexes.
func Forget(ctx context.Context, c *cluster.Client, out io.Writer, name, key, id string, timeout time.Duration) error {
	lock, err := c.Lock(ctx, name)
	if err != nil {
		return err
	}
	if once := lock.Spec.Once; id == "" && once != nil && strings.TrimSpace(once.Key) == v1alpha1.IDField {
		id = key
	}
	if id == "" && lock.MutexesNeedID() {
		return fmt.Errorf("the mutexes of dblock/%s have {id} in them: give the work's --id", lock.Name)
	}
	asked := v1alpha1.ForgetRequest{ID: rand.Text(), Key: key, MutexID: id}
	if err := ask(ctx, c, lock, question{v1alpha1.AnnotationForget, v1alpha1.AnnotationForgetResult, asked.ID}, asked, timeout); err != nil {
		return err
	}
	render.Sayf(out, "dblock/%s has forgotten the success of %q, so new work with that key runs", lock.Name, key)
	return nil
}
