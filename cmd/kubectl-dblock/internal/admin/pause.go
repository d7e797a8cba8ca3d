// Package admin stops and restarts grants: pause, resume and drain. It only
// annotates DBLocks, and the controller does the rest.
package admin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	if err := askForPause(ctx, c, lock, asked, timeout); err != nil {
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
		if holders := ptr.Deref(shown.Status.HolderCount, 0); holders > 0 {
			render.Sayf(out, "Holders go on (%d now): kubectl dblock status %s -n %s shows them", holders, lock.Name, lock.Namespace)
		}
	}
	return nil
}

// shows reports whether a status's pause, which may be nil, is what was just asked for.
func shows(pause *v1alpha1.Pause, asked v1alpha1.PauseRequest) bool {
	if asked.Resume || pause == nil {
		return asked.Resume == (pause == nil)
	}
	if pause.Reason != render.Plain(asked.Reason) || (pause.Until == nil) != (asked.Seconds == 0) {
		return false
	}
	return pause.Until == nil || (time.Until(pause.Until.Time)-time.Duration(asked.Seconds)*time.Second).Abs() < 10*time.Second
}

func askForPause(ctx context.Context, c *cluster.Client, lock *v1alpha1.DBLock, asked v1alpha1.PauseRequest, timeout time.Duration) error {
	asked.ID = rand.Text()
	// Nothing in it can fail to encode.
	text, _ := json.Marshal(asked)
	if err := c.Annotate(ctx, lock, map[string]*string{v1alpha1.AnnotationPause: new(string(text))}); err != nil {
		return err
	}
	wait, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var result v1alpha1.PauseResult
	_, err := c.Await(wait, lock.Name, func(l *v1alpha1.DBLock) bool {
		result = v1alpha1.PauseResult{}
		answered := json.Unmarshal([]byte(l.Annotations[v1alpha1.AnnotationPauseResult]), &result) == nil && result.ID == asked.ID
		return answered || l.Annotations[v1alpha1.AnnotationPause] != string(text)
	})
	switch {
	case err != nil:
		// It must not take effect by surprise, hours later.
		withdrawal := c.Annotate(ctx, lock, map[string]*string{v1alpha1.AnnotationPause: nil})
		return errors.Join(fmt.Errorf("no answer from the controller (%w), so nothing may have changed: try kubectl dblock doctor", err), client.IgnoreNotFound(withdrawal))
	case result.ID != asked.ID:
		return fmt.Errorf("somebody else paused or resumed dblock/%s at the same moment: see kubectl dblock status %[1]s", lock.Name)
	case result.Error != "":
		return errors.New("nothing was changed: " + result.Error)
	default:
		return nil
	}
}
