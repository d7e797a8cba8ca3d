package lockstatus

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

// A force release is asked for by annotating a DBLock, so the right to patch a
// namespace's DBLocks is the right to free that namespace's holds, in any cluster.

// howToForce is what to type to free a holder of a lock.
func howToForce(lock *v1alpha1.DBLock, holder ledger.Entry) string {
	if holder.Claim.Namespace != lock.Namespace {
		return cause.HowToForce(&holder.Row, "")
	}
	return cause.HowToForce(&holder.Row, lock.Name)
}

// refusal says why a hold, which is nil if there is none, can't be freed
// through a DBLock, or returns "".
func refusal(dblock *v1alpha1.DBLock, hold *ledger.Row) string {
	keys := terms.FixedKeys(dblock)
	if bound := dblock.Status.Binding; bound != nil {
		keys = append(keys, terms.FixedKeys(terms.AsBound(dblock, bound))...)
	}
	if s := object.StampOf(dblock); s != nil {
		for _, mutex := range s.Claim.Mutexes {
			keys = append(keys, mutex.Key)
		}
	}
	switch {
	case hold == nil:
		return "no hold has this token: it may have ended already"
	case hold.Claim.Namespace != dblock.Namespace:
		return "the hold belongs to another namespace: release it through a DBLock there, or in SQL"
	case hold.Claim.Lock != dblock.Name && !dblock.MutexesNeedID() &&
		!slices.ContainsFunc(hold.Claim.Mutexes, func(m ledger.Mutex) bool { return slices.Contains(keys, m.Key) }):
		return "the hold with this token is on another lock"
	default:
		return ""
	}
}

// holdOf looks in the ledger that a lock is leaving too, since its status shows the holders there.
func (r *Reconciler) holdOf(ctx context.Context, dblock *v1alpha1.DBLock, session *member.Member, token int64) (*member.Member, *ledger.Row, error) {
	hold, err := session.HoldOf(ctx, token)
	bound := dblock.Status.Binding
	if hold != nil || err != nil || bound == nil {
		return session, hold, err
	}
	old := r.Ledgers.Databases.SessionOn(database.For(dblock.Namespace, bound.Secret), bound.Ledger, bound.Database)
	if old == nil {
		return session, nil, nil
	}
	hold, err = old.HoldOf(ctx, token)
	return old, hold, err
}

// force frees a hold in a session's ledger, and in those that it has moved from and that are still connected.
func (r *Reconciler) force(ctx context.Context, session *member.Member, hold *ledger.Row) error {
	for _, found := range r.Ledgers.Databases.Find(hold.Claim.Ref) {
		if found.Retired && found.Member != session && found.Row.Token == hold.Token {
			// An old ledger that fails must not keep the lock held in the new one.
			_, _ = found.Member.ForceRelease(ctx, hold.Token)
		}
	}
	_, err := session.ForceRelease(ctx, hold.Token)
	return err
}

func (r *Reconciler) forceRelease(ctx context.Context, dblock *v1alpha1.DBLock) (time.Duration, error) {
	db := terms.DatabaseOf(dblock)
	if s := object.StampOf(dblock); s != nil {
		db = s.Database
	}
	state := r.connect(dblock.Namespace, db)
	if state.Problem.Inconclusive() {
		return decide.Soon, nil
	}

	result := v1alpha1.ForceReleaseResult{Token: dblock.Annotations[v1alpha1.AnnotationForceRelease]}
	token, err := strconv.ParseInt(strings.TrimSpace(result.Token), 10, 64)
	switch {
	case err != nil:
		result.Message = "the token is not a whole number"
	case state.Member == nil:
		result.Message = cause.Line(state.Problem.Message)
	default:
		session, hold, err := r.holdOf(ctx, dblock, state.Member, token)
		if result.Message = refusal(dblock, hold); err == nil && result.Message == "" {
			err = r.force(ctx, session, hold)
			result.Released, result.Message = true, "force-released "+hold.Claim.Holder
		}
		if err != nil {
			return 0, err
		}
	}

	event := cause.New(v1alpha1.ReasonForceReleaseRefused, "token %.20q: %s", result.Token, result.Message)
	if result.Released {
		event = cause.New(v1alpha1.ReasonForceReleased, "%s, token %d, as an operator asked", result.Message, token)
		r.Log.Info("Force-released", "namespace", dblock.Namespace, "lock", dblock.Name, "token", token)
	}
	edit := answered(dblock, v1alpha1.AnnotationForceRelease, v1alpha1.AnnotationForceReleaseResult, result)
	// After a conflict, a second try would find no hold, and report a refusal.
	if err := r.Cluster.PatchRegardless(ctx, edit); err != nil {
		return 0, err
	}
	r.Cluster.Event(dblock, nil, event)
	// Something else may have been asked as well.
	return decide.Soon, nil
}
