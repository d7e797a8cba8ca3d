// Package controllers makes pods and requests take turns on the ledger.
//
// The ledger decides who holds. The cluster shows who runs. A claim (a Job, a
// Pod or a request) is reconciled by itself, never through its lock, so a handoff
// costs the same however long the queue is. Each reconcile gathers a snapshot
// (*_observe.go), decides by a pure function (*_decide.go), and acts (*_act.go).
// Two debounced reconcilers write the status of locks and the routine conditions of
// pods, and give way to grants (pace.go).
//
// Exclusion rests on three rules, which hold even with a deposed controller
// still running and every cache stale:
//
//  1. Record, then open. A pod is read, then recorded in its claim's row, and
//     only then ungated, by a patch guarded by the version that was read. A
//     deposed controller can't record, so it can't send a new patch.
//  2. Prove, then forget. A pod leaves the row only with proof that it has
//     stopped (proof.go), or after a write that voids any patch still in flight.
//     Stopping can't be undone, so the cache is proof enough. Absence needs a live read.
//  3. Believe the pods. A running pod carries its claim (stamp.go). If the ledger
//     lacks it, it is put back before that ledger grants anything (reassert.go).
//
// A request follows the same rules, with its condition Acquired as the gate.
package controllers
