package claim

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// abandon is the pass over a claim whose objects the controller can't see. No watch
// brings news of those, so it looks again for as long as a hold stays.
func (r *Runner) abandon(ctx context.Context, ref ledger.Ref) (again time.Duration, err error) {
	for _, place := range r.Ledger.Find(ref) {
		call := decide.Unserved(place.Row, place.Row.Granted() && r.namespaceGone(ctx, ref.Namespace) && r.sawEnd(place.Row))
		reply, err := r.do(ctx, place, call)
		if err != nil {
			return 0, err
		} else if reply.Verdict != ledger.Released {
			again = decide.Later
		}
	}
	if again == 0 {
		r.Ledger.Grip(ref, decide.LetGo, ledger.Claim{})
	}
	return again, nil
}

// namespaceGone is false unless the API server says so.
func (r *Runner) namespaceGone(ctx context.Context, name string) bool {
	found, err := read.Get[corev1.Namespace](ctx, r.Cluster, read.Live, "", name, "")
	if found != nil && object.Deleting(found) {
		r.terminating.Store(name, nil)
	} else if found != nil {
		r.terminating.Delete(name)
	}
	return found == nil && err == nil
}

// sawEnd reports whether the absence of a hold's namespace is proof. A clone of the cluster may never have had it.
func (r *Runner) sawEnd(row *ledger.Row) bool {
	if _, seen := r.terminating.Load(row.Claim.Namespace); seen || row.State != ledger.StateHeld {
		return true
	}
	unseen := func(pod ledger.Pod) bool { return pod.LetIn && !r.Cluster.SawDeleted(pod.UID) }
	return !unseen(ledger.Pod{UID: row.Claim.UID, LetIn: row.Claim.LetIn}) && !slices.ContainsFunc(row.Pods, unseen)
}
