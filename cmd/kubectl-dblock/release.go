package main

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

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

const releaseRisk = "A force release needs no proof that the holder has stopped. If it still runs, it will run beside the next holder, " +
	"until its own controller can stop it. Only its transactions that call dblock.fence are safe from that."

func releaseCommand(c *cluster) *cobra.Command {
	var force, failed bool
	var holder string
	var token int64
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "release (REQUEST [--failed] | LOCK --force --token N)",
		Short: "End a request, or force one hold free with no proof that it has stopped",
		Long: "End a request that acquire made. It is safe to repeat.\n\n" +
			"With --force, free one hold of this namespace, in any cluster. That needs the right to patch the DBLock.\n\n" + releaseRisk,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeDBLocks,
		RunE: c.connected(func(command *cobra.Command, args []string) error {
			dblock, err := c.dblock(command.Context(), args[0])
			switch ordinary := !force && token == 0; {
			case ordinary && apierrors.IsNotFound(err):
				sayf(command.ErrOrStderr(), "dblock: there is no dblock/%s in namespace %s, so nothing is left to release", bareName(args[0]), c.namespace)
				return nil
			case err != nil:
				return err
			case ordinary && dblock.IsRequest():
				return c.release(command.Context(), command.ErrOrStderr(), dblock, holder, failed)
			}
			describeRisk(command.ErrOrStderr(), dblock, token)
			if !force || token <= 0 {
				return errors.New("nothing was released: that takes --force, and --token with the hold's token")
			}
			result, err := c.forceRelease(command.Context(), dblock, token, timeout)
			if err == nil {
				sayf(command.OutOrStdout(), "%s, token %d", result, token)
			}
			return err
		}),
	}
	command.Flags().BoolVar(&failed, "failed", false, "the work failed, so a lock with once records no success")
	command.Flags().StringVar(&holder, "holder", "", "leave the request alone unless it is this holder's")
	command.Flags().BoolVar(&force, "force", false, "accept the risk")
	command.Flags().Int64Var(&token, "token", 0, "the token of the hold, which keeps a later holder from being released by mistake")
	addAnswerTimeout(command, &timeout)
	return command
}

// release ends a request in the ordinary way.
func (c *cluster) release(ctx context.Context, progress io.Writer, request *v1alpha1.DBLock, holder string, failed bool) error {
	name, repeated := request.Name, request.DeletionTimestamp != nil
	if holder != "" && holder != request.Spec.Holder.Name {
		sayf(progress, "dblock: dblock/%s is that of %s, so %s has nothing to release", name, request.Spec.Holder.Name, holder)
		return nil
	}
	if request.Status.Phase == v1alpha1.PhaseFailed {
		sayf(progress, "dblock: warning: dblock/%s had ended already: %s", name, ready(request).Message)
	}
	meta, succeeded := request.ObjectMeta, !failed && !repeated && request.Status.Phase == v1alpha1.PhaseAcquired
	if failed {
		if err := c.annotate(ctx, request, map[string]*string{v1alpha1.AnnotationFailed: new("true")}); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	// Only the mark that acquire made is taken back, and not that of an earlier try with --failed.
	var outcome ledger.Outcome
	if mark, marked := meta.Annotations[v1alpha1.AnnotationFailed]; succeeded && (!marked || mark == unfinished) {
		outcome = ledger.OutcomeSucceeded
	}
	if err := c.endRequest(ctx, meta, outcome); err != nil {
		return err
	}
	if left, err := c.dblock(ctx, name); err == nil && left.UID == meta.UID {
		sayf(progress, "dblock: dblock/%s is deleted, and not yet gone: %s", name, cmp.Or(left.Status.Note, "the controller has yet to release it"))
	} else {
		sayf(progress, "dblock: released dblock/%s", name)
	}
	return nil
}

func describeRisk(out io.Writer, dblock *v1alpha1.DBLock, token int64) {
	holders := dblock.Status.Holders
	if i := slices.IndexFunc(holders, func(h v1alpha1.Contender) bool { return h.Token == token }); i >= 0 {
		holders = holders[i : i+1]
	}
	for _, holder := range holders {
		sayf(out, "%s has held %s for %s, with token %d", holder, dblock.Name, age(holder.Since.Time), holder.Token)
	}
	if dblock.Status.Phase == v1alpha1.PhaseAcquired {
		sayf(out, "%s holds with token %d", dblock.Status.Holder, dblock.Status.Token)
	}
	sayf(out, "Warning: %s", releaseRisk)
}

func (c *cluster) forceRelease(ctx context.Context, dblock *v1alpha1.DBLock, token int64, timeout time.Duration) (string, error) {
	asked := strconv.FormatInt(token, 10)
	err := c.annotate(ctx, dblock, map[string]*string{v1alpha1.AnnotationForceRelease: &asked, v1alpha1.AnnotationForceReleaseResult: nil})
	if err != nil {
		return "", err
	}
	wait, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var result v1alpha1.ForceReleaseResult
	_, err = c.await(wait, dblock.Name, func(l *v1alpha1.DBLock) bool {
		return json.Unmarshal([]byte(l.Annotations[v1alpha1.AnnotationForceReleaseResult]), &result) == nil && result.Token == asked
	})
	switch {
	case err != nil:
		// It must not take effect by surprise, hours later.
		withdrawal := c.annotate(ctx, dblock, map[string]*string{v1alpha1.AnnotationForceRelease: nil})
		return "", errors.Join(fmt.Errorf("no answer from the controller (%w): try kubectl dblock doctor, or in SQL: select dblock.force_release(%d)", err, token),
			client.IgnoreNotFound(withdrawal))
	case !result.Released:
		return "", errors.New("nothing was released: " + result.Message)
	default:
		return result.Message, nil
	}
}
