package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
)

// acquire returns what it printed on standard output, and wants this exit code.
func (e *env) acquire(code int, args ...string) string {
	e.Helper()
	var stdout strings.Builder
	e.startPluginTo(&stdout, append([]string{"acquire"}, args...)...).wantExit(code)
	return strings.TrimSuffix(stdout.String(), "\n")
}

func TestAcquireAndReleaseAreSafeToRepeat(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), newLock("other"))
	mine := []string{orders, "--name", deploy, "--holder", "run-1"}
	for range 2 {
		if name := e.acquire(0, mine...); name != deploy {
			t.Fatalf("it printed %q", name)
		}
	}
	token := e.awaitQueue(orders, "run-1").Token
	for _, args := range [][]string{
		{orders, "--name", deploy}, {orders, "--name", deploy, "--holder", "run-2"},
		{"other", "--name", deploy, "--holder", "run-1"}, {orders, "--name", "other"}, append(mine, "--lease", "1h"),
	} {
		if name := e.acquire(125, args...); name != "" {
			t.Errorf("%q printed %q", args, name)
		}
	}
	e.acquire(75, orders, "--no-wait")
	waiter := newRequest("waiter")
	waiter.Spec.LockRef = &v1alpha1.LocalRef{Name: orders}
	e.create(waiter)
	e.acquire(75, orders, "--no-wait", "--name", "waiter", "--holder", "waiter")
	e.acquire(124, orders, "--timeout", "1s")
	e.startPlugin("renew", deploy).wantExit(0, "no lease")
	e.startPlugin("release", deploy, "--holder", "run-2").wantExit(0, "nothing to release")
	e.startPlugin("release", orders).wantExit(1, "--force")
	if got := e.awaitQueue(orders, "run-1").Token; got != token {
		t.Errorf("the token went from %d to %d", token, got)
	}

	e.startPlugin("release", deploy).wantExit(0)
	e.awaitLedger(e.db)
	e.awaitGone(newLock(deploy))
	e.startPlugin("release", deploy).wantExit(0, "nothing is left")
	e.startPlugin("renew", deploy).wantExit(76)
	e.awaitPhase(e.acquire(0, orders), v1alpha1.PhaseAcquired)
}

func TestReleaseTellsOnceAndASkipIsNoLeaveToGoAhead(t *testing.T) {
	e := setup(t)
	e.create(onceLock("{id}"))
	e.startPlugin("release", e.acquire(0, orders, "--id", "v1"), "--failed").wantExit(0)
	e.startPlugin("release", e.acquire(0, orders, "--id", "v1")).wantExit(0)
	if name := e.acquire(75, orders, "--id", "v1"); name != "" {
		t.Errorf("it printed %q", name)
	}
	e.awaitOnlyDBLock(orders)
}

func TestRenewKeepsALeaseUntilItHasRunOut(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	mine := []string{orders, "--name", deploy, "--holder", "run-1"}
	e.acquire(0, append(mine, "--lease", "1h")...)
	e.startPlugin("renew", deploy).wantExit(0, "3600 seconds")
	var request v1alpha1.DBLock
	e.must(e.get(deploy, &request))
	before := request.Annotations[v1alpha1.AnnotationRenewed]
	e.startPlugin("renew", deploy).wantExit(0)
	if e.must(e.get(deploy, &request)); request.Annotations[v1alpha1.AnnotationRenewed] == before {
		t.Errorf("the renewal is still %s", before)
	}
	e.startPlugin("release", deploy).wantExit(0)

	e.acquire(0, append(mine, "--lease", "8s")...)
	e.awaitNotReady(deploy, v1alpha1.ReasonLeaseExpired)
	e.startPlugin("renew", deploy).wantExit(76, "has ended")
	e.acquire(0, mine...)
	e.awaitQueue(orders, "run-1")
}

func TestRunWithinRunGoesAheadUnderThatVeryHoldOnly(t *testing.T) {
	t.Parallel()
	const preamble = `
		run() { "$PLUGIN" -n "$NAMESPACE" run "$@"; }
		hold='echo $DBLOCK_REQUEST/$DBLOCK_TOKEN'
		outer=$(sh -c "$hold")
	`
	for name, script := range map[string]string{
		"TheSameLockAndID":    `test "$(run orders --id eu -- sh -c "$hold")" = "$outer"`,
		"ThroughAnotherLock":  `test "$(run other -- "$PLUGIN" -n "$NAMESPACE" run orders --id eu -- sh -c "$hold")" = "$outer"`,
		"AnotherID":           `another=$(run orders --id us -- sh -c "$hold"); test "$another" != "$outer"`,
		"AnEarlierOfThatName": `code=0; DBLOCK_HOLDS= DBLOCK_TOKEN=1 run orders --id eu --no-wait -- true || code=$?; test $code = 75`,
		"ItsOwnExitCode":      `code=0; run orders --id eu -- sh -c 'exit 3' || code=$?; test $code = 3`,
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(lockOn(orders, v1alpha1.Mutex{Name: "shop-{id}"}), newLock("other"))
			e.startPlugin("run", orders, "--id", "eu", "--", "sh", "-ec", preamble+script).wantExit(0)
			e.awaitLedger(e.db)
		})
	}
}

