package workload

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// Hold is a grant as the cluster shows it.
type Hold struct {
	Stamp object.Stamp
	// Pods are all that its row should list.
	Pods []ledger.Pod
}

// Lost returns the grant that a pod or a request runs on, if its claim's row,
// which may be nil, doesn't show it: the ledger has lost commits, or is not the
// one that made the grant. It is to be acted on only if o was read live, since
// the cache may be showing work that has long stopped.
func Lost(o object.Object, row *ledger.Row) *Hold {
	switch o := o.(type) {
	case *corev1.Pod:
		stamp := object.StampOf(o)
		if stamp == nil || stamp.Token == 0 || object.Terminal(o) || proof.LifeOf(o, proof.NodeFine) != proof.MayRun {
			return nil
		}
		if stamp.Claim.Ref == object.RefTo(ledger.KindCandidate, o) && (!row.Granted() || row.Token < stamp.Token) {
			// A leader's row lists no pod.
			return &Hold{Stamp: *stamp}
		}
		if object.GateStampOf(o) == nil || row.HasPod(string(o.UID)) {
			return nil
		}
		hold := &Hold{Stamp: *stamp, Pods: proof.Pods{proof.Of(o, proof.NodeFine)}.Records()}
		if row != nil {
			hold.Pods = slices.Concat(row.Pods, hold.Pods)
		}
		return hold
	case *v1alpha1.DBLock:
		stamp := object.StampOf(o)
		if stamp == nil || stamp.Claim.Ref != object.RefTo(ledger.KindRequest, o) || !object.HasTurn(o) {
			return nil
		}
		// A restore can bring back the row of an earlier turn.
		if row.Granted() && (row.State != ledger.StateHeld || row.Token >= o.Status.Token) {
			return nil
		}
		stamp.Token, stamp.Slot = o.Status.Token, o.Status.Slot
		return &Hold{Stamp: *stamp}
	default:
		return nil
	}
}

// LostWhileStopping is [Lost] for a request whose turn is over, while its Job's or Pod's
// processes may still run. Its status has no token any more, so the ledger makes a new one.
func LostWhileStopping(ctx context.Context, r read.Reader, o object.Object, row *ledger.Row) (*Hold, error) {
	dblock, ok := o.(*v1alpha1.DBLock)
	if !ok || !dblock.IsRequest() || !object.HasFinalizer(dblock) || row.Granted() {
		return nil, nil
	}
	q := request{dblock: dblock, stamp: object.StampOf(dblock)}
	if q.stamp == nil || q.stamp.Workload == "" || q.stamp.Claim.Ref != object.RefTo(ledger.KindRequest, o) || !q.heldPastItsTurn() {
		return nil, nil
	}
	var err error
	if q.holder, err = (holder{Holder: *dblock.Spec.Holder, namespace: dblock.Namespace, uid: q.stamp.Workload, selector: q.stamp.Selector}).observe(ctx, r); err != nil {
		return nil, err
	}
	if q, err = q.withLastPods(ctx, r); err != nil || !q.lastPods().Any(proof.Pod.MayRun) {
		return nil, err
	}
	q.stamp.Slot = dblock.Status.Slot
	return &Hold{Stamp: *q.stamp}, nil
}

// heldPastItsTurn reports whether a request's turn has ended in a way that leaves its hold to its last pods.
func (q request) heldPastItsTurn() bool {
	// A force release or a takeover has ended the hold, whatever runs.
	stopped := []string{v1alpha1.ReasonSessionLost, v1alpha1.ReasonMaxHoldExceeded, v1alpha1.ReasonConflict, v1alpha1.ReasonReplaced}
	status := q.dblock.Status
	return status.Phase == v1alpha1.PhaseReleased && status.Claim != "" ||
		status.Phase == v1alpha1.PhaseFailed && slices.Contains(stopped, q.condition().Reason)
}
