package route

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/claim"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

func TestAHolderThatMayHaveEndedGoesFirst(t *testing.T) {
	for name, test := range map[string]struct {
		pod  *corev1.Pod
		want Priority
	}{
		"waiting":         {sample.Pod("a"), Normal},
		"waiter, deleted": {sample.Pod("a", sample.Deleted), Normal},
		"running":         {sample.Pod("a", sample.Running), Background},
		"exited":          {sample.Pod("a", sample.Exited(0)), Urgent},
		"holder, deleted": {sample.Pod("a", sample.Running, sample.Deleted), Urgent},
	} {
		if got := priorityOf(test.pod); got != test.want {
			t.Errorf("%s: priority %d, want %d", name, got, test.want)
		}
	}
}

func TestARequestArrivesAtItsLockThoughAPodThatJoinedItIsListedFirst(t *testing.T) {
	var woken ledger.Ref
	r := &Router{Runner: &claim.Runner{Arrivals: claim.NewArrivals(func(ref ledger.Ref) { woken = ref })}}
	earlier, guest := sample.Pod("a"), sample.Pod("b")
	object.Join(guest, ledger.Ref{Kind: ledger.KindRequest, Namespace: guest.Namespace, Name: "deploy", UID: "request"})
	guest.Labels[v1alpha1.LabelLock] = "deploy"
	request, door := object.ClaimOf(guest), claim.Door{Namespace: earlier.Namespace, Lock: object.LockOf(earlier)}
	guest.CreationTimestamp.Time = earlier.CreationTimestamp.Add(time.Minute)

	r.arrive(earlier)
	r.arrive(guest)
	r.Arrivals.Add(request, door, guest)
	r.Arrivals.Leave(object.ClaimOf(earlier))
	if woken != request {
		t.Errorf("next after the earlier pod is %v, want %v", woken, request)
	}
}
