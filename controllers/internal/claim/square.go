package claim

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

// Square puts back every hold and pause that the cluster shows and a new member's ledger
// lacks, before that member grants anything. It reads live, since the cache may
// not show a pod that was let in just before the ledger lost it.
func (r *Runner) Square(ctx context.Context, db database.Ref, member *member.Member) error {
	return r.square(ctx, db, member, read.Live, func(hold *workload.Hold) error {
		at := backend.Place{Ref: hold.Stamp.Claim.Ref, Member: member, Standing: decide.Standing{LedgerID: member.LedgerID()}}
		_, err := r.reassert(ctx, at, decide.Call{Op: decide.Reassert, Stamp: hold.Stamp, Pods: hold.Pods})
		return err
	})
}

// Inherit is Square for a ledger that has all that the last leader granted, so that a late
// cache hides nothing. The cache shows any older hold, as in a namespace that was not served.
// It may also show one that has ended, so only a live read puts anything back.
func (r *Runner) Inherit(ctx context.Context, db database.Ref, member *member.Member) error {
	if r.square(ctx, db, member, read.Cache, func(*workload.Hold) error { return read.ErrStale }) == nil {
		return nil
	}
	return r.Square(ctx, db, member)
}

func (r *Runner) square(ctx context.Context, db database.Ref, member *member.Member, from read.Source, lacks func(*workload.Hold) error) error {
	namespaces := r.Namespaces
	if !db.Own() || len(namespaces) == 0 {
		namespaces = []string{db.Namespace}
	}
	// Reading a stamp is most of the cost, and a pod that the ledger lists needs none of this.
	listed := map[types.UID]bool{}
	for _, row := range member.Rows() {
		for _, pod := range row.Pods {
			listed[types.UID(pod.UID)] = true
		}
	}
	for _, namespace := range namespaces {
		err := r.Cluster.EachClaimant(ctx, from, namespace, func(o object.Object) (err error) {
			if from == read.Cache && listed[o.GetUID()] {
				return nil
			}
			if lock, ok := o.(*v1alpha1.DBLock); ok && lock.Status.Pause != nil && !lock.IsRequest() && backend.RefOf(lock.Namespace, terms.DatabaseOf(lock)) == db {
				return r.repause(ctx, member, lock)
			}
			stamp := object.StampOf(o)
			if stamp == nil || backend.RefOf(o.GetNamespace(), stamp.Database) != db {
				return nil
			}
			hold := workload.Lost(o, member.Lookup(stamp.Claim.Ref))
			if hold == nil {
				hold, err = workload.LostWhileStopping(ctx, r.Cluster, o, member.Lookup(stamp.Claim.Ref))
			}
			if hold != nil {
				return lacks(hold)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	for _, row := range member.Rows() {
		if row.State == ledger.StateHeld && r.Serves(row.Claim.Namespace) {
			// Clients can get in until this, and the holder's own pass may be long in coming.
			r.Ledger.Grip(row.Claim.Ref, decide.Hold, row.Claim)
		}
	}
	return nil
}

// repause matters because people pause a lock in order to restore its database.
func (r *Runner) repause(ctx context.Context, member *member.Member, lock *v1alpha1.DBLock) error {
	lost, err := member.Repause(ctx, lock.Namespace, lock.Name, *object.PauseOf(lock))
	if lost {
		r.Log.Info("Put back a pause that the ledger lacked", "namespace", lock.Namespace, "lock", lock.Name)
	} else if ledger.BadData(err) {
		r.Log.Info("Ignoring a pause that the ledger refuses", "namespace", lock.Namespace, "lock", lock.Name)
		return nil
	}
	return err
}

// reassert trusts a stamp no further than its namespace could have asked for.
// One that was tampered with is passed over, so that it holds up nobody else.
func (r *Runner) reassert(ctx context.Context, at backend.Place, call decide.Call) (decide.Reply, error) {
	stamp := call.Stamp
	log := r.Log.WithValues("namespace", stamp.Claim.Namespace, "holder", stamp.Claim.Holder, "token", stamp.Token)
	if !r.Tenancy.Allows(stamp.Claim, stamp.Database) {
		log.Info("Ignoring a stamp that its namespace may not use")
		return decide.Reply{Row: at.Row}, nil
	}
	reply, err := r.Ledger.Do(ctx, at, call)
	switch {
	case errors.Is(err, backend.ErrRefused):
		log.Info("Ignoring a stamp that the ledger refuses")
		return reply, nil
	case err == nil && reply.Row.Mark == ledger.MarkAlreadyEnded:
		log.Info("Stopping a holder whose turn had already ended")
	case err == nil:
		log.Info("Re-asserted a hold that the ledger lacked", "grantedBy", stamp.Ledger, "ledger", at.LedgerID)
	}
	return reply, err
}
