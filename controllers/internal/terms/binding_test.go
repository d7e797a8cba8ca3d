package terms_test

import (
	"fmt"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/controllers/internal/terms"
)

func lockOn(mutexes ...v1alpha1.Mutex) *v1alpha1.DBLock {
	return &v1alpha1.DBLock{ObjectMeta: sample.Meta("orders"), Spec: v1alpha1.DBLockSpec{Mutexes: mutexes}}
}

func TestOnlyOtherKeysChangeABinding(t *testing.T) {
	type m = v1alpha1.Mutex
	mysql := func(name string) *v1alpha1.MySQLLock { return &v1alpha1.MySQLLock{Name: name} }
	for name, test := range map[string]struct {
		before, after []m
		rekeyed       bool
	}{
		"the default, spelt out":  {nil, []m{{Name: "orders", Scope: v1alpha1.ScopeNamespace}}, false},
		"another order":           {[]m{{Name: "a"}, {Name: "b"}}, []m{{Name: "b"}, {Name: "a"}}, false},
		"a limit":                 {[]m{{Name: "a"}}, []m{{Name: "a", Limit: 3}}, false},
		"a mode":                  {[]m{{Name: "a"}}, []m{{Name: "a", Mode: v1alpha1.ModeShared}}, false},
		"a raw key's name":        {[]m{{Name: "a", Key: "7,{id}"}}, []m{{Name: "b", Key: " 7, {id}\n"}}, false},
		"a MySQL name's case":     {[]m{{Name: "a", MySQL: mysql("x")}}, []m{{Name: "a", MySQL: mysql("X")}}, false},
		"a name":                  {[]m{{Name: "a"}}, []m{{Name: "b"}}, true},
		"a name with an id":       {[]m{{Name: "a-{id}"}}, []m{{Name: "b-{id}"}}, true},
		"an id":                   {[]m{{Name: "a"}}, []m{{Name: "a-{id}"}}, true},
		"a scope":                 {[]m{{Name: "a"}}, []m{{Name: "a", Scope: v1alpha1.ScopeGlobal}}, true},
		"a raw key with an id":    {[]m{{Name: "a", Key: "7,{id}"}}, []m{{Name: "a", Key: "8,{id}"}}, true},
		"one more mutex":          {[]m{{Name: "a"}}, []m{{Name: "a"}, {Name: "b"}}, true},
		"another name with MySQL": {[]m{{Name: "a", MySQL: mysql("x")}}, []m{{Name: "a", MySQL: mysql("y")}}, true},
	} {
		bound := &v1alpha1.Binding{Mutexes: terms.BoundMutexes(lockOn(test.before...))}
		if got := terms.Rekeyed(lockOn(test.after...), bound); got != test.rekeyed {
			t.Errorf("%s: Rekeyed = %t", name, got)
		}
	}
}

// Ledgers compare these between claims that different releases have stored.
func TestALocksKeysNeverChange(t *testing.T) {
	lock := lockOn(v1alpha1.Mutex{Name: "a", Key: "9"}, v1alpha1.Mutex{Name: "b", Key: "7,{id}"}, v1alpha1.Mutex{Name: "c", Key: "10"})
	if got, want := fmt.Sprint(terms.Keys(lock)), "[10 7,1234567891 9]"; got != want {
		t.Errorf("Keys = %s, want %s", got, want)
	}
}
