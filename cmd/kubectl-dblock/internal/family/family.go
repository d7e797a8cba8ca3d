// Package family keeps track of a command and every process that it starts.
//
// On Linux this program adopts the command's orphans, so none is missed. On macOS
// an orphan is known by its process group, or from an earlier look.
package family

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// ErrTooLate means that the command was not started, since its deadline had passed.
var ErrTooLate = errors.New("the deadline passed before the command could start")

// Process is one entry of the system's table. The guard is sent the exported fields.
type Process struct {
	Identity
	Group  int
	name   string
	parent int
	zombie bool
}

// Identity tells a process from a later one with its pid.
type Identity struct {
	PID     int
	Started int64
}

func (p Process) String() string { return fmt.Sprintf("%s (pid %d)", p.name, p.PID) }

// tree is what it takes to pick a family out of the system's table.
type tree struct {
	// Parent is the process that starts the command.
	Parent, ParentGroup int
	// Group is the command's own process group, or zero if it shares its parent's.
	Group int
	// Strangers were there before the command. Some may be Parent's children, left by a
	// shell that replaced itself with this program.
	Strangers map[Identity]bool
	// Mark is an entry of the command's environment, which its descendants inherit.
	Mark    string
	Members []Process
}

// Family is a command and its descendants. It is not safe for concurrent use.
type Family struct {
	tree
	command  *exec.Cmd
	exited   chan struct{}
	deadline func() time.Duration
	guard    *guard
}

// Start starts a command. Until [Family.Close], its family is killed if this program dies, or
// once [Now] passes what deadline returned at the last [Family.Look].
//
// A process group of its own lets one signal reach most of the family at once.
// But only the foreground group may read a terminal, so there it stays in ours.
func Start(command *exec.Cmd, onTerminal bool, deadline func() time.Duration) (*Family, error) {
	guard, err := startGuard()
	if err != nil {
		return nil, err
	}
	f := &Family{
		tree:    tree{Parent: os.Getpid(), ParentGroup: syscall.Getpgrp(), Strangers: map[Identity]bool{}},
		command: command, exited: make(chan struct{}), deadline: deadline, guard: guard,
	}
	f.Mark = "DBLOCK_GUARD_" + rand.Text() + "=1"
	command.Env = append(command.Environ(), f.Mark)
	adoptOrphans()
	for _, p := range processes() {
		f.Strangers[p.Identity] = true
	}
	// This program may be frozen as soon as the command has started, so the guard is told first.
	guard.tell(f.tree)
	f.report()
	if Now() >= deadline() {
		guard.dismiss()
		return nil, ErrTooLate
	}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: !onTerminal}
	if err := command.Start(); err != nil {
		guard.dismiss()
		return nil, err
	}
	if !onTerminal {
		f.Group = command.Process.Pid
	}
	f.Look()
	go func() {
		_ = command.Wait()
		close(f.exited)
	}()
	return f, nil
}

func (f *Family) report() {
	f.guard.tell(report{Deadline: f.deadline(), Group: f.Group, Members: f.Members})
}

// Close lets what is left of the family outlive this program. It reports whether
// the deadline passed, in which case the guard has killed whatever still ran.
func (f *Family) Close() (expired bool) { return f.guard.dismiss() }

// Exited is closed once the command itself has exited, and has its ProcessState.
func (f *Family) Exited() <-chan struct{} { return f.exited }

// Look returns the members that still run. Call it every second or so: it also
// reaps adopted ones, and tells the guard whom to kill, and when.
func (f *Family) Look() []Process {
	for {
		// The order matters: only a table read after the exit is sure to have the orphans.
		exited := f.hasExited()
		table := processes()
		members, reaped := f.reap(f.relatives(table))
		// One that died as the table was read may have left a child that isn't in it.
		if len(members) == 0 && reaped {
			continue
		}
		if len(members) == 0 && !exited {
			members = []Process{{Identity: Identity{PID: f.command.Process.Pid}, name: f.command.Args[0], Group: f.Group}}
		} else if len(members) == 0 && f.groupIsHidden(table) {
			members = []Process{{Identity: Identity{PID: f.Group}, name: "the command's process group", Group: f.Group}}
		}
		f.Members = members
		f.report()
		return members
	}
}

func (f *Family) hasExited() bool {
	select {
	case <-f.exited:
		return true
	default:
		return false
	}
}

// groupIsHidden reports members that the table lacks, as it may those of another user.
func (f *Family) groupIsHidden(table []Process) bool {
	return f.Group != 0 && !slices.ContainsFunc(table, func(p Process) bool { return p.Group == f.Group }) &&
		!errors.Is(syscall.Kill(-f.Group, 0), syscall.ESRCH)
}

// relatives picks the family out of the table.
func (t *tree) relatives(table []Process) (found []Process) {
	known := map[Identity]bool{}
	for _, p := range t.Members {
		known[p.Identity] = true
	}
	children := map[int][]Process{}
	for _, p := range table {
		switch {
		case t.Strangers[p.Identity]:
		case t.Group != 0 && p.Group == t.ParentGroup:
			// The parent's and not the command's, such as kubectl's credential plugin.
		case known[p.Identity], p.parent == t.Parent, t.Group != 0 && p.Group == t.Group,
			!adopts && p.parent == 1 && p.Group == t.ParentGroup:
			found = append(found, p)
		default:
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// reap drops the dead, and reports whether any was ours to wait for.
func (f *Family) reap(members []Process) (living []Process, reaped bool) {
	for _, p := range members {
		if p.zombie && p.parent == os.Getpid() && (p.PID != f.command.Process.Pid || f.hasExited()) {
			// A process whose first thread has ended looks dead while the others work on.
			pid, _ := syscall.Wait4(p.PID, nil, syscall.WNOHANG, nil)
			p.zombie, reaped = pid != 0, reaped || pid > 0
		}
		if !p.zombie {
			living = append(living, p)
		}
	}
	return living, reaped
}

// Signal sends a signal to each member, once.
func (f *Family) Signal(signal syscall.Signal) {
	// A terminal sends these to our whole group, which must not get them twice.
	typed := signal == syscall.SIGINT || signal == syscall.SIGQUIT
	f.Look()
	f.send(signal, func(p Process) bool { return !typed || p.Group != f.ParentGroup })
}

func everyone(Process) bool { return true }

// send signals the chosen members: those of the command's own group all at once.
func (t *tree) send(signal syscall.Signal, chosen func(Process) bool) {
	sent := map[int]bool{}
	for _, p := range t.Members {
		target := p.PID
		if t.Group != 0 && p.Group == t.Group {
			target = -t.Group
		}
		if chosen(p) && !sent[target] {
			sent[target] = true
			_ = syscall.Kill(target, signal)
		}
	}
}
