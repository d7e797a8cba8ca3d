package cause

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/internal/timing"
)

// Limits are a database's caps, for the messages that quote them.
type Limits struct{ Budget, MaxClaims int }

// Recovering explains the pause after a database may have lost commits.
func Recovering() *Cause {
	return New(v1alpha1.ReasonRecovering, "the database was restarted, promoted or restored, so commits may be lost: "+
		"nothing starts until every cluster in dblock.members has restored its holds, or for %.0f seconds", timing.Recovery.Seconds())
}

// NotGranted explains a verdict other than Granted. row is the claim's after that verdict.
func NotGranted(verdict ledger.Verdict, claim ledger.Claim, row *ledger.Row, limits Limits) *Cause {
	if verdict == ledger.SQLClient && row.Blocker == "" {
		verdict = ledger.Waiting
	}
	switch verdict {
	case ledger.SQLClient:
		return New(v1alpha1.ReasonWaitingForSQL, "waiting for the plain SQL client with %s, which holds the lock or is ahead in the server's queue", row.Blocker)
	case ledger.Fenced:
		return New(v1alpha1.ReasonWaitingForSQL, "waiting for the fenced transaction of %s to end", row.Fencer)
	case ledger.Recovering:
		return Recovering()
	case ledger.Paused:
		return New(v1alpha1.ReasonPaused, "DBLock %s is paused, and this keeps its place: kubectl get dblock %[1]s -n %s shows why and until when", claim.Lock, claim.Namespace)
	case ledger.Moved:
		return New(v1alpha1.ReasonLockChanged, "another cluster or DBLock has given one of its mutexes another key or database: make the same change to this lock; "+
			"or, if the two may run together, use the command in its lock's condition Ready, or else run in SQL: delete from dblock.moves where key in (%s)", keyList(claim))
	case ledger.BudgetFull:
		return New(v1alpha1.ReasonLockBudgetFull, "dblock has too few left of its %d advisory locks, half of the server's lock table: "+
			"wait for holders to finish, or raise max_locks_per_transaction", limits.Budget)
	case ledger.ShareFull:
		return New(v1alpha1.ReasonLockBudgetFull, "namespace %s has too few left of its %d advisory locks on the controller's database: "+
			"wait for holders to finish, raise max_locks_per_transaction, or use spec.database.secretRef", claim.Namespace, limits.Budget/2)
	case ledger.TooManyClaims:
		return New(v1alpha1.ReasonTooManyClaims, "namespace %s has %d holders and waiters on this database, which is the most: "+
			"wait for some to finish, or raise the controller's --max-claims-per-namespace", claim.Namespace, limits.MaxClaims)
	default:
		return waiting(claim, row)
	}
}

func waiting(claim ledger.Claim, row *ledger.Row) *Cause {
	if row.Queued() && row.Note != "" {
		return Deadlock(row)
	}
	text := "waiting for its turn"
	if claim.Kind != ledger.KindRequest || claim.Lock != claim.Name {
		text += fmt.Sprintf(": kubectl get dblock %s -n %s shows who holds", claim.Lock, claim.Namespace)
	}
	if row.Queued() && row.Duplicate {
		text += "; it has the once key of an earlier claim, and is skipped if that succeeds"
	} else if claim.WhenBusy != "" {
		text += fmt.Sprintf("; whenBusy: %s applies only to new work, behind a holder that is seen to be live", claim.WhenBusy)
	}
	return New(v1alpha1.ReasonWaiting, "%s", text)
}

// Deadlock explains a waiter whose row has a note.
func Deadlock(row *ledger.Row) *Cause {
	return New(v1alpha1.ReasonDeadlock, "deadlock: %s. Stop one of these, and have all take their locks in one order, or through one DBLock with all the mutexes", row.Note)
}

// TurnedAway explains a waiter that the ledger has turned away.
func TurnedAway(row *ledger.Row) *Cause {
	switch claim := row.Claim; row.Outcome {
	case ledger.OutcomeAlreadyDone:
		return New(v1alpha1.ReasonAlreadyDone, "skipped: a run of %s with the once key %q has succeeded already", claim.Lock, cmp.Or(claim.Once, &ledger.Once{}).Key)
	case ledger.OutcomeSkipped:
		return New(v1alpha1.ReasonSkipped, "skipped: %s was busy, and whenBusy is Skip", claim.Lock)
	case ledger.OutcomeLockBusy:
		return New(v1alpha1.ReasonLockBusy, "%s was busy, and whenBusy is Fail", claim.Lock)
	default:
		return New(v1alpha1.ReasonSuperseded, "it was superseded on %s by %s, which is newer", claim.Lock, row.DisplacedBy)
	}
}

