package integration

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

func TestStrictSingletonAcrossClusters(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders), newDeployment("web", orders, lingering))
	first := east.awaitStart(east.awaitCounts(orders, 1, 0).Holder)
	west.create(newLock(orders), newStatefulSet("web", orders))
	east.awaitQueue(orders, first.Claim, "pod/web-0")
	east.restartController()
	east.awaitHolding(first, v1alpha1.ReasonSessionLost)

	_, err := east.kubectl("rollout", "restart", "deployment/web")
	east.must(err)
	east.awaitTerminating(first)
	west.wantNoStart("pod/web-0")
	east.exit(first, 0)
	second := west.awaitStart("pod/web-0")
	third := east.awaitStatus(orders, "the new pod in the queue", func(s v1alpha1.DBLockStatus) bool {
		return s.Token == second.Token && len(s.Queue) == 1
	}).Queue[0].Name

	// Even with no grace, and a successor of the same name on its way.
	west.delete(newPod("web-0", ""), client.GracePeriodSeconds(0))
	east.awaitStart(third)
	west.awaitQueue(orders, east.seenFromAfar(third), "pod/web-0")
}

// candidate makes a pod stand for election on orders, and outlive its deletion.
func candidate(pod *corev1.PodTemplateSpec) {
	pod.Labels = keys{v1alpha1.LabelElect: orders}
	lingering(pod)
}

// stand starts a candidate, and waits for it to have its place.
func (e *env) stand(name, reason string) {
	e.Helper()
	e.create(newPod(name, "", candidate))
	e.awaitStart("pod/" + name)
	e.awaitPodReason(name, reason)
}

// leaders returns the pods that a Service would select.
func (e *env) leaders() []corev1.Pod {
	e.Helper()
	var pods corev1.PodList
	e.must(e.client.List(e.Context(), &pods, client.MatchingLabels{v1alpha1.LabelLeader: "true"}))
	return pods.Items
}

// awaitLeader waits for a pod to have the label, and checks that it is then the
// only one in either cluster.
func (e *env) awaitLeader(name string, other *env) kubetest.Run {
	e.Helper()
	var leaders []corev1.Pod
	e.eventually(func() error {
		if leaders = e.leaders(); len(leaders) == 0 || len(leaders) == 1 && leaders[0].Name != name {
			return fmt.Errorf("pod/%s does not lead", name)
		}
		return nil
	})
	if all := slices.Concat(leaders, other.leaders()); len(all) > 1 {
		e.Fatalf("both pod/%s and pod/%s lead", all[0].Name, all[1].Name)
	}
	token, err := strconv.ParseInt(leaders[0].Annotations[v1alpha1.AnnotationToken], 10, 64)
	e.must(err)
	return kubetest.Run{Pod: name, Token: token}
}

