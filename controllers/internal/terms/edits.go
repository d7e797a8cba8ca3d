package terms

import (
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

// Edit is what a hold would be if it were granted now, by a lock that has changed under it.
type Edit struct {
	Mutexes  []ledger.Mutex
	Database Database
}

// EditOf compares a hold with the lock that it came through, which is nil if it is
// gone. It returns nil unless that has other keys, or another database, by now.
func EditOf(held ledger.Claim, db Database, lock *v1alpha1.DBLock) *Edit {
	if lock == nil || lock.IsRequest() {
		return nil
	}
	// There are none if the lock has come to need an id that the holder lacks.
	mutexes, _ := resolveMutexes(lock, held.ID)
	if SameKeys(mutexes, held.Mutexes) && DatabaseOf(lock) == db {
		return nil
	}
	return &Edit{Mutexes: mutexes, Database: DatabaseOf(lock)}
}

// Hides reports whether the edit keeps a ledger from seeing that a newcomer must wait
// for the hold, on the old terms or on the new. together says that both are in one ledger.
func (e Edit) Hides(held, newcomer ledger.Claim, db Database, together bool) bool {
	gained, lost := e.Mutexes, held.Mutexes
	if together {
		if Excludes(held.Mutexes, newcomer.Mutexes) {
			return false
		}
		gained, lost = without(e.Mutexes, held.Mutexes), without(held.Mutexes, e.Mutexes)
	}
	sameEntity := held.ID == newcomer.ID || held.ID == "" || newcomer.ID == ""
	return db == e.Database && Compete(gained, newcomer.Mutexes) ||
		held.Namespace == newcomer.Namespace && held.Lock == newcomer.Lock && sameEntity && slices.ContainsFunc(lost, bounded)
}

func bounded(m ledger.Mutex) bool { return !m.Shared || m.Limit > 0 }

// Both returns a claim that also wants the mutexes that it wanted before an edit, and
// so keeps its place in the old queues as well as the new.
func Both(now, before ledger.Claim) ledger.Claim {
	now.Mutexes = slices.Concat(now.Mutexes, without(before.Mutexes, now.Mutexes))
	return now
}

// SameKeys reports whether two sets of mutexes are on the same advisory keys.
func SameKeys(a, b []ledger.Mutex) bool { return len(a) == len(b) && len(without(a, b)) == 0 }

// Excludes reports whether two claims share a key that either wants to itself.
func Excludes(a, b []ledger.Mutex) bool {
	return meet(a, b, func(x, y ledger.Mutex) bool { return !x.Shared || !y.Shared })
}

// Compete reports whether two claims share a key that admits only so many.
func Compete(a, b []ledger.Mutex) bool {
	return meet(a, b, func(x, y ledger.Mutex) bool { return bounded(x) || bounded(y) })
}

func meet(a, b []ledger.Mutex, how func(x, y ledger.Mutex) bool) bool {
	return slices.ContainsFunc(a, func(x ledger.Mutex) bool {
		return slices.ContainsFunc(b, func(y ledger.Mutex) bool { return x.Key == y.Key && how(x, y) })
	})
}

func without(all, some []ledger.Mutex) []ledger.Mutex {
	return slices.DeleteFunc(slices.Clone(all), func(m ledger.Mutex) bool {
		return slices.ContainsFunc(some, func(other ledger.Mutex) bool { return other.Key == m.Key })
	})
}
