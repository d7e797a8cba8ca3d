package binding

import (
	"context"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
)

// Incoming returns another lock that is changing to one of the keys that a lock has for an id on a ledger, or nil.
// Its holders don't have that key, so the ledger can't keep them apart from this lock's.
func Incoming(ctx context.Context, r read.Reader, tenancy terms.Tenancy, lock *v1alpha1.DBLock, id string, on terms.Ledger) (*v1alpha1.DBLock, error) {
	mutexes := terms.Mutexes(lock, id)
	others, err := read.MayGain(ctx, r, mutexes)
	for i := range others {
		other := &others[i]
		if other.UID != lock.UID && terms.Gains(other, mutexes) && terms.Usable(other, tenancy) && comesTo(other, lock.Namespace, on) {
			return other, nil
		}
	}
	return nil, err
}

// comesTo reports whether a lock that has been changed is on its way to a namespace's ledger.
func comesTo(changed *v1alpha1.DBLock, namespace string, on terms.Ledger) bool {
	if next := changed.Status.Binding.Next; next != nil {
		return on.Is(next)
	}
	return backend.RefOf(changed.Namespace, terms.DatabaseOf(changed)) == backend.RefOf(namespace, on.Database)
}
