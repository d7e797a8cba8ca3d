//go:build e2e && ecosystem

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/kindenv/turns"
)

func TestEcosystem(t *testing.T) {
	installJobSet(t)
	installTekton(t)
	installKueue(t)
	// This waits until a pod can be created, and so for Kueue's webhook too. Tekton fails a task whose pod is refused.
	newNamespace(t).applyMutatingOverlay()
	for name, test := range map[string]func(*testing.T, *namespace){
		"two JobSets":                      twoJobSets,
		"two PipelineRuns beside a backup": twoPipelineRuns,
		"runs that are turned away":        runsThatAreTurnedAway,
		"runs that are stopped":            runsThatAreStopped,
		"Kueue in front":                   kueueInFront,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newNamespace(t))
		})
	}
}

// submit creates an object, once its webhook answers, and returns it as KIND/NAME.
func (ns *namespace) submit(manifest string) (name string) {
	ns.t.Helper()
	ns.eventually(func() (err error) {
		name, err = cluster.Kubectl.In(ns.name).Pipe(ns.t.Context(), manifest, "create", "--filename", "-", "--output", "jsonpath={.kind}/{.metadata.name}")
		return err
	})
	return strings.ToLower(name)
}

// sample returns a file of config/samples/ecosystem, after replacements that come in pairs.
func (ns *namespace) sample(name string, replacements ...string) string {
	ns.t.Helper()
	text, err := os.ReadFile(samplePath(filepath.Join("ecosystem", name)))
	ns.must(err)
	return strings.NewReplacer(replacements...).Replace(string(text))
}

func (ns *namespace) awaitCondition(object, condition string) {
	ns.t.Helper()
	ns.kubectl("wait", "--for=condition="+condition, object, "--timeout", patience.String())
}

// wantWholeTurns fails the test unless each holder had one stretch to itself, in this order.
func (ns *namespace) wantWholeTurns(pods int, holders ...string) []turns.Turn {
	ns.t.Helper()
	var all []corev1.Pod
	for _, holder := range holders {
		all = append(all, slices.DeleteFunc(ns.pods(holder), func(pod corev1.Pod) bool { return !succeeded(pod) })...)
	}
	history := ns.judge(all...)
	if len(history) != pods {
		ns.t.Errorf("%d pods ran, want %d", len(history), pods)
	}
	ns.wantOrder(slices.CompactFunc(slices.Clone(history), func(a, b turns.Turn) bool { return a.Holder == b.Holder }), holders...)
	return history
}

func twoJobSets(t *testing.T, ns *namespace) {
	ns.create(newLock("orders"))
	release := ns.hold("orders")
	first := ns.submit(ns.sample("jobset.yaml"))
	ns.awaitLock("orders", heldBy("hold", 1))
	second := ns.submit(ns.sample("jobset.yaml"))
	ns.awaitLock("orders", heldBy("hold", 2))
	ns.awaitPods(first, 2, gated)
	release()
	ns.awaitLock("orders", func(s v1alpha1.DBLockStatus) bool { return s.Holder == first && len(s.Holders[0].Pods) == 2 })
	ns.awaitCondition(first, "Completed")
	ns.awaitCondition(second, "Completed")
	ns.wantWholeTurns(4, first, second)
	ns.awaitLock("orders", heldBy("", 0))
}

// withWorkspace gives a PipelineRun's tasks a volume, and so an affinity assistant.
var withWorkspace = []string{
	"  pipelineSpec:\n", `  workspaces:
    - name: shared
      volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
  pipelineSpec:
    workspaces: [{name: shared}]
`,
	"        taskSpec:\n", "        workspaces: [{name: shared}]\n        taskSpec:\n          workspaces: [{name: shared}]\n",
}

func twoPipelineRuns(t *testing.T, ns *namespace) {
	ns.create(newLock("orders"))
	release := ns.hold("orders")
	first := ns.submit(ns.sample("pipelinerun.yaml", withWorkspace...))
	ns.awaitLock("orders", heldBy("hold", 1))
	ns.create(newJob("backup", newTemplate("orders")))
	ns.awaitLock("orders", heldBy("hold", 2))
	second := ns.submit(ns.sample("pipelinerun.yaml"))
	ns.awaitLock("orders", heldBy("hold", 3))
	release()

	ns.awaitLock("orders", func(s v1alpha1.DBLockStatus) bool {
		return s.Holder == first && slices.ContainsFunc(s.Holders[0].Pods, func(pod string) bool { return strings.HasPrefix(pod, "affinity-assistant") })
	})
	ns.awaitCondition(first, "Succeeded")
	ns.finish("job/backup", 0)
	ns.awaitCondition(second, "Succeeded")
	// Tekton goes by a step's container, and so can be ahead of the pod's phase.
	ns.awaitPods(second, 3, succeeded)
	ns.wantWholeTurns(7, first, "job/backup", second)
	for timeout := range strings.FieldsSeq(ns.kubectl("get", "taskruns", "--output", "custom-columns=:.spec.timeout", "--no-headers")) {
		if timeout != "0s" {
			t.Errorf("a TaskRun has the timeout %s, which would run at the gate", timeout)
		}
	}
	ns.awaitLock("orders", heldBy("", 0))
}