func TestARunGoesAheadUnderTheIDThatWasGrantedOnly(t *testing.T) {
	e := setup(t)
	e.create(lockOn(orders, v1alpha1.Mutex{Name: "shop-{id}"}), newLock("other"))
	e.acquire(0, orders, "--name", deploy, "--id", "eu")
	e.annotate(newLock(deploy), v1alpha1.AnnotationID, "us")
	e.patch(newLock(orders), rename)
	const nested = `DBLOCK_REQUEST=deploy exec "$PLUGIN" -n "$NAMESPACE" run orders --id "$0" --timeout 2s -- true`
	e.startPlugin("run", "other", "--", "sh", "-c", nested, "us").wantExit(124)
	e.startPlugin("run", "other", "--", "sh", "-c", nested, "eu").wantExit(0, "going ahead under")
}

func TestARunIsRefusedUnderTheRequestOfAJob(t *testing.T) {
	e := setup(t)
	request := requestOnOrders(deploy)
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	e.create(newLock(orders), newLock("other"), request, newJob(deploy, ""))
	e.awaitPhase(deploy, v1alpha1.PhaseAcquired)
	const nested = `DBLOCK_REQUEST=deploy exec "$PLUGIN" -n "$NAMESPACE" run orders -- true`
	e.startPlugin("run", "other", "--", "sh", "-c", nested).wantExit(125, "would not wait for this command")
}

// awaitRunUnder waits until a request says that a run is at work under it.
func (e *env) awaitRunUnder(name string) {
	e.Helper()
	e.eventually(func() error {
		request := newLock(name)
		if err := e.get(name, request); err != nil || request.RunLease() > 0 {
			return err
		}
		return fmt.Errorf("no run is among the annotations %v", request.Annotations)
	})
}

func TestRunWithinAnAcquiredRequestIsStoppedWithIt(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), newLock("other"))
	e.acquire(0, orders, "--name", deploy)
	e.startPlugin("run", "other", "--", "sh", "-c", `DBLOCK_REQUEST=deploy exec "$PLUGIN" -n "$NAMESPACE" run orders --holder earlier --no-wait -- true`).wantExit(75)
	tidied := filepath.Join(t.TempDir(), "tidied")
	const script = `trap 'echo tidying; until [ -e "$0" ]; do sleep 0.05; done; exit' TERM; echo started; while :; do sleep 0.05; done`
	inner := e.startPlugin("run", "other", "--", "sh", "-c", `DBLOCK_REQUEST=deploy exec "$PLUGIN" -n "$NAMESPACE" run orders -- sh -c "$0" "$1"`, script, tidied)
	inner.awaitOutput("started")
	e.enqueue(newJob("next", orders))
	e.put(newLock(deploy))
	e.awaitRunUnder(deploy)
	release := e.startPlugin("release", deploy)
	inner.awaitOutput("tidying")
	e.wantNoStart("job/next")
	e.must(os.WriteFile(tidied, nil, 0o600))
	inner.wantExit(76, "dblock/deploy was deleted")
	release.wantExit(0, "no success is recorded")
	e.awaitStart("job/next")
}

func TestARunWithinAnAcquireIsWaitedForAsLongAsItLives(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		lease string
		end   func(*env)
	}{
		"Overdue": {"0", (*env).ageHolds},
		"Deleted": {"0", func(e *env) { e.delete(newLock(deploy)) }},
		"Released": {"1h", func(e *env) {
			e.startPlugin("renew", deploy).wantExit(0)
			e.startPlugin("release", deploy).wantExit(0, "no success is recorded")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(withPolicy(newLock(orders), v1alpha1.Policy{MaxHoldSeconds: 3600}))
			e.acquire(0, orders, "--name", deploy, "--lease", test.lease)
			// This is all that a run leaves behind when its machine dies.
			const lease = 4 * grace
			e.annotate(newLock(deploy), v1alpha1.AnnotationRunPrefix+"a", lease.String())
			e.enqueue(newJob("next", orders))
			ended := time.Now()
			test.end(e)
			e.awaitStart("job/next")
			if waited := time.Since(ended); waited < lease {
				t.Errorf("the next holder started after %s, within the run's lease of %s", waited, lease)
			}
		})
	}
}

