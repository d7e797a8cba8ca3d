//go:build sim

package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/sim/kubemodel"
)

// actor is one claim's owner and its processes. It records what they did.
type actor struct {
	*history.Claim
	*site
	lock *lock
	id   string

	// These are its objects as they are now, or nil.
	job     *batchv1.Job
	request *v1alpha1.DBLock
	owner   *unstructured.Unstructured
	pods    map[string]*corev1.Pod
	// group is set if it has pods that join it.
	group *group

	// failures is how many of its processes are still to fail, and owed how many must succeed.
	failures, owed int
	running        int
	// external: its request's holder is no pod.
	external bool
	// silent: its holder states no outcome if its work fails, as if it had died and someone else had deleted its request.
	silent bool
	// unplaced: its place in the queue has been lost, with the objects or the row that had it.
	unplaced bool
	// restored: its objects were brought back from a backup. copied is then the actor for those in a clone, if any.
	restored bool
	copied   *actor
	// mayGoMissing: a fault may have kept its controller from seeing one of its objects go.
	mayGoMissing bool
	// manifest is its request as it was applied.
	manifest *v1alpha1.DBLock
	// stop ends the work of an External holder that has yet to be told to stop.
	stop func()
	// waitsForCondition: its init container waits for Acquired, and not for its Job's UID as the sample does.
	waitsForCondition bool
	// refusedUntil is when admission stops refusing to open its pods.
	refusedUntil time.Time
	// runFor and shutdown, if set, are how long each of its processes runs, and takes to stop. started is called after each start.
	runFor, shutdown time.Duration
	started          func()
	// opening, if set, is handed the first write that would open its pod, in place of the API server.
	opening func(send func())

	lastChange          time.Time
	looking, cleaningUp bool
}

// come brings a few claims to one lock, close together.
func (e *episode) come(claims int) {
	l := pick(e, e.locks...)
	for i := range claims {
		e.After(e.Between(0, 300*time.Millisecond), fmt.Sprint("claim ", i, " comes"), func() {
			if l.namespace == tenant && e.tenantGone {
				l = e.locks[0]
			}
			e.newActor(l, pick(e, shapes...))
		})
	}
}

func (e *episode) newActor(l *lock, shape shape) *actor {
	return e.newActorIn(pick(e, e.sites[:]...), l, shape)
}

func (e *episode) newActorIn(s *site, l *lock, shape shape) *actor {
	a := &actor{site: s, lock: l, pods: map[string]*corev1.Pod{}, owed: 1, silent: e.Chance(2)}
	// Ids change slowly, so that duplicates come close together.
	a.id = strconv.Itoa(len(e.actors)**claimsEach/(*claimsEach+e.crowd)/40 + e.Rand.IntN(3))
	a.Claim = l.claim(fmt.Sprintf("c%d", len(e.actors)), a.id)
	a.Claim.Cluster, a.Created = a.site.Name, time.Now()
	a.Unready = slices.Clone(l.unready[a.site])
	if e.Chance(10) {
		a.Priority = 1
	}
	e.actors[a.Name], e.live, e.history.Claims = a, append(e.live, a), append(e.history.Claims, a.Claim)
	e.Logf("%s comes to %s in %s, as %s", a.Name, l.name, a.site.Name, shape.name)
	shape.create(a)
	return a
}

func (a *actor) logf(format string, args ...any) {
	a.lastChange = time.Now()
	a.e.Logf(a.Name+" "+format, args...)
}

// later does something as the actor's owner, unless it has finished by then.
func (a *actor) later(d time.Duration, do func()) {
	a.e.After(d, a.Name+" acts", func() {
		if !a.cleaningUp {
			do()
		}
	})
}

func (a *actor) tell(reason, how string) {
	if strings.HasSuffix(how, cause.HadGap) {
		a.tell(v1alpha1.ReasonSessionLost, "its last word")
	}
	if !slices.Contains(a.Told, reason) {
		a.logf("is told %s, in %s", reason, how)
		a.Told = append(a.Told, reason)
		// Nothing can stop a holder that is not kubectl dblock run, so its maxHoldSeconds is a force release.
		if reason == v1alpha1.ReasonMaxHoldExceeded && a.external && a.running > 0 && a.manifest.Labels[v1alpha1.LabelRun] == "" {
			a.override(reason)
		}
	}
	a.Moved = a.Moved || reason == v1alpha1.ReasonLockChanged && (a.lock.rekeyed || a.lock.relocated)
	// A pod that joins a request is told to wait for that, whether or not it is in the queue.
	// Nor is a claim in the queue while its lock has no binding.
	outside := strings.Contains(how, "for request") || strings.Contains(how, "status.binding")
	if reason == v1alpha1.ReasonWaiting && !outside && a.Queued.IsZero() && !a.unplaced && len(a.Runs) == 0 {
		a.Queued = time.Now()
	}
}

