package ledger

// Verdict is the ledger's answer to a call.
type Verdict string

// The verdicts.
const (
	// Granted: the recorded pods may start.
	Granted Verdict = "Granted"
	// Waiting: behind a holder or an earlier waiter.
	Waiting Verdict = "Waiting"
	// SQLClient: a session outside the ledger has one of the advisory locks.
	SQLClient Verdict = "SQLClient"
	// TurnedAway: by its lock's policy, as its row's Outcome says. The row stays until it is released.
	TurnedAway Verdict = "TurnedAway"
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
	// Deactivated: the claim is inactive, and keeps its place.
	Deactivated Verdict = "Deactivated"
	// Noted: the report is stored.
	Noted Verdict = "Noted"
	// Paused: its lock is. It keeps its place, and blocks nobody.
	Paused Verdict = "Paused"
	// Moved: another cluster has closed its lock or one of its keys. The claim is not woken when that ends.
	Moved Verdict = "Moved"
	// Next: only the advisory locks are lacking.
	Next Verdict = "Next"
)
