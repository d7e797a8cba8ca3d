package ledger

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
	// Moved: another cluster has closed its lock or one of its keys. The claim is not woken when that ends.
	Moved Verdict = "Moved"
	// Superseded: a newer claim has turned it away. Its row stays until it is released.
	Superseded Verdict = "Superseded"
	// Next: only the advisory locks are lacking.
	Next Verdict = "Next"
)
