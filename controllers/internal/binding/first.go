package binding

import (
	"context"
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/timing"
)

// A new DBLock is often an old one made again, or renamed. So it starts from the binding
// that it takes over, if there is one, and gets to its own as any edited lock does.

// first returns the binding that a lock starts from, or how long to wait for it.
func (b *Binder) first(ctx context.Context, lock *v1alpha1.DBLock, here terms.Ledger) (*v1alpha1.Binding, time.Duration, error) {
	if last, known := b.last.Get(nameOf(lock)); known {
		return withoutChange(last.(*v1alpha1.Binding)), 0, nil
	}
	stamps, err := b.stamps(ctx, lock.Namespace, read.ByLock, lock.Name)
	if err != nil {
		return nil, 0, err
	}
	if i := slices.IndexFunc(stamps, func(s *object.Stamp) bool { return s.Claim.Lock == lock.Name && b.Tenancy.Allows(s.Claim, s.Database) }); i >= 0 {
		return fromStamp(lock, stamps[i], here), 0, nil
	}
	if bound := b.takeOverChange(ctx, lock, here); bound != nil {
		return bound, 0, nil
	}
	if wait, err := b.awaitOtherEdits(ctx, lock); wait > 0 || err != nil {
		return nil, wait, err
	}
	return bindingOn(here, lock), 0, nil
}

func bindingOn(on terms.Ledger, lock *v1alpha1.DBLock) *v1alpha1.Binding {
	return &v1alpha1.Binding{Ledger: on.ID, Database: on.Address, Secret: string(on.Database), Mutexes: terms.BoundMutexes(lock)}
}

func withoutChange(bound *v1alpha1.Binding) *v1alpha1.Binding {
	bound = bound.DeepCopy()
	bound.Next = nil
	return bound
}

// fromStamp returns the binding that one of a lock's holders was granted on.
func fromStamp(lock *v1alpha1.DBLock, stamp *object.Stamp, here terms.Ledger) *v1alpha1.Binding {
	if stamp.Database != here.Database {
		here = terms.Ledger{Database: stamp.Database, ID: stamp.Ledger, Address: stamp.Address}
	}
	bound := bindingOn(here, lock)
	if !terms.SameKeys(stamp.Claim.Mutexes, terms.Mutexes(lock, stamp.Claim.ID)) {
		bound.Mutexes = nil
		for _, held := range stamp.Claim.Mutexes {
			bound.Mutexes = append(bound.Mutexes, v1alpha1.BoundMutex{Name: held.Name, Key: held.Key.String(), Shared: held.Shared && held.Limit == 0})
		}
	}
	return bound
}

// takeOverChange returns what a lock of the same namespace is leaving on its way to one of this lock's keys, or nil.
// The new lock must wait for that one's holders by itself, since that one may be deleted in its favour.
func (b *Binder) takeOverChange(ctx context.Context, lock *v1alpha1.DBLock, here terms.Ledger) *v1alpha1.Binding {
	for name, value := range b.announced.Range {
		other := value.(*v1alpha1.DBLock)
		if other.Namespace != lock.Namespace || !here.Is(other.Status.Binding.Next) || !terms.Compete(terms.Gaining(other), terms.Mutexes(lock, terms.AnyID)) {
			continue
		}
		if live, err := read.Get[v1alpha1.DBLock](ctx, b.Cluster, read.Cache, other.Namespace, other.Name, ""); live == nil && err == nil {
			// The change is this lock's from now on.
			b.announced.Delete(name)
		}
		bound, kept := withoutChange(other.Status.Binding), terms.BoundMutexes(other)
		left := slices.DeleteFunc(bound.Mutexes, func(m v1alpha1.BoundMutex) bool { return slices.Contains(kept, m) })
		bound.Mutexes = append(left, terms.BoundMutexes(lock)...)
		return bound
	}
	return nil
}

// awaitOtherEdits returns how long a new lock is still to wait for the other locks of the same apply.
// One of those may be about to take its keys, which matters only while something is held.
func (b *Binder) awaitOtherEdits(ctx context.Context, lock *v1alpha1.DBLock) (time.Duration, error) {
	if since, known := b.seen.Get(lock.UID); known {
		return timing.Apply - b.Cluster.Now().Sub(since.(time.Time)), nil
	}
	if held, err := read.AnythingHeld(ctx, b.Cluster, lock.Namespace); !held || err != nil {
		return 0, err
	}
	b.seen.Add(lock.UID, b.Cluster.Now())
	return timing.Apply, nil
}
