package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DBLockStatus is what the controller last saw. A lock reports on all who hold
// and wait, in every cluster. A request reports on itself alone.
type DBLockStatus struct {
	// observedGeneration is the generation that this status describes, or -1
	// before the controller has seen the DBLock.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// holder is the exclusive holder, if there is exactly one: job/NAME,
	// pod/NAME or an External holder's name, with its cluster and namespace if
	// it is elsewhere; or the plain SQL client that the queue waits for.
	// +optional
	Holder string `json:"holder,omitempty"`

	// holderUID is the UID of the Job or Pod that a request is acquired for, while
	// it is. A pod that waits for this can't pass on the turn of an earlier Job of its name.
	// +optional
	HolderUID string `json:"holderUID,omitempty"`

	// token is that holder's fencing token. Tokens only grow.
	// +optional
	Token int64 `json:"token,omitempty"`

	// previousToken is that of a request's last turn, once that has ended.
	// +optional
	PreviousToken int64 `json:"previousToken,omitempty"`

	// claim is the controller's own record of a request's grant, for as long as its hold
	// may last. It stands in for the annotation dblock.dev/claim, which kubectl replace drops.
	// +optional
	Claim string `json:"claim,omitempty"`

	// slot is a request's number, from 0, among the holders of a mutex with a limit.
	// +optional
	Slot *int32 `json:"slot,omitempty"`

	// holders are the first 10 holders of a lock, oldest first.
	// +optional
	// +listType=atomic
	Holders []Contender `json:"holders,omitempty"`

	// holderCount is how many hold a lock.
	// +optional
	HolderCount *int32 `json:"holderCount,omitempty"`

	// queue is the first 10 waiters of a lock, next first.
	// +optional
	// +listType=atomic
	Queue []Contender `json:"queue,omitempty"`

	// waiting is how many wait for a lock.
	// +optional
	Waiting *int32 `json:"waiting,omitempty"`

	// pause is set while nobody new starts through a lock, in any cluster.
	// +optional
	Pause *Pause `json:"pause,omitempty"`

	// history is set for half a minute, after kubectl dblock history has asked for it.
	// +optional
	History *History `json:"history,omitempty"`

	// phase is a request's state. Released, Skipped and Failed are final. Only the condition Acquired says that work may start.
	// +optional
	Phase Phase `json:"phase,omitempty"`

	// outcome is Succeeded or Failed on a released request whose Job or Pod said so.
	// +optional
	Outcome string `json:"outcome,omitempty"`

	// note says why an acquired request's hold lasts although it does no work.
	// The message of its conditions ends with the same text.
	// +optional
	Note string `json:"note,omitempty"`

	// database is where the mutexes are held, as host:port/name.
	// +optional
	Database string `json:"database,omitempty"`

	// mutexes gives each mutex's advisory key. Each MySQL lock has one more, named mysql:NAME.
	// +optional
	// +listType=atomic
	Mutexes []MutexStatus `json:"mutexes,omitempty"`

	// binding is the keys and the ledger that a lock grants on. It follows the spec and
	// the Secret once nobody holds the old one.
	// +optional
	Binding *Binding `json:"binding,omitempty"`

	// conditions are Ready (a lock is usable, a request is acquired; left out once
	// that is Released or Skipped), Busy (on a lock: someone holds it), Acquired (on a
	// request), Stopping (on an acquired request, whose holder should stop and release),
	// Replaced (the same, if a newer claim is the cause) and Stalled (a request has failed, or a person must act;
	// False in the first 3 minutes of a fault that may heal by itself).
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Unreadable is set by decoding, and names the stored values that these fields can't
	// hold. Those fields are then zero, until the controller has rewritten the status.
	Unreadable string `json:"-"`
}

// Contender is one holder or waiter.
type Contender struct {
	// name is job/NAME, pod/NAME, KIND/NAME for the owner of a run, or an External holder's name.
	Name string `json:"name"`

	// cluster is its cluster, if that is another one.
	// +optional
	Cluster string `json:"cluster,omitempty"`

	// namespace is its namespace, if it is in another cluster or namespace.
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// request is the DBLock that it queued through, if it is a request.
	// +optional
	Request string `json:"request,omitempty"`

	// pods are the first 10 that run under a holder as part of its run, or having joined it.
	// +optional
	// +listType=atomic
	Pods []string `json:"pods,omitempty"`

	// mutexes names what it holds or waits for.
	// +optional
	// +listType=atomic
	Mutexes []string `json:"mutexes,omitempty"`

	// keys are the advisory keys of those mutexes.
	// +optional
	// +listType=atomic
	Keys []string `json:"keys,omitempty"`

	// token is a holder's fencing token.
	// +optional
	Token int64 `json:"token,omitempty"`

	// slot is a holder's number among those of a mutex with a limit.
	// +optional
	Slot *int32 `json:"slot,omitempty"`

	// priority is its own. Higher goes first.
	// +optional
	Priority int32 `json:"priority,omitempty"`

	// since is when it was granted or, for a waiter, when it queued.
	Since metav1.Time `json:"since"`

	// message explains anything unusual, such as a hold that outlasts its
	// work, and says what to do about it.
	// +optional
	Message string `json:"message,omitempty"`
}

// String returns the name, and where it is if that is elsewhere.
func (c Contender) String() string {
	switch {
	case c.Cluster != "":
		return c.Name + " (cluster " + c.Cluster + ", namespace " + c.Namespace + ")"
	case c.Namespace != "":
		return c.Name + " (namespace " + c.Namespace + ")"
	default:
		return c.Name
	}
}

// Pause is why a lock is paused, and for how long.
type Pause struct {
	// reason is the text that it was paused with.
	Reason string `json:"reason"`

	// since is when it was paused.
	Since metav1.Time `json:"since"`

	// until is when it resumes by itself, if it does.
	// +optional
	Until *metav1.Time `json:"until,omitempty"`
}

// String says, for people, why it is paused and until when.
func (p Pause) String() string {
	if p.Until == nil {
		return "paused until it is resumed: " + p.Reason
	}
	return "paused until " + p.Until.UTC().Format(time.RFC3339) + ": " + p.Reason
}

// MutexStatus is a mutex's place in PostgreSQL.
type MutexStatus struct {
	// name is the mutex's name.
	Name string `json:"name"`

	// key is its advisory key: one bigint, or two ints with a comma between.
	// It is left out where the name has {id} in it.
	// +optional
	Key string `json:"key,omitempty"`
}

// Phase is a request's state.
// +kubebuilder:validation:Enum=Waiting;Acquired;Released;Skipped;Failed
type Phase string

// The phases.
const (
	PhaseWaiting  Phase = "Waiting"
	PhaseAcquired Phase = "Acquired"
	PhaseReleased Phase = "Released"
	PhaseSkipped  Phase = "Skipped"
	PhaseFailed   Phase = "Failed"
)

// Final reports whether a request in this phase is over for good.
func (p Phase) Final() bool {
	return p == PhaseReleased || p == PhaseSkipped || p == PhaseFailed
}