// setReady speaks for a readiness probe.
func (e *env) setReady(name string, status corev1.ConditionStatus) {
	e.Helper()
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}, {"type": "ContainersReady", "status": %[1]q}]}}`, status)
	e.must(e.client.Status().Patch(e.Context(), newPod(name, ""), client.RawPatch(types.StrategicMergePatchType, patch)))
}

func TestLeaderLabelMovesToAReadyPodInEitherCluster(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders))
	west.create(newLock(orders))
	east.stand("a", v1alpha1.ReasonAcquired)
	west.stand("b", v1alpha1.ReasonWaiting)
	west.stand("unready", v1alpha1.ReasonWaiting)
	west.stand("c", v1alpha1.ReasonWaiting)
	east.stand("d", v1alpha1.ReasonWaiting)
	east.stand("e", v1alpha1.ReasonWaiting)
	west.setReady("unready", corev1.ConditionFalse)
	leader := east.awaitLeader("a", west)
	east.awaitQueue(orders, "pod/a", "pod/b", "pod/c", "pod/d", "pod/e")

	east.restartController()
	east.awaitHolding(leader, v1alpha1.ReasonSessionLost)
	if after := east.awaitLeader("a", west); after != leader {
		t.Errorf("a restart changed the token from %d to %d", leader.Token, after.Token)
	}

	terminate := func(e *env, pod string) { e.delete(newPod(pod, "")) }
	turnUnready := func(e *env, pod string) { e.setReady(pod, corev1.ConditionFalse) }
	other := map[*env]*env{east: west, west: east}
	for _, step := range []struct {
		how      string
		depose   func(*env, string)
		from, to *env
		next     string
	}{
		{"termination", terminate, east, west, "b"},
		{"unreadiness", turnUnready, west, west, "c"},
		{"unreadiness", turnUnready, west, east, "d"},
		{"termination", terminate, east, east, "e"},
	} {
		began := time.Now()
		step.depose(step.from, leader.Pod)
		next := step.to.awaitLeader(step.next, other[step.to])
		t.Logf("%s to %s, on %s: %s", step.from.name, step.to.name, step.how, time.Since(began))
		east.wantFencedOut(leader, next)
		leader = next
	}

	// A pod that is Ready again stands again, behind the leader.
	west.setReady("b", corev1.ConditionTrue)
	east.awaitQueue(orders, "pod/e", "pod/b")
	east.must(east.controller.Kill())
	terminate(east, "e")
	east.must(east.controller.Start())
	west.awaitLeader("b", east)
}

func TestLeaderThatWasTakenOverLosesItsLabelOnReturn(t *testing.T) {
	east, west := setupTwo(t)
	east.create(withPolicy(newLock(orders), v1alpha1.Policy{TakeoverAfterSeconds: 1}))
	west.create(newLock(orders))
	east.stand("a", v1alpha1.ReasonAcquired)
	west.stand("b", v1alpha1.ReasonWaiting)
	old := east.awaitLeader("a", west)
	east.must(east.controller.Kill())
	west.awaitPodReason("b", v1alpha1.ReasonAcquired)

	east.must(east.controller.Start())
	west.awaitQueue(orders, "pod/b", "pod/a")
	east.wantFencedOut(old, west.awaitLeader("b", east))
	east.wantRunning(east.awaitStart("pod/a"))
}

func TestSharedLockElectsNobody(t *testing.T) {
	e := setup(t)
	e.create(lockOn(orders, v1alpha1.Mutex{Name: orders, Limit: 2}))
	e.stand("a", v1alpha1.ReasonNotElectable)
	if len(e.leaders()) > 0 {
		t.Error("a shared lock elected a leader")
	}
}

func TestALeaderStaysTheOnlyOneThroughAMove(t *testing.T) {
	t.Parallel()
	for name, repoint := range map[string]func(e *env, url string){
		"InReach":    func(e *env, url string) { e.repoint("credentials", url) },
		"OutOfReach": (*env).repointWhileDown,
	} {
		t.Run(name, func(t *testing.T) {
			east, west := setupTwo(t)
			old, moved := east.tenantDatabase(), east.tenantDatabase()
			for _, e := range []*env{east, west} {
				e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"))
			}
			east.stand("a", v1alpha1.ReasonAcquired)
			west.stand("b", v1alpha1.ReasonWaiting)
			leader := east.awaitLeader("a", west)
			west.awaitStatus(orders, "a peer", func(s v1alpha1.DBLockStatus) bool { return len(s.Binding.Peers) == 1 })

			east.repoint("credentials", moved.URL())
			repoint(west, moved.URL())
			east.awaitLedger(moved, "pod/a", "pod/b")
			if after := east.awaitLeader("a", west); after != leader {
				t.Errorf("the move changed the token from %d to %d", leader.Token, after.Token)
			}
			east.delete(newPod("a", ""))
			west.awaitLeader("b", east)
		})
	}
}

func TestARestoreThatBringsBackAnEarlierLeaderDeposesNobody(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders))
	west.create(newLock(orders))
	east.stand("a", v1alpha1.ReasonAcquired)
	west.stand("b", v1alpha1.ReasonWaiting)
	dump := east.TempDir() + "/dump"
	east.tool("pg_dump", "--format=custom", "--file="+dump, east.db.URL())
	east.setReady("a", corev1.ConditionFalse)
	leader := west.awaitLeader("b", east)
	east.setReady("a", corev1.ConditionTrue)
	west.awaitQueue(orders, "pod/b", "pod/a")

	east.tool("pg_restore", "--clean", "-1", "--dbname="+east.db.URL(), dump)
	west.awaitHolding(leader, v1alpha1.ReasonReasserted)
	west.awaitQueue(orders, "pod/b", "pod/a")
	if after := west.awaitLeader("b", east); after != leader {
		t.Errorf("the restore changed the token from %d to %d", leader.Token, after.Token)
	}
}

func TestALeaderThatLeavesTheElectionKeepsItsOtherLabels(t *testing.T) {
	e := setup(t)
	leader := newPod("leader", "", candidate, annotated("example.com/owner", "shop"))
	leader.Labels["app"] = "web"
	e.create(newLock(orders), leader)
	e.awaitQueue(orders, "pod/leader")
	e.patch(leader, `{"metadata": {"labels": {"dblock.dev/elect": null}}}`)
	e.awaitQueue(orders, "")
	var pod corev1.Pod
	e.eventually(func() error {
		if e.must(e.get("leader", &pod)); len(pod.Finalizers) > 0 {
			return fmt.Errorf("it still has %v", pod.Finalizers)
		}
		return nil
	})
	if toJSON(pod.Labels) != `{"app":"web"}` || pod.Annotations["example.com/owner"] != "shop" {
		t.Errorf("the pod has the labels %v and the annotations %v", pod.Labels, pod.Annotations)
	}
}
