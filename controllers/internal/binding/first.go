package binding

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/timing"
)

// A new DBLock is often an old one made again, or renamed. So it starts from the binding
// that it takes over, if there is one, and gets to its own as any edited lock does.

// first returns the binding that a lock starts from, or how long to wait for it. session is on the ledger here.
func (b *Binder) first(ctx context.Context, lock *v1alpha1.DBLock, here terms.Ledger, session *member.Member) (*v1alpha1.Binding, time.Duration, error) {
	// A Job or a run that is between pods shows its hold in the ledger alone.
	holds := slices.DeleteFunc(session.Rows(), func(row *ledger.Row) bool { return !row.Blocks() })
	bound, err := b.predecessor(ctx, lock, here, holds)
	if err != nil {
		return nil, 0, err
	}
	if bound == nil {
		bound = b.fresh(lock, here)
	}
	bound = b.withChangingLocks(bound, lock, here)
	// One that has a change to make must announce it at once, for others to see.
	if terms.LedgerOf(bound) == here && !terms.Rekeyed(lock, bound) {
		if wait, err := b.awaitOtherEdits(ctx, lock, holds, len(peersOf(lock, nil, session.Health())) > 0); wait > 0 || err != nil {
			return nil, wait, err
		}
	}
	return bound, 0, nil
}

// predecessor returns the binding of an earlier lock of the same name, as this controller remembers it or a holder shows it, or nil.
func (b *Binder) predecessor(ctx context.Context, lock *v1alpha1.DBLock, here terms.Ledger, holds []*ledger.Row) (*v1alpha1.Binding, error) {
	if last, known := b.last.Get(nameOf(lock)); known {
		return inherit(last.(*v1alpha1.Binding), here), nil
	}
	stamps, err := b.stamps(ctx, lock.Namespace, read.ByLock, lock.Name)
	for _, stamp := range stamps {
		if stamp.Claim.Lock == lock.Name && b.Tenancy.Allows(stamp.Claim, stamp.Database) {
			return fromStamp(lock, stamp, here), err
		}
	}
	for _, hold := range holds {
		if hold.Claim.Namespace == lock.Namespace && hold.Claim.Lock == lock.Name {
			return fromStamp(lock, &object.Stamp{Claim: hold.Claim, Database: here.Database}, here), err
		}
	}
	return nil, err
}

func bindingOn(on terms.Ledger, lock *v1alpha1.DBLock) *v1alpha1.Binding {
	return &v1alpha1.Binding{Ledger: on.ID, Database: on.Address, Secret: string(on.Database), Mutexes: terms.BoundMutexes(lock)}
}

// inherit copies another lock's binding. A change is announced anew, but one that was abandoned has still to be undone.
func inherit(bound *v1alpha1.Binding, here terms.Ledger) *v1alpha1.Binding {
	bound = bound.DeepCopy()
	if !abandoned(bound, here) {
		bound.Next = nil
	}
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

// fresh returns the binding of a lock that has no predecessor. It is on the ledger that the lock's Secret
// has left, if other clusters have yet to follow, since they may get the same lock there.
func (b *Binder) fresh(lock *v1alpha1.DBLock, here terms.Ledger) *v1alpha1.Binding {
	shared, _ := b.shared.Get(backend.RefOf(lock.Namespace, here.Database))
	old, known := shared.(*v1alpha1.Binding)
	if !known || terms.LedgerOf(old) == here && !calledOff(old, here) {
		return bindingOn(here, lock)
	}
	bound := inherit(old, here)
	bound.Mutexes = terms.BoundMutexes(lock)
	return bound
}

// noteShared keeps [Binder.shared] up to date for a lock's Secret. session, which may be nil, is where that leads now.
func (b *Binder) noteShared(lock *v1alpha1.DBLock, bound *v1alpha1.Binding, session *member.Member) {
	if terms.Database(bound.Secret) != terms.DatabaseOf(lock) {
		return
	}
	ref := backend.RefOf(lock.Namespace, terms.DatabaseOf(lock))
	if old, known := b.shared.Get(ref); known && terms.LedgerOf(old.(*v1alpha1.Binding)) != terms.LedgerOf(bound) {
		left := old.(*v1alpha1.Binding)
		followed := session != nil && len(absentPeers(left, session)) == 0
		if !followed && !Overridden(lock, left) {
			return
		}
		b.shared.Remove(ref)
	}
	if len(bound.Peers) > 0 {
		b.shared.Add(ref, bound)
	}
}

// withChangingLocks adds to a binding what other locks are leaving on their way to a lock's
// keys. The lock must wait for their holders by itself, since they may be deleted in its favour.
func (b *Binder) withChangingLocks(bound *v1alpha1.Binding, lock *v1alpha1.DBLock, here terms.Ledger) *v1alpha1.Binding {
	mutexes := bound.Mutexes
	for _, name := range b.announced.Keys() {
		known, _ := b.announced.Get(name)
		other, ok := known.(*v1alpha1.DBLock)
		if !ok || !here.Is(other.Status.Binding.Next) || !terms.CanCompete(other, lock) {
			continue
		}
		// In another namespace, the name of a Secret or of a mutex that is not Global means something else.
		old, near := other.Status.Binding, other.Namespace == lock.Namespace
		if old.Database != here.Address && (near || terms.Database(old.Secret) == terms.Own) {
			bound = inherit(old, here)
		}
		for _, mutex := range old.Mutexes {
			left := !slices.Contains(terms.BoundMutexes(other), mutex)
			// The other lock may have been the readers', and this one the writer's.
			mutex.Shared = false
			if left && (near || isWide(mutex)) && !slices.Contains(mutexes, mutex) {
				mutexes = append(mutexes, mutex)
			}
		}
	}
	bound.Mutexes = mutexes
	return bound
}

// isWide reports whether a mutex has the same key in every namespace.
func isWide(mutex v1alpha1.BoundMutex) bool {
	return mutex.Key != "" || mutex.Scope == v1alpha1.ScopeGlobal
}

// awaitOtherEdits returns how long a new lock is still to wait for the other locks of the same apply.
// One of those may be about to take its keys, which matters only while something is held, here or by a peer.
func (b *Binder) awaitOtherEdits(ctx context.Context, lock *v1alpha1.DBLock, holds []*ledger.Row, hasPeers bool) (time.Duration, error) {
	if since, known := b.seen.Get(lock.UID); known {
		return timing.Apply - b.Cluster.Now().Sub(since.(time.Time)), nil
	}
	namespace := lock.Namespace
	if slices.ContainsFunc(terms.BoundMutexes(lock), isWide) {
		namespace = metav1.NamespaceAll
	}
	near := func(hold *ledger.Row) bool {
		return namespace == metav1.NamespaceAll || hold.Claim.Namespace == namespace
	}
	if held, err := read.AnythingHeld(ctx, b.Cluster, namespace); !held && !hasPeers && !slices.ContainsFunc(holds, near) || err != nil {
		return 0, err
	}
	b.seen.Add(lock.UID, b.Cluster.Now())
	return timing.Apply, nil
}
