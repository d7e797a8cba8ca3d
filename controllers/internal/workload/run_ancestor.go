package workload

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// A pod shares the turn of an owner further up, if that owner's run has the same lock and id. Otherwise
// it could wait for a run that is waiting for it, as a workflow does for its child.

// withAncestor moves a run's waiting pods to such an ancestor's run.
func (u run) withAncestor(ctx context.Context, r read.Reader, rowsOf RowsOf) (run, error) {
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
		its, err := termsOf(ctx, r, owner, rowsOf(owner.Ref))
		if err != nil {
			return u, err
		}
		if owner.other.Over && its.lock == "" && owner.Owner == u.ref.Owner {
			// Its row and its pods have gone, so it may have had this lock.
			its.lock = object.LockOf(waiting[0].Pod)
		}
		sharing := waiting.Where(func(p proof.Pod) bool { return its.cover(p.Pod, u.idOf(p)) })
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

// sharedRun returns the owner whose run covers a pod that asks to hold for none, or nil.
func (l *lineage) sharedRun(ctx context.Context, pod *corev1.Pod, owners ancestors) (*ancestor, error) {
	id := terms.ID(pod.Annotations)
	for _, owner := range owners {
		if owner.job != nil {
			id = cmp.Or(id, terms.ID(owner.job.Annotations))
		}
		if owner.other == nil || owner.other.Over {
			continue
		}
		if its, err := termsOf(ctx, l.reader, owner, l.rowsOf(owner.Ref)); err != nil || its.cover(pod, id) {
			return owner, err
		}
	}
	return nil, nil
}

// runTerms are what a run asks for. The lock is "" for an owner that has no run.
type runTerms struct {
	lock, id string
	// takesNoID is known only from a row. An owner that merely has no id may be the parent of runs with many.
	takesNoID bool
}

func (t runTerms) cover(pod *corev1.Pod, id string) bool {
	return t.lock == object.LockOf(pod) && (id == "" || id == t.id || t.takesNoID)
}

// termsOf goes by an ancestor's row, its pods or its own label.
func termsOf(ctx context.Context, r read.Reader, owner *ancestor, rows []*ledger.Row) (runTerms, error) {
	if len(rows) > 0 {
		return runTerms{lock: rows[0].Claim.Lock, id: rows[0].Claim.ID, takesNoID: rows[0].Claim.ID == ""}, nil
	}
	t := runTerms{id: terms.ID(owner.other.Annotations)}
	pods, err := r.Pods(ctx, owner.Namespace, read.ByClaim, owner.UID)
	if len(pods) > 0 {
		t.lock, t.id = object.LockOf(&pods[0]), cmp.Or(terms.ID(pods[0].Annotations), t.id)
	} else if names(object.HoldFor(owner.other), owner.Owner) {
		t.lock = owner.other.Labels[v1alpha1.LabelLock]
	}
	return t, err
}