// Held describes a hold to its holder.
func Held(row *ledger.Row) *Cause {
	switch {
	case !row.ReassertedAt.IsZero():
		return New(v1alpha1.ReasonReasserted, "holds %s with token %d; the ledger had lost the hold, and it was put back", row.Claim.Lock, row.Token)
	case row.Gaps > 0:
		c := New(v1alpha1.ReasonSessionLost, "holds %s with token %d; %s", row.Claim.Lock, row.Token, Gaps(row))
		c.Bulk = true
		return c
	default:
		return New(v1alpha1.ReasonAcquired, "holds %s with token %d", row.Claim.Lock, row.Token)
	}
}

// HeldLast is [Held] for a holder that has stopped, and may be gone before anyone looks.
func HeldLast(row *ledger.Row) *Cause {
	c := Held(row)
	c.Bulk = false
	return c
}

// HadGap ends the last word to a holder whose hold had a gap.
const HadGap = "; its hold had a gap, in which plain SQL clients could get in"

// EndedInAGap is the last word to a holder that goes while its database can't be reached.
func EndedInAGap(claim ledger.Claim) *Cause {
	return New(v1alpha1.ReasonSessionLost, "its turn on %s ended while the database could not be reached%s", claim.Lock, HadGap)
}

// Gaps describes the times that a hold was without its advisory locks.
func Gaps(row *ledger.Row) string {
	text := fmt.Sprintf("the database session was lost during the hold (gaps: %d), which let in plain SQL clients but no dblock holder", row.Gaps)
	if row.Blocker != "" {
		text += fmt.Sprintf("; the SQL client with %s has the advisory lock now", row.Blocker)
	}
	return text
}

// Marked explains a row's mark, or returns nil if it has none.
func Marked(row *ledger.Row) *Cause {
	switch row.Mark {
	case ledger.MarkForceReleased:
		return New(v1alpha1.ReasonForceReleased, "its hold on %s was force-released", row.Claim.Lock)
	case ledger.MarkTakenOver:
		return New(v1alpha1.ReasonTakenOver, "its hold on %s was taken over, because its controller was gone for takeoverAfterSeconds (%d)",
			row.Claim.Lock, row.Claim.TakeoverAfterSeconds)
	case ledger.MarkReplaced:
		return New(v1alpha1.ReasonReplaced, "it was replaced on %s by %s, which is newer and starts once it has stopped", row.Claim.Lock, row.DisplacedBy)
	case ledger.MarkSessionLost:
		return New(v1alpha1.ReasonSessionLost, "the advisory lock of %s was dropped under its holder, and a SQL client has taken it (see onSessionLoss)", row.Claim.Lock)
	case ledger.MarkConflict:
		return New(v1alpha1.ReasonConflict, "the database lost commits, and another claim that holds %s may be running, so this holder must stop", row.Claim.Lock)
	case ledger.MarkAlreadyEnded:
		return New(v1alpha1.ReasonNotGranted, "its turn on %s with token %d had already ended, and the cluster shows it again, as after a restore of etcd: "+
			"create it again if its work is still needed", row.Claim.Lock, row.Token)
	default:
		return nil
	}
}

// Missing explains a hold that stays because the cluster lacks something that was let in under it, such as pod/NAME.
func Missing(name string, row *ledger.Row) *Cause {
	lock := row.Claim.Lock
	if row.Claim.Kind == ledger.KindRequest && lock == row.Claim.Name {
		// A request with mutexes of its own has no DBLock to release it through.
		lock = ""
	}
	return New(v1alpha1.ReasonWaiting, "%s was let in, but this cluster no longer shows that and the controller did not see it end, so it may still be running, "+
		"as after a clone or a restore of the cluster; if you are sure that it has stopped, run: %s", name, HowToForce(row, lock))
}

