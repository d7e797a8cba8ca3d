package terms

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// A lock grants only while its status.binding has the keys that its spec gives, and the
// ledger that its Secret leads to. Package binding changes that, once nobody holds the old one.

// Ledger is a ledger that a session has reached.
type Ledger struct {
	Database    Database
	ID, Address string
}

// LedgerOf returns a binding's ledger.
func LedgerOf(b *v1alpha1.Binding) Ledger {
	return Ledger{Database: Database(b.Secret), ID: b.Ledger, Address: b.Database}
}

// Is reports whether a change, which may be nil, leads to this ledger.
func (l Ledger) Is(next *v1alpha1.NextBinding) bool {
	return next != nil && next.Ledger == l.ID && next.Database == l.Address
}

// BoundMutexes returns what a binding keeps of a lock's spec.
func BoundMutexes(lock *v1alpha1.DBLock) (all []v1alpha1.BoundMutex) {
	for _, mutex := range lock.EffectiveMutexes() {
		bound := v1alpha1.BoundMutex{Name: mutex.Name, Scope: mutex.Scope, Key: mutex.Key, Shared: mutex.Mode == v1alpha1.ModeShared && mutex.Limit == 0}
		if mutex.MySQL != nil {
			bound.MySQL = mutex.MySQLName()
		}
		all = append(all, bound)
	}
	return all
}

// AsBound returns a lock with the mutexes of a binding in place of its own.
func AsBound(lock *v1alpha1.DBLock, b *v1alpha1.Binding) *v1alpha1.DBLock {
	old := &v1alpha1.DBLock{ObjectMeta: lock.ObjectMeta}
	for _, bound := range b.Mutexes {
		mutex := v1alpha1.Mutex{Name: bound.Name, Scope: bound.Scope, Key: bound.Key}
		if bound.Shared {
			mutex.Mode = v1alpha1.ModeShared
		}
		if bound.MySQL != "" {
			mutex.MySQL = &v1alpha1.MySQLLock{Name: bound.MySQL}
		}
		old.Spec.Mutexes = append(old.Spec.Mutexes, mutex)
	}
	return old
}

// AnyID stands for every id, where the keys of two locks are compared. It must not change.
const AnyID = "1234567891"

// Mutexes returns those that a lock has for an id, but for any that can't be filled in with it.
func Mutexes(lock *v1alpha1.DBLock, id string) (all []ledger.Mutex) {
	for _, declared := range lock.EffectiveMutexes() {
		if mutex, bad := resolveMutex(lock.Namespace, declared, id); bad == nil {
			all = append(all, mutex)
		}
	}
	for _, named := range namedLocks(lock, id) {
		all = append(all, standIn(lock.Namespace, named.Name))
	}
	return all
}

// IDsFor returns the ids with which a lock might have one of a claim's keys. The claim
// may have come through a lock that spells the key out, such as tenant-7 for tenant-{id}.
func IDsFor(lock *v1alpha1.DBLock, claim ledger.Claim) []string {
	ids := []string{claim.ID}
	if !lock.MutexesNeedID() {
		return ids
	}
	for _, mutex := range claim.Mutexes {
		ids = append(ids, strings.Split(mutex.Key.String(), ",")...)
		for _, outline := range Outlines(lock) {
			parts := strings.Split(outline.Name, v1alpha1.IDField)
			filled := len(mutex.Name) - len(strings.Join(parts, ""))
			if len(parts) > 1 && filled > 0 {
				ids = append(ids, mutex.Name[len(parts[0]):][:filled/(len(parts)-1)])
			}
		}
	}
	return ids
}

