package integration

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

const tooBig = "9999999999"

// newEnvInOwnCluster is newEnv for a test that changes the CRD, which would disturb the others.
func newEnvInOwnCluster(t *testing.T) *env {
	// Before Parallel, so that the cluster does not start against a crowd of tests.
	own, err := kubetest.New(t.Context(), clusterOptions)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := own.Close(); err != nil {
			t.Error(err)
		}
	})
	own.ShareBuild(cluster)
	t.Parallel()
	return newEnvIn(t, own)
}

// applyCRD installs the CRD with its maximums, or as it was released without them.
func (e *env) applyCRD(bounded bool) {
	e.Helper()
	crd, err := os.ReadFile("../../config/crd/dblock.dev_dblocks.yaml")
	e.must(err)
	if !bounded {
		crd = regexp.MustCompile(`(?m)^ *maximum: .*\n`).ReplaceAll(crd, nil)
	}
	_, err = e.cluster.Kubectl(e.Context(), string(crd), "apply", "--server-side", "--force-conflicts", "-f", "-")
	e.must(err)
	e.eventually(func() error {
		if err := e.client.Create(e.Context(), e.fromYAML("maxHoldSeconds: "+tooBig), client.DryRunAll); (err != nil) != bounded {
			return errors.Join(errors.New("the API server still has the other CRD"), err)
		}
		return nil
	})
}

// store creates a DBLock that Go's types may be unable to hold.
func (e *env) store(name, spec string, finalizers ...string) {
	e.Helper()
	dblock := e.fromYAML(spec)
	dblock.SetName(name)
	dblock.SetFinalizers(finalizers)
	e.create(dblock)
}

// edit patches a DBLock without decoding the reply into Go's types.
func (e *env) edit(name, patch string, flags ...string) {
	e.Helper()
	_, err := e.kubectl(append([]string{"patch", "dblock", name, "--patch", patch}, flags...)...)
	e.must(err)
}

// spoilStatus writes a number that is too big, and a time that the API server takes and Go does not.
func (e *env) spoilStatus(name string) {
	e.Helper()
	e.edit(name, `[{"op": "add", "path": "/status/slot", "value": `+tooBig+`},
		{"op": "add", "path": "/status/conditions/0/lastTransitionTime", "value": "2026-01-01t00:00:00z"}]`, "--type=json", "--subresource=status")
}

func (e *env) awaitUnreadable(name string, mentions ...string) {
	e.Helper()
	message := e.awaitNotReady(name, v1alpha1.ReasonUnreadable)
	for _, mention := range mentions {
		e.wantMention(message, mention)
	}
	e.awaitStatus(name, "Stalled", func(s v1alpha1.DBLockStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionStalled)
	})
}

