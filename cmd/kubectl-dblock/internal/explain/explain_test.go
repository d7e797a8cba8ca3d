package explain

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func wantMentions(t *testing.T, s *subject, mentions ...string) {
	t.Helper()
	text := explain(s).Text()
	for _, mention := range mentions {
		if !strings.Contains(text, mention) {
			t.Errorf("no %q in:\n%s", mention, text)
		}
	}
}

func TestWhyShowsWhatAChangedLockWaitsFor(t *testing.T) {
	lock := &v1alpha1.DBLock{Status: v1alpha1.DBLockStatus{
		Conditions: []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonLockChanged, Message: "it waits for cluster east"}},
		Holders:    []v1alpha1.Contender{{Name: "job/first", Keys: []string{"old"}}},
		Queue:      []v1alpha1.Contender{{Name: "job/next", Keys: []string{"new"}}},
	}}
	s := &subject{name: "job/next", contender: "job/next", namespace: "shop", lockName: "orders", lock: lock}
	// The pod's own reason may be written after the lock's.
	for _, s.state.Reason = range []string{v1alpha1.ReasonWaiting, v1alpha1.ReasonLockChanged} {
		wantMentions(t, s, "Change:  it waits for cluster east", "Held by: job/first")
	}
	lock.Status.Holders = nil
	wantMentions(t, s, "Change:  it waits for cluster east", "kubectl dblock status orders -n shop")
}

func TestWhySaysThatARequestMustStop(t *testing.T) {
	s := &subject{name: "dblock/deploy", namespace: "shop"}
	s.aboutDBLock(&v1alpha1.DBLock{
		ObjectMeta: metav1.ObjectMeta{Name: "deploy"},
		Spec:       v1alpha1.DBLockSpec{Holder: &v1alpha1.Holder{Name: "ci"}},
		Status: v1alpha1.DBLockStatus{Phase: v1alpha1.PhaseAcquired, Conditions: []metav1.Condition{
			{Type: v1alpha1.ConditionStopping, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonSessionLost, Message: "its lock was dropped"},
		}},
	})
	wantMentions(t, s, "told to stop", "its lock was dropped (SessionLost)", "kubectl dblock release deploy -n shop --failed")
}
