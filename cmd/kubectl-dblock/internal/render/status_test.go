package render

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
)

func readyWith(status metav1.ConditionStatus, reason, message string) []metav1.Condition {
	return []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: status, Reason: reason, Message: message}}
}

func TestStatusRowOfARequest(t *testing.T) {
	acquired := func(message, note string) v1alpha1.DBLockStatus {
		return v1alpha1.DBLockStatus{
			Phase: v1alpha1.PhaseAcquired, Holder: "job/migrate", Token: 7, Note: note,
			Conditions: readyWith(metav1.ConditionTrue, v1alpha1.ReasonAcquired, message),
		}
	}
	for name, test := range map[string]struct {
		status v1alpha1.DBLockStatus
		want   statusRow
	}{
		"an ordinary hold": {
			acquired("holds orders with token 7", ""),
			statusRow{state: "request acquired", who: "job/migrate", token: "7"},
		},
		"a hold with a note": {
			acquired("holds orders with token 7; it has no pod now", "it has no pod now"),
			statusRow{state: "request acquired", who: "job/migrate", token: "7", note: "holds orders with token 7; it has no pod now"},
		},
		"a semicolon in a mutex's name is no note": {
			acquired("holds a;b with token 7", ""),
			statusRow{state: "request acquired", who: "job/migrate", token: "7"},
		},
		"a waiter": {
			v1alpha1.DBLockStatus{Phase: v1alpha1.PhaseWaiting, Conditions: readyWith(metav1.ConditionFalse, v1alpha1.ReasonWaiting, "waiting for orders")},
			statusRow{state: "request waiting", who: "migrate", note: "waiting for orders"},
		},
		"not seen by the controller": {
			v1alpha1.DBLockStatus{ObservedGeneration: -1},
			statusRow{state: "request new", who: "migrate", note: objects.Unseen.Message},
		},
	} {
		t.Run(name, func(t *testing.T) {
			rows := statusRows(&v1alpha1.DBLock{Spec: v1alpha1.DBLockSpec{Holder: &v1alpha1.Holder{Name: "migrate"}}, Status: test.status})
			for i := range rows {
				rows[i].age = ""
			}
			if !slices.Equal(rows, []statusRow{test.want}) {
				t.Errorf("got %+v, want %+v", rows, test.want)
			}
		})
	}
}

func TestStatusTable(t *testing.T) {
	dblocks := []v1alpha1.DBLock{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "orders"},
		Status:     v1alpha1.DBLockStatus{Conditions: readyWith(metav1.ConditionFalse, v1alpha1.ReasonSecretNotFound, "no\tSecret")},
	}}
	for withNamespace, want := range map[bool]string{
		false: "NAME     STATE       WHO   FOR   TOKEN   NOTE\norders   not ready                       no\\tSecret\n",
		true:  "NAMESPACE   NAME     STATE       WHO   FOR   TOKEN   NOTE\nshop        orders   not ready                       no\\tSecret\n",
	} {
		if got := statusTable(dblocks, withNamespace); got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	}
}

func TestStatusListsARequestThatMustStop(t *testing.T) {
	request := v1alpha1.DBLock{
		Spec: v1alpha1.DBLockSpec{LockRef: &v1alpha1.LocalRef{Name: "orders"}, Holder: &v1alpha1.Holder{Name: "ci"}},
		Status: v1alpha1.DBLockStatus{Phase: v1alpha1.PhaseAcquired, Conditions: []metav1.Condition{
			{Type: v1alpha1.ConditionStopping, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonSessionLost, Message: "its lock was dropped"},
		}},
	}
	if text := StatusList([]v1alpha1.DBLock{request}, false).Text(); !strings.Contains(text, "request stopping") || !strings.Contains(text, "its lock was dropped") {
		t.Errorf("got\n%s", text)
	}
}
