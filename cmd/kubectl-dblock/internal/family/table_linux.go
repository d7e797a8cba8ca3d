package family

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const adopts = true

const clock = unix.CLOCK_BOOTTIME

// executable returns this very program, even if its file has been replaced since it started.
func executable() string {
	const self = "/proc/self/exe"
	if _, err := os.Stat(self); err != nil {
		return os.Args[0]
	}
	return self
}

// adoptOrphans makes this program the parent of each descendant that loses its
// own. Where a sandbox refuses, the process group and earlier looks remain.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// processes returns as much of the system's table as can be read.
func processes() (table []Process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := readStat(pid); ok {
				table = append(table, p)
			}
		}
	}
	return table
}

// inherits reports whether a process was started with an entry in its environment.
func inherits(pid int, entry string) bool {
	environment, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return slices.Contains(strings.Split(string(environment), "\x00"), entry)
}

// readStat reads "PID (NAME) STATE PARENT GROUP ...", as in proc_pid_stat(5). NAME can have any character.
func readStat(pid int) (p Process, ok bool) {
	const startTime = 19 // counted from STATE
	content, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	stat := string(content)
	open, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[end+1:])
	if open < 0 || end < open || len(fields) <= startTime {
		return p, false
	}
	p.PID, p.name, p.zombie = pid, stat[open+1:end], fields[0] == "Z"
	p.parent, _ = strconv.Atoi(fields[1])
	p.Group, _ = strconv.Atoi(fields[2])
	p.Started, _ = strconv.ParseInt(fields[startTime], 10, 64)
	return p, true
}
