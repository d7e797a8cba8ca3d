// Package exit has the exit codes of the plugin, and the error that carries one to main.
package exit

import "fmt"

// The codes of run, acquire, renew and release follow those of timeout(1), env(1) and sysexits.h.
const (
	Busy       = 75
	Lost       = 76
	Timeout    = 124
	Failure    = 125
	CannotExec = 126
	NotFound   = 127
	// Signalled is added to the number of the signal.
	Signalled = 128
)

// Error ends the program with Code, after printing Err unless that is nil.
type Error struct {
	Code int
	Err  error
}

func (e Error) Error() string { return fmt.Sprint(e.Err) }

// With returns an Error.
func With(code int, err error) error { return Error{code, err} }
