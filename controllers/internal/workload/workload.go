// Package workload has an adapter for each kind of claim. An adapter says which
// pods are the claim's, when it is over and whether it succeeded, and which writes
// let it in, stop it or turn it away. When any of that happens is for package decide.
//
// Only Observe, Confirm and ReadStall read the cluster. The rest is pure.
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

// RowsOf returns any claim's rows, in all ledgers.
type RowsOf func(ledger.Ref) []*ledger.Row

// Observe reads a claim's objects. If it has a row, an object's absence would have consequences, and needs a live read.
func Observe(ctx context.Context, r read.Reader, ref ledger.Ref, rowsOf RowsOf) (Workload, error) {
	switch listed := len(rowsOf(ref)) > 0; ref.Kind {
	case ledger.KindJob:
		return observeJob(ctx, r, ref, rowsOf)
	case ledger.KindPod:
		return observePod(ctx, r, ref, rowsOf)
	case ledger.KindRun:
		return observeRun(ctx, r, ref, rowsOf)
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
	// GoesOn: it may ask again, so a row that it has keeps its place.
	GoesOn bool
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

// EndingOf returns the ending that a row keeps, or nil. The row may be nil.
func EndingOf(row *ledger.Row) *Ending {
	switch {
	case row != nil && row.Claim.Dismissal != nil:
		d := row.Claim.Dismissal
		return dismissed(d.Skipped, cause.New(d.Reason, "%s", d.Message))
	case row.TurnedAway():
		return dismissed(row.Outcome == ledger.OutcomeSkipped || row.Outcome == ledger.OutcomeAlreadyDone, cause.TurnedAway(row))
	default:
		return nil
	}
}

func dismissed(skipped bool, why *cause.Cause) *Ending {
	if skipped {
		return &Ending{Phase: v1alpha1.PhaseSkipped, Cause: why, Dismissed: true}
	}
	return &Ending{Phase: v1alpha1.PhaseFailed, Cause: why, Dismissed: true}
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
