package terms_test

import (
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

func TestWhichEditsHideAHolderFromANewcomer(t *testing.T) {
	type mutexes = []v1alpha1.Mutex
	lockOn := func(on mutexes) *v1alpha1.DBLock {
		lock := &v1alpha1.DBLock{Spec: v1alpha1.DBLockSpec{Mutexes: on}}
		lock.Namespace, lock.Name = "shop", "orders"
		return lock
	}
	claimOn := func(on mutexes, id string) ledger.Claim {
		resolved, bad := terms.Resolve(terms.Applicant{Lock: "orders", Annotations: map[string]string{v1alpha1.AnnotationID: id}}, lockOn(on), terms.Tenancy{"*"})
		if bad != nil {
			t.Fatal(bad)
		}
		return resolved.Claim
	}
	const shared = v1alpha1.ModeShared
	for name, test := range map[string]struct {
		before, after mutexes
		id            string
		hides         bool
	}{
		"a raw key":              {mutexes{{Name: "a"}}, mutexes{{Name: "a", Key: "1"}}, "1", true},
		"a new name, shared":     {mutexes{{Name: "a"}}, mutexes{{Name: "b", Mode: shared}}, "1", true},
		"a new name, exclusive":  {mutexes{{Name: "a", Mode: shared}}, mutexes{{Name: "b"}}, "1", true},
		"a semaphore's new name": {mutexes{{Name: "a", Limit: 2}}, mutexes{{Name: "b", Limit: 2}}, "1", true},
		"readers' new name":      {mutexes{{Name: "a", Mode: shared}}, mutexes{{Name: "b", Mode: shared}}, "1", false},
		"one more mutex":         {mutexes{{Name: "a"}}, mutexes{{Name: "a"}, {Name: "b"}}, "1", false},
		"a higher limit":         {mutexes{{Name: "a", Limit: 2}}, mutexes{{Name: "a", Limit: 3}}, "1", false},
		"an id where none was":   {mutexes{{Name: "a"}}, mutexes{{Name: "a-{id}"}}, "2", true},
		"the same id":            {mutexes{{Name: "a-{id}"}}, mutexes{{Name: "b-{id}"}}, "1", true},
		"another id":             {mutexes{{Name: "a-{id}"}}, mutexes{{Name: "b-{id}"}}, "2", false},
		"another id, one mutex":  {mutexes{{Name: "a-{id}"}}, mutexes{{Name: "a-{id}"}, {Name: "b"}}, "2", true},
	} {
		held := claimOn(test.before, "1")
		edit := terms.EditOf(held, terms.Own, lockOn(test.after))
		if hides := edit != nil && edit.Hides(held, claimOn(test.after, test.id), terms.Own, true); hides != test.hides {
			t.Errorf("%s: hides is %t", name, hides)
		}
	}
}
