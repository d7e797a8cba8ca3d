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

// Inactive is why a waiter is out of the order. It then blocks nobody, and keeps its place. It is "" for any other claim.
type Inactive string

// The reasons.
const (
	// InactivePaused: its lock is paused. It is still listed and counted.
	InactivePaused Inactive = "Paused"
	// InactiveLockUnusable: nobody can queue on its lock. The first to ask through that lock brings all of these back.
	InactiveLockUnusable Inactive = "LockUnusable"
	// InactiveNotReady: it can't run, for a cause of its own.
	InactiveNotReady Inactive = "NotReady"
	// InactiveTurnedAway: it will never run. Its Claim.Dismissal says why, or else its Outcome does.
	InactiveTurnedAway Inactive = "TurnedAway"
)

// Mark says why a holder must be stopped.
type Mark string

// The marks.
const (
	MarkForceReleased Mark = "ForceReleased"
	MarkTakenOver     Mark = "TakenOver"
	// MarkConflict is on one of two holders, after commits were lost: the later, unless the earlier runs nothing.
	MarkConflict Mark = "Conflict"
	// MarkSessionLost is on a holder whose advisory lock a SQL client has taken in a gap. See Claim.StopForClient.
	MarkSessionLost Mark = "SessionLost"
	// MarkReplaced is on a holder, which holds on until it is released.
	MarkReplaced Mark = "Replaced"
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
	// Inactive is why it is out of the order, and Outcome how the ledger turned it away.
	Inactive Inactive `json:"inactive"`
	Outcome  Outcome  `json:"outcome"`
	// DisplacedBy names the newer claim that replaced or superseded it.
	DisplacedBy string `json:"displaced_by"`
	// Begun: its work has started, in this turn or an earlier one.
	Begun bool `json:"begun"`
	// Duplicate: it came while another claim with its once key was waiting or holding.
	Duplicate bool `json:"duplicate"`
	// AskedBy is the seq of the latest waiter to ask whether this holder is live, and LiveFor of the latest that was told yes.
	AskedBy int64 `json:"asked_by"`
	LiveFor int64 `json:"live_for"`
	// Blocker names the plain SQL session that has one of its advisory locks, or a waiter's MySQL lock.
	Blocker string `json:"blocker"`
	// Fencer names the session whose fenced transaction keeps its token alive.
	Fencer string `json:"fencer"`
	// Note is the member's explanation of a hold that lasts. On a waiter, it describes the deadlock that it is in.
	Note string `json:"note"`
	// Gaps counts the times that the advisory locks were dropped under the holder.
	Gaps int `json:"gaps"`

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

// Queued reports whether the claim is listed as waiting: it is in the order, or its lock is paused.
func (r *Row) Queued() bool {
	return r != nil && r.State == StateWaiting && (r.Inactive == "" || r.Inactive == InactivePaused)
}

// TurnedAway reports whether the claim will never get a turn.
func (r *Row) TurnedAway() bool { return r != nil && r.Inactive == InactiveTurnedAway }

// Active reports whether the claim has had its grant, or is listed as waiting.
func (r *Row) Active() bool { return r.Granted() || r.Queued() }

// HasPod reports whether the pod is recorded.
func (r *Row) HasPod(uid string) bool {
	return r != nil && slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.UID == uid })
}

// HasLetIn reports whether the pod is recorded as let in.
func (r *Row) HasLetIn(uid string) bool {
	return r != nil && slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.UID == uid && p.LetIn })
}
