package family

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

const (
	patience = 2 * time.Minute
	// variableParent makes the test binary the parent of a command. Its value is "terminal" or "pipe".
	variableParent = "FAMILY_TEST_PARENT"
)

func TestMain(m *testing.M) {
	BeGuardIfAsked()
	if mode := os.Getenv(variableParent); mode != "" {
		beParent(mode == "terminal", os.Args[1])
	}
	os.Exit(m.Run())
}

// beParent runs a script until its own input ends, and exits with 1 if the deadline passed.
// That is far off, unless a line of input sets another.
func beParent(onTerminal bool, script string) {
	command, deadline := exec.Command("sh", "-c", script), Now()+time.Hour
	syscall.CloseOnExec(3)
	syscall.CloseOnExec(4)
	command.Stdout, command.Stdin = os.NewFile(3, "out"), os.NewFile(4, "in")
	f, err := Start(command, onTerminal, func() time.Duration { return deadline })
	if err != nil {
		panic(err)
	}
	_ = command.Stdout.(*os.File).Close()
	fmt.Println("started")
	var lease time.Duration
	if _, err := fmt.Scanln(&lease); err == nil {
		deadline = Now() + lease
		// With no new look, the guard has to find later children for itself.
		f.report()
		fmt.Println("told")
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	if f.Close() {
		os.Exit(1)
	}
	os.Exit(0)
}

// parent is a process that runs beParent.
type parent struct {
	*exec.Cmd
	t     *testing.T
	in    io.WriteCloser
	lines *bufio.Reader
	// toScript is the script's input. fromScript ends once no process of the script is left.
	toScript, fromScript *os.File
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startParent(t *testing.T, mode, script string) *parent {
	p := &parent{Cmd: exec.CommandContext(t.Context(), must(os.Executable()), script), t: t}
	fromScript, scriptOut, outErr := os.Pipe()
	scriptIn, toScript, inErr := os.Pipe()
	if err := errors.Join(outErr, inErr, fromScript.SetDeadline(time.Now().Add(patience))); err != nil {
		t.Fatal(err)
	}
	p.Env, p.Stderr, p.SysProcAttr = append(os.Environ(), variableParent+"="+mode), os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	p.ExtraFiles, p.toScript, p.fromScript = []*os.File{scriptOut, scriptIn}, toScript, fromScript
	p.in, p.lines = must(p.StdinPipe()), bufio.NewReader(must(p.StdoutPipe()))
	if err := errors.Join(p.Start(), scriptOut.Close(), scriptIn.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _, _ = toScript.Close(), fromScript.Close(), p.Wait() })
	must(p.lines.ReadString('\n'))
	return p
}

func (p *parent) setDeadline(in time.Duration) {
	fmt.Fprintln(p.in, int64(in))
	must(p.lines.ReadString('\n'))
}

// step sends the script a line, and waits for a byte in answer.
func (p *parent) step() {
	fmt.Fprintln(p.toScript)
	must(p.fromScript.Read(make([]byte, 1)))
}

func (p *parent) wantScriptGone() {
	p.t.Helper()
	if _, err := io.Copy(io.Discard, p.fromScript); err != nil {
		p.t.Fatalf("part of the script runs on: %v", err)
	}
}

// dismiss returns whether the guard said that the deadline passed.
func (p *parent) dismiss() (expired bool) {
	_ = p.in.Close()
	_ = p.Wait()
	return p.ProcessState.ExitCode() == 1
}

// lateChildren starts its children after the parent's last look. Job control gives one a
// process group of its own. They end with their input, so a failed test leaves none.
const lateChildren = `read line; exec 5<&0; cat <&5 & bash -c 'set -m; cat <&5 & echo; wait' 2>/dev/null & wait`

func inBothModes(t *testing.T, test func(t *testing.T, mode string)) {
	for _, mode := range []string{"terminal", "pipe"} {
		t.Run(mode, func(t *testing.T) { test(t, mode) })
	}
}

func TestTheGuardKillsAtTheDeadlineWhileTheWholeGroupIsStopped(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		p := startParent(t, mode, lateChildren)
		p.step()
		p.setDeadline(300 * time.Millisecond)
		_ = syscall.Kill(-p.Process.Pid, syscall.SIGSTOP)
		p.wantScriptGone()
		_ = syscall.Kill(-p.Process.Pid, syscall.SIGCONT)
		if !p.dismiss() {
			t.Error("the parent was not told that the deadline had passed")
		}
	})
}

func TestTheGuardKillsAnOrphanThatItWasNeverToldOf(t *testing.T) {
	if !adopts {
		t.Skip("only Linux tells whose an orphan was")
	}
	for name, end := range map[string]func(*parent){
		"AtTheDeadline":       func(p *parent) { p.setDeadline(0) },
		"WhenItsParentIsDead": func(p *parent) { _ = p.Process.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, mode string) {
				p := startParent(t, mode, `read line; exec 5<&0; bash -c 'set -m; cat <&5 &' 2>/dev/null; echo; cat`)
				p.step()
				end(p)
				p.wantScriptGone()
			})
		})
	}
}

func TestTheGuardKillsChildrenThatItWasNeverToldOf(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		p := startParent(t, mode, lateChildren)
		p.step()
		_ = p.Process.Kill()
		p.wantScriptGone()
	})
}

func TestAStopThatEndsBeforeTheDeadlineHarmsNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		p := startParent(t, mode, `while read line; do echo; done`)
		_ = syscall.Kill(-p.Process.Pid, syscall.SIGSTOP)
		time.Sleep(3 * checkEvery)
		_ = syscall.Kill(-p.Process.Pid, syscall.SIGCONT)
		p.step()
		if p.dismiss() {
			t.Error("the parent was told that the deadline had passed")
		}
		p.step()
	})
}

func TestNoCommandStartsPastItsDeadline(t *testing.T) {
	command := exec.Command("true")
	if _, err := Start(command, false, func() time.Duration { return 0 }); !errors.Is(err, ErrTooLate) || command.Process != nil {
		t.Errorf("got error %v, and process %v", err, command.Process)
	}
}
