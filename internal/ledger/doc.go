// Package ledger keeps the record of claims that outlives a connection.
//
// A session advisory lock dies with its connection, and the work that it guards
// does not. So a grant has two layers: the advisory locks, which every
// PostgreSQL client sees, and a row in the ledger, which only a release removes.
// The database is the authority on both. The rule for granting is in
// sql/30_order.sql, and runs there for one caller at a time.
//
// A [Member] is one cluster's session. It holds the cluster's advisory locks and
// a presence lock on one connection, and changes the ledger on that connection
// only. A member that was replaced or cut off can therefore change nothing, and
// a call that gets no answer ends the member: the next one reads what happened.
//
// Callers queue their calls, and the member's one worker sends all that are pending
// as a batch: one statement and one commit, in which each call fails alone.
//
// A member that shuts down with [Member.Leave] has its sessions keep their advisory locks
// on the server, as bridges. The next one takes each lock over when nobody waits for it.
//
// A claim's states:
//
//	waiting ── Acquire ──▶ held ── Release ──▶ (no row)
//	                        │ force release, takeover, or Release under a fence
//	                        ▼
//	                     revoked ── fenced transactions end ──▶ ended ── Release ──▶ (no row)
//
// Held and revoked claims block others. An ended one is only a mark, which tells
// its member to stop the work. A waiter that can't run is aside: it blocks nobody,
// and keeps its place. A hold whose work never started can step aside too. The waiters of a
// paused lock are out of the way likewise. Every turn that ends is recorded: see [Member.Past].
//
// # Upgrades
//
// The ledger only grows, so that every released controller works on the newest.
// Tables change by the numbered files of sql/migrations, each of which runs once.
// The functions and views of sql/*.sql are applied again when their revision is
// later than the ledger's, or when the catalog shows that they were altered. One
// statement, sql/upgrade/upgrade.sql, does all that, for [Join] and for [Script].
//
// A member that can't upgrade the ledger joins it as it is, to keep its holds. So
// the calls that arrive, re-assert, describe and release must work on every
// earlier ledger too.
package ledger
