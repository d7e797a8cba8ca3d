package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func podQuota(name, pods string) *corev1.ResourceQuota {
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: name}}
	quota.Spec.Hard = corev1.ResourceList{corev1.ResourcePods: resource.MustParse(pods)}
	return quota
}

func TestAQuotaThatWaitersFillIsNamedAsADeadlock(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	owner := e.createOwner(workflow, "deploy")
	e.step(owner, "first")
	run := e.awaitStart("pod/first")
	e.enqueue(newJob("waiter", orders))
	quota := podQuota("small", "1")
	e.create(quota)
	e.exit(run, 0)
	e.awaitHoldersNote(orders, "deadlock")
	e.startPlugin("why", "job/waiter").wantExit(0, "ResourceQuota small", "kubectl edit resourcequota small", "job/waiter")
	e.patch(quota, `{"spec": {"hard": {"pods": "2"}}}`)
	e.awaitHoldersNote(orders, "between steps")
	e.step(owner, "second")
	e.awaitStart("pod/second")
}

func TestAPipelineIsToldOfAQuotaThatItsWaitersFill(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), requestOn("pipeline", orders))
	e.awaitPhase("pipeline", v1alpha1.PhaseAcquired)
	e.enqueue(newJob("waiter", orders))
	// A quota with scopes may count other pods.
	scoped, quota := podQuota("other", "0"), podQuota("small", "1")
	scoped.Spec.Scopes = []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeTerminating}
	e.create(scoped, quota)
	e.awaitHoldersNote(orders, "if its work needs a pod, this is a deadlock: it keeps its turn, but ResourceQuota small")
}

func TestAHolderThatRunsNoContainerShowsItsLatestWarning(t *testing.T) {
	e := setup(t)
	pod := newPod("holder", orders, unscheduled)
	e.create(newLock(orders), pod)
	e.awaitQueue(orders, "pod/holder")
	e.create(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "mount"}, Type: corev1.EventTypeWarning, LastTimestamp: metav1.Now(),
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: e.namespace, Name: pod.Name, UID: pod.UID},
		Reason:         "FailedMount", Message: "secret \"tls\" not found\x1b[2J",
	})
	e.awaitHoldersNote(orders, `pod/holder is FailedMount: secret "tls" not found\x1b[2J`)
}
