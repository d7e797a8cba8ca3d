package hold

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/family"
)

// No test here is parallel: a run takes every new child of its process for its command's.

const (
	patience = 2 * time.Minute
	// variableLease makes the test binary a run of its arguments, with this lease.
	variableLease = "HOLD_TEST_LEASE"
)

func TestMain(m *testing.M) {
	family.BeGuardIfAsked()
	if duration, err := time.ParseDuration(os.Getenv(variableLease)); err == nil {
		err := Run(context.Background(), &cluster.Client{WithWatch: &server{}}, os.Stderr, Options{Lease: duration}, lockName, os.Args[1:])
		os.Exit(codeOf(err))
	}
	os.Exit(m.Run())
}

func codeOf(err error) int {
	if coded, ok := errors.AsType[exit.Error](err); ok {
		return coded.Code
	} else if err != nil {
		return exit.Failure
	}
	return 0
}

type fixture struct {
	*testing.T
	*server
	dir string
}

func newFixture(t *testing.T) fixture {
	t.Setenv(variableHolds, "")
	t.Setenv(variableRequest, "")
	return fixture{t, &server{}, t.TempDir()}
}

// start begins a command of the plugin. wait wants this exit code and these words, and returns all that it said.
func (f fixture) start(command func(*cluster.Client, io.Writer) error) (wait func(code int, mentions ...string) string) {
	var progress strings.Builder
	done := make(chan error, 1)
	go func() { done <- command(&cluster.Client{WithWatch: f.server}, &progress) }()
	return func(code int, mentions ...string) (said string) {
		f.Helper()
		select {
		case err := <-done:
			if said = fmt.Sprint(progress.String(), err); codeOf(err) != code {
				f.Fatalf("it exited with %d, want %d: %s", codeOf(err), code, said)
			}
		case <-time.After(patience):
			f.Fatal("it has not exited")
		}
		for _, mention := range mentions {
			if !strings.Contains(said, mention) {
				f.Errorf("no %q in: %s", mention, said)
			}
		}
		return said
	}
}

func (f fixture) run(script string) func(int, ...string) string {
	return f.start(func(c *cluster.Client, progress io.Writer) error {
		return Run(f.Context(), c, progress, Options{Lease: time.Hour}, lockName, []string{"sh", "-c", `cd "$0"; ` + script, f.dir})
	})
}

func (f fixture) acquire() func(int, ...string) string {
	return f.start(func(c *cluster.Client, progress io.Writer) error {
		return Acquire(f.Context(), c, io.Discard, progress, Options{Holder: "ci"}, lockName, requestName)
	})
}

func (f fixture) release() func(int, ...string) string {
	return f.start(func(c *cluster.Client, progress io.Writer) error {
		return Release(f.Context(), c, io.Discard, progress, ReleaseOptions{}, requestName)
	})
}

func (f fixture) change(edit func(*v1alpha1.DBLock)) {
	f.Helper()
	if _, err := f.edit(edit); err != nil {
		f.Fatal(err)
	}
}

func (f fixture) exists(file string) bool {
	_, err := os.Stat(filepath.Join(f.dir, file))
	return err == nil
}

func (f fixture) await(file string) {
	f.Helper()
	for start := time.Now(); !f.exists(file); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			f.Fatalf("there is no file %s", file)
		}
	}
}

// wantDeleted also checks whether the controller would take the work for a success.
func (f fixture) wantDeleted(succeeded bool) {
	f.Helper()
	request, _ := f.last()
	if _, failed := request.Annotations[v1alpha1.AnnotationFailed]; request.DeletionTimestamp == nil || failed == succeeded {
		f.Errorf("the request was deleted at %v, with the annotations %v", request.DeletionTimestamp, request.Annotations)
	}
}

// wantTidyFirst fails the test if the lock is freed before slowToStop has stopped.
func (f fixture) wantTidyFirst() {
	f.onFree = func() {
		if !f.exists("tidied") {
			f.Error("the lock was freed under the command's child")
		}
	}
}

// slowToStop ends at once on SIGTERM, but its child takes a while.
const slowToStop = `sh -c 'trap "sleep 0.2; : >tidied; exit 0" TERM; : >started; while :; do sleep 0.05; done' 2>/dev/null & wait`

