package controllers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/pglock/ledger"
)

// listed is how many holders and waiters a lock's status names.
const listed = 10

// described is a snapshot of a lock.
type described struct {
	lock *v1alpha1.DBLock
	// cluster is this cluster's UID.
	cluster string
	address string
	// ready says whether the lock is usable.
	ready *cause
	// claims is nil if the ledger can't be read.
	claims *ledger.Description
}

func (c *controller) reconcileLock(ctx context.Context, key client.ObjectKey) (again time.Duration, err error) {
	lock, err := get[v1alpha1.DBLock](ctx, c.client, key.Namespace, key.Name, "")
	if lock == nil {
		c.statusPace.forget(key)
		return 0, err
	}
	if err := c.written.check(lock); err != nil {
		return 0, err
	}
	if asksForRelease(lock) {
		return c.forceRelease(ctx, lock)
	} else if lock.IsRequest() {
		return 0, nil
	}
	pace := c.statusPace.of(key)
	if lacking := 1 - pace.Tokens(); lacking > 0 {
		return time.Duration(lacking/statusRate*float64(time.Second)) + time.Millisecond, nil
	}
	state := c.databases.State(databaseOf(lock))
	if causeOf(state.Problem).unfitToTell(lock.Status.ObservedGeneration == lock.Generation) {
		return 0, nil
	}

	s := described{lock: lock, cluster: c.cluster, address: state.Address}
	anyone := applicant{ref: ledger.Ref{Namespace: lock.Namespace}, annotations: map[string]string{v1alpha1.AnnotationID: "0"}}
	_, problem := termsOf(anyone, lock, c.options.GlobalNamespaces)
	s.ready = cmp.Or(problem, causeOf(state.Problem))
	if s.ready.is(v1alpha1.ReasonTooManyDatabases) {
		again = later
	}
	if member := state.Member; member != nil {
		keys := fixedKeys(lock)
		if problem.is(v1alpha1.ReasonScopeForbidden) {
			// A namespace may not see who holds keys that it may not use.
			keys = nil
		}
		claims, err := member.Describe(ctx, keys, lock.Namespace, lock.Name, listed)
		if err != nil {
			return 0, err
		}
		s.claims = &claims
		if health := member.Health(); health.Recovering {
			s.ready = cmp.Or(s.ready, recovering)
		} else if claims.HolderCount == 0 {
			s.ready = cmp.Or(s.ready, c.whyFull(member, lock))
		}
	}
	// What a waiter's id names may be held through another DBLock, whose changes don't lead here.
	perEntity := s.claims != nil && s.claims.Waiting > 0 && needsID(lock, v1alpha1.Policy{})
	if perEntity || s.ready.is(v1alpha1.ReasonLockBudgetFull, v1alpha1.ReasonTooManyClaims) {
		again = later
	}
	s.ready = cmp.Or(s.ready, causef(v1alpha1.ReasonAvailable, "the lock is usable"))
	status := lockStatus(s)
	if equality.Semantic.DeepEqual(lock.Status, status) {
		return again, nil
	}
	pace.Allow()
	return again, c.routine.run(ctx, func() error {
		_, err := c.writeStatus(ctx, lock, status, s.ready)
		return err
	})
}

// whyFull says which limit would keep a free lock from being granted, if any.
func (c *controller) whyFull(member *ledger.Member, lock *v1alpha1.DBLock) *cause {
	verdict := member.Limit(lock.Namespace, len(lock.EffectiveMutexes()))
	if verdict == "" {
		return nil
	}
	return whyNotGranted(verdict, ledger.Claim{Ref: ledger.Ref{Namespace: lock.Namespace}}, nil, member.Budget(), c.options.MaxClaims)
}

func lockStatus(s described) v1alpha1.DBLockStatus {
	status := *s.lock.Status.DeepCopy()
	status.ObservedGeneration, status.Database = s.lock.Generation, s.address
	status.Mutexes = nil
	for _, mutex := range s.lock.EffectiveMutexes() {
		shown := v1alpha1.MutexStatus{Name: mutex.Name, Key: mutex.Key}
		if key, fixed := fixedKey(s.lock.Namespace, mutex); fixed {
			shown.Key = key.String()
		}
		status.Mutexes = append(status.Mutexes, shown)
	}
	setCondition(&status, v1alpha1.ConditionReady, truth(s.ready.is(v1alpha1.ReasonAvailable)), s.ready)
	if s.claims == nil {
		// Holds outlast an outage, so the last known holder is better than none.
		setCondition(&status, v1alpha1.ConditionBusy, metav1.ConditionUnknown,
			causef(s.ready.reason, "the ledger can't be read, so holders and waiters are as last seen"))
		return status
	}

	status.Holders, status.HolderCount = s.contenders(s.claims.Holders), &s.claims.HolderCount
	status.Queue, status.Waiting = s.contenders(s.claims.Queue), &s.claims.Waiting
	status.Holder, status.Token = "", 0
	busy := causef(v1alpha1.ReasonFree, "nobody holds the lock")
	if len(status.Holders) > 0 {
		first := status.Holders[0]
		if s.claims.HolderCount == 1 && s.exclusive(s.claims.Holders[0].Claim) {
			status.Holder, status.Token = first.String(), first.Token
		}
		busy = whyBusy(status.Holders, s.claims.HolderCount)
	} else if i := slices.IndexFunc(s.claims.Queue, func(e ledger.Entry) bool { return e.Blocker != "" && e.AbsentSince.IsZero() }); i >= 0 {
		status.Holder = "SQL client " + printable(s.claims.Queue[i].Blocker)
		busy = causef(v1alpha1.ReasonHeld, "held by a plain %s: end its session or its transaction to free the lock", status.Holder)
	}
	setCondition(&status, v1alpha1.ConditionBusy, truth(!busy.is(v1alpha1.ReasonFree)), busy)
	return status
}

