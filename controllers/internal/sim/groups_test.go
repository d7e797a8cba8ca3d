//go:build sim

package sim

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/hack/sim/kubemodel"
	"dblock.dev/dblock/internal/ledger"
)

// group is an actor's pods that join its claim, and whatever makes them.
type group struct {
	*actor
	created map[string]time.Time
	// look is called after any change, and done says that no more pods will come.
	look func()
	done bool
	// pause, if set, is the time between a run's steps.
	pause time.Duration
}

func (a *actor) newGroup(parallelism int) *group {
	a.group, a.Parallelism = &group{actor: a, created: map[string]time.Time{}, look: func() {}}, parallelism
	return a.group
}

func (g *group) addPod(change func(*corev1.Pod)) {
	if g.lock.namespace == tenant && kubemodel.Find[*corev1.Namespace](g.site.Cluster, "", tenant) == nil {
		return
	}
	pod := g.newPod()
	pod.Name = fmt.Sprintf("%s-%d", g.Name, len(g.created))
	change(pod)
	g.created[pod.Name] = time.Now()
	// Only a namespace that is being deleted refuses.
	_ = g.Add(pod)
}

func (g *group) podChanged(pod *corev1.Pod) {
	// A dismissal during an outage is kept on its pods alone, and those are deleted here.
	why := object.PodCondition(pod, v1alpha1.PodConditionTurnedAway)
	if why != nil && g.Ended.IsZero() && why.Reason != v1alpha1.ReasonWaitTimeout {
		g.Ended = time.Now()
	}
}

// idle reports that none of the actor's pods has yet to end.
func (g *group) idle() bool {
	return g.running == 0 && !slices.ContainsFunc(g.sortedPods(), func(pod *corev1.Pod) bool { return !object.Terminal(pod) })
}

var pipelineRun = ledger.Type{Group: "tekton.dev", Kind: "PipelineRun"}

// run is an owner with two steps. It makes the second whatever became of the first, and may delete that beforehand.
func (a *actor) run() {
	e, g := a.e, a.newGroup(2)
	owner := &unstructured.Unstructured{}
	owner.SetAPIVersion(pipelineRun.Group + "/v1")
	owner.SetKind(pipelineRun.Kind)
	owner.SetNamespace(a.lock.namespace)
	owner.SetName(a.Name)
	onOwner := e.Chance(2)
	if onOwner {
		object.Annotate(owner, v1alpha1.AnnotationHoldFor, pipelineRun.Kind)
	}
	e.must(a.Add(owner))
	step := func(pod *corev1.Pod) {
		if pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}; !onOwner {
			object.Annotate(pod, v1alpha1.AnnotationHoldFor, pipelineRun.Kind)
		}
	}
	a.KeepsTurn, a.owed = len(a.MayStop) == 0, pick(e, 2, 3)
	if e.Chance(5) {
		a.failures = 1
	}
	for range a.owed - 1 {
		g.addPod(step)
	}
	steps, pausing := 1, false
	g.look = func() {
		if pausing || g.done || !g.idle() {
			return
		}
		pausing = true
		if e.Chance(2) {
			for _, pod := range a.sortedPods() {
				a.Remove(pod)
			}
		}
		e.After(cmp.Or(g.pause, e.Between(0, 600*time.Millisecond)), a.Name+" goes on", func() {
			defer a.lookSoon()
			if g.done {
				return
			}
			if pausing, steps = false, steps+1; steps == 2 {
				g.addPod(step)
				return
			}
			// As a real one does, it takes pods that were skipped for done.
			succeeded := a.owed == 0 || len(a.Runs) == 0 && a.told(v1alpha1.ReasonAlreadyDone)
			a.logf("has its owner end (succeeded: %t)", succeeded)
			kubemodel.Edit(a.site.Cluster, owner, func(owner *unstructured.Unstructured) {
				owner.Object["status"] = map[string]any{"conditions": []any{map[string]any{"type": "Succeeded", "status": string(object.Truth(succeeded))}}}
			})
			// A success that is deleted before any controller has seen it is lost.
			e.After(20*time.Second, a.Name+" loses its owner", func() { a.Remove(owner) })
			g.done = true
		})
	}
}

// joinedRequest is a pipeline whose work is two pods. It may delete its request while they run, and then tries one more.
func (a *actor) joinedRequest() {
	e, g := a.e, a.newGroup(2)
	request := a.newRequest(v1alpha1.HolderExternal)
	guest := func(pod *corev1.Pod) { pod.Labels[v1alpha1.LabelLock] = a.Name }
	early := e.Chance(3)
	if a.owed = 2; early {
		// Its holder never says that it succeeded.
		a.owed = 3
	}
	if a.lock.spec.MaxHoldSeconds == 0 && e.Chance(6) {
		request.Spec.Holder.LeaseSeconds = 1
		a.MayGiveUp, a.MayStop = true, append(a.MayStop, v1alpha1.ReasonLeaseExpired)
	}
	a.addRequest(request)
	g.addPod(guest)
	g.addPod(guest)
	g.look = func() {
		if g.done || !g.idle() && (!early || a.running == 0) {
			return
		}
		if g.done = true; a.owed == 0 && a.acquired() {
			kubemodel.Edit(a.site.Cluster, request, saySucceeded)
		} else if a.owed == 0 {
			a.Doubtful = true
		}
		if early && e.Chance(3) {
			// The controller will see the next pod before it sees the deletion.
			kind := reflect.TypeFor[*v1alpha1.DBLock]()
			a.lagUntil[kind] = latest(a.lagUntil[kind], time.Now().Add(200*time.Millisecond))
		}
		a.Remove(request)
		// One that came after the request had gone would wait for the next of its name.
		if a.Ended = time.Now(); early && a.request != nil && a.running > 0 {
			a.later(0, func() { g.addPod(guest) })
			a.later(10*time.Second, func() { a.cleaningUp = true; a.removeAll() })
		}
	}
}

// joinedJob is a pipeline whose work is a Job, whose pods join its request.
func (a *actor) joinedJob() {
	g, request, job := a.newGroup(1), a.newRequest(v1alpha1.HolderExternal), a.newJob(true)
	job.Spec.Template.Labels[v1alpha1.LabelLock], job.Spec.TTLSecondsAfterFinished = a.Name, nil
	a.addRequest(request)
	a.e.must(a.Add(job))
	g.look = func() {
		if !g.done && a.running == 0 && (a.job == nil || kubemodel.JobIs(a.job, batchv1.JobComplete, batchv1.JobFailed) || a.request == nil || a.request.Status.Phase.Final()) {
			g.done, a.Doubtful = true, a.Doubtful || a.owed == 0 && !a.acquired()
			a.release(a.owed == 0)
		}
		// A pod that comes after its request has gone waits for another of that name, so its owner deletes it.
		if g.done && a.request == nil && a.told(v1alpha1.ReasonLockNotFound) && !a.cleaningUp {
			a.cleaningUp = true
			a.e.After(time.Second, a.Name+" gives up", a.removeAll)
		}
	}
}

// driver is a pod that makes a worker, which may outlive it.
func (a *actor) driver() {
	g, driver := a.newGroup(2), a.newPod()
	// The driver's success is the claim's, whatever becomes of its worker.
	a.Doubtful, a.owed = true, 2
	a.started = func() {
		a.started = nil
		g.addPod(func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(driver, corev1.SchemeGroupVersion.WithKind("Pod"))}
			object.Annotate(pod, v1alpha1.AnnotationHoldFor, "Pod")
		})
	}
	g.done = true
	a.e.must(a.Add(driver))
}
