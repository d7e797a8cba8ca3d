package family

import (
	"os"

	"golang.org/x/sys/unix"
)

// On macOS an orphan always goes to pid 1.
const adopts = false

func adoptOrphans() {}

// On macOS other processes' environments are not read.
func inherits(int, string) bool { return false }

// On macOS this clock counts the time asleep.
const clock = unix.CLOCK_MONOTONIC_RAW

func executable() string {
	path, _ := os.Executable()
	return path
}

// processes returns as much of the system's table as can be read.
func processes() (table []Process) {
	const zombie = 5 // SZOMB in sys/proc.h
	entries, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, entry := range entries {
		table = append(table, Process{
			Identity: Identity{PID: int(entry.Proc.P_pid), Started: entry.Proc.P_starttime.Nano()},
			name:     unix.ByteSliceToString(entry.Proc.P_comm[:]),
			parent:   int(entry.Eproc.Ppid),
			Group:    int(entry.Eproc.Pgid),
			zombie:   entry.Proc.P_stat == zombie,
		})
	}
	return table
}
