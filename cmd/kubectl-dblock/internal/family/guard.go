package family

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrNoGuard means that the command was not started, through no fault of its own.
var ErrNoGuard = errors.New("can't start the guard that stops the command if this program is killed or frozen")

const (
	// guardName lacks this program's name, so that a pkill of that spares the guard.
	guardName = "dblock-guard"
	// exitExpired is the guard's exit code if the deadline passed.
	exitExpired = 3
	// Timers stand still while the machine is suspended, so the guard reads the clock this often.
	checkEvery = 100 * time.Millisecond
	// After this long with no report, the guard keeps track of the family itself.
	lookAfter = 2 * time.Second
)

// Now reads a clock that every process shares, that nobody can set, and that runs on through a suspend.
func Now() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(clock, &now); err != nil {
		panic(err)
	}
	return time.Duration(now.Nano())
}

// guard is a second process of this program. It kills the family if this one dies, even by
// SIGKILL, or lets the deadline pass, as it does when it is frozen.
type guard struct {
	process *exec.Cmd
	pipe    io.Closer
	encoder *gob.Encoder
}

// report is what the guard is told at each look, after a first message that is the tree.
type report struct {
	Deadline  time.Duration
	Group     int
	Members   []Process
	Dismissed bool
}

func startGuard() (*guard, error) {
	process := exec.Command(executable())
	process.Args = []string{guardName}
	// In a session of its own, it gets neither Ctrl-Z nor a signal to our process group.
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, inErr := process.StdinPipe()
	ready, outErr := process.StdoutPipe()
	err := errors.Join(inErr, outErr)
	if err == nil {
		err = process.Start()
	}
	// A guard that was slow to start would act on deadlines that have been put off since.
	if err == nil {
		if _, err = ready.Read(make([]byte, 1)); err != nil {
			err = errors.Join(err, process.Wait())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoGuard, err)
	}
	return &guard{process, pipe, gob.NewEncoder(pipe)}, nil
}

func (g *guard) tell(message any) { _ = g.encoder.Encode(message) }

// dismiss ends the guard, and reports whether the deadline had passed.
func (g *guard) dismiss() (expired bool) {
	// A guard that someone has stopped would keep us waiting.
	_ = g.process.Process.Signal(syscall.SIGCONT)
	g.tell(report{Dismissed: true})
	_ = g.pipe.Close()
	_ = g.process.Wait()
	return g.process.ProcessState.ExitCode() == exitExpired
}

// BeGuardIfAsked does not return if this process was started as a guard. A program that calls [Start] calls this first.
func BeGuardIfAsked() {
	if os.Args[0] != guardName {
		return
	}
	// An enclosing run passes its signals to all that it started, and so to this guard.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	fmt.Println("ready")
	decoder := gob.NewDecoder(os.Stdin)
	var t tree
	if decoder.Decode(&t) != nil {
		os.Exit(1)
	}
	reports := make(chan report)
	go func() {
		defer close(reports)
		for {
			var r report
			if decoder.Decode(&r) != nil {
				return
			}
			reports <- r
		}
	}()
	if t.guard(reports) {
		os.Exit(exitExpired)
	}
	os.Exit(0)
}

// guard returns once it is dismissed or its parent has died, and reports whether the deadline passed.
func (t *tree) guard(reports <-chan report) (expired bool) {
	var deadline, lookAt time.Duration
	for check := (<-chan time.Time)(nil); ; {
		select {
		case r, alive := <-reports:
			if !alive {
				t.kill()
			}
			if !alive || r.Dismissed {
				return expired
			}
			t.Group, t.Members = r.Group, r.Members
			deadline, lookAt = r.Deadline, Now()+lookAfter
		case <-check:
		}
		// A later deadline undoes nothing: part of the work may have been killed.
		expired = expired || Now() >= deadline
		if expired {
			t.kill()
			check = nil
			continue
		}
		if Now() >= lookAt {
			t.refresh()
			lookAt = Now() + lookAfter
		}
		check = time.After(min(checkEvery, deadline-Now()))
	}
}

// refresh keeps the members that it was told of where the system has no table to read.
func (t *tree) refresh() {
	if table := processes(); len(table) > 0 {
		t.Members = t.relatives(table)
	}
}

// addMarked finds the orphans that the parent had adopted since its last look, and that nothing else ties to it once it is dead.
func (t *tree) addMarked() {
	for _, p := range processes() {
		if !t.Strangers[p.Identity] && inherits(p.PID, t.Mark) {
			t.Members = append(t.Members, p)
		}
	}
}

// kill stops every member before it kills any, since a child that was born
// after the last look can't be traced once its parent is dead.
func (t *tree) kill() {
	// A member that we may not signal could go on starting others for ever.
	const mostLooks = 20
	stopped := map[Identity]bool{}
	for range mostLooks {
		before := len(stopped)
		t.addMarked()
		t.refresh()
		t.send(syscall.SIGSTOP, everyone)
		for _, p := range t.Members {
			stopped[p.Identity] = true
		}
		if len(stopped) == before {
			break
		}
	}
	t.send(syscall.SIGKILL, everyone)
}
