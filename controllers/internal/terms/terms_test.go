package terms_test

import (
	"fmt"
	"strings"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/controllers/internal/terms"
)

func TestResolve(t *testing.T) {
	type spec = v1alpha1.DBLockSpec
	on := func(mutexes ...v1alpha1.Mutex) *spec { return &spec{Mutexes: mutexes} }
	with := func(key, value string) terms.Applicant {
		return terms.Applicant{Annotations: map[string]string{key: value}}
	}
	strict := &spec{Policy: v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip, WaitTimeoutSeconds: 5, Once: &v1alpha1.Once{Key: "{job}"}}}
	for name, test := range map[string]struct {
		who  terms.Applicant
		lock *spec
		want string
	}{
		"plain":                   {lock: &spec{}, want: "orders"},
		"missing lock":            {with(v1alpha1.AnnotationWaitTimeout, "9"), nil, "LockNotFound 9s"},
		"a request":               {lock: &spec{Holder: &v1alpha1.Holder{}}, want: "NotALock"},
		"an unreadable lock":      {lock: &spec{Policy: strict.Policy, Unreadable: &v1alpha1.UnreadableSpec{}}, want: "Unreadable"},
		"id with spaces":          {with(v1alpha1.AnnotationID, " 42\n"), on(v1alpha1.Mutex{Name: "user-{id}"}), "user-42"},
		"no id":                   {lock: on(v1alpha1.Mutex{Name: "user-{id}"}), want: "InvalidAnnotation"},
		"bad priority":            {with(v1alpha1.AnnotationPriority, "high"), &spec{}, "InvalidAnnotation"},
		"bad timeout":             {with(v1alpha1.AnnotationWaitTimeout, "5m"), &spec{Policy: v1alpha1.Policy{WaitTimeoutSeconds: 7}}, "InvalidAnnotation 7s"},
		"one key twice":           {with(v1alpha1.AnnotationID, "a"), on(v1alpha1.Mutex{Name: "a", Limit: 2}, v1alpha1.Mutex{Name: "{id}"}), "a"},
		"raw key of a tenant":     {lock: on(v1alpha1.Mutex{Name: "a", Key: "7"}), want: "ScopeForbidden"},
		"newcomer":                {lock: strict, want: "orders Skip once:backup 5s"},
		"own policy":              {terms.Applicant{Policy: v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusyFail}}, strict, "orders Fail once:backup 5s"},
		"partly done":             {terms.Applicant{Patience: terms.WaitsIfBusy}, strict, "orders Wait once:backup 5s"},
		"recreated for ever":      {terms.Applicant{Patience: terms.WaitsForEver}, strict, "orders Wait"},
		"leader of a shared lock": {terms.Applicant{Alone: true}, on(v1alpha1.Mutex{Name: "a", Limit: 2}), "NotElectable"},
	} {
		test.who.Ref, test.who.Job, test.who.Lock = sample.Job, "backup", "orders"
		var lock *v1alpha1.DBLock
		if test.lock != nil {
			lock = &v1alpha1.DBLock{ObjectMeta: sample.Meta("orders"), Spec: *test.lock}
		}
		got, bad := terms.Resolve(test.who, lock, nil)
		var words []string
		for _, mutex := range got.Claim.Mutexes {
			if words = append(words, mutex.Name); mutex.Shared {
				words = append(words, "shared")
			}
		}
		if bad != nil {
			words = []string{bad.Reason}
		}
		if got.WhenBusy != "" {
			words = append(words, string(got.WhenBusy))
		}
		if got.Claim.Once != nil {
			words = append(words, "once:"+got.Claim.Once.Key)
		}
		if got.WaitTimeout != 0 {
			words = append(words, fmt.Sprint(got.WaitTimeout))
		}
		if text := strings.Join(words, " "); text != test.want {
			t.Errorf("%s: %s, want %s", name, text, test.want)
		}
	}
}

func TestAnUnreadableLimitRaisesNothing(t *testing.T) {
	lock := &v1alpha1.DBLock{Spec: v1alpha1.DBLockSpec{Mutexes: []v1alpha1.Mutex{{Name: "pool", Mode: v1alpha1.ModeShared, Limit: 2}}}}
	held, _ := terms.Resolve(terms.Applicant{Spec: lock}, lock, nil)
	lock.Spec.Mutexes[0].Limit = 0
	if terms.Raised(held.Claim, terms.Own, lock) == nil {
		t.Error("a limit that was removed is not raised")
	}
	lock.Spec.Unreadable = &v1alpha1.UnreadableSpec{}
	if raised := terms.Raised(held.Claim, terms.Own, lock); raised != nil {
		t.Errorf("raised to %+v", raised.Mutexes)
	}
}