// Keys returns a lock's keys for [AnyID]. Claims store them, so their order must not change.
func Keys(lock *v1alpha1.DBLock) []pglock.Key {
	keys := sliceutil.Map(Mutexes(lock, AnyID), func(m ledger.Mutex) pglock.Key { return m.Key })
	slices.SortFunc(keys, func(a, b pglock.Key) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(keys)
}

// Rebound reports a change from one binding to another that claims or other controllers act on. Either may be nil.
func Rebound(a, b *v1alpha1.Binding) bool {
	if a == nil || b == nil {
		return a != b
	}
	return LedgerOf(a) != LedgerOf(b) || !slices.Equal(a.Mutexes, b.Mutexes) || !equality.Semantic.DeepEqual(a.Next, b.Next)
}

// Rekeyed reports whether a lock's spec gives other keys than a binding does.
func Rekeyed(lock *v1alpha1.DBLock, b *v1alpha1.Binding) bool {
	return !slices.Equal(BoundMutexes(lock), b.Mutexes) && !SameKeys(Mutexes(lock, AnyID), Mutexes(AsBound(lock, b), AnyID))
}

// Outdated reports whether a grant is on other keys than its lock's binding, or admits more holders than the lock does now.
func Outdated(grant ledger.Claim, lock *v1alpha1.DBLock) bool {
	if lock.Status.Binding == nil {
		return false
	}
	now := Mutexes(lock, grant.ID)
	lax := func(held ledger.Mutex) bool {
		return held.Shared && slices.ContainsFunc(now, func(m ledger.Mutex) bool {
			return m.Key == held.Key && (!m.Shared || m.Limit > 0 && (held.Limit == 0 || m.Limit < held.Limit))
		})
	}
	return slices.ContainsFunc(grant.Mutexes, lax) || !SameKeys(grant.Mutexes, Mutexes(AsBound(lock, lock.Status.Binding), grant.ID))
}

// Bound reports whether a lock may grant on a ledger.
func Bound(lock *v1alpha1.DBLock, on Ledger) bool {
	b := lock.Status.Binding
	return b != nil && LedgerOf(b) == on && !Rekeyed(lock, b) && !Changing(lock) && !Undecided(b)
}

// Undecided reports whether a binding's Secret has been pointed at another ledger, and that
// move has been neither made, refused nor dropped. The Secret may lead anywhere by now.
func Undecided(b *v1alpha1.Binding) bool {
	return b.Next != nil && !EverRefused(b.Next) && !LedgerOf(b).Is(b.Next) && b.Next.Secret == b.Secret
}

// Changing reports whether a lock's status says that it waits for a change, its own or another cluster's.
func Changing(lock *v1alpha1.DBLock) bool {
	ready := meta.FindStatusCondition(lock.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Reason == v1alpha1.ReasonLockChanged
}

// Gaining returns the mutexes that a lock is about to have for an id, and that its holders lack. All
// are new if it is going to another ledger.
func Gaining(lock *v1alpha1.DBLock, id string) []ledger.Mutex {
	switch b := lock.Status.Binding; {
	case b == nil || lock.Spec.Unreadable != nil:
		return nil
	case Database(b.Secret) != DatabaseOf(lock) || b.Next != nil && !LedgerOf(b).Is(b.Next):
		return Mutexes(lock, id)
	case Rekeyed(lock, b):
		return Without(Mutexes(lock, id), Mutexes(AsBound(lock, b), id))
	default:
		return nil
	}
}

// Gains reports whether a lock is about to have one of some mutexes' keys, for any id.
func Gains(lock *v1alpha1.DBLock, mutexes []ledger.Mutex) bool {
	return slices.ContainsFunc(IDsFor(lock, ledger.Claim{ID: AnyID, Mutexes: mutexes}), func(id string) bool {
		return len(Without(mutexes, Gaining(lock, id))) < len(mutexes)
	})
}

// CanCompete reports whether claims on two locks compete for some id.
func CanCompete(a, b *v1alpha1.DBLock) bool {
	fits := func(lock *v1alpha1.DBLock, mutexes []ledger.Mutex) bool {
		return slices.ContainsFunc(IDsFor(lock, ledger.Claim{ID: AnyID, Mutexes: mutexes}), func(id string) bool {
			return Compete(mutexes, Mutexes(lock, id))
		})
	}
	return fits(a, Mutexes(b, AnyID)) || fits(b, Mutexes(a, AnyID))
}

// Foreign reports whether a lock may be another install's. It is bound to another ledger than
// the one that its Secret leads this controller to, and whoever uses that one could still refuse to let it go.
func Foreign(lock *v1alpha1.DBLock, own Ledger, now time.Time) bool {
	b := lock.Status.Binding
	if b == nil || Database(b.Secret) != own.Database || DatabaseOf(lock) != own.Database || LedgerOf(b) == own {
		return false
	}
	return !own.Is(b.Next) || Refused(b.Next) || now.Sub(b.Next.Since.Time) < timing.Rebind
}

// Refused reports whether a change has been refused since it was last announced.
func Refused(next *v1alpha1.NextBinding) bool { return next.Refused.Equal(&next.Since) }

// EverRefused stays true while a refused change, which may be nil, is announced again and again.
func EverRefused(next *v1alpha1.NextBinding) bool { return next != nil && next.Refused != nil }

// SameKeys reports whether two sets of mutexes are on the same advisory keys.
func SameKeys(a, b []ledger.Mutex) bool { return len(Without(a, b)) == 0 && len(Without(b, a)) == 0 }

// Without returns the mutexes whose keys are not among some others'.
func Without(all, some []ledger.Mutex) []ledger.Mutex {
	return slices.DeleteFunc(slices.Clone(all), func(m ledger.Mutex) bool {
		return slices.ContainsFunc(some, func(other ledger.Mutex) bool { return other.Key == m.Key })
	})
}

// Stricter returns a lock's mutexes from before an edit, and makes exclusive those that are to admit only so many
// after it. Any mutex that the lock drops may have been renamed to any that it gains.
func Stricter(before, after []ledger.Mutex) []ledger.Mutex {
	return sliceutil.Map(before, func(old ledger.Mutex) ledger.Mutex {
		successors := Without(after, before)
		if kept := slices.IndexFunc(after, func(m ledger.Mutex) bool { return m.Key == old.Key }); kept >= 0 {
			successors = after[kept : kept+1]
		}
		old.Shared = old.Shared && !slices.ContainsFunc(successors, bounded)
		return old
	})
}

func bounded(m ledger.Mutex) bool { return !m.Shared || m.Limit > 0 }

// Compete reports whether two claims share a key that admits only so many.
func Compete(a, b []ledger.Mutex) bool {
	return slices.ContainsFunc(a, func(x ledger.Mutex) bool {
		return slices.ContainsFunc(b, func(y ledger.Mutex) bool { return x.Key == y.Key && (bounded(x) || bounded(y)) })
	})
}