func TestARunWhoseRequestEndsKeepsTheLockUntilItsCommandHasStopped(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(e *env, request string){
		"Deleted":  func(e *env, request string) { e.delete(newLock(request)) },
		"Released": func(e *env, request string) { e.startPlugin("release", request) },
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(newLock(orders))
			name := filepath.Join(t.TempDir(), "request")
			const script = `trap '' TERM; echo $DBLOCK_REQUEST >"$0"; echo started; sleep 600`
			run := e.startPlugin("run", orders, "--lease", "8s", "--", "sh", "-c", script, name)
			run.awaitOutput("started")
			request, err := os.ReadFile(name)
			e.must(err)
			e.enqueue(newJob("next", orders))
			ended := time.Now()
			end(e, strings.TrimSpace(string(request)))
			// The command is killed only after 10 seconds, so the run must have gone on renewing.
			e.awaitStart("job/next")
			if waited := time.Since(ended); waited < 10*time.Second {
				t.Errorf("the next holder started after %s", waited)
			}
			run.wantExit(76, "the command was stopped", "was deleted")
		})
	}
}

func TestARunOnAnotherMachineOutlastsTheReleaseOfADeletedRequest(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.acquire(0, orders, "--name", deploy)
	const run = v1alpha1.AnnotationRunPrefix + "a"
	e.annotate(newLock(deploy), run, "10m")
	e.enqueue(newJob("next", orders))
	e.delete(newLock(deploy))
	release := e.startPlugin("release", deploy)
	e.wantNoStartFor(3*grace, "job/next")
	e.patch(newLock(deploy), `{"metadata": {"annotations": {"`+run+`": null}}}`)
	release.wantExit(0, "no success is recorded")
	e.awaitStart("job/next")
}

func TestReleaseOfALostHoldFailsOnce(t *testing.T) {
	t.Parallel()
	for mention, lose := range map[string]func(*env){
		"force-released": func(e *env) {
			e.acquire(0, orders, "--name", deploy, "--holder", "ci")
			e.startPlugin("release", orders, "--force", "--token", fmt.Sprint(e.awaitQueue(orders, "ci").Token)).wantExit(0)
		},
		"lease of 8 seconds": func(e *env) { e.acquire(0, orders, "--name", deploy, "--lease", "8s") },
	} {
		t.Run(mention, func(t *testing.T) {
			e := setup(t)
			e.create(newLock(orders))
			lose(e)
			e.awaitPhase(deploy, v1alpha1.PhaseFailed)
			e.startPlugin("release", deploy).wantExit(76, "had lost its hold", mention)
			e.startPlugin("release", deploy).wantExit(0)
			e.awaitOnlyDBLock(orders)
		})
	}
}

func TestPastMaxHoldADeadRunIsWaitedForNoLongerThanItsOwnLease(t *testing.T) {
	e := setup(t)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{MaxHoldSeconds: 5}))
	e.acquire(0, orders, "--name", deploy, "--lease", "1h")
	e.annotate(newLock(deploy), v1alpha1.AnnotationRunPrefix+"dead", "8s")
	e.enqueue(newJob("next", orders))
	e.awaitEnd(deploy, v1alpha1.PhaseFailed, v1alpha1.ReasonLeaseExpired)
	e.awaitStart("job/next")
}

func TestAnAcquireThatIsToldToStopIsWaitedFor(t *testing.T) {
	e := setup(t)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop}))
	mine := []string{orders, "--name", deploy, "--holder", "ci"}
	e.acquire(0, mine...)
	e.enqueue(newJob("next", orders))
	e.dropSessions(e.db)
	e.awaitStatus(deploy, "the condition Stopping", func(s v1alpha1.DBLockStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionStopping)
	})
	e.startPlugin("renew", deploy).wantExit(0, "stop, and release", v1alpha1.ReasonSessionLost)
	e.startPlugin("status").wantExit(0, "request stopping")
	e.startPlugin("why", deploy).wantExit(0, "told to stop", "kubectl dblock release deploy")
	e.acquire(75, mine...)
	e.wantNoStart("job/next")
	e.startPlugin("release", deploy).wantExit(76, v1alpha1.ReasonSessionLost)
	e.awaitStart("job/next")
}
