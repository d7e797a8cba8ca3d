// Package terms works out, from a DBLock and a claim's annotations, what the
// claim asks of which database.
package terms

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/internal/ledger"
)

// Terms are what a claim asks of which database, and how it waits.
type Terms struct {
	Claim    ledger.Claim
	Database Database
	WhenBusy v1alpha1.BusyPolicy
	// WaitTimeout is zero for never.
	WaitTimeout time.Duration
}

// Database names a database by its Secret, in the claim's namespace.
type Database string

// Own is the controller's own database.
const Own Database = ""

// DatabaseOf returns the database that a DBLock names.
func DatabaseOf(lock *v1alpha1.DBLock) Database {
	if lock.Spec.Database == nil {
		return Own
	}
	return Database(lock.Spec.Database.SecretRef.Name)
}

// Resolve returns an applicant's terms on the DBLock that it names, which is nil
// if it is missing. With a cause, the applicant can't queue, and the terms say
// only how long it waits.
func Resolve(who Applicant, lock *v1alpha1.DBLock, allowed Tenancy) (Terms, *cause.Cause) {
	var t Terms
	bad := checkLock(who, lock)
	if bad == nil {
		t, bad = fill(who, lock, allowed)
	} else {
		// Its own timeout still runs while it waits for the lock to exist.
		t.WaitTimeout, _ = who.waitTimeout(who.Policy)
	}
	if who.Patience >= WaitsIfBusy {
		t.WhenBusy, t.Claim.WhenBusy = v1alpha1.WhenBusyWait, ""
	}
	if who.Patience == WaitsForEver {
		t.WaitTimeout, t.Claim.Once, t.Claim.Newest = 0, nil, nil
	}
	if bad == nil && who.Alone && !slices.ContainsFunc(t.Claim.Mutexes, func(m ledger.Mutex) bool { return !m.Shared }) {
		bad = cause.New(v1alpha1.ReasonNotElectable, "DBLock %s has no exclusive mutex, so it can't elect one leader", who.Lock)
	}
	if bad == nil && who.OnceRefusal != "" && t.Claim.Once != nil {
		bad = cause.New(v1alpha1.ReasonOnceRefused, "DBLock %s has once, and %s", who.Lock, who.OnceRefusal)
	}
	return t, cmp.Or(who.Obstacle, bad)
}

// Check says why nobody can queue on a lock, whatever their annotations, or returns nil.
func Check(lock *v1alpha1.DBLock, allowed Tenancy) *cause.Cause {
	if bad := unreadable(lock); bad != nil {
		return bad
	}
	anyone := Applicant{Ref: ledger.Ref{Namespace: lock.Namespace}, Annotations: map[string]string{v1alpha1.AnnotationID: "0"}}
	_, bad := fill(anyone, lock, allowed)
	return bad
}

// Usable reports whether a lock's spec gives keys that its namespace may lock, even if it is drained just now.
func Usable(lock *v1alpha1.DBLock, allowed Tenancy) bool {
	bad := Check(lock, allowed)
	return bad == nil || bad.Is(v1alpha1.ReasonDraining)
}

// Closed reports that nobody can queue on the lock that an applicant names, whoever they are.
func Closed(who Applicant, lock *v1alpha1.DBLock) bool {
	return who.Spec == nil && (checkLock(who, lock) != nil || Draining(lock) != nil)
}

func checkLock(who Applicant, lock *v1alpha1.DBLock) *cause.Cause {
	switch {
	case who.Spec != nil:
		return unreadable(who.Spec)
	case who.Lock == "":
		return cause.New(v1alpha1.ReasonLockNotFound, "the pod has the scheduling gate %s but names no DBLock: add the label %s",
			v1alpha1.SchedulingGate, v1alpha1.LabelLock)
	case lock == nil && (who.Ref.Kind == ledger.KindJob || who.Ref.Kind == ledger.KindPod):
		return cause.New(v1alpha1.ReasonLockNotFound, "DBLock %s does not exist in namespace %s: check the name against kubectl get dblocks. "+
			"If it is a new lock, create it; if it is a request, which may have ended, run: kubectl dblock acquire LOCK --name %[1]s", who.Lock, who.Ref.Namespace)
	case lock == nil:
		return cause.New(v1alpha1.ReasonLockNotFound, "DBLock %s does not exist in namespace %s: "+
			"check the name against kubectl get dblocks. If it is a new lock, create it", who.Lock, who.Ref.Namespace)
	case lock.IsRequest():
		return cause.New(v1alpha1.ReasonNotALock, "DBLock %s has spec.holder, so it is a request, which only gated pods can join: name a lock", who.Lock)
	default:
		return unreadable(lock)
	}
}

// unreadable says that a part of a DBLock's spec could not be decoded, or returns nil.
func unreadable(dblock *v1alpha1.DBLock) *cause.Cause {
	if dblock.Spec.Unreadable == nil {
		return nil
	}
	cure := "correct it with kubectl edit dblock " + dblock.Name + " -n " + dblock.Namespace
	if dblock.IsRequest() {
		cure = "a request can't be edited, so delete it and create it again, with any Job that waits for it"
	}
	return cause.New(v1alpha1.ReasonUnreadable, "DBLock %s has a value that is out of range or malformed (%s), and grants nothing: %s",
		dblock.Name, dblock.Spec.Unreadable.Values, cure)
}

