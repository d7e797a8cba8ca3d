package integration

import (
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

// runs returns what the kubelet recorded for a claim, such as "job/backup".
func (e *env) runs(claim string) []kubetest.Run {
	return slices.DeleteFunc(e.cluster.Kubelet.Runs(e.namespace), func(run kubetest.Run) bool { return run.Claim != claim })
}

// awaitRuns waits until a claim has started n runs, and returns them.
func (e *env) awaitRuns(claim string, n int) (runs []kubetest.Run) {
	e.Helper()
	e.eventually(func() error {
		if runs = e.runs(claim); len(runs) < n {
			return fmt.Errorf("%s has started %d runs, want %d", claim, len(runs), n)
		}
		return nil
	})
	return runs
}

func (e *env) awaitStart(claim string) kubetest.Run {
	e.Helper()
	return e.awaitRuns(claim, 1)[0]
}

// exit ends a run, and fails the test if something else had ended it.
func (e *env) exit(run kubetest.Run, code int32) {
	e.Helper()
	e.must(e.cluster.Kubelet.Exit(run.UID, code))
}

// wantNoStart gives the claims a chance to start, which they must not take.
func (e *env) wantNoStart(claims ...string) {
	e.Helper()
	e.consistently(func() error {
		for _, claim := range claims {
			if runs := e.runs(claim); len(runs) > 0 {
				return fmt.Errorf("out of turn: %s", runs[0])
			}
		}
		return nil
	})
}

// wantNoStartFor is wantNoStart for mistakes that take the controller longer to make.
func (e *env) wantNoStartFor(chance time.Duration, claims ...string) {
	e.Helper()
	for range chance / grace {
		e.wantNoStart(claims...)
	}
}

// holdOrders creates the lock orders, lets holder take it and queues job/next
// behind it. It returns the holder's first run.
func (e *env) holdOrders(holder client.Object) kubetest.Run {
	e.Helper()
	e.create(newLock(orders), holder)
	claim := "pod/" + holder.GetName()
	if _, ok := holder.(*batchv1.Job); ok {
		claim = "job/" + holder.GetName()
	}
	run := e.awaitStart(claim)
	e.create(newJob("next", orders))
	e.awaitQueue(orders, claim, "job/next")
	return run
}

// handOver checks that job/next waits for exactly as long as run lasts.
func (e *env) handOver(run kubetest.Run, code int32) kubetest.Run {
	e.Helper()
	e.wantNoStart("job/next")
	e.exit(run, code)
	return e.awaitStart("job/next")
}

// awaitStatus waits for a DBLock's status to be current and to satisfy ok.
func (e *env) awaitStatus(name, want string, ok func(v1alpha1.DBLockStatus) bool) v1alpha1.DBLockStatus {
	e.Helper()
	var lock v1alpha1.DBLock
	e.eventually(func() error {
		lock = v1alpha1.DBLock{}
		if err := e.get(name, &lock); err != nil {
			return err
		}
		if lock.Status.ObservedGeneration != lock.Generation || !ok(lock.Status) {
			return fmt.Errorf("dblock/%s: want %s at generation %d, got %s", name, want, lock.Generation, toJSON(lock.Status))
		}
		return nil
	})
	return lock.Status
}

// awaitQueue waits for a lock to show this holder ("" for none) and these waiters.
func (e *env) awaitQueue(lock, holder string, waiters ...string) v1alpha1.DBLockStatus {
	e.Helper()
	return e.awaitStatus(lock, fmt.Sprintf("holder %q and queue %q", holder, waiters), func(s v1alpha1.DBLockStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionReady) && s.Holder == holder &&
			slices.EqualFunc(s.Queue, waiters, func(c v1alpha1.Contender, name string) bool { return c.Name == name })
	})
}

func (e *env) awaitPhase(request string, phase v1alpha1.Phase) v1alpha1.DBLockStatus {
	e.Helper()
	return e.awaitStatus(request, "phase "+string(phase), func(s v1alpha1.DBLockStatus) bool { return s.Phase == phase })
}

// awaitWaiting waits for a request to have its place in the queue.
func (e *env) awaitWaiting(request string) {
	e.Helper()
	e.awaitNotReady(request, v1alpha1.ReasonWaiting)
}

