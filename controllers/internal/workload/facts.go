package workload

import (
	"time"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/internal/ledger"
)

// State is where a claim's objects stand, whatever its row says. In any of them, pods that were let in may still run.
type State int

// The states.
const (
	// Over: nothing more of it will ask to be let in.
	Over State = iota
	// Ongoing: nothing of it waits now, but more may come.
	Ongoing
	// Waiting: something of it waits to be let in.
	Waiting
	// Suspended: its owner has put it off.
	Suspended
	// Counting: nothing runs, but Kubernetes has yet to say how its last pods count.
	// It keeps its hold, with those pods recorded, however long that takes.
	Counting
	// Open: it has been told to go, and work may start at any time until it is told otherwise.
	Open
	// OpenInDoubt is Open for a claim whose work is being ended, or whose holder has yet to show that it heard.
	OpenInDoubt
)

// Opener is what lets a kind of claim in.
type Opener int

// The openers.
const (
	// SchedulingGate is removed from each pod, once the claim's row lists that.
	SchedulingGate Opener = iota
	// Condition is a request's. It never queues again after a grant that was taken from it.
	Condition
	// LeaderLabel is a candidate's. It never finishes by itself, so a drain must stop it.
	LeaderLabel
)

// Stopper is who can stop a holder's work.
type Stopper int

// The stoppers.
const (
	Controller Stopper = iota
	// Holder is an External one that listens, as kubectl dblock run does.
	Holder
	// Nobody is for any other External holder.
	Nobody
)

// Traits are how kinds of claim differ.
type Traits struct {
	OpenedBy  Opener
	StoppedBy Stopper
	// Lasts: its owner may make more pods, and can't be told anything. So its row keeps the ending that it was Dismissed with.
	Lasts bool
	// Patience is how long it keeps its hold with no pod, waiting for its next one.
	Patience time.Duration
}

// Pods sorts a claim's pods.
type Pods struct {
	// All are the claim's, and Running those that keep its hold until they stop.
	All, Running proof.Pods
	// Admitted are those of Running that its row must list, and Joining those that a grant would let in now.
	Admitted, Joining proof.Pods
}

// Discrepancies are where the cluster and the claim's row disagree.
type Discrepancies struct {
	// Vanished: the API server has confirmed that a recorded pod is gone.
	Vanished bool
	// Missing names a pod or a request that its row shows as let in, and the cluster doesn't, though
	// nobody saw it end. It is "" if there is none.
	Missing string
	// Lost: it seems to run on a grant that its row doesn't show. Restore is that
	// hold, if a live read confirmed it.
	Lost    bool
	Restore *Hold
}

// Facts are all that decisions know of a claim, whatever its kind.
type Facts struct {
	State State
	Traits
	Pods
	Discrepancies

	// Moves are writes that change what the claim is, as by making its pods part of another. Until they are written, nothing else is decided.
	Moves effect.List
	// Poll is when to look again at something that brings no event, or zero.
	Poll time.Duration

	// Since is when it began to wait, or zero if that is just now. Unready is why it can't queue yet.
	Since   time.Time
	Unready *cause.Cause
	// Enters: a grant would let something in now. Begun: its objects show that some of its work has started.
	Enters, Begun bool

	// Gate is the object that it is told to go on, while such a write may be in flight.
	Gate object.Object
	// Stamp is what its work was let in with. It binds while the ledger can't be read.
	Stamp *object.Stamp
	// Workload and Selector are what a request is bound to, as in [ledger.Claim].
	Workload, Selector string
	// Told is why an External holder has been told to stop, or nil.
	Told *cause.Cause
	// Note explains a hold that lasts for a reason of the kind's own.
	Note string

	// Ending is an end that it has come to by itself, and has yet to be told. Dismissed is one that it has been told.
	Ending, Dismissed *Ending
	// Outcome is how its objects say that it has ended, or "". Succeeded is a success under once.
	Outcome ledger.Outcome
}

// Open reports whether work may start at any time.
func (f Facts) Open() bool { return f.State == Open || f.State == OpenInDoubt }

// Wants reports whether anything of the claim waits to be let in.
func (f Facts) Wants() bool { return f.State == Waiting || f.Open() && len(f.Joining) > 0 }

// pollEvery is Facts.Poll for most things.
const pollEvery = 3 * time.Second
