// Package workload has an adapter for each kind of claim. An adapter says which
// pods are the claim's, when it is over and whether it succeeded, and which writes
// let it in, stop it or turn it away. When any of that happens is for package decide.
//
// Only Observe and Confirm read the cluster. The rest is pure.
package workload

import (
	"context"
	"fmt"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// Workload is one claim's objects, as they were read. It never changes.
type Workload interface {
	// Ask says what the claim wants, and of which database.
	Ask() Ask
	// Confirm returns the workload with the live reads that its rows call for.
	Confirm(context.Context, read.Reader, Rows) (Workload, error)
	// Facts describes the claim beside its row, which may be nil. asked is what
	// it holds or, before a grant, what it asks for.
	Facts(row *ledger.Row, asked ledger.Claim) Facts

	// Bind stores what a successor needs, before the ledger hears of the claim.
	Bind(object.Stamp) effect.List
	// Open lets in the work that the ledger has just granted, with these pods.
	Open(View, proof.Pods) effect.List
	// Stop stops the work that was let in, because of View.Stop.
	Stop(View) effect.List
	// Warn reports the gaps of View.Row to work that ended before it was told of them.
	Warn(View) effect.List
	// End tells the claim that it gets no turn, or no more of one.
	End(View, Ending) effect.List
	// Show brings conditions and finalizers in line with the ledger.
	Show(View) effect.List
}

// Observe reads a claim's objects. listed says that some ledger has a row for it,
// so that an object's absence would have consequences and needs a live read.
func Observe(ctx context.Context, r read.Reader, ref ledger.Ref, listed bool) (Workload, error) {
	switch ref.Kind {
	case ledger.KindJob:
		return observeJob(ctx, r, ref, listed)
	case ledger.KindPod:
		return observePod(ctx, r, ref, listed)
	case ledger.KindRun:
		return observeRun(ctx, r, ref, listed)
	case ledger.KindRequest:
		return observeRequest(ctx, r, ref, listed)
	case ledger.KindCandidate:
		return observeCandidate(ctx, r, ref, listed)
	default:
		return nil, fmt.Errorf("this controller knows no claim of kind %q", ref.Kind)
	}
}

// Ask is what can be said of a claim before its row is known.
type Ask struct {
	// Applicant is nil if the claim asks for nothing new.
	Applicant *terms.Applicant
	// Runs is the stamp of its running work, if any.
	Runs *object.Stamp
	// Owes is the stamp of work whose row may still be in the ledger, though no DBLock leads there any more.
	Owes *object.Stamp
	// Lasts is as in Facts.
	Lasts bool
	// Lease, if not zero, ends the claim unless Renewal changes that often.
	Lease   time.Duration
	Renewal string
}

// Rows are what the ledgers say of a claim.
type Rows struct {
	// Row is in the claim's own database. Known is false if that can't be read.
	Row   *ledger.Row
	Known bool
	// Strays are in databases that the claim has left.
	Strays []*ledger.Row
}

// Facts are all that decisions know of a claim, whatever its kind.
type Facts struct {
	// Pods are all the claim's, and Running those that keep its hold until they stop.
	Pods, Running proof.Pods
	// Recorded: all its pods are listed in its row before they are let in.
	Recorded bool
	// Admitted are those of Running that its row must list.
	Admitted proof.Pods
	// Moves make its pods part of other claims. Until they are written, nothing else is decided.
	Moves effect.List
	// Unreadable: it depends on an owner that the controller can't read.
	Unreadable bool
	// Vanished: the API server has confirmed that a recorded pod is gone.
	Vanished bool
	// Missing names a pod or a request that its row shows as let in, and the cluster doesn't, though
	// nobody saw it end. It is "" if there is none.
	Missing string
	// Unwatched: the cache may never show that Running have stopped.
	Unwatched bool

	// Wants: something has been waiting to be let in, since Since. If that is zero, it has just begun.
	Wants bool
	Since time.Time
	// Enters: a grant would let something in now. Joining are the pods among it.
	Enters  bool
	Joining proof.Pods
	// Paused is why its owner has set it aside, and Unready why it can't queue yet.
	Paused, Unready *cause.Cause

	// Open: it has been told to go, and work may start at any time until it is told otherwise.
	Open bool
	// LetIn: that word is on a request, whose row must say so.
	LetIn bool
	// Workload and Selector are what a request is bound to, as in [ledger.Claim].
	Workload, Selector string
	// Gate is the object that such a word is written on, while one may be in flight.
	Gate object.Object
	// Stamp is what its work was let in with. It binds while the ledger can't be read.
	Stamp *object.Stamp
	// Lost: it seems to run on a grant that its row doesn't show. Restore is that
	// hold, if a live read confirmed it.
	Lost    bool
	Restore *Hold

	// Ending is an end that it has come to by itself, and has yet to be told.
	Ending    *Ending
	Succeeded bool
	// Outcome is how its objects say that it has ended, or "".
	Outcome ledger.Outcome
	// Pending: nothing runs, but Kubernetes has yet to say how its last pods count.
	// It keeps its hold, with those pods recorded, however long that takes.
	Pending bool
	// Owes: it keeps an object from going, until its end can be recorded.
	Owes bool
	// Patience is how long it keeps its hold with no pod, waiting for its next one.
	Patience time.Duration
	// Lasts: its owner may make more pods, and can't be told anything. So its row stays,
	// to keep its place, or the ending that it was Dismissed with.
	Lasts     bool
	Dismissed *Ending
	// OneTurn: it never queues again after a grant that was taken from it.
	OneTurn bool
	// External: only its holder can stop its work. Unstoppable: that is not known to listen.
	External, Unstoppable bool
	// Told is why that holder has been told to stop, or nil.
	Told *cause.Cause
	// Endless: it never finishes by itself, so a drain must stop it.
	Endless bool
	// Note explains a hold that lasts for a reason of the kind's own.
	Note string
}

// Ending is how a claim's wait or turn ends.
type Ending struct {
	Phase v1alpha1.Phase
	Cause *cause.Cause
	// Dismissed: it was turned away before it was let in.
	Dismissed bool
}

// Dismissal returns the ending as a row keeps it.
func (e Ending) Dismissal() ledger.Dismissal {
	return ledger.Dismissal{Skipped: e.Phase == v1alpha1.PhaseSkipped, Reason: e.Cause.Reason, Message: e.Cause.Message}
}

// EndingOf is the reverse of [Ending.Dismissal].
func EndingOf(d ledger.Dismissal) *Ending {
	e := &Ending{Phase: v1alpha1.PhaseFailed, Cause: cause.New(d.Reason, "%s", d.Message), Dismissed: true}
	if d.Skipped {
		e.Phase = v1alpha1.PhaseSkipped
	}
	return e
}

// View is what was decided about a claim, for its adapter to put into writes.
type View struct {
	Now   time.Time
	Terms terms.Terms
	// Address is the database's, for people.
	Address string
	Row     *ledger.Row
	// Stamp is for work that is let in under Row.
	Stamp object.Stamp

	// Obstacle keeps the claim from queueing, and Outage means that Row is unknown.
	Obstacle, Outage *cause.Cause
	// Bridged: in spite of the outage, bridges are known to have the hold's advisory locks.
	Bridged bool
	// Wait is why it is not let in, and Stop why it must stop.
	Wait, Stop *cause.Cause
	// Note explains a hold that lasts.
	Note string
}

// inGap reports whether an outage has left a holder without its locks. stamp is nil for one that never held.
func (v View) inGap(stamp *object.Stamp) bool {
	return v.Outage != nil && stamp != nil && (!v.Bridged || !stamp.Claim.Bridgeable())
}