// wantPhase gives a request a chance to leave its phase, which it must not take.
func (e *env) wantPhase(name string, phase v1alpha1.Phase) {
	e.Helper()
	e.consistently(func() error {
		var request v1alpha1.DBLock
		e.must(e.get(name, &request))
		if request.Status.Phase != phase {
			return fmt.Errorf("dblock/%s is %q, want %s", name, request.Status.Phase, phase)
		}
		return nil
	})
}

// awaitNotReady waits for Ready to be false for this reason, and returns its message.
func (e *env) awaitNotReady(name, reason string) string {
	e.Helper()
	status := e.awaitStatus(name, "Ready=False for "+reason, func(s v1alpha1.DBLockStatus) bool {
		ready := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionReady)
		return ready != nil && ready.Status == metav1.ConditionFalse && ready.Reason == reason
	})
	return meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).Message
}

// awaitPodReason waits for a pod's dblock.dev/Acquired to have this reason, and returns it.
func (e *env) awaitPodReason(name, reason string) (found corev1.PodCondition) {
	e.Helper()
	e.eventually(func() error {
		var pod corev1.Pod
		e.must(e.get(name, &pod))
		for _, found = range pod.Status.Conditions {
			// While its lock is new, a pod is Waiting but has no place in the queue.
			unbound := strings.Contains(found.Message, "status.binding")
			if found.Type == v1alpha1.PodConditionAcquired && found.Reason == reason && !unbound {
				return nil
			}
		}
		return fmt.Errorf("pod/%s: want reason %s, got %s", name, reason, toJSON(pod.Status.Conditions))
	})
	if acquired := reason == v1alpha1.ReasonAcquired; acquired != (found.Status == corev1.ConditionTrue) {
		e.Errorf("pod/%s is Acquired=%s for the reason %s", name, found.Status, reason)
	}
	return found
}

// awaitPods waits until a Job has n pods.
func (e *env) awaitPods(job string, n int) []corev1.Pod {
	e.Helper()
	var pods corev1.PodList
	e.eventually(func() error {
		e.must(e.client.List(e.Context(), &pods, client.MatchingLabels{batchv1.JobNameLabel: job}))
		if len(pods.Items) != n {
			return fmt.Errorf("job/%s has %d pods, want %d", job, len(pods.Items), n)
		}
		return nil
	})
	return pods.Items
}

// awaitPod waits for the pod of a run to satisfy ok.
func (e *env) awaitPod(run kubetest.Run, want string, ok func(*corev1.Pod) bool) {
	e.Helper()
	e.eventually(func() error {
		var pod corev1.Pod
		e.must(e.get(run.Pod, &pod))
		if !ok(&pod) {
			return fmt.Errorf("pod/%s is not %s: %s", run.Pod, want, toJSON(pod))
		}
		return nil
	})
}

func (e *env) awaitTerminating(run kubetest.Run) {
	e.Helper()
	e.awaitPod(run, "terminating", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// awaitLetGo waits for the pod of a run to lose our finalizer.
func (e *env) awaitLetGo(run kubetest.Run) {
	e.Helper()
	e.awaitPod(run, "rid of the finalizer", func(pod *corev1.Pod) bool {
		return !slices.Contains(pod.Finalizers, v1alpha1.Finalizer)
	})
}

func (e *env) awaitJob(name string, condition batchv1.JobConditionType) {
	e.Helper()
	e.eventually(func() error {
		var job batchv1.Job
		e.must(e.get(name, &job))
		for _, c := range job.Status.Conditions {
			if c.Type == condition && c.Status == corev1.ConditionTrue {
				return nil
			}
		}
		return fmt.Errorf("job/%s is not %s: %s", name, condition, toJSON(job.Status))
	})
}

// awaitEvent waits for an event with this reason, about an object whose name starts with prefix.
func (e *env) awaitEvent(prefix, reason string) {
	e.Helper()
	e.eventually(func() error {
		var events corev1.EventList
		e.must(e.client.List(e.Context(), &events))
		var seen []string
		for _, event := range events.Items {
			if strings.HasPrefix(event.InvolvedObject.Name, prefix) && event.Reason == reason {
				return nil
			}
			seen = append(seen, event.InvolvedObject.Name+": "+event.Reason)
		}
		return fmt.Errorf("no event %s about %s among %q", reason, prefix, seen)
	})
}
