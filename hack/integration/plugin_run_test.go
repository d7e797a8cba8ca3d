package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestRunPassesTokenAndExitCode(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newJob("first", orders))
	script := e.startPlugin("run", orders, "--holder", "ci", "--", "sh", "-c", `echo "token=$DBLOCK_TOKEN."; exit 7`)
	script.awaitOutput("waiting for orders: held by job/first")
	e.awaitQueue(orders, "job/first", "job/next", "ci")
	next := e.handOver(run, 0)
	if strings.Contains(script.printed(), "token=") {
		t.Fatal("the command ran out of turn")
	}
	e.exit(next, 0)

	_, text, _ := strings.Cut(script.wantExit(7), "token=")
	text, _, _ = strings.Cut(text, ".")
	if token, err := strconv.ParseInt(text, 10, 64); err != nil || token <= next.Token {
		t.Errorf("DBLOCK_TOKEN is %q after %d", text, next.Token)
	}
	e.awaitLedger(e.db)
	e.awaitOnlyDBLock(orders)
}

func (e *env) awaitOnlyDBLock(name string) {
	e.Helper()
	e.eventually(func() error {
		if left, err := e.kubectl("get", "dblocks", "-o", "jsonpath={.items[*].metadata.name}"); err != nil || left != name {
			return fmt.Errorf("DBLocks left: %q, %v", left, err) //nolint:errorlint // err may be nil
		}
		return nil
	})
}

func TestRunGivesUpWithCodesOfItsOwn(t *testing.T) {
	e := setup(t)
	e.holdOrders(newJob("first", orders))
	ran := filepath.Join(t.TempDir(), "ran")
	e.startPlugin("run", orders, "--no-wait", "--", "touch", ran).wantExit(75, "held by job/first")
	e.startPlugin("run", orders, "--timeout", "1s", "--", "touch", ran).wantExit(124, "no turn")
	e.startPlugin("run", "typo", "--", "touch", ran).wantExit(125, `"typo" not found`)
	e.startPlugin("run", orders, "touch", ran).wantExit(125, "usage")
	e.startPlugin("run", orders, "--", "no-such-command").wantExit(127)
	interrupted := e.startPlugin("run", orders, "--", "touch", ran)
	interrupted.awaitOutput("waiting")
	e.must(interrupted.Process.Signal(syscall.SIGINT))
	interrupted.wantExit(130)

	if _, err := os.Stat(ran); err == nil {
		t.Error("the command ran")
	}
	e.awaitOnlyDBLock(orders)
	e.awaitQueue(orders, "job/first", "job/next")
}

func TestRunPassesSignalsOn(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	script := e.startPlugin("run", orders, "--", "sh", "-c", `trap 'echo tidying; exit 3' TERM; echo started; sleep 600 & wait`)
	script.awaitOutput("started")
	e.must(script.Process.Signal(syscall.SIGTERM))
	script.wantExit(3, "tidying")
	e.awaitLedger(e.db)
}

// startBeating runs a command whose child ignores SIGTERM and writes to a file all the time.
func (e *env) startBeating(args ...string) (script *invocation, size func() int64) {
	e.Helper()
	beats := filepath.Join(e.TempDir(), "beats")
	const child = `trap '' TERM; for i in $(seq 2400); do echo >>"$0"; sleep 0.05; done`
	args = append(append([]string{"run", orders, "--holder", "ci"}, args...), "--", "sh", "-c", `sh -c "$0" "$1" & echo started; wait`, child, beats)
	script = e.startPlugin(args...)
	size = func() int64 {
		info, err := os.Stat(beats)
		if err != nil {
			return 0
		}
		return info.Size()
	}
	e.eventually(func() error {
		if size() == 0 {
			return fmt.Errorf("no beat yet:\n%s", script.printed())
		}
		return nil
	})
	return script, size
}

func (e *env) wantNoMoreBeats(size func() int64) {
	e.Helper()
	before := size()
	e.consistently(func() error {
		if size() != before {
			return fmt.Errorf("the command runs on: %d beats, then %d", before, size())
		}
		return nil
	})
}

