package lockstatus

import (
	"context"
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/binding"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

// rebindEvery is how often a lock whose binding is changing looks at the old one's holders.
const rebindEvery = time.Second

func (r *Reconciler) bind(ctx context.Context, lock *v1alpha1.DBLock) (binding.Step, error) {
	if lock.IsRequest() || lock.Status.Unreadable != "" {
		return binding.Step{Binding: lock.Status.Binding}, nil
	}
	return r.Binder.Step(ctx, lock, r.connect(lock.Namespace, terms.DatabaseOf(lock)))
}

// urgent reports a new binding, on which a grant or another controller may be waiting.
func urgent(lock *v1alpha1.DBLock, step binding.Step) bool {
	return terms.Rebound(lock.Status.Binding, step.Binding)
}

// writeBinding writes the binding alone, since another install may be writing the rest of the status.
func (r *Reconciler) writeBinding(ctx context.Context, lock *v1alpha1.DBLock, announced *v1alpha1.Binding) error {
	if !terms.Rebound(lock.Status.Binding, announced) {
		return nil
	}
	change := effect.Edit("announce", lock, func(lock *v1alpha1.DBLock) { lock.Status.Binding = announced })
	_, err := r.Cluster.SetStatus(ctx, effect.Status(change), lock.ResourceVersion)
	if err == nil && terms.EverRefused(announced.Next) {
		r.Log.Info("Leaving a lock to another install of dblock", "namespace", lock.Namespace, "lock", lock.Name, "database", announced.Database)
	}
	return err
}

// installedTwice warns that another controller wants a lock for its own database, or returns "".
func installedTwice(b *v1alpha1.Binding) string {
	if b == nil || !terms.EverRefused(b.Next) {
		return ""
	}
	return "; another install of dblock, on database " + cause.Line(b.Next.Database) + ", serves this namespace too and grants nothing in it: remove one of the two"
}

// closedByMove says that a lock or one of its keys is closed, or returns nil. It opens the keys that this cluster has closed, since
// that move was called off, or was a split. What went to another database stays closed, since this lock's Secret may just lag.
func (r *Reconciler) closedByMove(ctx context.Context, s snapshot, session *member.Member, moves []ledger.Move) (*cause.Cause, error) {
	// A lock with any other trouble may be on its way too.
	if len(moves) == 0 || s.binding == nil || s.ready != nil {
		return nil, nil
	}
	lock := s.lock
	own := func(move ledger.Move) bool { return move.Cluster == r.ClusterUID }
	if i := slices.IndexFunc(moves, func(move ledger.Move) bool { return own(move) && move.Rekeys() }); i >= 0 {
		return cause.LeftKeys(moves[i], binding.HowToOverride(lock, s.binding)), nil
	}
	opens := func(move ledger.Move) bool { return own(move) && move.Destination == "" }
	if slices.ContainsFunc(moves, opens) {
		// A lock that is on its way back to these keys may have a holder elsewhere. It opens them once it is here.
		incoming, err := binding.Incoming(ctx, r.Cluster, r.Tenancy, lock, terms.AnyID, terms.LedgerOf(s.binding))
		if incoming == nil && err == nil {
			err = session.MoveBack(ctx, lock.Namespace, lock.Name, terms.Keys(lock), false)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, move := range moves {
		if !opens(move) {
			return cause.Moved(move, binding.HowToOverride(lock, s.binding)), nil
		}
	}
	return nil, nil
}

// answerRebind is for a lock whose own change, if it had one, has taken effect. It opens the lock
// if other clusters have closed it, and removes the annotation.
func (r *Reconciler) answerRebind(ctx context.Context, lock *v1alpha1.DBLock) (time.Duration, error) {
	state := r.connect(lock.Namespace, terms.DatabaseOf(lock))
	if state.Problem.Inconclusive() {
		return decide.Soon, nil
	}
	if state.Member != nil && terms.Changing(lock) && binding.Overridden(lock, lock.Status.Binding) {
		if err := state.Member.MoveBack(ctx, lock.Namespace, lock.Name, terms.Keys(lock), true); err != nil {
			return 0, err
		}
	}
	_, err := r.Cluster.Patch(ctx, effect.Edit("answer", lock, func(lock *v1alpha1.DBLock) {
		delete(lock.Annotations, v1alpha1.AnnotationRebind)
	}), lock.ResourceVersion)
	return decide.Shortly, err
}
