// Package ledger has the types of the record of claims that outlives a connection. It does no I/O.
//
// A session advisory lock dies with its connection, and the work that it guards
// does not. So a grant has two layers: the advisory locks, which every
// PostgreSQL client sees, and a row in the ledger, which only a release removes.
// The database is the authority on both. dblock.decide, in schema/sql/routines/55_decide.sql, says what
// becomes of a claim, and 30_order.sql has the order of grants. They run for one caller at a time.
//
// A claim's states:
//
//	waiting ── Acquire ──▶ held ── Release ──▶ (no row)
//	                        │ force release, takeover, or Release under a fence
//	                        ▼
//	                     revoked ── fenced transactions end ──▶ ended ── Release ──▶ (no row)
//
// Held and revoked claims block others. An ended one is only a mark, which tells
// its member to stop the work. A waiter that can't run is [Inactive]: it blocks nobody, and keeps
// its place. A hold under which nothing runs can become one. Every turn that ends is recorded as a [Turn].
//
// The packages under this one do the work. Each imports only those below it:
//
//	member    the client: joins a ledger, and has a method for each call
//	listener  the second connection: notifications, and reads for status
//	batch     calls in, answers out: one worker, one statement, one commit
//	session   the first connection: presence, advisory locks and bridges
//	mirror    the member's own rows in memory, and which waiter to wake
//	schema    the SQL, its migrations, and the script
package ledger
