package hold

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestAnOuterHoldCoversAnotherIDOnlyWhereTheLockUsesNone(t *testing.T) {
	request := &v1alpha1.DBLock{ObjectMeta: metav1.ObjectMeta{UID: "request", Annotations: map[string]string{v1alpha1.AnnotationID: "1"}}}
	request.Spec.LockRef, request.Status.Phase = &v1alpha1.LocalRef{Name: "orders"}, v1alpha1.PhaseAcquired
	for usedIn, spec := range map[string]v1alpha1.DBLockSpec{
		"nothing":      {Mutexes: []v1alpha1.Mutex{{Name: "m"}}},
		"a name":       {Mutexes: []v1alpha1.Mutex{{Name: "m-{id}"}}},
		"a key":        {Mutexes: []v1alpha1.Mutex{{Name: "m", Key: "7,{id}"}}},
		"a MySQL name": {Mutexes: []v1alpha1.Mutex{{Name: "m", MySQL: &v1alpha1.MySQLLock{Name: "m-{id}"}}}},
		"a once key":   {Policy: v1alpha1.Policy{Once: &v1alpha1.Once{Key: "{id}"}}},
	} {
		lock := &v1alpha1.DBLock{ObjectMeta: metav1.ObjectMeta{Name: "orders"}, Spec: spec}
		same, other := hold{}.covers(request, lock, "1", ""), hold{}.covers(request, lock, "2", "")
		if !same || other != (usedIn == "nothing") {
			t.Errorf("with {id} in %s, it covers its own id: %t, and another: %t", usedIn, same, other)
		}
	}
}
