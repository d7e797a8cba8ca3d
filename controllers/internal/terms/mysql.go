package terms

import (
	"slices"
	"strings"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/mylock"
	"dblock.dev/dblock/pglock"
)

// MySQLSecrets returns the Secrets of a lock's MySQL servers, in order of name.
func MySQLSecrets(lock *v1alpha1.DBLock) (names []string) {
	for _, mutex := range lock.Spec.Mutexes {
		if mutex.MySQL != nil {
			names = append(names, mutex.MySQL.SecretRef.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// namedLocks fills in a lock's MySQL locks, and returns each once.
func namedLocks(lock *v1alpha1.DBLock, id string) (named []ledger.NamedLock) {
	for _, mutex := range lock.Spec.Mutexes {
		if mutex.MySQL == nil {
			continue
		}
		filled, _ := mutex.WithID(id)
		if one := (ledger.NamedLock{Secret: mutex.MySQL.SecretRef.Name, Name: filled.MySQLName()}); !slices.Contains(named, one) {
			named = append(named, one)
		}
	}
	return named
}

// standIn is the mutex that keeps a named lock's claims apart in the ledger, whatever becomes of
// MySQL. Two Secrets may lead to one server, and that may ignore letter case, so neither counts.
func standIn(namespace, name string) ledger.Mutex {
	name = "mysql:" + strings.ToLower(name)
	return ledger.Mutex{Name: name, Key: pglock.NamedKey(namespace, name)}
}

func checkNamed(named []ledger.NamedLock) *cause.Cause {
	for i, one := range named {
		if err := mylock.Key(one.Name).Check(); err != nil {
			return cause.New(v1alpha1.ReasonInvalidAnnotation, "the annotation %s makes the name %.80q: %v", v1alpha1.AnnotationID, one.Name, err)
		}
		for _, other := range named[:i] {
			// The claim would wait for itself.
			if other.Name != one.Name && strings.EqualFold(other.Name, one.Name) {
				return cause.New(v1alpha1.ReasonInvalidAnnotation, "the names %q and %q are one lock on MySQL, and two on MariaDB: spell them alike", other.Name, one.Name)
			}
		}
	}
	return nil
}