// HowToForce is what to type to force-release a hold. lock is a DBLock in its namespace that can do so, or "".
func HowToForce(row *ledger.Row, lock string) string {
	sql := fmt.Sprintf("select dblock.force_release(%d)", row.Token)
	if lock == "" {
		return sql
	}
	return fmt.Sprintf("kubectl dblock release %s -n %s --force --token %d (or in SQL: %s)", lock, row.Claim.Namespace, row.Token, sql)
}

// SQLWaiters names the plain SQL clients that wait for a hold, or returns "".
func SQLWaiters(waiters []ledger.SQLWaiter) string {
	const most = 5
	if len(waiters) == 0 {
		return ""
	}
	var names []string
	for _, waiter := range waiters[:min(len(waiters), most)] {
		names = append(names, waiter.Client)
	}
	if len(waiters) > most {
		names = append(names, "more")
	}
	text := "plain SQL clients wait for its advisory lock: " + strings.Join(names, ", ")
	if i := slices.IndexFunc(waiters, func(w ledger.SQLWaiter) bool { return w.HoldsUp != "" }); i >= 0 {
		text += fmt.Sprintf("; %s waits in turn for the transaction of pid %d, as CREATE INDEX CONCURRENTLY does: "+
			"if that is this holder's work, it is a deadlock that the server can't see; end it with: select pg_cancel_backend(%[2]d)",
			waiters[i].HoldsUp, waiters[i].PID)
	}
	return text
}

// LockChanged explains to a namespace's waiters that a lock's binding has yet to change. It may be another lock on the same mutex.
func LockChanged(lock *v1alpha1.DBLock, namespace string) *Cause {
	if lock.Namespace != namespace {
		return New(v1alpha1.ReasonLockChanged, "DBLock %s of namespace %s is about to have the same mutex, and waits for the holders of its old keys or database", lock.Name, lock.Namespace)
	}
	return New(v1alpha1.ReasonLockChanged, "DBLock %s is getting other keys or another database, and this keeps its place: "+
		"kubectl describe dblock %[1]s -n %s shows whom it waits for", lock.Name, lock.Namespace)
}

// Moved explains a lock that waits to follow another cluster's move. override is a command.
func Moved(move ledger.Move, override string) *Cause {
	if move.Destination == "" {
		return New(v1alpha1.ReasonLockChanged, "cluster %s has given DBLock %s other keys, and this lock has the old ones, so it grants nothing: "+
			"make the same change here; or, if the two may run together, run: %s", move.ClusterName, move.Lock, override)
	}
	return New(v1alpha1.ReasonLockChanged, "cluster %s has moved DBLock %s to database %s, so this lock grants nothing: "+
		"point the locks at one database, in every cluster; or, if the two may run together, run: %s", move.ClusterName, move.Lock, move.Destination, override)
}

// LeftKeys explains a lock that has the keys which, by the ledger, it has left. override is a command.
func LeftKeys(move ledger.Move, override string) *Cause {
	return New(v1alpha1.ReasonLockChanged, "the ledger says that this cluster gave it the keys %v in place of these, so it grants nothing: "+
		"if the cluster was restored, make that edit of its mutexes again; or, if nobody holds those keys, run: %s", move.NewKeys, override)
}

// Failing explains an error that keeps coming back.
func Failing(err error) *Cause {
	if pgErr, ok := errors.AsType[sqlError](err); ok && pgErr.SQLState() == "22P05" {
		return New(v1alpha1.ReasonRepeatedError, "the database's encoding can't store a character of its id, its holder's name or a mutex's name: "+
			"change that text, or use a database with the encoding UTF8 (%v)", pgErr)
	}
	return New(v1alpha1.ReasonRepeatedError, "the controller keeps failing on it, and goes on trying: %v", err)
}

type sqlError interface {
	error
	SQLState() string
}

// Refused explains that the API server would not take the write that lets a claim in.
func Refused(err error) *Cause {
	return New(v1alpha1.ReasonAdmissionRefused, "at its last turn the API server refused the write that lets it in, "+
		"so others go first and it tries again: exempt dblock's controller from that rule, or correct the object: %v", err)
}

// keyList returns a claim's keys as a list in SQL.
func keyList(claim ledger.Claim) string {
	return strings.Join(sliceutil.Map(claim.Mutexes, func(m ledger.Mutex) string { return "'" + m.Key.String() + "'" }), ", ")
}