func TestAnUnreadableDBLockHarmsOnlyItself(t *testing.T) {
	e := newEnvInOwnCluster(t)
	e.applyCRD(false)
	e.startController(e.controllerOptions())
	holder := e.holdOrders(newJob("first", orders))
	e.create(newJob("last", orders))
	e.awaitQueue(orders, "job/first", "job/next", "job/last")
	other := lockOn("other", v1alpha1.Mutex{Name: "other", Mode: v1alpha1.ModeShared})
	skipped := withPolicy(newRequest("skipped", "held"), v1alpha1.Policy{WhenBusy: v1alpha1.WhenBusySkip})
	e.create(other, newLock("free"), newRequest("held", "held"))
	token := e.awaitPhase("held", v1alpha1.PhaseAcquired).Token
	e.create(skipped)
	e.awaitPhase("skipped", v1alpha1.PhaseSkipped)
	e.awaitQueue("other", "")
	e.awaitQueue("free", "")

	t.Log("A running controller goes on seeing other locks' edits.")
	e.edit(orders, `{"spec": {"maxHoldSeconds": `+tooBig+`}}`, "--type=merge")
	e.patch(other, `{"spec": {"mutexes": [{"name": "other", "mode": "Exclusive"}]}}`)
	e.awaitStatus("other", "the edit", func(s v1alpha1.DBLockStatus) bool { return s.ObservedGeneration == other.Generation })
	e.create(newPod("a", "other"))
	a := e.awaitStart("pod/a")
	e.create(newPod("b", "other"))
	e.awaitQueue("other", "pod/a", "pod/b")
	e.awaitUnreadable(orders, "spec.maxHoldSeconds: "+tooBig, "kubectl edit dblock orders")
	e.spoilStatus("held")
	e.awaitEvent("held", v1alpha1.ReasonUnreadable)

	t.Log("A controller that starts among such objects, under the CRD with bounds, grants and names them.")
	e.must(e.controller.Kill())
	e.store("remote", "database: {secretRef: {name: elsewhere}}, mutexes: [{name: remote, limit: "+tooBig+"}]")
	e.store("leased", "holder: {name: me, leaseSeconds: "+tooBig+"}, mutexes: [{name: leased}]", v1alpha1.Finalizer)
	e.store("patient", "holder: {name: me}, lockRef: {name: free}, waitTimeoutSeconds: "+tooBig)
	e.store("through", "holder: {name: me}, lockRef: {name: orders}")
	for _, name := range []string{"held", "skipped", "free"} {
		e.spoilStatus(name)
	}
	e.applyCRD(true)
	e.must(e.controller.Start())
	e.exit(a, 0)
	e.awaitStart("pod/b")
	e.awaitUnreadable("remote", "spec.mutexes[0].limit")
	e.awaitUnreadable("leased", "spec.holder.leaseSeconds", "delete it")
	e.awaitUnreadable("patient", "spec.waitTimeoutSeconds")
	e.awaitUnreadable("through", "DBLock orders", "spec.maxHoldSeconds")

	t.Log("A status is rewritten, and keeps its phase and its token.")
	for _, name := range []string{"held", "skipped", "free"} {
		e.awaitStatus(name, "a readable status", func(s v1alpha1.DBLockStatus) bool { return s.Unreadable == "" })
	}
	e.awaitEvent("free", v1alpha1.ReasonUnreadable)
	e.awaitQueue("free", "")
	if got := e.awaitPhase("held", v1alpha1.PhaseAcquired).Token; got != token {
		t.Errorf("the request had the token %d, and has %d", token, got)
	}
	e.delete(newLock("held"))
	e.awaitGone(newLock("held"))
	e.wantPhase("skipped", v1alpha1.PhaseSkipped)

	t.Log("The plugin names them.")
	e.startPlugin("status").wantExit(0, "spec.maxHoldSeconds", "spec.holder.leaseSeconds", "job/first", "pod/b")
	e.startPlugin("status", orders, "-o", "yaml").wantExit(0, "maxHoldSeconds: "+tooBig)
	e.wantMention(e.awaitPodReason(e.awaitPods("next", 1)[0].Name, v1alpha1.ReasonUnreadable).Message, "DBLock orders")
	e.startPlugin("why", "job/next").wantExit(0, "DBLock orders", "spec.maxHoldSeconds")
	e.startPlugin("doctor").wantExit(1, e.namespace+"/orders", "spec.maxHoldSeconds", e.namespace+"/leased")

	t.Log("The holder is released as usual, and nobody follows it.")
	if runs := e.runs("job/first"); !runs[0].Running() {
		t.Errorf("the holder was stopped: %s", runs[0])
	}
	e.exit(holder, 0)
	e.awaitLetGo(holder)
	e.create(newPod("stray", "remote"))
	e.awaitPodReason("stray", v1alpha1.ReasonUnreadable)
	e.wantNoStart("job/next", "job/last", "pod/stray")

	t.Log("A Go program's update keeps the value.")
	var lock v1alpha1.DBLock
	e.eventually(func() error {
		e.must(e.get(orders, &lock))
		lock.Labels = map[string]string{"team": "shop"}
		return e.client.Update(e.Context(), &lock)
	})
	if stored, err := e.kubectl("get", "dblock", orders, "-o", "jsonpath={.spec.maxHoldSeconds}"); err != nil || stored != tooBig {
		t.Errorf("maxHoldSeconds is now %q (%v)", stored, err)
	}

	t.Log("They can be deleted, or corrected, and the waiters have kept their order.")
	e.delete(newLock("leased"))
	e.awaitGone(newLock("leased"))
	e.edit(orders, `{"spec": {"maxHoldSeconds": 600}}`, "--type=merge")
	e.awaitQueue(orders, "job/next", "job/last", "me")
}

func TestIntegersHaveTheirTypesRanges(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	for field, spec := range map[string]string{
		"spec.maxHoldSeconds":       "maxHoldSeconds: N",
		"spec.waitTimeoutSeconds":   "waitTimeoutSeconds: N",
		"spec.takeoverAfterSeconds": "takeoverAfterSeconds: N",
		"spec.once.retainSeconds":   "once: {key: '{job}', retainSeconds: N}",
		"spec.mutexes[0].limit":     "mutexes: [{name: a, limit: N}]",
		"spec.holder.leaseSeconds":  "holder: {name: me, leaseSeconds: N}, mutexes: [{name: a}]",
	} {
		e.must(e.client.Create(t.Context(), e.fromYAML(strings.Replace(spec, "N", "2147483647", 1))))
		e.wantRefusal(spec, e.client.Create(t.Context(), e.fromYAML(strings.Replace(spec, "N", "2147483648", 1))), field)
	}

	lock := newLock(orders)
	e.create(lock)
	setStatus := func(field string, value int64) error {
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status": {%q: %d}}`, field, value))
		return e.client.Status().Patch(t.Context(), lock, patch)
	}
	e.must(setStatus("token", 1<<62+1))
	e.wantRefusal("a slot of 1<<31", setStatus("slot", 1<<31), "slot")
}
