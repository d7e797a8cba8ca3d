package ledger

import (
	"slices"
	"time"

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

	// Newest, if set, has it displace older claims and give way to newer ones.
	Newest *Newest

	// Dismissal is set only in a row: see [Member.Dismiss].
	Dismissal *Dismissal
}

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

// Dismissal is why a claim gets no turn, or no more of one.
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
	return pair && class >= presenceClass && class <= installClass
}

// The reserved classes, which sql/20_members.sql describes.
const (
	presenceClass = 1684171883
	fenceClass    = presenceClass + 1
	installClass  = presenceClass + 2
)

func (c Claim) wants() []pglock.Want {
	wants := make([]pglock.Want, len(c.Mutexes))
	for i, mutex := range c.Mutexes {
		wants[i] = pglock.Want{Key: mutex.Key, Shared: mutex.Shared}
	}
	return wants
}

// Pod is a pod that may be running under a hold.
type Pod struct {
	UID  string `json:"uid"`
	Name string `json:"name"`
	// Joined: it would have been a claim, or part of one, of its own.
	Joined bool `json:"joined,omitempty"`
}

// State is where a claim stands. The package comment has the diagram.
type State string

// The states.
const (
	StateWaiting State = "waiting"
	StateHeld    State = "held"
	StateRevoked State = "revoked"
	StateEnded   State = "ended"
)

// Mark says why a holder must be stopped, or a waiter turned away.
type Mark string

// The marks.
const (
	MarkForceReleased Mark = "ForceReleased"
	MarkTakenOver     Mark = "TakenOver"
	// MarkConflict is on one of two holders, after commits were lost: the later, unless the earlier runs nothing.
	MarkConflict Mark = "Conflict"
	// MarkReplaced is on a holder, which holds on until it is released. MarkSuperseded is on a waiter, which is aside for good.
	MarkReplaced   Mark = "Replaced"
	MarkSuperseded Mark = "Superseded"
)

// Row is a claim as the ledger has it. Its times are on the database's clock.
type Row struct {
	Seq   int64 `json:"seq"`
	Claim Claim `json:"claim"`
	State State `json:"state"`
	Mark  Mark  `json:"mark"`
	Token int64 `json:"token"`
	Pods  []Pod `json:"pods"`
	// Slot is a holder's number, from 0, among those of its mutexes that have a limit. It is nil if none has.
	Slot *int32 `json:"slot"`
	// DisplacedBy names the newer claim behind MarkReplaced or MarkSuperseded.
	DisplacedBy string `json:"displaced_by"`
	// Paused: it waits on a lock that was paused when it last asked.
	Paused bool `json:"paused"`
	// Blocker names the plain SQL session that has one of its advisory locks, or a waiter's MySQL lock.
	Blocker string `json:"blocker"`
	// Fencer names the session whose fenced transaction keeps its token alive.
	Fencer string `json:"fencer"`
	// Note is the member's explanation of a hold that lasts.
	Note string `json:"note"`
	// Gaps counts the times that the advisory locks were dropped under the holder.
	Gaps int `json:"gaps"`
	// Aside: it is waiting, blocks nobody and keeps its place. See [Member.StepAside].
	Aside         bool `json:"aside"`
	AsideWithLock bool `json:"aside_with_lock"`

	QueuedAt     time.Time `json:"queued_at"`
	GrantedAt    time.Time `json:"granted_at"`
	PodsAt       time.Time `json:"pods_at"`
	ReassertedAt time.Time `json:"reasserted_at"`
}

// Granted reports whether the claim has had its turn, even if that has ended.
func (r *Row) Granted() bool { return r != nil && r.State != StateWaiting }

// blocks reports whether the claim has its mutexes.
func (r *Row) blocks() bool { return r != nil && (r.State == StateHeld || r.State == StateRevoked) }

// queued reports whether the claim waits, and is not aside.
func (r *Row) queued() bool { return r != nil && r.State == StateWaiting && !r.Aside }

// HasPod reports whether the pod is recorded.
func (r *Row) HasPod(uid string) bool {
	return r != nil && slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.UID == uid })
}

// Verdict is the ledger's answer to a call.
type Verdict string

// The verdicts.
const (
	// Granted: the recorded pods may start.
	Granted Verdict = "Granted"
	// Waiting: behind a holder or an earlier waiter.
	Waiting Verdict = "Waiting"
	// Rejoining: as Waiting, but a member of this cluster with claims on the same mutexes has yet to
	// come back, so the lock may only look busy. The claim is not woken when that is settled.
	Rejoining Verdict = "Rejoining"
	// SQLClient: a session outside the ledger has one of the advisory locks.
	SQLClient Verdict = "SQLClient"
	// Done: the claim's once key has succeeded already.
	Done Verdict = "Done"
	// Recovering: commits may have been lost, and who holds is not settled yet.
	Recovering Verdict = "Recovering"
	// BudgetFull: the ledger has its whole share of the server's lock table.
	BudgetFull Verdict = "BudgetFull"
	// ShareFull: the namespace has its whole share of that budget.
	ShareFull Verdict = "ShareFull"
	// TooManyClaims: the namespace is at its cap, and the claim was not queued.
	TooManyClaims Verdict = "TooManyClaims"
	// Revoked: the hold is over or must stop, so no pod may join it.
	Revoked Verdict = "Revoked"
	// Fenced: a transaction that called dblock.fence is still open. The claim is woken when it ends.
	Fenced Verdict = "Fenced"
	// Released: the row is gone.
	Released Verdict = "Released"
	// Aside: the claim is out of the queue, and keeps its place.
	Aside Verdict = "Aside"
	// Paused: its lock is. It keeps its place, and blocks nobody.
	Paused Verdict = "Paused"
	// Superseded: a newer claim has turned it away. Its row stays until it is released.
	Superseded Verdict = "Superseded"
	// Next: only the advisory locks are lacking.
	Next Verdict = "Next"
)
