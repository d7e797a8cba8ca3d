package hold

import (
	"cmp"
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
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
	"dblock.dev/dblock/internal/ledger"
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

// releaseRequest ends a request in the ordinary way.
func releaseRequest(ctx context.Context, c *cluster.Client, progress io.Writer, request *v1alpha1.DBLock, holder string, failed bool) error {
	name, repeated := request.Name, request.DeletionTimestamp != nil
	if holder != "" && holder != request.Spec.Holder.Name {
		render.Sayf(progress, "dblock: dblock/%s is that of %s, so %s has nothing to release", name, request.Spec.Holder.Name, holder)
		return nil
	}
	if request.Status.Phase == v1alpha1.PhaseFailed {
		render.Sayf(progress, "dblock: warning: dblock/%s had ended already: %s", name, objects.Ready(request).Message)
	}
	meta, succeeded := request.ObjectMeta, !failed && !repeated && request.Status.Phase == v1alpha1.PhaseAcquired
	if failed {
		if err := c.Annotate(ctx, request, map[string]*string{v1alpha1.AnnotationFailed: new("true")}); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	// Only the mark that acquire made is taken back, and not that of an earlier try with --failed.
	var outcome ledger.Outcome
	if mark, marked := meta.Annotations[v1alpha1.AnnotationFailed]; succeeded && (!marked || mark == unfinished) {
		outcome = ledger.OutcomeSucceeded
	}
	if err := endRequest(ctx, c, meta, outcome); err != nil {
		return err
	}
	if left, err := c.DBLock(ctx, name); err == nil && left.UID == meta.UID {
		render.Sayf(progress, "dblock: dblock/%s is deleted, and not yet gone: %s", name, cmp.Or(left.Status.Note, "the controller has yet to release it"))
	} else {
		render.Sayf(progress, "dblock: released dblock/%s", name)
	}
	return nil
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
