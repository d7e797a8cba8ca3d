package integration

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

// allow lets a user use these verbs on the namespace's DBLocks, and returns the binding's name.
func (e *env) allow(user, verbs string) string {
	e.Helper()
	_, err := e.kubectl("create", "role", user, "--verb", verbs, "--resource", "dblocks.dblock.dev")
	e.must(err)
	_, err = e.kubectl("create", "rolebinding", user, "--role", user, "--user", user)
	e.must(err)
	e.eventually(func() error {
		_, err := e.kubectl("get", "dblocks", "--as", user)
		return err
	})
	return user
}

func TestReleaseFreesExactlyADeadClustersHold(t *testing.T) {
	east, west := setupTwo(t)
	east.create(newLock(orders), newRequest("stranded", orders))
	token := fmt.Sprint(east.awaitPhase("stranded", v1alpha1.PhaseAcquired).Token)
	west.create(newLock(orders), newLock("other"), newJob("next", orders))
	east.must(east.controller.Kill())
	west.awaitRemark(orders, "kubectl dblock release orders -n "+west.namespace+" --force --token "+token)

	west.allow("viewer", "get,list,watch")
	west.startPlugin("release", orders, "--token", token).wantExit(1, "beside the next holder", "nothing was released")
	west.startPlugin("release", orders, "--force").wantExit(1, token, "nothing was released")
	west.startPlugin("release", orders, "--force", "--token", "12345").wantExit(1, "no hold has this token")
	west.startPlugin("release", "other", "--force", "--token", token).wantExit(1, "another lock")
	west.startPlugin("release", orders, "--force", "--token", token, "--as", "viewer").wantExit(1, "forbidden")
	west.wantNoStart("job/next")

	west.startPlugin("release", orders, "--force", "--token", token).wantExit(0, "Warning", "force-released stranded")
	next := west.awaitStart("job/next")
	west.awaitEvent(orders, v1alpha1.ReasonForceReleased)
	west.startPlugin("release", orders, "--force", "--token", token).wantExit(1, "no hold has this token")
	west.wantRunning(next)
}

func TestReleaseStaysInItsNamespace(t *testing.T) {
	t.Parallel()
	e, neighbour := newEnv(t), newEnv(t)
	options := e.controllerOptions("--global-namespaces=*")
	options.Namespaces = append(options.Namespaces, neighbour.namespace)
	e.startController(options)
	global := v1alpha1.Mutex{Name: orders, Scope: v1alpha1.ScopeGlobal}
	e.create(lockOn(orders, global), newJob("first", orders))
	neighbour.create(lockOn(orders, global))
	run := e.awaitStart("job/first")
	neighbour.startPlugin("release", orders, "--force", "--token", fmt.Sprint(run.Token)).wantExit(1, "another namespace")
	e.wantRunning(run)
}

func TestDrainLeavesNothingBehind(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newJob("first", orders))
	e.create(newRequest("waiter", orders), newLock("web"), newPod("leader", "", func(pod *corev1.PodTemplateSpec) {
		pod.Labels = map[string]string{v1alpha1.LabelElect: "web"}
	}))
	e.awaitWaiting("waiter")
	e.awaitQueue("web", "pod/leader")

	e.startPlugin("drain", "--timeout", "1s").wantExit(1, run.Pod+" in "+e.namespace+" holds a lock", "do not uninstall")
	e.wantRunning(run)
	drain := e.startPlugin("drain")
	e.exit(run, 0)
	drain.wantExit(0, "stays gated", "safe to uninstall")
	e.wantNoStart("job/next")
	objects, err := e.kubectl("get", "dblocks,jobs,pods", "-o", "jsonpath={.items[*].metadata['finalizers','labels']}")
	if e.must(err); strings.Contains(objects, v1alpha1.Finalizer) || strings.Contains(objects, v1alpha1.LabelLeader) {
		t.Errorf("left on objects: %s", objects)
	}
	e.must(e.controller.Stop())
	// Only the waiters' places are kept.
	const left = `select (select count(*) from dblock.claims where inactive is null) + (select count(*) from dblock.wants)
		+ (select count(*) from dblock.members where not resigned) + (select count(*) from dblock.fences)`
	if rows := queryOne[int](e, e.db, left); rows != 0 {
		t.Errorf("%d rows are left in the ledger", rows)
	}

	e.must(e.controller.Start())
	e.startPlugin("drain", "--undo").wantExit(0)
	e.delete(newRequest("waiter"))
	e.awaitStart("job/next")
	e.awaitQueue("web", "pod/leader")
}

func TestSchemaLetsAControllerWorkWithoutDDL(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	owner, role := e.db, postgres.Database(t)
	e.db.User, e.db.Password = role.User, role.Password
	e.exec(owner, fmt.Sprintf("grant connect on database %s to %s", owner.Name, role.User))
	e.startController(e.controllerOptions())
	e.create(newLock(orders), newJob("first", orders))
	e.wantMention(e.awaitNotReady(orders, v1alpha1.ReasonDatabaseRefused), "kubectl dblock schema")

	e.exec(owner, e.startPlugin("schema", "--role", role.User).wantExit(0))
	run := e.awaitStart("job/first")
	e.create(newJob("next", orders))
	e.awaitQueue(orders, "job/first", "job/next")
	e.handOver(run, 0)
}
