package hold

import (
	"cmp"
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
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// A command whose lease can't be renewed is told to stop, and then killed, while
// the lease still stands. One whose lock is gone already gets lostGrace.
const (
	terminateAt = 0.7
	killAt      = 0.9
	lostGrace   = 2 * time.Second
	// One that is replaced keeps the lock while it stops, and so can be given longer.
	replacedGrace = 10 * time.Second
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

func (e ending) exit() error {
	if e.code == 0 {
		return nil
	}
	return exit.With(e.code, e.err)
}

// supervise runs a command for as long as the lease holds, and returns once all that it started has stopped too.
func supervise(progress io.Writer, argv, environment []string, signals <-chan os.Signal, l *lease) ending {
	command := exec.Command(argv[0], argv[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Env = environment
	onTerminal := term.IsTerminal(int(os.Stdin.Fd()))
	if !onTerminal {
		// Ctrl-Z would stop the renewals, and not the command in its own process group.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGTSTP)
	}
	processes, err := family.Start(command, onTerminal)
	if errors.Is(err, family.ErrNoGuard) {
		return ending{exit.Failure, false, err}
	} else if err != nil {
		return ending{exit.CannotExec, false, err}
	}
	defer processes.Close()

	interrupted, lost := watchOver(progress, processes, signals, l)
	if lost != nil {
		return stopFor(lost, processes, l)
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

// stopFor stops a command whose turn is over.
func stopFor(why error, processes *family.Family, l *lease) ending {
	told, what := time.Now(), "the lock was lost"
	overdue := func() bool { return time.Since(told) > lostGrace }
	if _, ok := errors.AsType[replacedError](why); ok {
		overdue, what = func() bool { return time.Since(told) > replacedGrace || l.until(killAt) <= 0 }, "a newer claim wants the lock"
	} else if errors.Is(why, errUnrenewed) {
		kill := told.Add(l.until(killAt))
		overdue = func() bool { return time.Now().After(kill) }
	}
	if left := stopAll(processes, overdue); len(left) > 0 {
		return ending{exit.Lost, true, fmt.Errorf("%s, and %s could not be stopped: %w", what, processNames(left), why)}
	}
	return ending{exit.Lost, true, fmt.Errorf("%s, so the command was stopped: %w", what, why)}
}

// interruption is the last signal to stop, if there was one.
type interruption struct {
	signal    syscall.Signal
	afterExit bool
}

// watchOver passes signals on until every process has stopped, or returns why the lock is lost.
func watchOver(progress io.Writer, processes *family.Family, signals <-chan os.Signal, l *lease) (interrupted interruption, lost error) {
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
			if request.Status.Phase != v1alpha1.PhaseAcquired {
				return interrupted, errors.New(cmp.Or(objects.Ready(request).Message, "the request is no longer acquired"))
			}
			// Work that has just ended by itself is done.
			if err := replaced(request); err != nil && len(processes.Look()) > 0 {
				return interrupted, err
			}
		case <-l.gone:
			return interrupted, fmt.Errorf("dblock/%s was deleted", l.name)
		case <-time.After(min(max(time.Since(since)/4, lookSoonest), lookLatest, l.until(terminateAt))):
		}
	}
	return interrupted, errUnrenewed
}

// stopAll asks the processes to stop, and kills them once they are overdue. It returns those
// that outlast even that, as one of another user does.
func stopAll(processes *family.Family, overdue func() bool) []family.Process {
	processes.Signal(syscall.SIGTERM)
	for spared := time.Now(); ; time.Sleep(lookSoonest) {
		if left := processes.Look(); len(left) == 0 || time.Since(spared) > lostGrace {
			return left
		}
		if overdue() {
			processes.Signal(syscall.SIGKILL)
		} else {
			spared = time.Now()
		}
	}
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
