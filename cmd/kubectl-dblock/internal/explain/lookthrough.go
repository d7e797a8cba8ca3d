package explain

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
)

// lookThrough returns a lock on the same mutexes as declared, whose status names
// their holders in every cluster. If there is no such lock, it makes one for a
// moment. It returns nil if the caller may not create one, or the controller
// does not answer in time.
func lookThrough(ctx context.Context, c *cluster.Client, declared *v1alpha1.DBLock, id string) (*v1alpha1.DBLock, error) {
	dblocks, err := c.DBLocks(ctx)
	if err != nil {
		return nil, err
	}
	for _, other := range dblocks {
		if declared.IsRequest() && !other.IsRequest() && reflect.DeepEqual(other.Spec.Database, declared.Spec.Database) &&
			slices.Equal(other.Status.Mutexes, declared.Status.Mutexes) {
			return &other, nil
		}
	}

	probe := &v1alpha1.DBLock{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: c.Namespace, GenerateName: "why-",
			// If this program is killed before it deletes the probe, the probe goes with its owner.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "DBLock", Name: declared.Name, UID: declared.UID}},
		},
		Spec: v1alpha1.DBLockSpec{Database: declared.Spec.Database, Mutexes: withID(declared, id)},
	}
	if err := c.Create(ctx, probe); apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer c.Delete(ctx, probe) //nolint:errcheck // its owner's deletion collects it otherwise

	wait, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	seen, err := c.Await(wait, probe.Name, func(l *v1alpha1.DBLock) bool { return objects.Ready(l) != objects.Unseen })
	if wait.Err() != nil {
		return nil, nil
	}
	return seen, err
}

// withID returns a DBLock's mutexes as one claim has them.
func withID(declared *v1alpha1.DBLock, id string) []v1alpha1.Mutex {
	mutexes := slices.Clone(declared.EffectiveMutexes())
	for i := range mutexes {
		mutexes[i], _ = mutexes[i].WithID(strings.TrimSpace(id))
	}
	return mutexes
}