func fill(who Applicant, lock *v1alpha1.DBLock, allowed Tenancy) (Terms, *cause.Cause) {
	policy := override(lock.Spec.Policy, who.Policy)
	t := Terms{
		Database: DatabaseOf(lock),
		WhenBusy: policy.WhenBusy,
		Claim: ledger.Claim{
			Ref: who.Ref, Holder: who.Holder, Lock: lock.Name, Attempt: who.Attempt,
			MaxHoldSeconds:       policy.MaxHoldSeconds,
			TakeoverAfterSeconds: policy.TakeoverAfterSeconds,
		},
	}
	if policy.OnSessionLoss == "" && slices.ContainsFunc(lock.Spec.Mutexes, keepsClientsOut) {
		policy.OnSessionLoss = v1alpha1.SessionLossStop
	}
	t.Claim.StopOnSessionLoss, t.Claim.StopForClient = policy.OnSessionLoss == v1alpha1.SessionLossStop, policy.OnSessionLoss == ""
	if t.WhenBusy == v1alpha1.WhenBusySkip || t.WhenBusy == v1alpha1.WhenBusyFail {
		t.Claim.WhenBusy = ledger.WhenBusy(t.WhenBusy)
	}
	if t.WhenBusy == v1alpha1.WhenBusySupersede || t.WhenBusy == v1alpha1.WhenBusyReplace {
		t.Claim.Newest = &ledger.Newest{Policy: ledger.Displacement(t.WhenBusy), Created: who.Created.Unix(), Rerun: who.Patience == WaitsIfBusy}
	}
	var badTimeout, badPriority, badWithin, badMutex *cause.Cause
	t.Claim.Within, badWithin = who.within()
	t.WaitTimeout, badTimeout = who.waitTimeout(policy)
	t.Claim.Priority, badPriority = who.number(v1alpha1.AnnotationPriority, math.MinInt32)
	if lock.NeedsID(policy) {
		t.Claim.ID = ID(who.Annotations)
		if bad := checkID(t.Claim.ID, lock.Name); bad != nil {
			return t, bad
		}
	}
	if once := policy.Once; once != nil {
		key := strings.NewReplacer(v1alpha1.IDField, t.Claim.ID, "{job}", who.Job).Replace(strings.TrimSpace(once.Key))
		if who.OwnOnceKey {
			key += "/" + who.Job
		}
		t.Claim.Once = &ledger.Once{Key: cause.Printable(key), RetainSeconds: once.RetainSeconds}
	}
	t.Claim.Mutexes, badMutex = resolveMutexes(lock, t.Claim.ID)
	if !lock.IsRequest() {
		t.Claim.LockKeys = Keys(lock)
	}
	t.Claim.MySQL = namedLocks(lock, t.Claim.ID)
	return t, cmp.Or(badTimeout, badPriority, badWithin, badMutex, checkNamed(t.Claim.MySQL), allowed.check(t.Claim, t.Database), Draining(lock))
}

// Success returns a claim that stands for the work with a once key on a lock. id fills the lock's mutexes.
func Success(lock *v1alpha1.DBLock, key, id string, allowed Tenancy) (claim ledger.Claim, bad *cause.Cause) {
	claim.Namespace, claim.Once = lock.Namespace, &ledger.Once{Key: cause.Printable(strings.TrimSpace(key))}
	claim.Mutexes, bad = resolveMutexes(lock, strings.TrimSpace(id))
	if !Usable(lock, allowed) {
		return claim, Check(lock, allowed)
	}
	return claim, cmp.Or(bad, allowed.check(claim, DatabaseOf(lock)))
}

// keepsClientsOut reports a mutex that exists to exclude SQL clients, one of which could come and go unseen in a gap.
func keepsClientsOut(mutex v1alpha1.Mutex) bool { return mutex.Key != "" || mutex.MySQL != nil }

// override returns a lock's policy, with the fields that a request sets itself.
func override(lock, own v1alpha1.Policy) v1alpha1.Policy {
	return v1alpha1.Policy{
		WhenBusy:             cmp.Or(own.WhenBusy, lock.WhenBusy),
		WaitTimeoutSeconds:   cmp.Or(own.WaitTimeoutSeconds, lock.WaitTimeoutSeconds),
		MaxHoldSeconds:       cmp.Or(own.MaxHoldSeconds, lock.MaxHoldSeconds),
		Once:                 cmp.Or(own.Once, lock.Once),
		OnSessionLoss:        cmp.Or(own.OnSessionLoss, lock.OnSessionLoss),
		TakeoverAfterSeconds: cmp.Or(own.TakeoverAfterSeconds, lock.TakeoverAfterSeconds),
	}
}

// Draining says that a DBLock is drained, or returns nil.
func Draining(dblock *v1alpha1.DBLock) *cause.Cause {
	if _, ok := dblock.Annotations[v1alpha1.AnnotationDraining]; !ok {
		return nil
	}
	return cause.New(v1alpha1.ReasonDraining, "DBLock %s is drained, and grants nothing: kubectl dblock drain --undo resumes it", dblock.Name)
}

// Seconds converts a field of the API to a duration.
func Seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
