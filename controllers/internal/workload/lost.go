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
		if !object.HasTurn(o) {
			return nil
		}
		return lostByRequest(o, o.Status.Token, row)
	default:
		return nil
	}
}

func lostByRequest(request *v1alpha1.DBLock, token int64, row *ledger.Row) *Hold {
	stamp := object.StampOf(request)
	// A restore can bring back the row of an earlier turn.
	if stamp == nil || stamp.Claim.Ref != object.RefTo(ledger.KindRequest, request) || row.Granted() && row.Token >= token {
		return nil
	}
	stamp.Token, stamp.Slot = token, request.Status.Slot
	return &Hold{Stamp: *stamp}
}

// LostWhileStopping is [Lost] for a request whose turn is over, while its Job's or Pod's processes may still run.
func LostWhileStopping(ctx context.Context, r read.Reader, o object.Object, row *ledger.Row) (_ *Hold, err error) {
	dblock, ok := o.(*v1alpha1.DBLock)
	if !ok || !dblock.IsRequest() || !object.HoldsPastItsTurn(dblock) {
		return nil, nil
	}
	hold := lostByRequest(dblock, dblock.Status.PreviousToken, row)
	if hold == nil || hold.Stamp.Workload == "" {
		return nil, nil
	}
	q := request{dblock: dblock}
	q.holder = holder{Holder: *dblock.Spec.Holder, namespace: dblock.Namespace, uid: hold.Stamp.Workload, selector: hold.Stamp.Selector}
	if q.holder, err = q.holder.observe(ctx, r); err != nil {
		return nil, err
	}
	if q, err = q.withLastPods(ctx, r); err != nil || !q.lastPods().Any(proof.Pod.MayRun) {
		return nil, err
	}
	return hold, nil
}