// exclusive reports whether a holder has any of this lock's mutexes to itself.
func (s described) exclusive(holder ledger.Claim) bool {
	ours := holder.Namespace == s.lock.Namespace && holder.Lock == s.lock.Name || needsID(s.lock, v1alpha1.Policy{})
	keys := fixedKeys(s.lock)
	return slices.ContainsFunc(holder.Mutexes, func(m ledger.Mutex) bool { return !m.Shared && (ours || slices.Contains(keys, m.Key)) })
}

func whyBusy(holders []v1alpha1.Contender, count int32) *cause {
	shown := holders[max(0, slices.IndexFunc(holders, func(h v1alpha1.Contender) bool { return h.Message != "" }))]
	busy := causef(v1alpha1.ReasonHeld, "held by %s", shown)
	if count > 1 {
		busy = causef(v1alpha1.ReasonHeld, "held by %d, among them %s", count, shown)
	}
	if shown.Message != "" {
		busy.message += ": " + shown.Message
	}
	return busy
}

func (s described) contenders(entries []ledger.Entry) []v1alpha1.Contender {
	var contenders []v1alpha1.Contender
	for _, entry := range entries {
		claim := entry.Claim
		contender := v1alpha1.Contender{
			Name:    printable(claim.Holder),
			Token:   entry.Token,
			Since:   metav1.NewTime(cmp.Or(entry.GrantedAt, entry.QueuedAt).Truncate(time.Second)),
			Message: remarks(s.lock, entry),
		}
		if entry.Cluster != s.cluster {
			contender.Cluster = printable(entry.ClusterName)
		}
		if entry.Cluster != s.cluster || claim.Namespace != s.lock.Namespace {
			contender.Namespace = claim.Namespace
		}
		if claim.Kind == ledger.KindRequest {
			contender.Request = claim.Name
		}
		for _, mutex := range claim.Mutexes {
			contender.Mutexes = append(contender.Mutexes, mutex.Name)
			contender.Keys = append(contender.Keys, mutex.Key.String())
		}
		contenders = append(contenders, contender)
	}
	return contenders
}

// remarks says all that is unusual about a holder or a waiter.
func remarks(lock *v1alpha1.DBLock, entry ledger.Entry) string {
	var said []string
	say := func(when bool, format string, args ...any) {
		if when {
			said = append(said, fmt.Sprintf(format, args...))
		}
	}
	absent, since := !entry.AbsentSince.IsZero(), entry.AbsentSince.UTC().Format(time.RFC3339)
	if !entry.Granted() {
		say(absent, "its controller has been gone since %s, so it keeps its place and blocks nobody", since)
		say(!absent && entry.Blocker != "", "waits for the plain SQL client with %s", entry.Blocker)
		return printable(strings.Join(said, "; "))
	}
	if marked := whyMarked(&entry.Row); marked != nil {
		said = append(said, marked.message)
	}
	say(entry.Fencer != "", "its token outlives it until the fenced transaction of %s ends: end that with pg_terminate_backend", entry.Fencer)
	say(entry.Note != "", "%s", entry.Note)
	say(absent, "its controller has been gone since %s, so nothing can see it stop", since)
	say(absent && entry.Claim.TakeoverAfterSeconds > 0, "it is taken over %d seconds after that", entry.Claim.TakeoverAfterSeconds)
	say(absent && entry.State == ledger.StateHeld, "if you are sure that it has stopped, run: %s", howToForce(lock, entry))
	say(!entry.ReassertedAt.IsZero(), "the ledger had lost this hold, and it was put back")
	say(entry.Gaps > 0 && entry.ReassertedAt.IsZero(), "%s", gapText(&entry.Row))
	return printable(strings.Join(said, "; "))
}
