package decide

import (
	"time"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/internal/ledger"
)

// Plan is what to do next. Nothing changes a plan once it is made.
type Plan struct {
	Effects effect.List
	// Again is when to look at the claim again, or zero to wait for news.
	Again time.Duration
	// Opens: the effects let the claim in.
	Opens bool
}

// Opening is the first plan of a pass, and the ledger call that follows it.
type Opening struct {
	Effects effect.List
	// Strays are calls in the ledgers that the claim has left, and Call is in its own.
	Strays  []StrayCall
	Call    Call
	Arrival Arrival
	// Wants: something of the claim waits to be let in.
	Wants bool

	claim  claim
	ruling ruling
}

// Op is a kind of ledger call.
type Op string

// The calls. Each is the method of member.Member that has its name.
const (
	None       Op = ""
	Acquire    Op = "acquire"
	Deactivate Op = "deactivate"
	Dismiss    Op = "dismiss"
	Admit      Op = "admit"
	Release    Op = "release"
	Reassert   Op = "reassert"
	Report     Op = "report"
)

// Call is one call of the ledger about one claim.
type Call struct {
	Op Op
	// Stamp has the claim for Acquire and Dismiss, and for Reassert also its token and slot.
	Stamp object.Stamp
	// Pods are for the claim's row, in Acquire, Admit and Reassert.
	Pods []ledger.Pod
	// Renew has Admit give the hold a new token.
	Renew bool
	// Idle tells Admit that nothing runs under the hold.
	Idle bool
	// Outcome is for Release, Deactivate and Dismiss. It is "" if there is nothing to record.
	Outcome ledger.Outcome
	// Reason is for Deactivate, and Dismissal for Dismiss.
	Reason    ledger.Inactive
	Dismissal ledger.Dismissal
	// Report is for Report. Admit and Deactivate can carry one too.
	Report *ledger.Report
}

// StrayCall is a call in the ledger of Snapshot.Strays[Stray].
type StrayCall struct {
	Stray int
	Call
}

// Reply is the ledger's answer. Reassert and Report have no verdict.
type Reply struct {
	Verdict ledger.Verdict
	// Row is the claim's after the call, or nil.
	Row *ledger.Row
	// Lacks keeps a granted claim's pods from starting: it has just lost a MySQL lock, or has yet to get it back.
	Lacks *cause.Cause
}

// Grip is what a pass leaves to be done about a claim's MySQL locks.
type Grip int

const (
	// LetGo frees them, or ends the wait for them.
	LetGo Grip = iota
	// KeepOn changes nothing.
	KeepOn
	// Hold keeps them for a hold, and takes any that it lacks.
	Hold
)

// Arrival is what becomes of a claim's place among those that have yet to enter the ledger.
type Arrival int

const (
	// Leave gives the place up, because the claim is in the ledger or won't be.
	Leave Arrival = iota
	// Stay keeps it, because what holds the claim up holds up all behind it.
	Stay
	// Defer keeps it, and wakes the earliest arrival, which must enter first.
	Defer
	// Move keeps it for the claim that its pods are joining, unless they can't.
	Move
)

// When to look again.
const (
	// Shortly is how long the tidying after a release waits, so that the next grant goes first.
	Shortly = 30 * time.Millisecond
	// Soon is for what ends by itself, with no event to say so.
	Soon = 250 * time.Millisecond
	// Later is for what waits on other people.
	Later = 3 * time.Second
)

// Earliest returns the shortest of the delays that are above zero, or zero.
func Earliest(delays ...time.Duration) time.Duration {
	var least time.Duration
	for _, delay := range delays {
		if delay > 0 && (least == 0 || delay < least) {
			least = delay
		}
	}
	return least
}