func TestRunStopsItsCommandWhenToldAndOnlyThenReleases(t *testing.T) {
	for _, told := range [][2]string{
		{v1alpha1.ConditionStopping, v1alpha1.ReasonReplaced},
		{v1alpha1.ConditionStopping, v1alpha1.ReasonSessionLost},
		{v1alpha1.ConditionStopping, v1alpha1.ReasonMaxHoldExceeded},
		{v1alpha1.ConditionReplaced, v1alpha1.ReasonReplaced},
	} {
		t.Run(told[0]+"/"+told[1], func(t *testing.T) {
			f := newFixture(t)
			f.wantTidyFirst()
			wait := f.run(slowToStop)
			f.await("started")
			f.change(tell(told[0], told[1]))
			wait(exit.Lost, "the cause", told[1])
			f.wantDeleted(false)
		})
	}
}

func TestRunKillsACommandThatIgnoresAConflict(t *testing.T) {
	f := newFixture(t)
	wait := f.run(`trap '' TERM; : >started; sleep 600`)
	f.await("started")
	f.change(tell(v1alpha1.ConditionStopping, v1alpha1.ReasonConflict))
	wait(exit.Lost, "the command was stopped", v1alpha1.ReasonConflict)
	f.wantDeleted(false)
}

func TestRunSaysWhatIsLeftWhileTheDatabaseIsDown(t *testing.T) {
	f := newFixture(t)
	f.onDelete = func(request *v1alpha1.DBLock) { request.Finalizers = []string{v1alpha1.Finalizer} }
	wait := f.run(`: >started; sleep 600`)
	f.await("started")
	f.change(tell(v1alpha1.ConditionStopping, v1alpha1.ReasonSessionLost))
	wait(exit.Lost, "not yet gone", "reach the database")
	f.release()(0, "not yet gone")
	f.wantDeleted(false)
}

func TestRunPrintsAGapOnce(t *testing.T) {
	lastWord := say(v1alpha1.PhaseReleased, v1alpha1.ReasonReleased, "ci has stopped; its hold had a gap, in which plain SQL clients could get in")
	for name, test := range map[string]struct {
		during, atEnd func(*v1alpha1.DBLock)
		want          int
	}{
		"None":        {during: say(v1alpha1.PhaseAcquired, v1alpha1.ReasonAcquired, "holds orders")},
		"SessionLost": {say(v1alpha1.PhaseAcquired, v1alpha1.ReasonSessionLost, "the session was lost"), lastWord, 1},
		"Reasserted":  {say(v1alpha1.PhaseAcquired, v1alpha1.ReasonReasserted, "it was put back"), nil, 1},
		"AtTheEnd":    {say(v1alpha1.PhaseAcquired, v1alpha1.ReasonAcquired, "holds orders"), lastWord, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.onDelete = test.atEnd
			wait := f.run(`: >started; until [ -e done ]; do sleep 0.02; done`)
			f.await("started")
			f.change(test.during)
			must(t, os.WriteFile(filepath.Join(f.dir, "done"), nil, 0o600))
			if said := wait(0); strings.Count(said, "warning: a gap") != test.want {
				t.Errorf("want %d warnings in: %s", test.want, said)
			}
			f.wantDeleted(true)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReleaseOfALostHoldFailsOnceAndCleansUp(t *testing.T) {
	for name, lose := range map[string]func(*v1alpha1.DBLock){
		"ForceReleased": say(v1alpha1.PhaseFailed, v1alpha1.ReasonForceReleased, "the cause"),
		"LeaseExpired":  say(v1alpha1.PhaseFailed, v1alpha1.ReasonLeaseExpired, "the cause"),
		"Stopping":      tell(v1alpha1.ConditionStopping, v1alpha1.ReasonSessionLost),
		"Replaced":      tell(v1alpha1.ConditionReplaced, v1alpha1.ReasonReplaced),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.acquire()(0)
			// One that was made with kubectl alone has no mark, and its deletion would count as a success.
			f.change(func(request *v1alpha1.DBLock) { delete(request.Annotations, v1alpha1.AnnotationFailed) })
			f.change(lose)
			f.release()(exit.Lost, "had lost its hold", "the cause")
			f.wantDeleted(false)
			f.release()(0, "nothing is left")
		})
	}
}

func TestARequestThatIsToldToStopIsRenewedAndStartsNoNewWork(t *testing.T) {
	f := newFixture(t)
	f.acquire()(0)
	f.change(tell(v1alpha1.ConditionStopping, v1alpha1.ReasonSessionLost))
	f.start(func(c *cluster.Client, progress io.Writer) error {
		return Renew(f.Context(), c, progress, requestName, "")
	})(0, "stop, and release", "the cause")
	f.acquire()(exit.Busy, "is left as it is", "the cause")
	t.Setenv(variableRequest, requestName)
	f.run(": >started")(exit.Lost, "the cause")
	if _, gone := f.last(); gone || f.exists("started") {
		t.Errorf("the request is gone: %t, and the command ran: %t", gone, f.exists("started"))
	}
}

func TestReleaseStopsARunUnderTheRequestBeforeItFreesTheLock(t *testing.T) {
	f := newFixture(t)
	f.wantTidyFirst()
	f.acquire()(0)
	t.Setenv(variableRequest, requestName)
	inner := f.run(slowToStop)
	f.await("started")
	f.release()(0, "no success is recorded")
	inner(exit.Lost, "was deleted")
	f.wantDeleted(false)
}

func TestARunShowsItselfAgainToARestoredAPIServer(t *testing.T) {
	f := newFixture(t)
	f.wantTidyFirst()
	f.acquire()(0)
	for range 80 {
		f.change(func(*v1alpha1.DBLock) {})
	}
	t.Setenv(variableRequest, requestName)
	inner := f.run(slowToStop)
	f.await("started")
	f.restore(1)
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if request, _ := f.last(); request.RunLease() > 0 {
			break
		} else if time.Since(start) > patience {
			t.Fatalf("the request has the annotations %v", request.Annotations)
		}
	}
	f.release()(0, "no success is recorded")
	inner(exit.Lost, "was deleted")
}

