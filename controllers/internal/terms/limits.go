package terms

import (
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

// Limited reports whether a claim has a mutex with a limit.
func Limited(claim ledger.Claim) bool {
	return slices.ContainsFunc(claim.Mutexes, func(m ledger.Mutex) bool { return m.Limit > 0 })
}

// Lower is a mutex on which a claim has a lower limit than a lock has.
type Lower struct {
	// Index is into the claim's mutexes.
	Index int
	// Limit is the lock's, which is zero for none.
	Limit int32
}

// LowerThan compares a claim's limits with those that it would have through a lock.
func LowerThan(claim ledger.Claim, lock *v1alpha1.DBLock) (found []Lower) {
	// A limit that could not be read looks like no limit.
	if !Limited(claim) || lock.Spec.Unreadable != nil {
		return nil
	}
	// There are none if the lock needs an id that the claim lacks.
	theirs, _ := resolveMutexes(lock, claim.ID)
	for i, own := range claim.Mutexes {
		for _, other := range theirs {
			if other.Key == own.Key && own.Limit > 0 && other.Shared && (other.Limit == 0 || other.Limit > own.Limit) {
				found = append(found, Lower{Index: i, Limit: other.Limit})
			}
		}
	}
	return found
}

// HeldAlone returns the names of the mutexes that a claim has exclusively, and on which a lock has a limit above 1.
func HeldAlone(claim ledger.Claim, lock *v1alpha1.DBLock) (names []string) {
	if !slices.ContainsFunc(lock.Spec.Mutexes, func(m v1alpha1.Mutex) bool { return m.Limit > 1 }) {
		return nil
	}
	theirs, _ := resolveMutexes(lock, claim.ID)
	for _, own := range claim.Mutexes {
		if !own.Shared && slices.ContainsFunc(theirs, func(other ledger.Mutex) bool { return other.Key == own.Key && other.Limit > 1 }) {
			names = append(names, own.Name)
		}
	}
	return names
}

// Raised returns a hold with the higher limits that its lock, which may be nil, has
// got since the grant. It returns nil if there are none.
func Raised(held ledger.Claim, db Database, lock *v1alpha1.DBLock) *ledger.Claim {
	if lock == nil || lock.IsRequest() || DatabaseOf(lock) != db {
		return nil
	}
	lower := LowerThan(held, lock)
	if len(lower) == 0 {
		return nil
	}
	held.Mutexes = slices.Clone(held.Mutexes)
	for _, mutex := range lower {
		held.Mutexes[mutex.Index].Limit = mutex.Limit
	}
	return &held
}
