package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestStatusShowsEveryCluster(t *testing.T) {
	east, west := setupTwo(t)
	run := east.holdOrders(newJob("first", orders))
	west.create(newLock(orders), newRequest("odd", orders))
	west.awaitQueue(orders, east.seenFromAfar("job/first"), "job/next", "odd")

	watching := west.startPlugin("status", orders, "--watch")
	watching.awaitOutput(fmt.Sprint(run.Token))
	west.startPlugin("status").wantExit(0, "holds", east.seenFromAfar("job/first"), "waits", east.seenFromAfar("job/next"), "request waiting")
	west.startPlugin("status", "-A").wantExit(0, "NAMESPACE", west.namespace)

	var one v1alpha1.DBLock
	var all v1alpha1.DBLockList
	west.must(json.Unmarshal([]byte(west.startPlugin("status", orders, "-o", "json").wantExit(0)), &one))
	west.must(yaml.UnmarshalStrict([]byte(west.startPlugin("status", "-o", "yaml").wantExit(0)), &all))
	if one.Kind != "DBLock" || one.Status.Token != run.Token || len(all.Items) != 2 {
		t.Errorf("json gave %s, and yaml %d items", toJSON(one), len(all.Items))
	}
	west.startPlugin("__complete", "status", "").wantExit(0, "odd\norders\n")

	watching.awaitOutput(fmt.Sprint(east.handOver(run, 0).Token))
}

func TestPluginKeepsUsersTextOffTheTerminal(t *testing.T) {
	e := setup(t)
	const hostile = "a\x1b[2J\nb\tc"
	holder, waiter := newRequest("holder", hostile), newRequest("waiter", hostile)
	holder.Spec.Holder.Name = hostile
	e.create(newLock(orders, hostile, "other"), holder)
	e.awaitPhase("holder", v1alpha1.PhaseAcquired)
	e.create(waiter)
	e.awaitCounts(orders, 1, 1)
	for _, args := range [][]string{{"status"}, {"why", "waiter"}} {
		if out := e.startPlugin(args...).wantExit(0, `a\x1b[2J\nb\tc`); strings.ContainsAny(out, "\x1b\t") {
			t.Errorf("%s printed %q", args, out)
		}
	}
}

func TestWhyNamesTheHolderAndTheNextCommand(t *testing.T) {
	east, west := setupTwo(t)
	run := east.holdOrders(newJob("first", orders))
	holder := "Held by: " + east.seenFromAfar("job/first") + " since 2"

	// With no lock in this cluster, only a look through a temporary one can tell.
	west.create(newRequest("deploy", orders))
	west.awaitWaiting("deploy")
	west.startPlugin("why", "dblock/deploy").wantExit(0, holder, "number 2 of 2")
	west.awaitOnlyDBLock("deploy")

	west.create(newJob("stuck", orders))
	pod := west.awaitPods("stuck", 1)[0].Name
	west.awaitPodReason(pod, v1alpha1.ReasonLockNotFound)
	west.startPlugin("why", "job/stuck").wantExit(0, "DBLock orders does not exist", "kubectl apply")

	west.create(newLock(orders))
	west.awaitPodReason(pod, v1alpha1.ReasonWaiting)
	west.awaitCounts(orders, 1, 3)
	release := fmt.Sprintf("kubectl dblock release orders -n %s --force --token %d", west.namespace, run.Token)
	for _, subject := range [][]string{{"job/stuck"}, {"job.batch", "stuck"}, {"pod/" + pod}} {
		west.startPlugin(append([]string{"why"}, subject...)...).wantExit(0, holder, "number 3 of 3", "in cluster east, to end its turn", release)
	}
	west.startPlugin("why", "job/stuck", "-o", "json").wantExit(0, `"position": 3`)
	east.awaitHolding(run, v1alpha1.ReasonAcquired)
	east.startPlugin("why", "job/first").wantExit(0, "holds orders")
	west.startPlugin("why", "job/none").wantExit(1, "not found")
}

