// Package admin stops and restarts grants: pause, resume and drain. It also forgets
// successes. It only annotates DBLocks, and the controller does the rest.
package admin

import (
	"context"
	"crypto/rand"
	"io"
	"time"

	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// SetPause asks the controller to pause or resume a lock, and waits for the answer.
func SetPause(ctx context.Context, c *cluster.Client, out io.Writer, name string, asked v1alpha1.PauseRequest, timeout time.Duration) error {
	lock, err := c.Lock(ctx, name)
	if err != nil {
		return err
	}
	wasPaused := lock.Status.Pause != nil
	asked.ID = rand.Text()
	if err := ask(ctx, c, lock, question{v1alpha1.AnnotationPause, v1alpha1.AnnotationPauseResult, asked.ID}, asked, timeout); err != nil {
		return err
	}
	// The ledger has it by now. Status follows in a moment, and the caller may look next.
	wait, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	shown, _ := c.Await(wait, lock.Name, func(l *v1alpha1.DBLock) bool { return shows(l.Status.Pause, asked) })
	switch {
	case asked.Resume && wasPaused:
		render.Sayf(out, "dblock/%s is resumed", lock.Name)
	case asked.Resume:
		render.Sayf(out, "dblock/%s is not paused", lock.Name)
	case shown == nil:
		render.Sayf(out, "dblock/%s is paused", lock.Name)
	default:
		render.Sayf(out, "dblock/%s is %s", lock.Name, shown.Status.Pause)
		if outlasts(shown.Status.Pause, asked) {
			render.Sayf(out, "That earlier pause stands, since it ends later: only kubectl dblock resume shortens it")
		}
		if holders := ptr.Deref(shown.Status.HolderCount, 0); holders > 0 {
			render.Sayf(out, "Holders go on (%d now): kubectl dblock status %s -n %s shows them", holders, lock.Name, lock.Namespace)
		}
	}
	return nil
}

// shows reports whether a status's pause, which may be nil, is what was just asked for, or one that ends later.
func shows(pause *v1alpha1.Pause, asked v1alpha1.PauseRequest) bool {
	if asked.Resume || pause == nil {
		return asked.Resume == (pause == nil)
	}
	return matches(pause, asked) || outlasts(pause, asked)
}

// matches allows for the time that the answer took, and for the database's clock.
func matches(pause *v1alpha1.Pause, asked v1alpha1.PauseRequest) bool {
	if pause.Reason != render.Plain(asked.Reason) || (pause.Until == nil) != (asked.Seconds == 0) {
		return false
	}
	return pause.Until == nil || longerBy(pause, asked).Abs() < 10*time.Second
}

// outlasts reports another pause than the one asked for, which ends later.
func outlasts(pause *v1alpha1.Pause, asked v1alpha1.PauseRequest) bool {
	return asked.Seconds > 0 && !matches(pause, asked) && (pause.Until == nil || longerBy(pause, asked) > 0)
}

func longerBy(pause *v1alpha1.Pause, asked v1alpha1.PauseRequest) time.Duration {
	return time.Until(pause.Until.Time) - time.Duration(asked.Seconds)*time.Second
}
