// Package effect lists all that a decision can ask of the cluster, as plain values. The
// runner carries effects out in order and stops at the first that fails, so an
// event that follows a write is recorded only if the write was.
package effect

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/internal/ledger"
)

// Effect is one of the types in this package.
type Effect interface{ effect() }

// List is effects in their order.
type List []Effect

// Patch changes an object, unless someone else has changed it since From was read.
type Patch struct {
	Act      Act
	From, To object.Object
}

// Status is Patch for the status of a pod or a DBLock.
type Status Patch

// Act names the purpose of a Patch or a Status, for traces and tests.
type Act string

// Edit returns the Patch that applies change to o. It leaves o alone.
func Edit[T object.Object](act Act, o T, change func(T)) Patch {
	to := o.DeepCopyObject().(T)
	change(to)
	return Patch{Act: act, From: o, To: to}
}

// Void returns the write that defeats any guarded write to o that is still in flight.
// A pod's goes through its status, which works even where admission refuses its opening.
func Void(o object.Object) Effect {
	void := Edit("void", o, object.Void)
	if _, pod := o.(*corev1.Pod); pod {
		return Status(void)
	}
	return void
}

// Condition sets a pod's condition. It is guarded by the pod's UID alone, so that
// it loses no race with the kubelet, and can't land on a new pod of the same name.
type Condition struct {
	Pod       *corev1.Pod
	Condition corev1.PodCondition
	// Unfinalize also removes dblock's finalizer, which saves a write.
	Unfinalize bool
	// Routine lets the write wait behind grants. It is dropped if the pod changes
	// meanwhile, since that change has the claim decided again.
	Routine bool
}

// Unfinalize removes dblock's finalizer from a pod, guarded by its UID.
type Unfinalize struct{ Pod *corev1.Pod }

// Delete deletes a pod, guarded by its UID.
type Delete struct{ Pod *corev1.Pod }

// Event records a cause on an object.
type Event struct {
	On    object.Object
	Cause *cause.Cause
}

// LockEvent records what happened to a claim on the lock that it came through.
type LockEvent struct {
	Claim ledger.Claim
	Cause *cause.Cause
}

// Granted logs and measures a grant.
type Granted struct{ Row *ledger.Row }

// Released logs and measures the end of a hold.
type Released struct {
	Row  *ledger.Row
	Held time.Duration
}

// Opened measures the handoff to a claim that has just been let in.
type Opened struct{}

// ClaimEvent records a cause on the object that a claim stands for, which need not have been read.
type ClaimEvent struct{ Cause *cause.Cause }

func (ClaimEvent) effect() {}
func (Patch) effect()      {}
func (Status) effect()     {}
func (Condition) effect()  {}
func (Unfinalize) effect() {}
func (Delete) effect()     {}
func (Event) effect()      {}
func (LockEvent) effect()  {}
func (Granted) effect()    {}
func (Released) effect()   {}
func (Opened) effect()     {}
