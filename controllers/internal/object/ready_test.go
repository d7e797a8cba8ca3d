package object_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
)

func TestAFaultThatMayHealStallsOnlyAfterThreeMinutes(t *testing.T) {
	status := v1alpha1.DBLockStatus{Phase: v1alpha1.PhaseWaiting}
	now := time.Unix(1e9, 0)
	for i, step := range []struct {
		after    time.Duration
		reason   string
		stalled  metav1.ConditionStatus
		stallsIn time.Duration
	}{
		{0, v1alpha1.ReasonWaiting, "", 0},
		// The hour in the queue does not count.
		{time.Hour, v1alpha1.ReasonDatabaseUnreachable, "False", 3 * time.Minute},
		{2 * time.Minute, v1alpha1.ReasonStandby, "False", time.Minute},
		{time.Minute, v1alpha1.ReasonStandby, "True", 0},
		{time.Second, v1alpha1.ReasonDatabaseUnreachable, "True", 0},
		{time.Second, v1alpha1.ReasonWaiting, "", 0},
		{time.Second, v1alpha1.ReasonSecretInvalid, "True", 0},
		// Once a person has cured that, the next fault gets its own time.
		{time.Hour, v1alpha1.ReasonAuthenticationFailed, "False", 3 * time.Minute},
		{time.Second, v1alpha1.ReasonPaused, "", 0},
	} {
		now = now.Add(step.after)
		object.SetReady(&status, false, cause.New(step.reason, "why"), now)
		var stalled metav1.ConditionStatus
		if condition := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionStalled); condition != nil {
			stalled = condition.Status
		}
		if in := object.StallsIn(status, now); stalled != step.stalled || in != step.stallsIn {
			t.Errorf("step %d, %s: Stalled is %q and is due in %s, want %q and %s", i, step.reason, stalled, in, step.stalled, step.stallsIn)
		}
	}
}
