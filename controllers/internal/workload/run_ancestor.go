package workload

import (
	"cmp"
	"context"
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// joinAncestor moves a run's waiting pods to the run of an owner further up, if that has the same
// lock and id. That run may be waiting for this one, as a workflow does for its child.
func (u run) joinAncestor(ctx context.Context, r read.Reader, rowsOf func(ledger.Ref) []*ledger.Row) (moves effect.List, _ error) {
	waiting := u.waiting()
	decided := slices.ContainsFunc(rowsOf(u.ref), func(row *ledger.Row) bool { return row.Granted() || row.TurnedAway() })
	if len(waiting) == 0 || decided {
		return nil, nil
	}
	owners, _, err := (&lineage{reader: r}).climb(ctx, &u.owner, true)
	circle := owners.first(func(a *ancestor) bool { return a.meta != nil && slices.Contains(object.OwnersOf(a.meta), u.ref) })
	if err != nil || circle != nil {
		return nil, err
	}
	for _, owner := range owners {
		if owner.other == nil || owner.other.Over {
			continue
		}
		lock, id, err := termsOf(ctx, r, owner, rowsOf(owner.Ref))
		if err != nil {
			return nil, err
		}
		for _, pod := range waiting {
			if its := u.idOf(pod); lock == object.LockOf(pod.Pod) && (its == "" || id == "" || its == id) {
				moves = append(moves, join(pod.Pod, owner.Ref))
			}
		}
		if len(moves) > 0 {
			break
		}
	}
	return moves, nil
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
