package terms

import (
	"cmp"
	"slices"
	"strings"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// longestName bounds a mutex's name, in bytes, once its id is filled in.
const longestName = 2048

// resolveMutexes fills in a lock's mutexes. Two that come to one key, as ids can
// make them, are one mutex with the stricter terms of both.
func resolveMutexes(lock *v1alpha1.DBLock, id string) ([]ledger.Mutex, *cause.Cause) {
	var all, mutexes []ledger.Mutex
	for _, declared := range lock.EffectiveMutexes() {
		mutex, bad := resolveMutex(lock.Namespace, declared, id)
		if bad != nil {
			return nil, bad
		}
		all = append(all, mutex)
	}
	for _, named := range namedLocks(lock, id) {
		all = append(all, standIn(lock.Namespace, named.Name))
	}
	for _, mutex := range all {
		i := slices.IndexFunc(mutexes, func(other ledger.Mutex) bool { return other.Key == mutex.Key })
		switch {
		case i < 0:
			mutexes = append(mutexes, mutex)
		case !mutex.Shared || mutexes[i].Shared && mutex.Limit > 0 && (mutexes[i].Limit == 0 || mutex.Limit < mutexes[i].Limit):
			mutexes[i] = mutex
		}
	}
	return mutexes, nil
}

func resolveMutex(namespace string, declared v1alpha1.Mutex, id string) (ledger.Mutex, *cause.Cause) {
	filled, numeric := declared.WithID(id)
	mutex := ledger.Mutex{
		Name:   filled.Name,
		Shared: declared.Mode == v1alpha1.ModeShared || declared.Limit > 0,
		Limit:  declared.Limit,
	}
	if len(mutex.Name) > longestName {
		return mutex, cause.New(v1alpha1.ReasonInvalidAnnotation, "the annotation %s makes a mutex's name longer than %d bytes", v1alpha1.AnnotationID, longestName)
	}
	if !numeric {
		return mutex, cause.New(v1alpha1.ReasonInvalidAnnotation,
			"the annotation %s is %.40q, and the key %q needs a whole number of at most 64 bits", v1alpha1.AnnotationID, id, declared.Key)
	}
	if declared.Key != "" {
		var err error
		if mutex.Key, err = pglock.ParseKey(filled.Key); err != nil || ledger.Reserved(mutex.Key) {
			return mutex, cause.New(v1alpha1.ReasonInvalidAnnotation,
				"the key %q with the id %q is not one that can be locked: dblock reserves it, or it is out of range", declared.Key, id)
		}
		return mutex, nil
	}
	if declared.Scope == v1alpha1.ScopeGlobal {
		namespace = ""
	}
	mutex.Key = pglock.NamedKey(namespace, mutex.Name)
	return mutex, nil
}

// Outline is one of a lock's mutexes, before any id is known.
type Outline struct {
	// Name and RawKey are as declared.
	Name, RawKey string
	// Key is nil if it depends on an id.
	Key *pglock.Key
}

// Outlines returns a lock's mutexes, followed by those that stand in for its MySQL locks.
func Outlines(lock *v1alpha1.DBLock) (all []Outline) {
	for _, declared := range lock.EffectiveMutexes() {
		outline := Outline{Name: declared.Name, RawKey: strings.TrimSpace(declared.Key)}
		if !strings.Contains(cmp.Or(declared.Key, declared.Name), v1alpha1.IDField) {
			if mutex, bad := resolveMutex(lock.Namespace, declared, ""); bad == nil {
				outline.Key = &mutex.Key
			}
		}
		all = append(all, outline)
	}
	for _, named := range namedLocks(lock, v1alpha1.IDField) {
		mutex := standIn(lock.Namespace, named.Name)
		outline := Outline{Name: mutex.Name}
		if !strings.Contains(named.Name, v1alpha1.IDField) {
			outline.Key = &mutex.Key
		}
		if !slices.ContainsFunc(all, func(other Outline) bool { return other.Name == outline.Name }) {
			all = append(all, outline)
		}
	}
	return all
}

// FixedKeys returns those of a lock's advisory keys that depend on no id.
func FixedKeys(lock *v1alpha1.DBLock) (keys []pglock.Key) {
	for _, outline := range Outlines(lock) {
		if outline.Key != nil {
			keys = append(keys, *outline.Key)
		}
	}
	return keys
}