func runsThatAreTurnedAway(t *testing.T, ns *namespace) {
	for name, policy := range map[string]v1alpha1.BusyPolicy{"skip": v1alpha1.WhenBusySkip, "fail": v1alpha1.WhenBusyFail} {
		lock := newLock(name)
		lock.Spec.Mutexes, lock.Spec.WhenBusy = []v1alpha1.Mutex{{Name: "orders"}}, policy
		ns.create(lock)
	}
	ns.hold("orders")
	for _, want := range []struct{ run, condition string }{
		{ns.submit(ns.sample("jobset.yaml", "lock: orders", "lock: skip")), "Completed"},
		{ns.submit(ns.sample("jobset.yaml", "lock: orders", "lock: fail")), "Failed"},
		{ns.submit(ns.sample("pipelinerun.yaml", append(withWorkspace, "lock: orders", "lock: skip")...)), "Succeeded"},
		{ns.submit(ns.sample("pipelinerun.yaml", append(withWorkspace, "lock: orders", "lock: fail")...)), "Succeeded=False"},
	} {
		ns.awaitCondition(want.run, want.condition)
		ns.awaitPods(want.run, 1, func(pod corev1.Pod) bool {
			return pod.Status.Reason == v1alpha1.ReasonSkipped || pod.Status.Reason == v1alpha1.ReasonLockBusy
		})
	}
	for _, pod := range ns.pods("*") {
		if pod.Spec.NodeName != "" {
			t.Errorf("pod/%s was let in", pod.Name)
		}
	}
}

func runsThatAreStopped(_ *testing.T, ns *namespace) {
	lock := newLock("orders")
	lock.Spec.Mutexes, lock.Spec.MaxHoldSeconds = []v1alpha1.Mutex{{Name: "orders", Mode: v1alpha1.ModeShared}}, 45
	ns.create(lock)
	pipeline := ns.submit(ns.sample("pipelinerun.yaml", "sleep 2", "sleep 999"))
	jobs := ns.submit(ns.sample("jobset.yaml", "sleep 6", `trap "exit 1" TERM; sleep 999 & wait`))
	ns.awaitPods(pipeline, 1, running)
	ns.awaitPods(jobs, 2, running)
	ns.awaitCondition(pipeline, "Succeeded=False")
	ns.awaitCondition(jobs, "Failed")
	ns.awaitLock("orders", func(s v1alpha1.DBLockStatus) bool { return len(s.Holders) == 0 })
}

func kueueInFront(t *testing.T, ns *namespace) {
	for _, object := range []string{
		`kind: ResourceFlavor, metadata: {name: %[1]s}`,
		`kind: ClusterQueue, metadata: {name: %[1]s}, spec: {namespaceSelector: {}, resourceGroups: [
			{coveredResources: [pods], flavors: [{name: %[1]s, resources: [{name: pods, nominalQuota: 2}]}]}]}`,
		`kind: LocalQueue, metadata: {name: work}, spec: {clusterQueue: %[1]s}`,
	} {
		ns.submit("---\n{apiVersion: kueue.x-k8s.io/v1beta2, " + strings.ReplaceAll(fmt.Sprintf(object, ns.name), "\t", " ") + "}")
	}
	queued := map[string]string{"kueue.x-k8s.io/queue-name": "work"}
	ns.create(newLock("orders"))
	for i, name := range []string{"first", "second"} {
		job := newJob(name, newTemplate("orders"))
		job.Labels = queued
		ns.create(job)
		ns.awaitLock("orders", heldBy("job/first", int32(i)))
	}
	// The quota is used up, so Kueue keeps its own gate on this one, which must not take a place yet.
	third := newPod("third", newTemplate("orders"))
	maps.Copy(third.Labels, queued)
	ns.create(third)
	ns.awaitPods("pod/third", 1, gatedBecause(v1alpha1.ReasonWaitingForGate))
	ns.create(newJob("direct", newTemplate("orders")))
	ns.awaitLock("orders", heldBy("job/first", 2))

	order := []string{"job/first", "job/second", "job/direct", "pod/third"}
	for _, holder := range order {
		ns.finish(holder, 0)
	}
	ns.awaitPods("pod/third", 1, succeeded)
	ns.wantWholeTurns(4, order...)
}
