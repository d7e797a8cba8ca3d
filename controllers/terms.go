package controllers

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/database"
	"dblock.dev/dblock/pglock/ledger"
)

// terms is what a claim asks of which database, and how it waits.
type terms struct {
	claim    ledger.Claim
	database database.Ref
	whenBusy v1alpha1.BusyPolicy
	// waitTimeout is zero for never.
	waitTimeout time.Duration
}

// applicant is who asks for a lock.
type applicant struct {
	ref ledger.Ref
	// holder is how people know it, and job is what fills {job}.
	holder, job string
	annotations map[string]string
	// policy has the fields that a request sets itself.
	policy v1alpha1.Policy
}

func (a applicant) id() string { return strings.TrimSpace(a.annotations[v1alpha1.AnnotationID]) }

// number reads an annotation that is absent, or an integer from least up.
func (a applicant) number(annotation string, least int32) (int32, *cause) {
	text, ok := a.annotations[annotation]
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if ok && (err != nil || n < int64(least)) {
		return 0, causef(v1alpha1.ReasonInvalidAnnotation, "the annotation %s is %.40q: set it to a whole number from %d to %d",
			annotation, text, least, math.MaxInt32)
	}
	return int32(n), nil
}

func databaseOf(lock *v1alpha1.DBLock) database.Ref {
	if lock.Spec.Database == nil {
		return database.Ref{}
	}
	return database.For(lock.Namespace, lock.Spec.Database.SecretRef.Name)
}

// termsByName returns an applicant's terms on the lock that it names.
func (c *controller) termsByName(ctx context.Context, who applicant, name string) (terms, *cause, error) {
	lock, err := get[v1alpha1.DBLock](ctx, c.client, who.ref.Namespace, name, "")
	if problem := checkLock(who.ref.Namespace, name, lock); err != nil || problem != nil {
		// Its own timeout still runs while it waits for the lock to exist.
		timeout, _ := who.waitTimeout(who.policy)
		return terms{waitTimeout: timeout}, problem, err
	}
	t, problem := termsOf(who, lock, c.options.GlobalNamespaces)
	return t, problem, nil
}

// checkLock says why a DBLock, which is nil if it is missing, can't be queued on.
func checkLock(namespace, name string, lock *v1alpha1.DBLock) *cause {
	switch {
	case name == "":
		return causef(v1alpha1.ReasonLockNotFound, "the pod has the scheduling gate %s but names no DBLock: add the label %s",
			v1alpha1.SchedulingGate, v1alpha1.LabelLock)
	case lock == nil:
		return causef(v1alpha1.ReasonLockNotFound, "DBLock %s does not exist in namespace %s: create it", name, namespace)
	case lock.IsRequest():
		return causef(v1alpha1.ReasonNotALock, "DBLock %s has spec.holder, so it is one request, which nothing can join: name a lock", name)
	default:
		return nil
	}
}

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

func (a applicant) waitTimeout(policy v1alpha1.Policy) (time.Duration, *cause) {
	own, problem := a.number(v1alpha1.AnnotationWaitTimeout, 1)
	if problem != nil {
		return 0, problem
	}
	return seconds(cmp.Or(own, policy.WaitTimeoutSeconds)), nil
}

// termsOf resolves a DBLock's spec for one applicant.
func termsOf(who applicant, lock *v1alpha1.DBLock, allowed tenancy) (terms, *cause) {
	policy := override(lock.Spec.Policy, who.policy)
	t := terms{
		database: databaseOf(lock),
		whenBusy: policy.WhenBusy,
		claim: ledger.Claim{
			Ref: who.ref, Holder: who.holder, Lock: lock.Name,
			MaxHoldSeconds:       policy.MaxHoldSeconds,
			StopOnSessionLoss:    policy.OnSessionLoss == v1alpha1.SessionLossStop,
			TakeoverAfterSeconds: policy.TakeoverAfterSeconds,
		},
	}
	var badTimeout, badPriority, badMutex *cause
	t.waitTimeout, badTimeout = who.waitTimeout(policy)
	t.claim.Priority, badPriority = who.number(v1alpha1.AnnotationPriority, math.MinInt32)
	if needsID(lock, policy) {
		t.claim.ID = who.id()
		if problem := checkID(t.claim.ID, lock.Name); problem != nil {
			return t, problem
		}
	}
	if once := policy.Once; once != nil {
		key := strings.NewReplacer(v1alpha1.IDField, t.claim.ID, "{job}", who.job).Replace(strings.TrimSpace(once.Key))
		t.claim.Once = &ledger.Once{Key: printable(key), RetainSeconds: once.RetainSeconds}
	}
	t.claim.Mutexes, badMutex = resolveMutexes(lock, t.claim.ID)
	return t, cmp.Or(badTimeout, badPriority, badMutex, allowed.check(t.claim, t.database), whyDraining(lock))
}

func draining(dblock *v1alpha1.DBLock) bool {
	_, ok := dblock.Annotations[v1alpha1.AnnotationDraining]
	return ok
}

func whyDraining(dblock *v1alpha1.DBLock) *cause {
	if !draining(dblock) {
		return nil
	}
	return causef(v1alpha1.ReasonDraining, "DBLock %s is drained, and grants nothing: kubectl dblock drain --undo resumes it", dblock.Name)
}

func checkID(id, lock string) *cause {
	const longest = 253
	switch {
	case id == "":
		return causef(v1alpha1.ReasonInvalidAnnotation, "DBLock %s has {id} in it, so the annotation %s is needed: add it", lock, v1alpha1.AnnotationID)
	case utf8.RuneCountInString(id) > longest || strings.ContainsRune(id, 0):
		return causef(v1alpha1.ReasonInvalidAnnotation, "the annotation %s must be text of at most %d characters, with no NUL", v1alpha1.AnnotationID, longest)
	default:
		return nil
	}
}

// patient returns the terms for a pod that would come straight back if it were turned away.
func (t terms) patient() terms {
	t.whenBusy, t.waitTimeout, t.claim.Once = v1alpha1.WhenBusyWait, 0, nil
	return t
}
