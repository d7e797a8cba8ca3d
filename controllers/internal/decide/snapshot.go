// Package decide is the lock protocol: a snapshot of one claim goes in, and a plan
// comes out. It knows no kind of claim, reads nothing, and is told the time.
//
// A pass over a claim has two decisions. [First] says what to do before the
// ledger is called, and which call to make, if any. [Second] says what follows
// from the reply.
package decide

import (
	"slices"
	"time"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
)

// Snapshot is all that is known of one claim.
type Snapshot struct {
	Work workload.Workload
	// Terms are what it would ask for now. A hold keeps the terms in its row.
	Terms terms.Terms
	// BadTerms is why it can't ask for them.
	BadTerms *cause.Cause
	// Lock is the DBLock that it names, and Closed says that nobody can queue on that.
	Lock   string
	Closed bool

	// Raised is its hold with the higher limits that its lock has by now, or nil.
	Raised *ledger.Claim

	// AskedBy is the seq of a waiter that asked whether this holder is live, before Work was read from the API server. It is zero if none did.
	AskedBy int64
	// Stall is what the cluster says of a holder that runs nothing.
	Stall workload.Stall

	Standing Standing
	Named    Named
	// Strays are its rows in ledgers that it no longer uses.
	Strays []Standing
	// Unbound is why nobody starts through its lock until a binding has changed, or nil.
	Unbound *cause.Cause
	// Bound is the ledger in its lock's binding. It is for a claim that has a grant, and nil if there is no binding.
	Bound *terms.Ledger
	// Outdated: its grant may be a backup's, and its lock now has other keys or stricter terms.
	Outdated bool
	// StillBound: whatever its lock's spec says, the binding is on the claim's ledger, and can't leave before the claim's hold ends.
	StillBound bool
	// Refusal is why it could not be let in at its last turn, or nil. It may try again after RetryIn.
	Refusal *cause.Cause
	RetryIn time.Duration

	Now time.Time
	// Lease is zero if it has none, and Unrenewed is how long it has gone without a renewal.
	Lease, Unrenewed time.Duration
	// Preceded: a claim that arrived before it has yet to enter the ledger.
	Preceded bool
}

// Named is how a claim's MySQL locks stand. It is zero for a claim that has none.
type Named struct {
	// Problem is why one of its servers grants nothing now. It is for a claim that has no grant.
	Problem *cause.Cause
	// Lacks is set while a hold is without one of them.
	Lacks *cause.Cause
	// Gap: the hold has been without one since its row last said so.
	Gap bool
}

// Standing is where a claim stands in one database. It is zero for a claim that has none.
type Standing struct {
	Database terms.Database
	// Address is for people, and LedgerID for stamps.
	Address, LedgerID string
	Limits            cause.Limits
	// Problem is why the database grants nothing now.
	Problem *cause.Cause
	// Failure is why calls have been failing. That is no reason not to make them.
	Failure *cause.Cause
	// Offline: there is no session, so Row is unknown. Untried: nothing has begun to connect.
	Offline, Untried bool
	// Early: the controller has just started, and a bridge may well have the advisory locks. Bridged: one is known to.
	Early, Bridged bool
	// Retired: the Secret has since been pointed at another database.
	Retired bool

	Row        *ledger.Row
	SQLWaiters []ledger.SQLWaiter
	// Now is the time on the database's clock, which is that of Row.
	Now time.Time
	// RecoveredAt is when the ledger may last have lost commits, as in a restart or a restore.
	RecoveredAt time.Time
}

// MayBeRestored reports whether a granted row may be of a hold that has ended, and has come back with a backup of the database.
func (s Standing) MayBeRestored() bool { return s.RecoveredAt.After(s.Row.GrantedAt) }

// Home returns the database that a claim is on. That is the one that its running
// work is stamped with, or else one where it holds or was turned away, or else the one that it asks
// for, or has a place in while it can't ask, or may owe a release. With none of those, any rows that it has are strays.
func Home(ask workload.Ask, rows []Standing, asked *terms.Database) *terms.Database {
	held := slices.IndexFunc(rows, func(s Standing) bool { return (s.Row.Granted() || s.Row.TurnedAway()) && !s.Retired })
	waits := slices.IndexFunc(rows, func(s Standing) bool { return !s.Retired })
	switch {
	case ask.Runs != nil:
		return &ask.Runs.Database
	case held >= 0:
		return &rows[held].Database
	case asked != nil:
		return asked
	case waits >= 0 && (ask.Applicant != nil || ask.GoesOn):
		return &rows[waits].Database
	case ask.Owes != nil:
		return &ask.Owes.Database
	default:
		return nil
	}
}
