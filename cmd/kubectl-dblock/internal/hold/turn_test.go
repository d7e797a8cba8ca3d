package hold

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
)

// unreadable fails every read of the lock, which a waiter needs only for its messages.
type unreadable struct{ client.WithWatch }

func (unreadable) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return errors.New("no answer")
}

func TestASkipEndsTheWaitWithNoReadyCondition(t *testing.T) {
	l := &lease{updates: make(chan *v1alpha1.DBLock, 1)}
	l.updates <- &v1alpha1.DBLock{Status: v1alpha1.DBLockStatus{
		Phase: v1alpha1.PhaseSkipped,
		Conditions: []metav1.Condition{
			{Type: v1alpha1.ConditionAcquired, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonSkipped, Message: "orders was busy"},
		},
	}}
	var progress strings.Builder
	held, err := waitForTurn(t.Context(), &cluster.Client{WithWatch: unreadable{}}, &progress, l, "orders", Options{Timeout: time.Minute}, nil)
	if held != nil || err != nil || progress.String() != "dblock: orders was busy\n" {
		t.Errorf("got %v and error %v, and it printed %q", held, err, progress.String())
	}
}
