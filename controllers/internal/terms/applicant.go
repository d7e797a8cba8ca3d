package terms

import (
	"cmp"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/internal/ledger"
)

// Applicant is who asks for a lock.
type Applicant struct {
	Ref ledger.Ref
	// Holder is how people know it, and Job is what fills {job}.
	Holder, Job string
	Annotations map[string]string
	// Created is that of the object that the claim stands for.
	Created time.Time

	// Lock names the DBLock to take the terms from, unless Spec is set: a request
	// with mutexes of its own, or with a spec that can't be read, is its own DBLock.
	Lock string
	Spec *v1alpha1.DBLock
	// Policy has the fields that a request sets itself.
	Policy v1alpha1.Policy

	Patience Patience
	// Alone: it makes sense only as the one holder, so it needs an exclusive mutex.
	Alone bool
	// OnceRefusal, if set, says why nothing will state its success, so that it can't run under once, and what to do.
	OnceRefusal string
	// OwnOnceKey adds its name to its once key, so that its ancestor's success does not count as its own.
	OwnOnceKey bool
	// Attempt is as in [ledger.Claim].
	Attempt string
	// Obstacle, if set, keeps it from queueing whatever the DBLock says.
	Obstacle *cause.Cause
}

// Patience is how much of a lock's policy may turn an applicant away.
type Patience int

const (
	// FollowsPolicy is for a newcomer.
	FollowsPolicy Patience = iota
	// WaitsIfBusy is for work that is partly done, where a skip would pass for the whole.
	WaitsIfBusy
	// WaitsForEver is for a pod that would come straight back if it were turned away.
	WaitsForEver
)

// Inherit returns an object's annotations, and those of its owner that it lacks.
func Inherit(own, owners map[string]string) map[string]string {
	if len(owners) == 0 {
		return own
	}
	all := maps.Clone(owners)
	maps.Copy(all, own)
	return all
}

// ID returns what fills {id} for an object with these annotations.
func ID(annotations map[string]string) string {
	return strings.TrimSpace(annotations[v1alpha1.AnnotationID])
}

func checkID(id, lock string) *cause.Cause {
	const longest = 253
	switch {
	case id == "":
		return cause.New(v1alpha1.ReasonInvalidAnnotation, "DBLock %s has {id} in it, so the annotation %s is needed: add it", lock, v1alpha1.AnnotationID)
	case utf8.RuneCountInString(id) > longest || strings.ContainsRune(id, 0):
		return cause.New(v1alpha1.ReasonInvalidAnnotation, "the annotation %s must be text of at most %d characters, with no NUL", v1alpha1.AnnotationID, longest)
	default:
		return nil
	}
}

// number reads an annotation that is absent, or an integer from least up.
func (a Applicant) number(annotation string, least int32) (int32, *cause.Cause) {
	text, ok := a.Annotations[annotation]
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if ok && (err != nil || n < int64(least)) {
		return 0, cause.New(v1alpha1.ReasonInvalidAnnotation, "the annotation %s is %.40q: set it to a whole number from %d to %d",
			annotation, text, least, math.MaxInt32)
	}
	return int32(n), nil
}

// waitTimeout returns the policy's along with a cause, so that a bad annotation can't make a wait endless.
func (a Applicant) waitTimeout(policy v1alpha1.Policy) (time.Duration, *cause.Cause) {
	own, bad := a.number(v1alpha1.AnnotationWaitTimeout, 1)
	return Seconds(cmp.Or(own, policy.WaitTimeoutSeconds)), bad
}

// within reads the tokens of the holds that a request was made within.
func (a Applicant) within() (tokens []int64, _ *cause.Cause) {
	text := a.Annotations[v1alpha1.AnnotationWithin]
	for field := range strings.FieldsSeq(text) {
		token, err := strconv.ParseInt(field, 10, 64)
		if tokens = append(tokens, token); err != nil || len(tokens) > v1alpha1.MaxWithin {
			return nil, cause.New(v1alpha1.ReasonInvalidAnnotation, "the annotation %s is %.40q: set it to at most %d tokens, with spaces between",
				v1alpha1.AnnotationWithin, text, v1alpha1.MaxWithin)
		}
	}
	return tokens, nil
}
