package ledger

import (
	"slices"
	"time"
)

// Pod is a pod that may be running under a hold.
type Pod struct {
	UID  string `json:"uid"`
	Name string `json:"name"`
	// Joined: it would have been a claim, or part of one, of its own.
	Joined bool `json:"joined,omitempty"`
	// LetIn: it has been seen past its gate, so it may run even if its cluster no longer has it.
	LetIn bool `json:"letIn,omitempty"`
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
	// MarkSessionLost is on a holder whose advisory lock a SQL client has taken in a gap. See Claim.StopForClient.
	MarkSessionLost Mark = "SessionLost"
	// MarkReplaced is on a holder, which holds on until it is released. MarkSuperseded is on a waiter, which is aside for good.
	MarkReplaced   Mark = "Replaced"
	MarkSuperseded Mark = "Superseded"
	// MarkAlreadyEnded is on a hold that a restored cluster shows, and whose end is in the history. It blocks nobody.
	MarkAlreadyEnded Mark = "AlreadyEnded"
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
	// Aside: it is waiting, blocks nobody and keeps its place. See Member.StepAside.
	Aside         bool `json:"aside"`
	AsideWithLock bool `json:"aside_with_lock"`

	QueuedAt     time.Time `json:"queued_at"`
	GrantedAt    time.Time `json:"granted_at"`
	PodsAt       time.Time `json:"pods_at"`
	ReassertedAt time.Time `json:"reasserted_at"`
}

// Granted reports whether the claim has had its turn, even if that has ended.
func (r *Row) Granted() bool { return r != nil && r.State != StateWaiting }

// Blocks reports whether the claim has its mutexes.
func (r *Row) Blocks() bool { return r != nil && (r.State == StateHeld || r.State == StateRevoked) }

// Overridden reports a hold that has ended whatever runs under it.
func (r *Row) Overridden() bool {
	return r.Granted() && (r.Mark == MarkForceReleased || r.Mark == MarkTakenOver || r.Mark == MarkAlreadyEnded)
}

// Queued reports whether the claim waits, and is not aside.
func (r *Row) Queued() bool { return r != nil && r.State == StateWaiting && !r.Aside }

// HasPod reports whether the pod is recorded.
func (r *Row) HasPod(uid string) bool {
	return r != nil && slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.UID == uid })
}

// HasLetIn reports whether the pod is recorded as let in.
func (r *Row) HasLetIn(uid string) bool {
	return r != nil && slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.UID == uid && p.LetIn })
}
