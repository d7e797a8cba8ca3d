package read

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
)

// Index is one of the cache's indexes. Each is also by namespace, where "" is all.
type Index string

// The indexes.
const (
	// ByClaim finds pods by the UID of their claim.
	ByClaim Index = "claim"
	// ByLock finds pods and requests by the DBLock that they name. It leaves out a request that has ended and holds nothing.
	ByLock Index = "lock"
	// ByWorkload finds pods by the UID of their Job, and requests by that of their holder.
	ByWorkload Index = "workload"
	// ByGate finds the pods that wait at dblock's gate, by its name.
	ByGate Index = "gate"
	// ByHolder finds requests by [HolderKey].
	ByHolder Index = "holder"
	// ByKey finds locks by their advisory keys.
	ByKey Index = "key"
	// ByDatabase finds pods and DBLocks by [DatabaseKey].
	ByDatabase Index = "database"
	// ByMySQL finds DBLocks by the Secrets of their MySQL locks.
	ByMySQL Index = "mysql"
	// ByHeldKey finds the pods and requests that may be at work by the keys in their stamps. [AnyKey] finds
	// them all, and the locks that show a holder.
	ByHeldKey Index = "held"
	// ByGainedKey finds locks by the keys of [terms.Gaining]. [AnyKey] finds those whose keys depend on an id.
	ByGainedKey Index = "gained"
	// ByAddress finds locks by the address in their binding, and by that of a move which is [terms.Undecided].
	ByAddress Index = "address"
	// ByRefusal finds locks by the address that they were refused a move to.
	ByRefusal Index = "refusal"
)

// AnyKey is a value of ByHeldKey and ByGainedKey that stands for every key.
const AnyKey = "any"

// HolderKey is a request's holder as a value of ByHolder.
func HolderKey(kind v1alpha1.HolderKind, name string) string { return string(kind) + "/" + name }

// DatabaseKey is a database as a value of ByDatabase, which can't be empty.
func DatabaseKey(db terms.Database) string { return "/" + string(db) }

// PodIndexes gives a pod's values in each index.
var PodIndexes = map[Index]func(*corev1.Pod) []string{
	ByClaim:    func(pod *corev1.Pod) []string { return unlessEmpty(object.ClaimOf(pod).UID) },
	ByLock:     func(pod *corev1.Pod) []string { return unlessEmpty(cmp.Or(object.LockOf(pod), object.ElectionOf(pod))) },
	ByWorkload: func(pod *corev1.Pod) []string { return unlessEmpty(object.JobUIDOf(pod)) },
	ByHeldKey:  func(pod *corev1.Pod) []string { return heldKeys(PodAtWork(pod)) },
	ByGate: func(pod *corev1.Pod) []string {
		if object.HasGate(pod) && !object.Terminal(pod) && !object.Deleting(pod) {
			return []string{v1alpha1.SchedulingGate}
		}
		return nil
	},
	ByDatabase: func(pod *corev1.Pod) []string {
		if s := object.StampOf(pod); s != nil && (object.HasFinalizer(pod) || !object.Terminal(pod)) {
			return []string{DatabaseKey(s.Database)}
		}
		return nil
	},
}

// DBLockIndexes gives a DBLock's values in each index.
var DBLockIndexes = map[Index]func(*v1alpha1.DBLock) []string{
	ByLock: func(l *v1alpha1.DBLock) []string {
		if l.Spec.LockRef == nil || l.Status.Phase.Final() && RequestAtWork(l) == nil {
			return nil
		}
		return []string{l.Spec.LockRef.Name}
	},
	ByWorkload: func(l *v1alpha1.DBLock) []string {
		if s := object.StampOf(l); s != nil {
			return unlessEmpty(s.Workload)
		}
		return nil
	},
	ByHolder: func(l *v1alpha1.DBLock) []string {
		if !l.IsRequest() || l.Spec.Holder.Kind == v1alpha1.HolderExternal {
			return nil
		}
		return []string{HolderKey(l.Spec.Holder.Kind, l.Spec.Holder.Name)}
	},
	ByKey: func(l *v1alpha1.DBLock) (keys []string) {
		if !l.IsRequest() {
			for _, key := range terms.Keys(l) {
				keys = append(keys, key.String())
			}
		}
		return keys
	},
	ByHeldKey: func(l *v1alpha1.DBLock) []string {
		if !l.IsRequest() && len(l.Status.Holders) > 0 {
			return []string{AnyKey}
		}
		return heldKeys(RequestAtWork(l))
	},
	ByGainedKey: func(l *v1alpha1.DBLock) []string {
		keys := keysOf(terms.Gaining(l, terms.AnyID))
		if len(keys) > 0 && l.MutexesNeedID() {
			return append(keys, AnyKey)
		}
		return keys
	},
	ByAddress: func(l *v1alpha1.DBLock) []string {
		switch b := l.Status.Binding; {
		case b == nil:
			return nil
		case terms.Undecided(b):
			return []string{b.Database, b.Next.Database}
		default:
			return []string{b.Database}
		}
	},
	ByRefusal: func(l *v1alpha1.DBLock) []string {
		if b := l.Status.Binding; b != nil && terms.EverRefused(b.Next) {
			return []string{b.Next.Database}
		}
		return nil
	},
	ByMySQL: func(l *v1alpha1.DBLock) []string {
		if l.Status.Phase.Final() {
			return nil
		}
		return terms.MySQLSecrets(l)
	},
	ByDatabase: func(l *v1alpha1.DBLock) []string {
		if s := object.StampOf(l); s != nil && (object.HasFinalizer(l) || RequestAtWork(l) != nil) {
			return []string{DatabaseKey(s.Database)}
		} else if l.Spec.LockRef != nil || l.Status.Phase.Final() {
			return nil
		}
		return []string{DatabaseKey(terms.DatabaseOf(l))}
	},
}

func keysOf(mutexes []ledger.Mutex) []string {
	return sliceutil.Map(mutexes, func(m ledger.Mutex) string { return m.Key.String() })
}

func unlessEmpty(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}
