package lockstatus

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// listed is how many holders and waiters a lock's status names.
const listed = 10

// snapshot is all that a lock's status is made from.
type snapshot struct {
	lock    *v1alpha1.DBLock
	binding *v1alpha1.Binding
	// cluster is this cluster's UID.
	cluster string
	address string
	// ready says whether the lock is usable.
	ready *cause.Cause
	// failing: the database's calls fail, and only another try shows when that ends.
	failing bool
	// claims is nil if the ledger can't be read.
	claims *ledger.Description
	now    time.Time
}

func (s snapshot) status() v1alpha1.DBLockStatus {
	status := *s.lock.Status.DeepCopy()
	status.ObservedGeneration, status.Database, status.Binding = s.lock.Generation, s.address, s.binding
	if s.lock.Annotations[v1alpha1.AnnotationHistory] == "" {
		status.History = nil
	}
	status.Mutexes = nil
	for _, mutex := range terms.Outlines(s.lock) {
		shown := v1alpha1.MutexStatus{Name: cause.Line(mutex.Name), Key: cause.Line(mutex.RawKey)}
		if mutex.Key != nil {
			shown.Key = mutex.Key.String()
		}
		status.Mutexes = append(status.Mutexes, shown)
	}
	object.SetReady(&status, s.ready.Is(v1alpha1.ReasonAvailable), s.ready, s.now)
	if s.claims == nil {
		// Holds outlast an outage, so the last known holder is better than none.
		object.SetCondition(&status, v1alpha1.ConditionBusy, metav1.ConditionUnknown,
			cause.New(s.ready.Reason, "the ledger can't be read, so holders and waiters are as last seen"), s.now)
		return status
	}

	status.Holders, status.HolderCount = s.contenders(s.claims.Holders), &s.claims.HolderCount
	status.Queue, status.Waiting = s.contenders(s.claims.Queue), &s.claims.Waiting
	status.Holder, status.Token, status.Pause = "", 0, pauseOf(s.claims.Pause)
	busy := cause.New(v1alpha1.ReasonFree, "nobody holds the lock")
	if len(status.Holders) > 0 {
		first := status.Holders[0]
		if s.claims.HolderCount == 1 && s.exclusive(s.claims.Holders[0].Claim) {
			status.Holder, status.Token = first.String(), first.Token
		}
		busy = busyCause(status.Holders, s.claims.HolderCount)
	} else if i := slices.IndexFunc(s.claims.Queue, func(e ledger.Entry) bool { return e.Blocker != "" && e.AbsentSince.IsZero() }); i >= 0 {
		status.Holder = "SQL client " + cause.Printable(s.claims.Queue[i].Blocker)
		busy = cause.New(v1alpha1.ReasonHeld, "held by a plain %s: end its session or its transaction to free the lock", status.Holder)
	}
	object.SetCondition(&status, v1alpha1.ConditionBusy, object.Truth(!busy.Is(v1alpha1.ReasonFree)), busy, s.now)
	return status
}

// exclusive reports whether a holder has any of this lock's mutexes to itself.
func (s snapshot) exclusive(holder ledger.Claim) bool {
	ours := holder.Namespace == s.lock.Namespace && holder.Lock == s.lock.Name || s.lock.MutexesNeedID()
	keys := terms.FixedKeys(s.lock)
	return slices.ContainsFunc(holder.Mutexes, func(m ledger.Mutex) bool { return !m.Shared && (ours || slices.Contains(keys, m.Key)) })
}

func busyCause(holders []v1alpha1.Contender, count int32) *cause.Cause {
	shown := holders[max(0, slices.IndexFunc(holders, func(h v1alpha1.Contender) bool { return h.Message != "" }))]
	busy := cause.New(v1alpha1.ReasonHeld, "held by %s", shown)
	if count > 1 {
		busy = cause.New(v1alpha1.ReasonHeld, "held by %d, among them %s", count, shown)
	}
	if shown.Message != "" {
		busy.Message += ": " + shown.Message
	}
	return busy
}

