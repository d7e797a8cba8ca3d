// Package history judges what the workloads of a chaos run, or a simulation, saw.
//
// A History says what each contender asked for and when its processes ran, all
// on one clock. Who held a lock is never taken from dblock's status or ledger.
// What dblock told a claim is recorded only to be held against it.
//
// Every recorded span lies within the true one, so an overlap in a History is an
// overlap in fact.
package history

import (
	"fmt"
	"slices"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
)

// History is the record of one run.
type History struct {
	Claims []*Claim
	// Sessions are the spans in which PostgreSQL showed one unbroken session of
	// a cluster's controller. At any other time it may have been absent.
	Sessions map[string][]Span
	// SQLHolds are the turns of plain SQL clients.
	SQLHolds []SQLHold
	// Election is nil if none was held.
	Election *Election
	// Leftovers names what remained after all work had been deleted.
	Leftovers []string
	// Faults excuse a wait or a skip. An outage of MySQL also excuses passing another
	// cluster's waiter. A planned restart excuses no gap.
	Faults []Fault
	// Pauses are the times in which a lock was surely paused, by its name.
	Pauses map[string][]Span `json:",omitempty"`
	// Losses are the times that the database lost commits.
	Losses []Loss
	// Cloned are the times in which a copy of a cluster had its session. It can't demote the original's
	// leader, and it forgets the endings of the runs that it lacks.
	Cloned []Span `json:",omitempty"`

	// Patience is the longest that a free lock may leave a waiter waiting, with no
	// fault in effect. The default is two minutes.
	Patience time.Duration
	// Blur is how far the true ends of a session may be from those in Sessions.
	Blur time.Duration
}

// Loss is a restore or a failover. At lies within its Span, which reaches from the
// last commit that survived until recovery must be over.
type Loss struct {
	Span
	At time.Time
}

// Claim is one contender: a Pod, a Job, a request or a run.
type Claim struct {
	Name, Cluster string
	// Lock is the DBLock that it came through, and Newest says that this has Supersede or Replace.
	Lock    string `json:",omitempty"`
	Newest  bool   `json:",omitempty"`
	Mutexes []Mutex
	// MySQL means that one of those is a MySQL lock too.
	MySQL    bool `json:",omitempty"`
	Priority int  `json:",omitempty"`
	// Parallelism is how many of its processes may run at once.
	Parallelism int
	// Once is its run-once key, if it has one.
	Once string `json:",omitempty"`
	// Skips means that its lock has whenBusy: Skip.
	Skips bool `json:",omitempty"`
	// MayGiveUp means that its policy can end it before it runs.
	MayGiveUp bool `json:",omitempty"`
	// MayStop has the reasons for which dblock has a right to stop it, beside that of OnGap.
	MayStop []string `json:",omitempty"`
	// OnGap is what must become of it if its advisory locks are dropped while it holds.
	OnGap GapPolicy `json:",omitempty"`
	// Moved means that its lock got other keys or another ledger while it waited. It then
	// has a place only among that lock's waiters in its own cluster, by their order of creation.
	Moved bool `json:",omitempty"`
	// KeepsTurn means that it is a Job or a run, and nothing has let it go between its pods.
	KeepsTurn bool `json:",omitempty"`
	// Interrupted means that someone other than dblock signalled one of its processes.
	Interrupted bool `json:",omitempty"`
	// GoneAtOnce means that its Job went so soon after completing that a controller may not have seen that.
	GoneAtOnce bool `json:",omitempty"`
	// Doubtful means that its objects can't show whether its work was finished.
	Doubtful bool `json:",omitempty"`
	// Told has the reasons that dblock gave it, in conditions or events.
	Told []string `json:",omitempty"`
	// Unready are the times in which it could not have run, though it had the lock.
	Unready []Span `json:",omitempty"`
	// Idle are the times in which it may hold, though it runs nothing.
	Idle []Span `json:",omitempty"`
	// Halted are times in which its objects were deleted, suspended or ended, so that it was no live holder.
	Halted []Span `json:",omitempty"`
	// Overridden is before a force release or a takeover, which voids its guarantees.
	Overridden time.Time `json:",omitzero"`

	// Created is before its object was sent, and Queued is after it was told
	// to wait its turn, if it ever was.
	Created time.Time
	Queued  time.Time `json:",omitzero"`
	// Withdrawn is before its owner deleted it, without waiting for it to run.
	Withdrawn time.Time `json:",omitzero"`
	Finished  time.Time `json:",omitzero"`
	// Complete is after its owner was shown its work as done: its Job was Complete, its request
	// was Skipped, or a pod of it succeeded with no node.
	Complete time.Time `json:",omitzero"`
	// Ended is after its request was deleted, or a pod of its run was turned away.
	Ended time.Time `json:",omitzero"`

	// Due, if set, is when it must have started, although another claim would still be holding.
	Due time.Time `json:",omitzero"`
	// Records is what the ledger's history says of it, to be held against that. It is nil if that was not read.
	Records *[]Record `json:",omitempty"`

	// Runs are in order of start.
	Runs   []Run   `json:",omitempty"`
	Writes []Write `json:",omitempty"`
}

