package ledger

import (
	"dblock.dev/dblock/pglock"
)

// Claim is one contender and its terms. Its JSON, which is stored in the ledger
// and on admitted pods, is defined in stored.go.
type Claim struct {
	Ref
	// Holder is how people know it, such as job/backup-1.
	Holder string
	// Lock names the DBLock that the terms came from.
	Lock string
	// ID is what filled {id} in the terms.
	ID string
	// LockKeys are the lock's keys for one fixed id, in order. Claims of one lock that differ in them never hold together.
	LockKeys []pglock.Key

	// Mutexes has each key at most once.
	Mutexes  []Mutex
	Priority int32
	Once     *Once
	// MySQL are the named locks that its member must have too. The ledger only stores them.
	MySQL []NamedLock

	// TakeoverAfterSeconds lets others end the hold once the member has been
	// absent this long. Zero is never.
	TakeoverAfterSeconds int32
	// The member enforces these two itself.
	MaxHoldSeconds    int32
	StopOnSessionLoss bool
	// StopForClient has the ledger mark the hold once a SQL client is seen to have its advisory lock.
	StopForClient bool

	// WhenBusy, if set, has the ledger turn it away if a live holder is in its way.
	WhenBusy WhenBusy
	// Newest, if set, has it displace older claims and give way to newer ones.
	Newest *Newest

	// Within has the tokens of the holds that can't end while it waits. It passes the waiters that those keep out.
	Within []int64
	// Attempt is the UID of the pod that began a run's present attempt, if its owner makes attempts.
	Attempt string

	// Workload is the UID of the Job or Pod that a request is bound to, and Selector finds a Job's pods.
	Workload, Selector string
	// LetIn is for a request what Pod.LetIn is for a pod.
	LetIn bool

	// Dismissal is set only in a row: see Member.Dismiss.
	Dismissal *Dismissal
}

// WhenBusy is how a newcomer is turned away from a busy lock.
type WhenBusy string

// The ways, which give OutcomeSkipped and OutcomeLockBusy.
const (
	Skip WhenBusy = "Skip"
	Fail WhenBusy = "Fail"
)

// Newest is a claim's part in "newest wins". It displaces only those that came through the
// same lock, under the same policy, on the same keys, with no higher priority.
type Newest struct {
	Policy Displacement
	// Created is in seconds since 1970. Ties go by arrival.
	Created int64
	// Rerun: it has had a turn already, so it is no newcomer and displaces nobody.
	Rerun bool
}

// Displacement is whom a newcomer displaces.
type Displacement string

// The displacements.
const (
	// Supersede turns older waiters away.
	Supersede Displacement = "Supersede"
	// Replace also marks an older holder, if the newcomer could then run.
	Replace Displacement = "Replace"
)

// Dismissal is why its own member gives a claim no turn, or no more of one.
type Dismissal struct {
	// Skipped: its work counts as done. Otherwise it has failed.
	Skipped bool   `json:"skipped,omitempty"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Ref identifies a claim within its member, by the object that it stands for.
type Ref struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
	// Owner is the object's type, for [KindRun] alone.
	Owner Type `json:"owner,omitzero"`
}

// Type is a type of Kubernetes object, in any version.
type Type struct {
	Group string `json:"group,omitempty"`
	Kind  string `json:"kind"`
}

// Kind is the kind of object that a claim stands for.
type Kind string

// The kinds of claim.
const (
	KindJob       Kind = "Job"
	KindPod       Kind = "Pod"
	KindRequest   Kind = "Request"
	KindCandidate Kind = "Candidate"
	// KindRun is all the pods under one owner, such as a workflow.
	KindRun Kind = "Run"
)

// Mutex is one of a claim's mutexes.
type Mutex struct {
	Name   string     `json:"name"`
	Key    pglock.Key `json:"key"`
	Shared bool       `json:"shared,omitempty"`
	// Limit caps the holders of a shared mutex. Zero is no cap.
	Limit int32 `json:"limit,omitempty"`
}

// NamedLock is a MySQL lock, on the server that a Secret of the claim's namespace leads to.
type NamedLock struct {
	Secret string `json:"secret"`
	Name   string `json:"name"`
}

// Once keeps a claim from running if another with the same key, and the same
// mutexes, has succeeded.
type Once struct {
	Key           string `json:"key"`
	RetainSeconds int32  `json:"retainSeconds"`
}

// Reserved reports whether the ledger uses a key for itself.
func Reserved(key pglock.Key) bool {
	class, _, pair := key.Pair()
	return pair && class >= PresenceClass && class <= RetiredClass
}

// The reserved classes, which schema/sql/routines/20_members.sql describes.
const (
	PresenceClass = 1684171883
	FenceClass    = PresenceClass + 1
	RetiredClass  = PresenceClass + 2
)

// Bridgeable reports whether a bridge can keep all its locks. No bridge keeps a MySQL lock.
func (c Claim) Bridgeable() bool { return len(c.MySQL) == 0 }

// Wants returns its advisory locks.
func (c Claim) Wants() []pglock.Want {
	wants := make([]pglock.Want, len(c.Mutexes))
	for i, mutex := range c.Mutexes {
		wants[i] = pglock.Want{Key: mutex.Key, Shared: mutex.Shared}
	}
	return wants
}
