package hold

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// ReleaseRisk is the warning that goes with --force.
const ReleaseRisk = "A force release needs no proof that the holder has stopped. If it still runs, it will run beside the next holder, " +
	"until its own controller can stop it. Only its transactions that call dblock.fence are safe from that."

// ReleaseOptions are the flags of release.
type ReleaseOptions struct {
	Force, Failed bool
	Holder        string
	Token         int64
	Timeout       time.Duration
}

// Release ends a request or, with Force and a Token, frees one hold with no proof that it has stopped.
func Release(ctx context.Context, c *cluster.Client, out, progress io.Writer, options ReleaseOptions, name string) error {
	dblock, err := c.DBLock(ctx, name)
	switch ordinary := !options.Force && options.Token == 0; {
	case ordinary && apierrors.IsNotFound(err):
		render.Sayf(progress, "dblock: there is no dblock/%s in namespace %s, so nothing is left to release", cluster.BareName(name), c.Namespace)
		return nil
	case err != nil:
		return err
	case ordinary && dblock.IsRequest():
		return releaseRequest(ctx, c, progress, dblock, options.Holder, options.Failed)
	}
	describeRisk(progress, dblock, options.Token)
	if !options.Force || options.Token <= 0 {
		return errors.New("nothing was released: that takes --force, and --token with the hold's token")
	}
	result, err := forceRelease(ctx, c, dblock, options.Token, options.Timeout)
	if err == nil {
		render.Sayf(out, "%s, token %d", result, options.Token)
	}
	return err
}

// releaseRequest ends a request in the ordinary way, and fails if its hold had been lost.
func releaseRequest(ctx context.Context, c *cluster.Client, progress io.Writer, request *v1alpha1.DBLock, holder string, failed bool) error {
	if holder != "" && holder != request.Spec.Holder.Name {
		render.Sayf(progress, "dblock: dblock/%s is that of %s, so %s has nothing to release", request.Name, request.Spec.Holder.Name, holder)
		return nil
	}
	r := release{cluster: c, progress: progress, request: request, failed: failed}
	err := r.do(ctx)
	warnOfGap(progress)(r.request)
	switch {
	case r.lost != nil && !r.repeated:
		return exit.With(exit.Lost, errors.Join(fmt.Errorf("dblock/%s had lost its hold: %w", request.Name, r.lost), err))
	case r.gone:
		render.Sayf(progress, "dblock: released dblock/%s", request.Name)
	}
	return err
}

func describeRisk(out io.Writer, dblock *v1alpha1.DBLock, token int64) {
	holders := dblock.Status.Holders
	if i := slices.IndexFunc(holders, func(h v1alpha1.Contender) bool { return h.Token == token }); i >= 0 {
		holders = holders[i : i+1]
	}
	for _, holder := range holders {
		render.Sayf(out, "%s has held %s for %s, with token %d", holder, dblock.Name, render.Age(holder.Since.Time), holder.Token)
	}
	if dblock.Status.Phase == v1alpha1.PhaseAcquired {
		render.Sayf(out, "%s holds with token %d", dblock.Status.Holder, dblock.Status.Token)
	}
	render.Sayf(out, "Warning: %s", ReleaseRisk)
}

func forceRelease(ctx context.Context, c *cluster.Client, dblock *v1alpha1.DBLock, token int64, timeout time.Duration) (string, error) {
	asked := strconv.FormatInt(token, 10)
	err := c.Annotate(ctx, dblock, map[string]*string{v1alpha1.AnnotationForceRelease: &asked, v1alpha1.AnnotationForceReleaseResult: nil})
	if err != nil {
		return "", err
	}
	wait, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var result v1alpha1.ForceReleaseResult
	_, err = c.Await(wait, dblock.Name, func(l *v1alpha1.DBLock) bool {
		return json.Unmarshal([]byte(l.Annotations[v1alpha1.AnnotationForceReleaseResult]), &result) == nil && result.Token == asked
	})
	switch {
	case err != nil:
		// It must not take effect by surprise, hours later.
		withdrawal := c.Annotate(ctx, dblock, map[string]*string{v1alpha1.AnnotationForceRelease: nil})
		return "", errors.Join(fmt.Errorf("no answer from the controller (%w): try kubectl dblock doctor, or in SQL: select dblock.force_release(%d)", err, token),
			client.IgnoreNotFound(withdrawal))
	case !result.Released:
		return "", errors.New("nothing was released: " + result.Message)
	default:
		return result.Message, nil
	}
}
