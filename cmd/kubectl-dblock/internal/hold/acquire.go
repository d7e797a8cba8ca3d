package hold

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/exit"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
	"dblock.dev/dblock/internal/ledger"
)

// acquiringLease is how long an acquire that is killed while it waits can keep others waiting.
const acquiringLease = 30 * time.Second

// Acquire waits for a lock, prints the name of the request that holds it, and leaves that held.
func Acquire(ctx context.Context, c *cluster.Client, out, progress io.Writer, options Options, lockName, name string) error {
	if options.Lease != 0 && options.Lease < leastLease || options.Timeout < 0 {
		return fmt.Errorf("--lease is 0 or at least %s, and --timeout is not negative", leastLease)
	}
	if problems := validation.IsValidLabelValue(name); len(problems) > 0 {
		return fmt.Errorf("--name must fit in the label that pods join it by: %s", problems[0])
	}
	lock, err := c.DBLock(ctx, lockName)
	if err != nil {
		return err
	}
	wanted := newRequest(lock, options)
	wanted.Name, wanted.GenerateName = name, "acquire-"
	// It tells renew and release how it ended, so nothing else sweeps it away.
	delete(wanted.Labels, v1alpha1.LabelRun)
	wanted.Annotations[v1alpha1.AnnotationAcquiring] = acquiringLease.String()
	if err := enclosingHolds(os.Getenv).declare(ctx, c, wanted); err != nil {
		return err
	}
	if name != "" {
		wanted.GenerateName = ""
		if err := makeWay(ctx, c, progress, wanted, options); err != nil {
			return err
		}
	}
	signals := catchSignals()
	l, err := startLease(ctx, c, wanted.DeepCopy(), "")
	repeated := apierrors.IsAlreadyExists(err)
	if repeated {
		l, err = takeOver(ctx, c, wanted, options.Holder)
	}
	if err != nil {
		return err
	}
	defer l.stop()
	held, err := waitForTurn(ctx, c, progress, l, lock.Name, options, signals)
	if held != nil {
		held, err = handOver(ctx, c, held)
	}
	if held != nil {
		render.Sayf(progress, "dblock: acquired %s, token %d", lock.Name, held.Status.Token)
		_, err = fmt.Fprintln(out, l.name)
		return err
	}
	if repeated && mayHold(ctx, c, l.name) {
		// Work may be running on the word of the earlier acquire.
		render.Sayf(progress, "dblock: dblock/%s is left as it is: once its work has stopped, run kubectl dblock release %[1]s --failed", l.name)
	} else if err := l.giveUp(ctx, progress, outcomeOfWait(err)); err != nil {
		render.Sayf(progress, "dblock: can't delete dblock/%s, which may yet get the lock: %v", l.name, err)
	}
	// A caller takes 0 to mean that it may go ahead, so a skip can't be that.
	return cmp.Or(err, exit.With(exit.Busy, nil))
}

// handOver ends the lease of the wait, and leaves the whole of any other lease to the caller. It returns nil if either had run out.
func handOver(ctx context.Context, c *cluster.Client, held *v1alpha1.DBLock) (*v1alpha1.DBLock, error) {
	if held.Lease() == 0 {
		return held, nil
	}
	changes := renewal()
	changes[v1alpha1.AnnotationAcquiring] = nil
	if err := renewRequest(ctx, c, held, changes); err != nil {
		return nil, exit.With(exit.Failure, err)
	}
	return held, nil
}

// mayHold reports whether a request is acquired, or can't be read.
func mayHold(ctx context.Context, c *cluster.Client, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, cluster.AnswerWithin)
	defer cancel()
	request, err := c.DBLock(ctx, name)
	return client.IgnoreNotFound(err) != nil || err == nil && request.Status.Phase == v1alpha1.PhaseAcquired
}

// makeWay waits for an earlier request of the name that is on its way out, and removes the holder's own if that has ended.
func makeWay(ctx context.Context, c *cluster.Client, progress io.Writer, wanted *v1alpha1.DBLock, options Options) error {
	found, err := c.DBLock(ctx, wanted.Name)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	if found.DeletionTimestamp == nil {
		if !found.Status.Phase.Final() || notOurs(found, wanted, options.Holder) != nil {
			return nil
		}
		if err := c.Delete(ctx, found, client.Preconditions{UID: &found.UID}); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	render.Sayf(progress, "dblock: waiting for the earlier dblock/%s to go", found.Name)
	late, limit := exit.Timeout, options.Timeout
	if options.NoWait {
		late, limit = exit.Busy, leastLease
	}
	wait, cancel := context.WithTimeout(ctx, cmp.Or(limit, noLease))
	defer cancel()
	if _, err = c.Await(wait, found.Name, func(l *v1alpha1.DBLock) bool { return l.UID != found.UID }); wait.Err() != nil {
		return exit.With(late, fmt.Errorf("the earlier dblock/%s has yet to go: see kubectl dblock why dblock/%[1]s", found.Name))
	}
	return client.IgnoreNotFound(err)
}

func takeOver(ctx context.Context, c *cluster.Client, wanted *v1alpha1.DBLock, holder string) (*lease, error) {
	found, err := c.DBLock(ctx, wanted.Name)
	if err == nil {
		err = notOurs(found, wanted, holder)
	}
	if err != nil {
		return nil, err
	}
	if seconds := found.Spec.Holder.LeaseSeconds; seconds != wanted.Spec.Holder.LeaseSeconds {
		return nil, fmt.Errorf("dblock/%s was made with --lease %ds, which can't be changed: give the same, or release it", found.Name, seconds)
	}
	return resumeLease(ctx, c, found)
}

// notOurs says why a DBLock that has the wanted name can't stand in for it, or returns nil.
func notOurs(found, wanted *v1alpha1.DBLock, holder string) error {
	switch {
	case !found.IsRequest():
		return fmt.Errorf("dblock/%s is a lock: choose another --name", found.Name)
	case holder != found.Spec.Holder.Name && found.Status.Phase.Final():
		return fmt.Errorf("dblock/%s is that of %s, and has ended: remove it with kubectl dblock release %[1]s", found.Name, found.Spec.Holder.Name)
	case holder == "" || found.Spec.Holder.Name != holder || found.Spec.Holder.Kind != v1alpha1.HolderExternal:
		return fmt.Errorf("dblock/%s exists, and is that of %s: choose another --name or, to take over a request of your own, give its --holder",
			found.Name, found.Spec.Holder.Name)
	case !isFor(found, wanted.Spec.LockRef.Name) || idOf(found) != idOf(wanted):
		return fmt.Errorf("dblock/%s is for another lock or id: release it, or choose another --name", found.Name)
	default:
		return nil
	}
}

func isFor(request *v1alpha1.DBLock, lock string) bool {
	return request.Spec.LockRef != nil && request.Spec.LockRef.Name == lock
}

// idOf returns the id that a request holds, or else the one that it asks for.
func idOf(request *v1alpha1.DBLock) string {
	return cmp.Or(grantedID(request), strings.TrimSpace(request.Annotations[v1alpha1.AnnotationID]))
}

// grantedID returns the id in a request's grant, which no edit of the request or its lock changes, or "".
func grantedID(request *v1alpha1.DBLock) string {
	var record struct {
		Claim ledger.Claim `json:"claim"`
	}
	if request.Status.Phase != v1alpha1.PhaseAcquired || json.Unmarshal([]byte(request.Status.Claim), &record) != nil {
		return ""
	}
	return record.Claim.ID
}
