package v1alpha1

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// IDField stands for a claim's id in a mutex's name or key, and in a once key.
const IDField = "{id}"

// EffectiveMutexes returns spec.mutexes, or the default of one that is named
// after the DBLock. It does not follow lockRef.
func (l *DBLock) EffectiveMutexes() []Mutex {
	if len(l.Spec.Mutexes) == 0 {
		return []Mutex{{Name: l.Name}}
	}
	return l.Spec.Mutexes
}

// MutexesNeedID reports whether a claim's id picks any of the lock's mutexes or MySQL locks.
func (l *DBLock) MutexesNeedID() bool {
	return slices.ContainsFunc(l.Spec.Mutexes, func(m Mutex) bool {
		return strings.Contains(m.Name+" "+m.Key+" "+m.MySQLName(), IDField)
	})
}

// NeedsID reports whether claims on the lock, under this policy, must have an id.
func (l *DBLock) NeedsID(policy Policy) bool {
	return l.MutexesNeedID() || policy.Once != nil && strings.Contains(policy.Once.Key, IDField)
}

// WithID returns the mutex as a claim with this id has it. In a key of two ints,
// the id wraps to 32 bits. ok is false if the key needs a number and id is none.
func (m Mutex) WithID(id string) (filled Mutex, ok bool) {
	n, err := strconv.ParseInt(id, 10, 64)
	ok = err == nil || !strings.Contains(m.Key, IDField)
	if strings.Contains(m.Key, ",") {
		n = int64(int32(n))
	}
	if m.MySQL != nil {
		m.MySQL = &MySQLLock{SecretRef: m.MySQL.SecretRef, Name: strings.ReplaceAll(m.MySQL.Name, IDField, id)}
	}
	m.Name = strings.ReplaceAll(m.Name, IDField, id)
	m.Key = strings.ReplaceAll(m.Key, IDField, strconv.FormatInt(n, 10))
	return m, ok
}

// MySQLName returns the name of the mutex's MySQL lock, or "" if it has none.
func (m Mutex) MySQLName() string {
	if m.MySQL == nil {
		return ""
	}
	return cmp.Or(m.MySQL.Name, m.Name)
}

// wordInBraces is also in the rule of DBLockSpec.Mutexes.
var wordInBraces = regexp.MustCompile(`[{] *[A-Za-z][-A-Za-z0-9_.]* *[}]`)

// Unfilled returns a word in braces that looks like {id} and stays as it is, or "". Only a DBLock that an earlier release stored can have one.
func (m Mutex) Unfilled() string {
	return wordInBraces.FindString(strings.ReplaceAll(m.Name+" "+m.MySQLName(), IDField, "0"))
}