func (s snapshot) contenders(entries []ledger.Entry) []v1alpha1.Contender {
	var contenders []v1alpha1.Contender
	for _, entry := range entries {
		claim := entry.Claim
		contender := v1alpha1.Contender{
			Name:     cause.Printable(claim.Holder),
			Token:    entry.Token,
			Slot:     entry.Slot,
			Priority: claim.Priority,
			Since:    metav1.NewTime(cmp.Or(entry.GrantedAt, entry.QueuedAt).Truncate(time.Second)),
			Message:  remarks(s.lock, entry, entry.Cluster == s.cluster),
		}
		if entry.Cluster != s.cluster {
			contender.Cluster = cause.Printable(entry.ClusterName)
		}
		if entry.Cluster != s.cluster || claim.Namespace != s.lock.Namespace {
			contender.Namespace = cause.Line(claim.Namespace)
		}
		if claim.Kind == ledger.KindRequest {
			contender.Request = cause.Line(claim.Name)
		}
		for _, pod := range entry.Joined {
			contender.Pods = append(contender.Pods, cause.Line(pod))
		}
		for _, mutex := range claim.Mutexes {
			contender.Mutexes = append(contender.Mutexes, cause.Line(mutex.Name))
			contender.Keys = append(contender.Keys, mutex.Key.String())
		}
		contenders = append(contenders, contender)
	}
	return contenders
}

// remarks says all that is unusual about a holder or a waiter.
func remarks(lock *v1alpha1.DBLock, entry ledger.Entry, here bool) string {
	var said []string
	say := func(when bool, format string, args ...any) {
		if when {
			said = append(said, fmt.Sprintf(format, args...))
		}
	}
	absent, since := !entry.AbsentSince.IsZero(), entry.AbsentSince.UTC().Format(time.RFC3339)
	shutOut := absent && entry.AwaitsUpgrade && !here
	const upgradeAdvice = "that controller has not connected since the ledger was migrated: upgrade dblock in cluster %s"
	// A raised limit reaches this lock's own claims in a moment.
	if own := here && entry.Claim.Namespace == lock.Namespace && entry.Claim.Lock == lock.Name; !own {
		for _, lower := range terms.LowerThan(entry.Claim, lock) {
			mutex := entry.Claim.Mutexes[lower.Index]
			say(true, "its limit of %d on %s is lower than this lock's, and the lowest binds: raise it in DBLock %s, in cluster %s",
				mutex.Limit, mutex.Name, entry.Claim.Lock, entry.ClusterName)
		}
	}
	if !entry.Granted() {
		say(absent, "its controller has been gone since %s, so it keeps its place and blocks nobody", since)
		say(shutOut, upgradeAdvice, entry.ClusterName)
		say(!absent && entry.Blocker != "", "waits for the plain SQL client with %s", entry.Blocker)
		if !absent && entry.Note != "" {
			said = append(said, cause.Deadlock(&entry.Row).Message)
		}
		return cause.Line(strings.Join(said, "; "))
	}
	for _, mutex := range terms.HeldAlone(entry.Claim, lock) {
		say(true, "it was granted %s with no limit, and so has it to itself until it ends", mutex)
	}
	if marked := cause.Marked(&entry.Row); marked != nil {
		said = append(said, marked.Message)
	}
	say(entry.Fencer != "", "its token outlives it until the fenced transaction of %s ends: end that with pg_terminate_backend", entry.Fencer)
	say(entry.Note != "", "%s", entry.Note)
	say(absent, "its controller has been gone since %s, so nothing can see it stop", since)
	say(shutOut, upgradeAdvice, entry.ClusterName)
	takeover := absent && entry.Claim.TakeoverAfterSeconds > 0
	say(takeover && !entry.AwaitsUpgrade && !entry.Elsewhere, "it is taken over %d seconds after that, once a waiter could then run", entry.Claim.TakeoverAfterSeconds)
	say(takeover && entry.AwaitsUpgrade, "it is not taken over, since its controller may only be too old to connect")
	say(takeover && !entry.AwaitsUpgrade && entry.Elsewhere, "it is not taken over, since its controller may be at work on another database")
	say(absent && entry.State == ledger.StateHeld, "if you are sure that it has stopped, run: %s", howToForce(lock, entry))
	say(!entry.ReassertedAt.IsZero(), "the ledger had lost this hold, and it was put back")
	say(entry.Gaps > 0 && entry.ReassertedAt.IsZero(), "%s", cause.Gaps(&entry.Row))
	return cause.Line(strings.Join(said, "; "))
}