func (a *actor) changed(o client.Object, gone bool) {
	switch o := o.(type) {
	case *corev1.Pod:
		if before := a.pods[o.Name]; before != nil && object.HasGate(before) && !object.HasGate(o) {
			a.logf("has its pod %s opened, with token %s", o.Name, o.Annotations[v1alpha1.AnnotationToken])
		} else if gone || before != nil && !object.Deleting(before) && object.Deleting(o) {
			a.logf("has its pod %s deleted (gone: %t)", o.Name, gone)
		}
		if a.pods[o.Name] = o; gone {
			delete(a.pods, o.Name)
		}
		if condition := object.PodCondition(o, v1alpha1.PodConditionAcquired); condition != nil {
			a.tell(condition.Reason, "a condition: "+condition.Message)
		}
		if a.group != nil {
			a.group.podChanged(o)
		}
	case *batchv1.Job:
		if a.job = o; gone {
			// Two slow steps can keep a controller from it for this long.
			a.job, a.GoneAtOnce = nil, time.Since(a.Complete) < 300*time.Millisecond
		}
		if outcome := outcomeOf(o); outcome.Reason != "" {
			a.tell(outcome.Reason, "its Job's outcome")
		}
	case *unstructured.Unstructured:
		if a.owner = o; gone {
			a.owner = nil
		}
	case *v1alpha1.DBLock:
		if a.request != nil && a.request.Status.Phase != o.Status.Phase || gone {
			a.logf("has its request %s (gone: %t)", o.Status.Phase, gone)
		}
		if a.request = o; gone {
			a.request = nil
		}
		for _, condition := range o.Status.Conditions {
			a.tell(condition.Reason, "its status: "+condition.Message)
		}
	}
	if a.Complete.IsZero() && showsDone(o) {
		a.Complete = time.Now()
	}
	last := len(a.Halted) - 1
	if was := last >= 0 && a.Halted[last].To.IsZero(); a.halted() && !was {
		a.Halted = append(a.Halted, history.Span{From: time.Now()})
	} else if !a.halted() && was {
		a.Halted[last].To = time.Now()
	}
	a.lookSoon()
}

// showsDone reports whether an object tells its owner that work is done, where that may be dblock's doing.
func showsDone(o client.Object) bool {
	switch o := o.(type) {
	case *corev1.Pod:
		return o.Status.Phase == corev1.PodSucceeded && o.Spec.NodeName == "" && object.JobUIDOf(o) == ""
	case *batchv1.Job:
		return kubemodel.JobIs(o, batchv1.JobComplete)
	case *v1alpha1.DBLock:
		return o.Status.Phase == v1alpha1.PhaseSkipped
	default:
		return false
	}
}

// halted reports whether the object that stands for the claim is deleted, suspended or ended.
func (a *actor) halted() bool {
	switch {
	case a.manifest != nil:
		return a.request == nil || object.Deleting(a.request)
	case a.job != nil:
		return object.Deleting(a.job) || ptr.Deref(a.job.Spec.Suspend, false) || len(a.job.Status.Conditions) > 0
	case a.owner != nil:
		return a.owner.Object["status"] != nil
	default:
		return !slices.ContainsFunc(a.sortedPods(), func(pod *corev1.Pod) bool { return !object.Deleting(pod) && !object.Terminal(pod) })
	}
}

func (a *actor) lookSoon() {
	if !a.looking {
		a.looking = true
		a.e.After(0, a.Name+" looks", func() {
			a.looking = false
			a.look()
		})
	}
}

// look does what an owner does about the state of its objects.
func (a *actor) look() {
	if a.group != nil {
		a.group.look()
	}
	if a.external && a.acquired() && len(a.Runs) == 0 && !a.cleaningUp {
		a.work()
	}
	if a.stop != nil && (!a.acquired() || meta.IsStatusConditionTrue(a.request.Status.Conditions, v1alpha1.ConditionStopping)) {
		a.stop()
	}
	if !a.cleaningUp && a.running == 0 && a.over() {
		a.cleaningUp = true
		a.e.After(a.e.Between(0, 1500*time.Millisecond), a.Name+" cleans up", a.removeAll)
	}
	if a.cleaningUp && a.Finished.IsZero() && a.job == nil && a.request == nil && len(a.pods) == 0 && a.running == 0 {
		a.Finished = time.Now()
		a.e.live = slices.DeleteFunc(a.e.live, func(other *actor) bool { return other == a })
	}
}

func (a *actor) acquired() bool {
	return a.request != nil && a.request.Status.Phase == v1alpha1.PhaseAcquired
}

// over reports whether the owner has nothing more to wait for.
func (a *actor) over() bool {
	for _, pod := range a.pods {
		// A pod whose request has ended would sit in its init container until that timed out.
		if !object.Terminal(pod) && (a.request == nil || !a.request.Status.Phase.Final()) {
			return false
		}
	}
	switch {
	case a.group != nil && !a.group.done:
		return false
	case a.request != nil && a.request.Status.Phase.Final():
		return true
	case a.external:
		return a.request == nil || object.Deleting(a.request)
	default:
		return a.job == nil || object.Deleting(a.job) || kubemodel.JobIs(a.job, batchv1.JobComplete, batchv1.JobFailed)
	}
}

var inBackground = client.PropagationPolicy(metav1.DeletePropagationBackground)

