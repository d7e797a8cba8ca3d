package object

import "dblock.dev/dblock/api/v1alpha1"

// HasTurn reports whether a request's holder may be working under it. Deleting a request ends
// an External holder's turn, though its phase stays Acquired. A Job or a Pod may
// still run, and so may the command of a kubectl dblock run, which has to learn of it.
func HasTurn(request *v1alpha1.DBLock) bool {
	if !request.IsRequest() || request.Status.Phase != v1alpha1.PhaseAcquired {
		return false
	}
	return !Deleting(request) || request.Spec.Holder.Kind != v1alpha1.HolderExternal || request.RunLease() > 0
}

// HoldsPastItsTurn reports whether a request has ended, and has yet to see the last pods of its Job or Pod stop.
// The controller then empties status.claim. A copy of a request has no stamp, and holds nothing.
func HoldsPastItsTurn(request *v1alpha1.DBLock) bool {
	return request.Status.Phase.Final() && request.Status.Claim != "" && StampOf(request) != nil
}

// SawEnd reports whether a request that is waiting again has seen the hold with a token end, and so has no status.claim.
func SawEnd(request *v1alpha1.DBLock, token int64) bool {
	return waits(request.Status.Phase) && request.Status.Claim == "" && token <= request.Status.PreviousToken
}

// NeverAcquired reports whether a request still waits for its first turn.
func NeverAcquired(request *v1alpha1.DBLock) bool {
	return waits(request.Status.Phase) && request.Status.PreviousToken == 0
}

// Predates reports whether a version of a request is from before it was told of a grant.
func Predates(request *v1alpha1.DBLock, token int64) bool {
	return waits(request.Status.Phase) && request.Status.PreviousToken < token
}

func waits(phase v1alpha1.Phase) bool { return phase == "" || phase == v1alpha1.PhaseWaiting }