// GapPolicy is what a lock's onSessionLoss comes to. Under the zero value a holder runs on.
type GapPolicy string

const (
	// Stop stops a holder after any gap.
	Stop GapPolicy = "Stop"
	// StopForClient stops a holder once a SQL client is seen to have its key.
	StopForClient GapPolicy = "StopForClient"
)

// GapPolicyOf returns a lock's. With onSessionLoss unset, one that exists to keep other clients out has Stop.
func GapPolicyOf(spec v1alpha1.DBLockSpec) GapPolicy {
	forClients := slices.ContainsFunc(spec.Mutexes, func(m v1alpha1.Mutex) bool { return m.Key != "" || m.MySQL != nil })
	switch {
	case spec.OnSessionLoss == v1alpha1.SessionLossContinue:
		return ""
	case spec.OnSessionLoss == v1alpha1.SessionLossStop || forClients:
		return Stop
	default:
		return StopForClient
	}
}

// Record is one row of the ledger's history. Token is zero for a wait.
type Record struct {
	Token   int64
	Outcome string
}

// Mutex is one mutex as a claim wants it.
type Mutex struct {
	Name   string
	Shared bool `json:",omitempty"`
	// Limit caps the holders of a shared mutex, unless it is 0.
	Limit int `json:",omitempty"`
}

// Run is one life of a process under a claim. To is zero if it never stopped.
type Run struct {
	Span
	Token int64
	// Slot is the one that it was told, if any.
	Slot *int `json:",omitempty"`
	// Asked is when its pod was created, if that joined the claim.
	Asked time.Time `json:",omitzero"`
	// Succeeded means that it finished its claim's work, as Kubernetes counts that.
	Succeeded bool `json:",omitempty"`
	// Signalled means that its pod's deletion ended it or, for an External holder, its request's status.
	Signalled bool `json:",omitempty"`
}

// Write is a transaction that called dblock.fence.
type Write struct {
	Token int64
	// Refused means that the call failed because of the token.
	Refused bool `json:",omitempty"`
	// At is a time at which a transaction that passed was still open, or one
	// after the refusal.
	At time.Time
}

// SQLHold is a time in which a plain SQL client had a mutex's advisory lock.
type SQLHold struct {
	Span
	Mutex string
	// MySQL means that it had the mutex's named lock instead.
	MySQL bool `json:",omitempty"`
}

// Election is the record of one election's candidates.
type Election struct {
	Terms []Term
	// FinalLeaders is how many candidates had the label once faults had stopped.
	FinalLeaders int
}

// Term is a candidate's being seen as the leader with a new token.
type Term struct {
	Pod           string
	Token         int64
	Created, Seen time.Time
	// Until, if set, is a time at which it still had the label.
	Until time.Time `json:",omitzero"`
}

// Fault is one that fired.
type Fault struct {
	Span
	Name, Moment, Proof string
	Effect              Effect `json:",omitempty"`
	// Cluster is the only one whose sessions it can end, or "" for any.
	Cluster string `json:",omitempty"`
}

// Effect is the most that a fault may do to advisory locks. The zero value may drop them.
type Effect string

const (
	// KeepsLocks ends no session.
	KeepsLocks Effect = "KeepsLocks"
	// DropsNamed ends sessions on MySQL alone.
	DropsNamed Effect = "DropsNamed"
	// StopsMySQL does that too, and MySQL refuses new ones while it lasts.
	StopsMySQL Effect = "StopsMySQL"
	// Restarts ends a session as planned, and lasts until the next has begun. That drops no lock.
	Restarts Effect = "Restarts"
)

func (e Effect) onMySQL() bool { return e == DropsNamed || e == StopsMySQL }

// reachesLedger reports whether the fault may come between a cluster and the ledger.
func (f Fault) reachesLedger(cluster string) bool {
	return (f.Cluster == "" || f.Cluster == cluster) && f.Effect != KeepsLocks && !f.Effect.onMySQL()
}

// Span is a stretch of time.
type Span struct{ From, To time.Time }

func (s Span) overlaps(other Span) bool { return s.From.Before(other.To) && other.From.Before(s.To) }
func (s Span) has(t time.Time) bool     { return !t.Before(s.From) && !t.After(s.To) }
func (s Span) covers(other Span) bool   { return !other.From.Before(s.From) && !other.To.After(s.To) }
func (s Span) String() string           { return clock(s.From) + " to " + clock(s.To) }

// within is the part of a span that another has too. If there is none, it ends before it begins.
func (s Span) within(other Span) Span {
	return Span{latest(s.From, other.From), slices.MinFunc([]time.Time{s.To, other.To}, time.Time.Compare)}
}

func clock(t time.Time) string {
	if t.Equal(never) {
		return "never"
	}
	return t.UTC().Format("15:04:05.000")
}

func (c *Claim) String() string { return fmt.Sprintf("%s in %s", c.Name, c.Cluster) }
