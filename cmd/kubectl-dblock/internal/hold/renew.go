package hold

import (
	"context"
	"fmt"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// Renew renews a request's lease once. Given a holder, it fails unless the request is that holder's.
func Renew(ctx context.Context, c *cluster.Client, progress io.Writer, name, holder string) error {
	request, err := c.DBLock(ctx, name)
	switch {
	case apierrors.IsNotFound(err):
		return exit.With(exit.Lost, err)
	case err != nil:
		return err
	case !request.IsRequest():
		return fmt.Errorf("dblock/%s is a lock: name the request that acquire printed", request.Name)
	case holder != "" && holder != request.Spec.Holder.Name:
		return exit.With(exit.Lost, fmt.Errorf("dblock/%s is that of %s", request.Name, request.Spec.Holder.Name))
	}
	if err := renewRequest(ctx, c, request, renewal()); err != nil {
		return err
	}
	// This is no failure: a script that gave up renewing would lose the lock while its work goes on.
	if err := toldToStop(request); err != nil {
		render.Sayf(progress, "dblock: warning: stop, and release dblock/%s: %v", request.Name, err)
	}
	if seconds := request.Spec.Holder.LeaseSeconds; seconds > 0 {
		render.Sayf(progress, "dblock: renewed dblock/%s for %d seconds", request.Name, seconds)
	} else {
		render.Sayf(progress, "dblock: dblock/%s has no lease, and lasts until it is released", request.Name)
	}
	return nil
}

// renewRequest reads the request back. The API server takes a renewal even after the lease has run out.
func renewRequest(ctx context.Context, c *cluster.Client, request *v1alpha1.DBLock, renewal map[string]*string) error {
	if request.DeletionTimestamp != nil {
		// A renewal would keep the hold for a run that has died.
		return exit.With(exit.Lost, deleted(request.Name))
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.AnswerWithin)
	defer cancel()
	switch err := c.Annotate(ctx, request, renewal); {
	case apierrors.IsNotFound(err) || err == nil && request.DeletionTimestamp != nil:
		return exit.With(exit.Lost, deleted(request.Name))
	case err == nil && request.Status.Phase.Final():
		return exit.With(exit.Lost, fmt.Errorf("dblock/%s has ended: %s", request.Name, objects.Ready(request).Message))
	default:
		return err
	}
}
