package read

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// Foreign reports whether another install may be serving a namespace in place of the
// controller that has reached a ledger. lock is the one in question, or nil.
func Foreign(ctx context.Context, r Reader, namespace string, lock *v1alpha1.DBLock, own terms.Ledger) (bool, error) {
	if lock != nil && terms.Foreign(lock, own, r.Now()) {
		return true, nil
	}
	refused, err := r.DBLocks(ctx, "", ByRefusal, own.Address)
	refused = slices.DeleteFunc(refused, func(l v1alpha1.DBLock) bool { return !terms.Foreign(&l, own, r.Now()) })
	switch {
	case slices.ContainsFunc(refused, func(l v1alpha1.DBLock) bool { return l.Namespace == namespace }):
		return true, err
	case len(refused) == 0 || own.Database != terms.Own || lock != nil && lock.Status.Binding != nil:
		return false, err
	}
	// An install that has been refused, and has no lock of its own, starts nothing in any namespace.
	bound, err := r.DBLocks(ctx, "", ByAddress, own.Address)
	return !slices.ContainsFunc(bound, func(l v1alpha1.DBLock) bool {
		return l.Status.Binding.Ledger == own.ID && l.Status.Binding.Database == own.Address
	}), err
}

// AnythingHeld reports whether a namespace has a holder at work, or a lock that shows one in any cluster.
func AnythingHeld(ctx context.Context, r Reader, namespace string) (bool, error) {
	pods, podsErr := r.Pods(ctx, namespace, ByHeldKey, AnyKey)
	dblocks, dblocksErr := r.DBLocks(ctx, namespace, ByHeldKey, AnyKey)
	return len(pods)+len(dblocks) > 0, cmp.Or(podsErr, dblocksErr)
}

// MayGain returns the locks that may be changing to one of some mutexes' keys. It can repeat them.
func MayGain(ctx context.Context, r Reader, mutexes []ledger.Mutex) (locks []v1alpha1.DBLock, _ error) {
	for _, key := range append(keysOf(mutexes), AnyKey) {
		found, err := r.DBLocks(ctx, "", ByGainedKey, key)
		if err != nil {
			return nil, err
		}
		locks = append(locks, found...)
	}
	return locks, nil
}

// PodAtWork returns the stamp of a pod that may be running, or nil.
func PodAtWork(pod *corev1.Pod) *object.Stamp {
	if proof.LifeOf(pod, proof.NodeFine) != proof.MayRun {
		return nil
	}
	return object.StampOf(pod)
}

// RequestAtWork returns the stamp of a request whose holder may be running, or nil.
func RequestAtWork(request *v1alpha1.DBLock) *object.Stamp {
	if !object.HasTurn(request) && !object.HoldsPastItsTurn(request) {
		return nil
	}
	return object.StampOf(request)
}

func heldKeys(stamp *object.Stamp) []string {
	if stamp == nil {
		return nil
	}
	return append(keysOf(stamp.Claim.Mutexes), AnyKey)
}
