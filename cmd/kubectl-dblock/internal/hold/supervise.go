package hold

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/family"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// A command whose lease can't be renewed is told to stop, and then killed, while
// the lease still stands. One whose lock is gone already gets lostGrace.
const (
	terminateAt = 0.7
	killAt      = 0.9
	lostGrace   = 2 * time.Second
	// One that is told to stop keeps the lock meanwhile, and so can be given longer.
	stopGrace = 10 * time.Second
)

// Nothing reports the end of a command's children, so we look: often at first, then less.
const (
	lookSoonest = 20 * time.Millisecond
	lookLatest  = time.Second
	// mentionAfter keeps quiet about children that end with the command.
	mentionAfter = 250 * time.Millisecond
)

var errUnrenewed = errors.New("its lease could not be renewed")

// ending is how a command ended.
type ending struct {
	code int
	// cutShort: it was told to stop, so an exit code of 0 doesn't show that the work is done.
	cutShort bool
	err      error
}

// unless is for a loss of the lock that came to light after the command had ended. lost may be nil.
func (e ending) unless(lost error) ending {
	if lost == nil || e.err != nil {
		return e
	}
	return ending{exit.Lost, true, fmt.Errorf("the lock was lost, perhaps before the command had ended: %w", lost)}
}

func (e ending) exit() error {
	if e.code == 0 {
		return nil
	}
	return exit.With(e.code, e.err)
}

// supervise runs a command for as long as the lease holds, and returns once all that it started has stopped too.
// It passes seen each version of the request.
func supervise(progress io.Writer, argv, environment []string, signals <-chan os.Signal, l *lease, seen func(*v1alpha1.DBLock)) ending {
	command := exec.Command(argv[0], argv[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Env = environment
	onTerminal := term.IsTerminal(int(os.Stdin.Fd()))
	if !onTerminal {
		// Ctrl-Z would stop the renewals, and not the command in its own process group.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGTSTP)
	}
	processes, err := family.Start(command, onTerminal, func() time.Duration { return l.at(killAt) })
	switch {
	case errors.Is(err, family.ErrNoGuard):
		return ending{exit.Failure, false, err}
	case errors.Is(err, family.ErrTooLate):
		return ending{exit.Lost, true, fmt.Errorf("the lock was lost, so the command was not started: %w", errUnrenewed)}
	case err != nil:
		return ending{exit.CannotExec, false, err}
	}

	interrupted, lost := watchOver(progress, processes, signals, l, seen)
	if lost != nil {
		defer processes.Close()
		return stopFor(progress, lost, processes, l)
	}
	if expired := processes.Close(); expired {
		// This program was frozen, and the guard may have killed part of the work.
		return ending{exit.Lost, true, fmt.Errorf("the lock was lost, so the command was stopped: %w", errUnrenewed)}
	}
	switch status := command.ProcessState.Sys().(syscall.WaitStatus); {
	case status.Signaled():
		return ending{exit.Signalled + int(status.Signal()), true, nil}
	case status.ExitStatus() == 0 && interrupted.afterExit:
		// The command could not report that its children's work was cut short.
		return ending{exit.Signalled + int(interrupted.signal), true, nil}
	default:
		return ending{status.ExitStatus(), interrupted.signal != 0, nil}
	}
}

// stopFor asks the processes to stop, and kills them once they are overdue. Some outlast
// even that, as one of another user does. It waits for those only while the lock is held.
func stopFor(progress io.Writer, why error, processes *family.Family, l *lease) ending {
	what, grace := "the lock was lost", lostGrace
	told, held := errors.AsType[stopError](why)
	if held {
		what = "the hold must end"
	}
	// In a conflict another holder is at work already.
	if held && told.reason != v1alpha1.ReasonConflict {
		grace = stopGrace
	} else if errors.Is(why, errUnrenewed) {
		grace = max(0, l.until(killAt))
	}
	kill, mentioned := family.Now()+grace, false
	for processes.Signal(syscall.SIGTERM); ; time.Sleep(lookSoonest) {
		left := processes.Look()
		if len(left) == 0 {
			return ending{exit.Lost, true, fmt.Errorf("%s, so the command was stopped: %w", what, why)}
		}
		if held && !l.stands() {
			held, kill = false, min(kill, family.Now()+lostGrace)
		}
		if family.Now() >= min(kill, l.at(killAt)) {
			kill = min(kill, family.Now())
			processes.Signal(syscall.SIGKILL)
		}
		switch {
		case family.Now() < kill+lostGrace:
		case !held:
			return ending{exit.Lost, true, fmt.Errorf("%s, and %s could not be stopped: %w", what, processNames(left), why)}
		case !mentioned:
			mentioned = true
			render.Sayf(progress, "dblock: %v; keeping the lock until what can't be killed has stopped: %s", why, processNames(left))
		default:
			time.Sleep(min(lookLatest, l.duration/8))
		}
	}
}

// interruption is the last signal to stop, if there was one.
type interruption struct {
	signal    syscall.Signal
	afterExit bool
}

// watchOver passes signals on until every process has stopped, or returns why the lock is lost.
func watchOver(progress io.Writer, processes *family.Family, signals <-chan os.Signal, l *lease, seen func(*v1alpha1.DBLock)) (interrupted interruption, lost error) {
	exited, since := processes.Exited(), time.Now()
	var mentionAt time.Time
	for l.until(terminateAt) > 0 {
		left := processes.Look()
		if exited == nil && len(left) == 0 {
			return interrupted, nil
		}
		if exited == nil && time.Now().After(mentionAt) {
			render.Sayf(progress, "dblock: the command has exited; keeping the lock until what it started has stopped: %s", processNames(left))
			mentionAt = time.Now().Add(progressEvery)
		}
		select {
		case <-exited:
			exited, since, mentionAt = nil, time.Now(), time.Now().Add(mentionAfter)
		case received := <-signals:
			if received != syscall.SIGUSR1 && received != syscall.SIGUSR2 {
				interrupted = interruption{received.(syscall.Signal), exited == nil}
			}
			processes.Signal(received.(syscall.Signal))
			since = time.Now()
		case request := <-l.updates:
			seen(request)
			if err := lostByRun(request); err != nil {
				return interrupted, err
			}
			// Work that has just ended by itself is done.
			if err := toldToStop(request); err != nil && len(processes.Look()) > 0 {
				return interrupted, err
			}
		case <-l.gone:
			return interrupted, deleted(l.name)
		case <-time.After(min(max(time.Since(since)/4, lookSoonest), lookLatest, l.until(terminateAt))):
		}
	}
	return interrupted, errUnrenewed
}

func processNames(processes []family.Process) string {
	const most = 5
	var names []string
	for _, process := range processes[:min(len(processes), most)] {
		names = append(names, process.String())
	}
	if len(processes) > most {
		names = append(names, fmt.Sprintf("and %d more", len(processes)-most))
	}
	return strings.Join(names, ", ")
}
