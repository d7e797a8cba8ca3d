// Package controllers makes pods and requests take turns on the ledger. It is
// wiring only: docs/development.md has a map of the packages under internal.
//
// The ledger decides who holds. The cluster shows who runs. A claim (a Job, a Pod,
// a request or a candidate) is reconciled by itself, never through its lock, so a
// handoff costs the same however long the queue is. Two more reconcilers write the
// status of locks and the routine conditions of pods, and give way to grants.
//
// Exclusion rests on three rules, which hold even with a deposed controller
// still running and every cache stale:
//
//  1. Record, then open. A pod is read, then recorded in its claim's row, and
//     only then ungated, by a patch guarded by the version that was read. A
//     deposed controller can't record, so it can't send a new patch.
//  2. Prove, then forget. A pod leaves the row only with proof that it has
//     stopped (internal/proof), or after a write that voids any patch still in flight.
//     Stopping can't be undone, so the cache is proof enough. Absence needs a live read,
//     and frees a pod that was let in only if a watch delivered its deletion.
//  3. Believe the pods. A running pod carries its claim, in a stamp. If the ledger
//     lacks it, it is put back before that ledger grants anything.
//
// A request follows the same rules, with its condition Acquired as the gate.
package controllers
