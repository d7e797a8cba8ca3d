package claim

import (
	"context"
	"errors"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/binding"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/timing"
)

// errForeign ends a pass over a claim that may be another install's to look after.
var errForeign = errors.New("its lock is bound to another ledger")

// observeBinding adds what the binding of a claim's lock, which may be nil, means for it.
func (r *Runner) observeBinding(ctx context.Context, o *observation, lock *v1alpha1.DBLock) error {
	if o.place.Member == nil || o.place.Problem != nil {
		return nil
	}
	on := terms.Ledger{Database: o.place.Database, ID: o.place.LedgerID, Address: o.place.Address}
	foreign, err := read.Foreign(ctx, r.Cluster, o.place.Ref.Namespace, lock, on)
	switch {
	case err != nil:
	case foreign:
		err = errForeign
	case o.queues && lock.IsRequest() && justMoved(lock, o.place, r.Cluster.Now()):
		o.snapshot.Unbound = cause.New(v1alpha1.ReasonLockChanged, "its Secret leads to another database, which grants in a few seconds")
	case o.queues:
		o.snapshot.Unbound, err = r.unbound(ctx, lock, o.snapshot.Terms.Claim.ID, on)
	case lock != nil && lock.Status.Binding != nil:
		bound := terms.LedgerOf(lock.Status.Binding)
		if row := o.place.Row; row.Granted() && row.Claim.Lock == lock.Name {
			o.snapshot.Bound = &bound
		}
		// A lock can move away from an idle hold only while the ledger is out of reach. The session's age shows that it was not.
		o.snapshot.StillBound = bound == on && o.place.Member.Age() >= timing.Rebind
		if bound == on && terms.Undecided(lock.Status.Binding) {
			o.snapshot.Unbound = cause.LockChanged(lock, lock.Namespace)
		}
	}
	return err
}

// justMoved reports that a request with mutexes of its own has only just come to another database.
// Other Secrets that were repointed with its own may have yet to bring their holders there.
func justMoved(request *v1alpha1.DBLock, place backend.Place, now time.Time) bool {
	stamp := object.StampOf(request)
	moved := place.Repointed || stamp != nil && stamp.Address != place.Address
	return moved && now.Sub(place.Since) < timing.Rebind
}

// unbound says why nobody may start through a lock on a ledger, or returns nil. A request with
// mutexes of its own is its own lock, and has no binding.
func (r *Runner) unbound(ctx context.Context, lock *v1alpha1.DBLock, id string, on terms.Ledger) (*cause.Cause, error) {
	switch {
	case lock.IsRequest():
	case lock.Status.Binding == nil:
		return cause.New(v1alpha1.ReasonWaiting, "DBLock %s is new, and grants within seconds, once it has status.binding: if this lasts, upgrade the CRD", lock.Name), nil
	case !terms.Bound(lock, on):
		return cause.LockChanged(lock, lock.Namespace), nil
	}
	other, err := binding.Incoming(ctx, r.Cluster, r.Tenancy, lock, id, on)
	if other == nil {
		return nil, err
	}
	return cause.LockChanged(other, lock.Namespace), nil
}
