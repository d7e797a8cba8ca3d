package terms

import (
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

// Tenancy lists the namespaces that may reach beyond their own names on the
// controller's own database.
type Tenancy []string

// Allows reports whether a claim's namespace could have asked for it. It is for
// claims that are read back from an annotation, which a tenant can write.
func (allowed Tenancy) Allows(claim ledger.Claim, db Database) bool {
	return len(claim.Mutexes) >= 1 && len(claim.Mutexes) <= v1alpha1.MaxMutexes+len(claim.MySQL) && len(claim.MySQL) <= v1alpha1.MaxMutexes &&
		allowed.check(claim, db) == nil
}

// MayLock reports whether a namespace may lock some mutexes on a database.
func (allowed Tenancy) MayLock(namespace string, mutexes []ledger.Mutex, db Database) bool {
	return allowed.check(ledger.Claim{Ref: ledger.Ref{Namespace: namespace}, Mutexes: mutexes}, db) == nil
}

func (allowed Tenancy) check(claim ledger.Claim, db Database) *cause.Cause {
	if db != Own || slices.Contains(allowed, "*") || slices.Contains(allowed, claim.Namespace) {
		return nil
	}
	for _, mutex := range claim.Mutexes {
		if wide(claim.Namespace, mutex) {
			return cause.New(v1alpha1.ReasonScopeForbidden,
				"mutex %q is Global or has a raw key, which reaches other namespaces on the controller's own database: "+
					"add %s to the controller's --global-namespaces, or use a DBLock with spec.database.secretRef", mutex.Name, claim.Namespace)
		}
	}
	return nil
}

func wide(namespace string, mutex ledger.Mutex) bool {
	return mutex.Key != pglock.NamedKey(namespace, mutex.Name)
}