func TestADeletedRequestIsNotRenewedForARunThatHasDied(t *testing.T) {
	f := newFixture(t)
	f.acquire()(0)
	f.change(func(request *v1alpha1.DBLock) {
		request.Annotations[newRunAnnotation()], request.DeletionTimestamp = "30s", new(metav1.Now())
	})
	before, _ := f.last()
	f.start(func(c *cluster.Client, progress io.Writer) error {
		return Renew(f.Context(), c, progress, requestName, "")
	})(exit.Lost, "was deleted")
	if after, _ := f.last(); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("the request was changed, and has the annotations %v", after.Annotations)
	}
}

func TestARunThatHasEndedLeavesTheReleaseASuccess(t *testing.T) {
	f := newFixture(t)
	f.acquire()(0)
	t.Setenv(variableRequest, requestName)
	f.run("true")(0, "going ahead")
	f.release()(0, "released")
	f.wantDeleted(true)
}

func TestAFrozenRunLeavesNoCommandAndNoRunWithinIt(t *testing.T) {
	f := newFixture(t)
	self, err := os.Executable()
	must(t, err)
	// The pipe ends once every process that the script started has.
	pipe := filepath.Join(f.dir, "pipe")
	must(t, syscall.Mkfifo(pipe, 0o600))
	// The inner run is in the background of a command that has ended, and its own lease is far from over.
	const script = `exec >pipe; ` + variableLease + `=1h "$0" sh -c 'trap "" TERM; : >started; sleep 600' &`
	run := exec.CommandContext(t.Context(), self, "sh", "-c", script, self)
	run.Dir, run.Env = f.dir, append(os.Environ(), variableLease+"=6s")
	must(t, run.Start())
	ended := make(chan error, 1)
	go func() {
		_, err := os.ReadFile(pipe)
		ended <- err
	}()
	f.await("started")

	must(t, run.Process.Signal(syscall.SIGSTOP))
	select {
	case err := <-ended:
		must(t, err)
	case <-time.After(patience):
		t.Fatal("the command runs on")
	}
	must(t, run.Process.Signal(syscall.SIGCONT))
	if _ = run.Wait(); run.ProcessState.ExitCode() != exit.Lost {
		t.Errorf("run ended with %s", run.ProcessState)
	}
}