func (a *actor) removeAll() {
	if a.job != nil {
		a.Remove(a.job, inBackground)
	}
	if a.request != nil {
		a.Remove(a.request)
	}
	for _, pod := range a.sortedPods() {
		a.Remove(pod)
	}
	a.lookSoon()
}

func (a *actor) sortedPods() []*corev1.Pod {
	return slices.SortedFunc(maps.Values(a.pods), func(x, y *corev1.Pod) int { return strings.Compare(x.Name, y.Name) })
}

// begin records the start of a process, and returns the function that records its end.
func (a *actor) begin(token int64, slot *int) func(code int32, finished bool) {
	i := len(a.Runs)
	a.Runs, a.running = append(a.Runs, history.Run{Span: history.Span{From: time.Now()}, Token: token, Slot: slot}), a.running+1
	if a.lock.onOwnDatabase() {
		a.e.tokens = append(a.e.tokens, issued{a, token})
	}
	a.logf("STARTS, with token %d", token)
	if a.started != nil {
		a.later(0, a.started)
	}
	return func(code int32, finished bool) {
		a.logf("STOPS, with code %d (finished: %t)", code, finished)
		run := &a.Runs[i]
		run.To, run.Signalled, a.running = time.Now(), !finished, a.running-1
		if finished && code == 0 {
			a.owed--
			run.Succeeded = a.owed == 0
		}
		a.lookSoon()
	}
}

func (a *actor) program(pod *corev1.Pod) kubemodel.Program {
	e := a.e
	program := kubemodel.Program{RunFor: e.Between(20*time.Millisecond, 1200*time.Millisecond), Shutdown: e.Between(0, 2*time.Second), ShutdownCode: 143}
	if a.failures > 0 {
		a.failures, program.ExitCode = a.failures-1, 1
	}
	if a.lock.spec.MaxHoldSeconds > 0 && e.Chance(3) {
		program.RunFor = 5 * time.Second
	}
	program.RunFor, program.Shutdown = cmp.Or(a.runFor, program.RunFor), cmp.Or(a.shutdown, program.Shutdown)
	// Kubernetes may count a Job's pod that exits 0 on a signal, and nothing can show that it did no work.
	if a.job == nil && a.group == nil && len(pod.OwnerReferences) == 0 && e.Chance(2) {
		program.ShutdownCode = 0
	}
	token, _ := strconv.ParseInt(pod.Annotations[v1alpha1.AnnotationToken], 10, 64)
	var slot *int
	if n, err := strconv.Atoi(pod.Annotations[v1alpha1.AnnotationSlot]); err == nil {
		slot = &n
	}
	if object.LockOf(pod) == "" {
		program.Init = func() bool {
			if !a.acquired() || !a.waitsForCondition && a.request.Status.HolderUID != object.JobUIDOf(pod) {
				return false
			}
			token, slot = a.request.Status.Token, a.requestSlot()
			return true
		}
	}
	var end func(int32, bool)
	program.Started = func(*corev1.Pod) {
		if end = a.begin(token, slot); a.group != nil {
			a.Runs[len(a.Runs)-1].Asked = a.group.created[pod.Name]
		}
	}
	program.Stopped = func(code int32, finished bool) { end(code, finished) }
	return program
}

func (a *actor) requestSlot() *int {
	if a.request.Status.Slot == nil {
		return nil
	}
	return new(int(*a.request.Status.Slot))
}

// work is an External holder's turn. It stops some time after it is told to, and releases only then.
func (a *actor) work() {
	e, end, ended := a.e, a.begin(a.request.Status.Token, a.requestSlot()), false
	finish := func(code int32, finished bool) {
		if ended {
			return
		}
		// Only a request that is still acquired can say how its work went.
		ended, a.stop, a.Doubtful = true, nil, a.Doubtful || !a.acquired()
		end(code, finished)
		a.release(code == 0)
	}
	a.stop = func() {
		a.stop = nil
		a.logf("is told to stop")
		e.After(cmp.Or(a.shutdown, e.Between(0, 2*time.Second)), a.Name+" has stopped", func() { finish(143, false) })
	}
	runFor := e.Between(20*time.Millisecond, time.Second)
	if len(a.MayStop) > 0 && e.Chance(3) {
		runFor = 4 * time.Second
	}
	e.After(cmp.Or(a.runFor, runFor), a.Name+" is done", func() { finish(int32(a.failures), true) })
}

// release says how an External holder's work went, and deletes its request.
func (a *actor) release(succeeded bool) {
	if a.request == nil {
		return
	}
	kubemodel.Edit(a.site.Cluster, a.request, func(r *v1alpha1.DBLock) {
		if succeeded {
			saySucceeded(r)
		} else if !a.silent {
			object.Annotate(r, v1alpha1.AnnotationOutcome, "Failed")
		}
	})
	a.Remove(a.request)
}

// saySucceeded does to a request what the plugin does after a success.
func saySucceeded(request *v1alpha1.DBLock) {
	object.Annotate(request, v1alpha1.AnnotationOutcome, "Succeeded")
}