func TestWhyPicksTheHolderOfTheSameEntity(t *testing.T) {
	e := setup(t)
	e.create(newLock("tenants", "tenant-{id}"))
	// More holders than status lists, and the one that matters is the last.
	for i := range 12 {
		request := newRequest(fmt.Sprint("r", i), fmt.Sprint("tenant-", i))
		request.Spec.Mutexes, request.Spec.LockRef = nil, &v1alpha1.LocalRef{Name: "tenants"}
		request.Annotations = map[string]string{v1alpha1.AnnotationID: fmt.Sprint(i)}
		e.create(request)
	}
	e.awaitCounts("tenants", 12, 0)
	e.create(newPod("export", "tenants", withID("11")))
	e.awaitPodReason("export", v1alpha1.ReasonWaiting)
	e.awaitCounts("tenants", 12, 1)
	if out := e.startPlugin("why", "pod/export").wantExit(0, "tenant-11", "Held by: r11 "); strings.Count(out, "Held by") != 1 {
		t.Errorf("other tenants' holders are blamed:\n%s", out)
	}
}

func TestWhyExplainsASkippedJob(t *testing.T) {
	e := setup(t)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip}), newJob("first", orders))
	e.awaitStart("job/first")
	e.create(newJob("second", orders), newJob("plain", ""))
	e.awaitEvent("second", v1alpha1.ReasonSkipped)
	e.startPlugin("why", "job/second").wantExit(0, "was busy, and whenBusy is Skip")
	e.startPlugin("why", "job/plain").wantExit(0, "no dblock label")
}

func TestDoctorFindsWhatIsWrong(t *testing.T) {
	e := setup(t)
	unguarded, unlabelled := newPod("unguarded", "elsewhere", unscheduled), newPod("unlabelled", "")
	unguarded.Spec.SchedulingGates = nil
	unlabelled.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
	e.holdOrders(newJob("first", orders))
	e.create(withSecret(newLock("broken"), "missing"), unguarded, unlabelled, newPod("lost", "typo"))
	e.awaitNotReady("broken", v1alpha1.ReasonSecretNotFound)

	out := e.startPlugin("doctor").wantExit(1, "ok       crd", "the validating policy dblock-pods or its binding is missing", e.db.Name+" serves 1 DBLocks",
		"Secret missing does not exist", "/unguarded has the label", "/unlabelled is gated and has no label", "/lost is gated on typo")
	if strings.Contains(out, "/first-") || strings.Contains(out, "/next-") {
		t.Errorf("a healthy pod is reported:\n%s", out)
	}
}

func TestAMistypedLockIsAnsweredWithTheNearName(t *testing.T) {
	e := setup(t)
	e.create(newLock("billing"), newLock(orders), newJob("backup", "order"), newPod("other", "inventory"))
	e.awaitEvent("backup", v1alpha1.ReasonLockNotFound)
	_, next, _ := strings.Cut(e.startPlugin("why", "job/backup").wantExit(0, "whose holders may run beside those of orders"), "Next:\n")
	if !strings.HasPrefix(next, "  # did you mean orders?") {
		t.Errorf("the first advice is not the near name:\n%s", next)
	}
	e.startPlugin("doctor").wantExit(1, "is gated on order, and there is no such lock: did you mean orders?",
		"is gated on inventory, and there is no such lock: check the name")
}

func TestNumbersInFlagsAreDecimal(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.startPlugin("acquire", orders, "--name", "deploy", "--priority", "010").wantExit(0)
	var request v1alpha1.DBLock
	e.must(e.get("deploy", &request))
	if got := request.Annotations[v1alpha1.AnnotationPriority]; got != "10" {
		t.Errorf("--priority 010 is read as %s", got)
	}
	for _, bad := range []string{"0x10", "1_0", "2147483648"} {
		e.startPlugin("acquire", orders, "--priority", bad).wantExit(125, "not a whole number")
	}
}
