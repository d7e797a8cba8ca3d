package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// UndoDrain lets the controller grant again.
func UndoDrain(ctx context.Context, c *cluster.Client, out io.Writer) error {
	dblocks, err := setDraining(ctx, c, nil)
	if err == nil {
		render.Sayf(out, "Resumed %d DBLocks.", len(dblocks))
	}
	return err
}

// setDraining annotates every DBLock, or given nil removes the annotation.
func setDraining(ctx context.Context, c *cluster.Client, value *string) ([]v1alpha1.DBLock, error) {
	dblocks, err := c.DBLocks(ctx)
	// A request that is still drained when its lock resumes would be passed by later waiters.
	slices.SortStableFunc(dblocks, func(a, b v1alpha1.DBLock) int {
		if (a.Spec.LockRef == nil) == (b.Spec.LockRef == nil) {
			return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
		} else if (a.Spec.LockRef != nil) == (value == nil) {
			return -1
		}
		return 1
	})
	for i := range dblocks {
		if _, set := dblocks[i].Annotations[v1alpha1.AnnotationDraining]; set != (value != nil) && err == nil {
			err = client.IgnoreNotFound(c.Annotate(ctx, &dblocks[i], map[string]*string{v1alpha1.AnnotationDraining: value}))
		}
	}
	return dblocks, err
}

// remains is a snapshot of the objects that the controller may still have work to do on.
type remains struct {
	dblocks []v1alpha1.DBLock
	pods    []corev1.Pod
	jobs    []batchv1.Job
}

// Drain stops all grants, and waits until uninstalling would leave nothing behind.
func Drain(ctx context.Context, c *cluster.Client, out io.Writer, timeout time.Duration) error {
	var told []string
	start, clearPasses := time.Now(), 0
	// This polls, because drain doesn't ask for the right to watch. The pause is
	// counted from the end of a pass, so that a slow pass doesn't use it up.
	return wait.Backoff{Duration: cluster.PollEvery}.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		r, err := drainOnce(ctx, c)
		if err != nil {
			return false, err
		}
		leftovers := r.leftovers()
		if clearPasses++; len(leftovers) > 0 {
			clearPasses = 0
		}
		// One clear pass is not enough: a grant that was in flight during it shows only in the next.
		if clearPasses == 2 {
			r.farewell(out)
			return true, nil
		}
		for _, leftover := range leftovers {
			if !slices.Contains(told, leftover) {
				render.Sayf(out, "Waiting: %s", leftover)
			}
		}
		if told = leftovers; timeout > 0 && time.Since(start) > timeout && clearPasses == 0 {
			return false, errors.New("not drained, so do not uninstall yet. Nothing is granted meanwhile: run drain again, or drain --undo")
		}
		return false, nil
	})
}

func drainOnce(ctx context.Context, c *cluster.Client) (r remains, err error) {
	if r.dblocks, err = setDraining(ctx, c, new("true")); err != nil {
		return r, err
	}
	if r.pods, err = c.Pods(ctx, func(pod *corev1.Pod) bool {
		return objects.HasFinalizer(pod) || objects.LockOf(pod) != "" || objects.HasGate(pod)
	}); err != nil {
		return r, err
	}
	var jobs batchv1.JobList
	err = c.List(ctx, &jobs, client.InNamespace(c.Namespace))
	r.jobs = jobs.Items
	return r, err
}

// leftovers lists what would be left behind if the controller went now.
func (r remains) leftovers() (found []string) {
	add := func(kind string, object metav1.Object, format string, args ...any) {
		found = append(found, fmt.Sprintf("%s/%s in %s ", kind, object.GetName(), object.GetNamespace())+fmt.Sprintf(format, args...))
	}
	requests := map[client.ObjectKey]bool{}
	for _, dblock := range r.dblocks {
		requests[client.ObjectKeyFromObject(&dblock)] = dblock.IsRequest()
		busy := objects.Condition(&dblock, v1alpha1.ConditionBusy)
		switch {
		case objects.HasFinalizer(&dblock):
			add("dblock", &dblock, "is a request that is not over")
		case dblock.IsRequest() || dblock.UID == "":
		case objects.Ready(&dblock).Reason != v1alpha1.ReasonDraining && objects.Ready(&dblock).Reason != v1alpha1.ReasonScopeForbidden:
			add("dblock", &dblock, "has not been drained by the controller yet")
		case busy.Status == metav1.ConditionUnknown && dblock.Status.HolderCount != nil:
			add("dblock", &dblock, "has a database that can't be read, where rows may remain: bring it back, or delete the DBLock to go without")
		case slices.ContainsFunc(dblock.Status.Holders, objects.Here):
			add("dblock", &dblock, "is held by %s", dblock.Status.Holders[slices.IndexFunc(dblock.Status.Holders, objects.Here)])
		case slices.ContainsFunc(dblock.Status.Queue, objects.Here):
			add("dblock", &dblock, "still has waiters in the ledger")
		}
	}
	for _, pod := range r.pods {
		switch {
		case objects.HasFinalizer(&pod) && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways:
			add("pod", &pod, "holds a lock and never finishes by itself: delete it, or scale its owner down")
		case objects.HasFinalizer(&pod):
			add("pod", &pod, "holds a lock")
		case pod.Labels[v1alpha1.LabelElect] != "" && pod.Labels[v1alpha1.LabelLeader] != "":
			add("pod", &pod, "is still a leader")
		case requests[client.ObjectKey{Namespace: pod.Namespace, Name: objects.LockOf(&pod)}]:
			// Only its request has a place in the queue.
		case !objects.Finished(&pod) && pod.DeletionTimestamp == nil && objects.Queued(objects.AcquiredCondition(&pod).Reason) && (objects.HasGate(&pod) || objects.LockOf(&pod) != ""):
			add("pod", &pod, "is still in a queue")
		}
	}
	for _, job := range r.jobs {
		if objects.HasFinalizer(&job) {
			add("job", &job, "has a run to be recorded")
		}
	}
	return found
}

func (r remains) farewell(out io.Writer) {
	for _, pod := range r.pods {
		if objects.AtGate(&pod) {
			render.Sayf(out, "Note: pod/%s in %s stays gated. Delete %s, or remove its label and gate to run it unguarded.", pod.Name, pod.Namespace, objects.ContenderOf(&pod))
		}
	}
	render.Sayf(out, "Drained %d DBLocks. It is safe to uninstall. To grant again: kubectl dblock drain --undo", len(r.dblocks))
}
