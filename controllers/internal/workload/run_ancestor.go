package workload

import (
	"cmp"
	"context"
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// withAncestor moves a run's waiting pods to the run of an owner further up, if that has the same
// lock and id. That run may be waiting for this one, as a workflow does for its child.
func (u run) withAncestor(ctx context.Context, r read.Reader, rowsOf func(ledger.Ref) []*ledger.Row) (run, error) {
	waiting := u.waiting()
	decided := slices.ContainsFunc(rowsOf(u.ref), func(row *ledger.Row) bool { return row.Granted() || row.TurnedAway() })
	if len(waiting) == 0 || decided {
		return u, nil
	}
	owners, _, err := (&lineage{reader: r}).climb(ctx, &u.owner, true)
	circle := owners.first(func(a *ancestor) bool { return a.meta != nil && slices.Contains(object.OwnersOf(a.meta), u.ref) })
	if err != nil || circle != nil {
		return u, err
	}
	for _, owner := range owners {
		if owner.other == nil {
			continue
		}
		lock, id, err := termsOf(ctx, r, owner, rowsOf(owner.Ref))
		if err != nil {
			return u, err
		}
		if owner.other.Over && lock == "" && owner.Owner == u.ref.Owner {
			// Its row and its pods have gone, so it may have had this lock.
			lock = object.LockOf(waiting[0].Pod)
		}
		sharing := waiting.Where(func(p proof.Pod) bool {
			its := u.idOf(p)
			return lock == object.LockOf(p.Pod) && (its == "" || id == "" || its == id)
		})
		if owner.other.Over {
			u.outlasts = u.outlasts || len(sharing) > 0
			continue
		}
		for _, pod := range sharing {
			u.placing.moves = append(u.placing.moves, join(pod.Pod, owner.Ref))
		}
		if len(sharing) > 0 {
			break
		}
	}
	return u, nil
}

// termsOf returns the lock and the id of an ancestor's run, by its row, its pods or its own label. The lock is "" if it has no run.
func termsOf(ctx context.Context, r read.Reader, owner *ancestor, rows []*ledger.Row) (lock, id string, _ error) {
	if len(rows) > 0 {
		return rows[0].Claim.Lock, rows[0].Claim.ID, nil
	}
	id = terms.ID(owner.other.Annotations)
	pods, err := r.Pods(ctx, owner.Namespace, read.ByClaim, owner.UID)
	if len(pods) > 0 {
		return object.LockOf(&pods[0]), cmp.Or(terms.ID(pods[0].Annotations), id), nil
	}
	if names(object.HoldFor(owner.other), owner.Owner) {
		lock = owner.other.Labels[v1alpha1.LabelLock]
	}
	return lock, id, err
}
