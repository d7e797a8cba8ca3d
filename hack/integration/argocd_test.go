package integration

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

const argoPatch = "../../config/argocd/health.yaml"

// argoHealth runs the health check on a DBLock as Argo CD does: in the same
// interpreter, without the string library, and with the object in obj.
func argoHealth(t *testing.T, lock *v1alpha1.DBLock) (status, message string) {
	t.Helper()
	e := &env{T: t}
	text, err := os.ReadFile(argoPatch)
	e.must(err)
	var patch corev1.ConfigMap
	e.must(yaml.UnmarshalStrict(text, &patch))
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(lock)
	e.must(err)

	vm := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer vm.Close()
	lua.OpenBase(vm)
	vm.SetGlobal("obj", toLua(vm, object))
	e.must(vm.DoString(patch.Data["resource.customizations.health."+v1alpha1.GroupVersion.Group+"_DBLock"]))
	return vm.GetField(vm.Get(-1), "status").String(), vm.GetField(vm.Get(-1), "message").String()
}

func toLua(vm *lua.LState, value any) lua.LValue {
	table := vm.NewTable()
	switch value := value.(type) {
	case string:
		return lua.LString(value)
	case int64:
		return lua.LNumber(value)
	case bool:
		return lua.LBool(value)
	case []any:
		for _, item := range value {
			table.Append(toLua(vm, item))
		}
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, toLua(vm, item))
		}
	default:
		return lua.LNil
	}
	return table
}

func (e *env) wantHealth(name, want, mention string) {
	e.Helper()
	var lock v1alpha1.DBLock
	e.must(e.get(name, &lock))
	got, message := argoHealth(e.T, &lock)
	if got != want {
		e.Errorf("dblock/%s is %s, want %s: %s", name, got, want, toJSON(lock.Status))
	}
	e.wantMention(message, mention)
	if flux := e.kstatusOf(&lock); flux != kstatusFor[want] {
		e.Errorf("dblock/%s is %s to kstatus, want %s: %s", name, flux, kstatusFor[want], toJSON(lock.Status))
	}
}

func TestArgoCDAndKstatusFollowLocksAndRequests(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.create(newLock(orders))
	e.wantHealth(orders, "Progressing", "controller")
	e.startController(e.controllerOptions())
	e.awaitQueue(orders, "")
	e.wantHealth(orders, "Healthy", "nobody holds")

	first := newRequest("first", orders)
	first.Spec.Holder = &v1alpha1.Holder{Kind: "Job", Name: "migrate"}
	e.create(first)
	e.awaitNotReady("first", v1alpha1.ReasonWaitingForWorkload)
	e.wantHealth("first", "Progressing", "job/migrate")
	e.create(newJob("migrate", ""))
	e.awaitPhase("first", v1alpha1.PhaseAcquired)
	e.wantHealth("first", "Healthy", "")

	global := newLock("global", orders)
	global.Spec.Mutexes[0].Scope = "Global"
	e.create(global, newRequest("waiter", orders), withSecret(newLock("secretless"), "missing"),
		withPolicy(newRequest("skipper", orders), v1alpha1.Policy{WhenBusy: "Skip"}),
		withPolicy(newRequest("failer", orders), v1alpha1.Policy{WhenBusy: "Fail"}))
	e.awaitPhase("skipper", v1alpha1.PhaseSkipped)
	e.wantHealth("skipper", "Healthy", "")
	e.awaitPhase("failer", v1alpha1.PhaseFailed)
	e.wantHealth("failer", "Degraded", "")
	e.awaitWaiting("waiter")
	e.wantHealth("waiter", "Progressing", "")
	e.awaitQueue(orders, "job/migrate", "waiter")
	e.wantHealth(orders, "Healthy", "held by job/migrate")
	e.wantHealth("global", "Degraded", e.awaitNotReady("global", v1alpha1.ReasonScopeForbidden))
	e.wantHealth("secretless", "Progressing", e.awaitNotReady("secretless", v1alpha1.ReasonSecretNotFound))

	e.exit(e.awaitStart("job/migrate"), 0)
	e.awaitPhase("first", v1alpha1.PhaseReleased)
	e.wantHealth("first", "Healthy", "has stopped")

	e.create(newSecret("missing", keys{"uri": "nonsense"}))
	e.wantHealth("secretless", "Degraded", e.awaitNotReady("secretless", v1alpha1.ReasonSecretInvalid))
	e.repoint("missing", e.tenantDatabase().URL())
	e.awaitQueue("secretless", "")
	e.wantHealth("secretless", "Healthy", "")

	// A status that says Ready of an earlier spec is no answer.
	e.must(e.controller.Kill())
	e.patch(newLock(orders), `{"spec":{"maxHoldSeconds":60}}`)
	e.wantHealth(orders, "Progressing", "controller")
}

func TestARestartOfTheDatabaseFailsNoDeploy(t *testing.T) {
	e := setup(t)
	server := pgtest.ForTest(t, pgtest.Options{})
	e.create(newSecret("db", keys{"uri": server.Database(t).URL()}), withSecret(newLock(orders), "db"), requestOn("holder", orders))
	e.awaitPhase("holder", v1alpha1.PhaseAcquired)
	e.create(requestOn("waiter", orders))
	e.awaitWaiting("waiter")

	e.must(server.Stop())
	for _, name := range []string{orders, "waiter"} {
		e.awaitNotReady(name, v1alpha1.ReasonDatabaseUnreachable)
		e.wantHealth(name, "Progressing", "unreachable")
	}
	// Nothing but the time passing tells the controller that the three minutes are over.
	nearlyOver := time.Now().Add(5*time.Second - 3*time.Minute).UTC().Format(time.RFC3339)
	for _, name := range []string{orders, "waiter"} {
		stalled := slices.IndexFunc(e.awaitStatus(name, "any", func(v1alpha1.DBLockStatus) bool { return true }).Conditions,
			func(c metav1.Condition) bool { return c.Type == v1alpha1.ConditionStalled })
		e.edit(name, fmt.Sprintf(`[{"op": "replace", "path": "/status/conditions/%d/lastTransitionTime", "value": %q}]`, stalled, nearlyOver),
			"--type=json", "--subresource=status")
	}
	for _, name := range []string{orders, "waiter"} {
		e.awaitStatus(name, "Stalled", func(s v1alpha1.DBLockStatus) bool {
			return meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionStalled)
		})
		e.wantHealth(name, "Degraded", "unreachable")
	}

	e.must(server.Start())
	e.awaitStatus(orders, "Ready", func(s v1alpha1.DBLockStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionReady)
	})
	e.wantHealth(orders, "Healthy", "")
	e.annotate(newLock(orders), v1alpha1.AnnotationDraining, "true")
	e.wantHealth(orders, "Suspended", e.awaitNotReady(orders, v1alpha1.ReasonDraining))
}

func TestTheArgoCDPatchKeepsOtherSettings(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "argocd-cm"}, Data: map[string]string{"admin.enabled": "false"}}
	e.create(settings)
	_, err := e.kubectl("patch", "configmap", settings.Name, "--patch-file", argoPatch)
	e.must(err)
	e.must(e.get(settings.Name, settings))
	if len(settings.Data) != 2 || settings.Data["admin.enabled"] != "false" {
		t.Errorf("the settings are %v, want the old one and the health check", settings.Data)
	}
}
