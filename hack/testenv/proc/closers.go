package proc

import (
	"errors"
	"slices"
)

// Closers undo a set-up, last step first.
type Closers []func() error

// Add adds what undoes a step.
func (c *Closers) Add(undo func() error) { *c = append(*c, undo) }

// Close undoes every step, even if some fail, and forgets them.
func (c *Closers) Close() (err error) {
	for _, undo := range slices.Backward(*c) {
		err = errors.Join(err, undo())
	}
	*c = nil
	return err
}