func TestKilledRunBlocksNobodyAndLeavesNoCommand(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	holding, size := e.startBeating("--lease", "12s")
	waiting := e.startPlugin("run", orders, "--holder", "waiter", "--lease", "12s", "--", "true")
	e.awaitQueue(orders, "ci", "waiter")
	e.create(newJob("next", orders))
	// Renewals carry both past one lease.
	e.wantNoStartFor(13*time.Second, "job/next")
	e.awaitQueue(orders, "ci", "waiter", "job/next")

	e.must(waiting.Process.Kill())
	e.must(holding.Process.Kill())
	next := e.awaitStart("job/next")
	e.wantNoMoreBeats(size)

	// The next run clears away what they left.
	later := e.startPlugin("run", orders, "--", "true")
	later.awaitOutput("waiting")
	e.exit(next, 0)
	later.wantExit(0)
	e.awaitOnlyDBLock(orders)
}

func TestFrozenRunLeavesNoCommandBesideTheNextHolder(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	script, size := e.startBeating("--lease", "12s")
	e.enqueue(newJob("next", orders))
	e.must(script.Process.Signal(syscall.SIGSTOP))
	e.awaitStart("job/next")
	e.wantNoMoreBeats(size)
	e.must(script.Process.Signal(syscall.SIGCONT))
	script.wantExit(76, "the lock was lost")
}

func TestRunIsToldToStopAndWaitedFor(t *testing.T) {
	t.Parallel()
	for reason, test := range map[string]struct {
		policy  v1alpha1.Policy
		disturb func(*env)
	}{
		v1alpha1.ReasonSessionLost:     {v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop}, func(e *env) { e.dropSessions(e.db) }},
		v1alpha1.ReasonMaxHoldExceeded: {v1alpha1.Policy{MaxHoldSeconds: 3600}, (*env).ageHolds},
	} {
		t.Run(reason, func(t *testing.T) {
			e := setup(t)
			e.create(withPolicy(newLock(orders), test.policy))
			tidied := filepath.Join(t.TempDir(), "tidied")
			const command = `trap 'echo tidying; until [ -e "$0" ]; do sleep 0.05; done; exit 0' TERM; echo started; while :; do sleep 0.05; done`
			script := e.startPlugin("run", orders, "--", "sh", "-c", command, tidied)
			script.awaitOutput("started")
			e.enqueue(newJob("next", orders))
			test.disturb(e)
			script.awaitOutput("tidying")
			e.wantNoStart("job/next")
			e.must(os.WriteFile(tidied, nil, 0o600))
			script.wantExit(76, reason)
			e.awaitStart("job/next")
		})
	}
}

func TestRunPrintsAGapOnce(t *testing.T) {
	const warning = "warning: a gap"
	e := setup(t)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossContinue}))
	done := filepath.Join(t.TempDir(), "done")
	script := e.startPlugin("run", orders, "--", "sh", "-c", `echo started; until [ -e "$0" ]; do sleep 0.05; done`, done)
	script.awaitOutput("started")
	e.dropSessions(e.db)
	script.awaitOutput(warning)
	e.must(os.WriteFile(done, nil, 0o600))
	if out := script.wantExit(0); strings.Count(out, warning) != 1 {
		t.Errorf("want one warning in:\n%s", out)
	}
}

func TestRunStopsItsCommandWhenTheLockIsLost(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	script, size := e.startBeating()
	token := e.awaitQueue(orders, "ci").Token
	e.startPlugin("release", orders, "--force", "--token", fmt.Sprint(token)).wantExit(0)
	script.wantExit(76, "force-released")
	e.wantNoMoreBeats(size)
}

func TestRunStopsItsCommandWhenItCannotRenew(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	binding := e.allow("ci", "get,list,watch,create,patch,delete")
	script, size := e.startBeating("--as", "ci", "--lease", "12s")
	e.create(newJob("next", orders))
	e.awaitQueue(orders, "ci", "job/next")
	_, err := e.kubectl("delete", "rolebinding", binding)
	e.must(err)
	e.awaitStart("job/next")
	e.wantNoMoreBeats(size)
	script.wantExit(76, "could not be renewed")
}

func TestRunOnceCountsOnlyASuccess(t *testing.T) {
	e := setup(t)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{Once: &v1alpha1.Once{Key: "{id}"}}))
	once := func(script string) *invocation {
		return e.startPlugin("run", orders, "--id", "v2", "--", "sh", "-c", script)
	}
	once("exit 1").wantExit(1)
	cancelled := once("trap 'exit 0' TERM; echo started; sleep 600 & wait")
	cancelled.awaitOutput("started")
	e.must(cancelled.Process.Signal(syscall.SIGTERM))
	cancelled.wantExit(0)
	once("echo migrated").wantExit(0, "migrated")
	once("exit 9").wantExit(0, "succeeded already")
	e.startPlugin("run", orders, "--", "true").wantExit(125, v1alpha1.AnnotationID)
}
