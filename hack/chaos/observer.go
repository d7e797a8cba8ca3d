package main

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

// labelClaim names the claim that an object belongs to.
const labelClaim = "chaos.dblock.dev/claim"

// observer watches a cluster on behalf of its lanes, as their owners would.
type observer struct {
	stop func()

	mu    sync.Mutex
	views map[string]*view
}

// A view is what has been seen of one claim.
type view struct {
	changed chan struct{}
	sight
}

type sight struct {
	// seen tells objects that are gone from ones that have yet to appear.
	seen    bool
	pods    map[string]*corev1.Pod
	job     *batchv1.Job
	request *v1alpha1.DBLock
	// queued is when it was first told to wait its turn.
	queued time.Time
	// complete is when its work was first shown as done, and halted when its bare pod was first seen deleted or ended.
	complete, halted time.Time
	// told has the reasons that it was given.
	told []string
	// token is the latest that it was given.
	token int64
	// started means that a process of it has run.
	started bool
}

func observe(ctx context.Context, c *kubetest.Cluster) (*observer, error) {
	informers, err := cache.New(c.Config, cache.Options{Scheme: c.Client.Scheme()})
	if err != nil {
		return nil, err
	}
	o := &observer{views: map[string]*view{}}
	for _, kind := range []client.Object{&corev1.Pod{}, &batchv1.Job{}, &v1alpha1.DBLock{}} {
		informer, err := informers.GetInformer(ctx, kind)
		if err != nil {
			return nil, err
		}
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { o.see(object, false) },
			UpdateFunc: func(_, object any) { o.see(object, false) },
			DeleteFunc: func(object any) { o.see(object, true) },
		})
		if err != nil {
			return nil, err
		}
	}
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	watching.Go(func() { _ = informers.Start(running) }) // It fails only if started twice.
	o.stop = func() { cancel(); watching.Wait() }
	informers.WaitForCacheSync(ctx)
	return o, ctx.Err()
}

// follow starts to gather what is seen of a claim, until forget.
func (o *observer) follow(claim string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.views[claim] = &view{changed: make(chan struct{}, 1), sight: sight{pods: map[string]*corev1.Pod{}}}
}

func (o *observer) forget(claim string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.views, claim)
}

// look returns what has been seen so far, and a channel that signals more.
func (o *observer) look(claim string) (sight, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	v := o.views[claim]
	s := v.sight
	s.pods = maps.Clone(s.pods)
	return s, v.changed
}

func (o *observer) see(object any, gone bool) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	v := o.views[object.(client.Object).GetLabels()[labelClaim]]
	if v == nil {
		return
	}
	v.seen = true
	var reason, message string
	var complete, halted bool
	switch object := object.(type) {
	case *corev1.Pod:
		if v.pods[object.Name] = object; gone {
			delete(v.pods, object.Name)
		}
		token, _ := strconv.ParseInt(object.Annotations[v1alpha1.AnnotationToken], 10, 64)
		v.token = max(v.token, token)
		v.started = v.started || object.Spec.NodeName != "" && object.Status.StartTime != nil
		complete = object.Status.Phase == corev1.PodSucceeded && object.Spec.NodeName == ""
		halted = len(object.OwnerReferences) == 0 && (object.DeletionTimestamp != nil || hasEnded(v.sight))
		for _, condition := range object.Status.Conditions {
			if condition.Type == v1alpha1.PodConditionAcquired {
				reason, message = condition.Reason, condition.Message
			}
		}
	case *batchv1.Job:
		if v.job = object; gone {
			v.job = nil
		}
		complete = jobIs(object, batchv1.JobComplete)
	case *v1alpha1.DBLock:
		if v.request = object; gone {
			v.request = nil
		}
		if acquired := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionAcquired); acquired != nil {
			reason, message = acquired.Reason, acquired.Message
			if strings.Contains(acquired.Message, "its hold had a gap") {
				reason = v1alpha1.ReasonSessionLost
			}
		}
	}
	if complete && v.complete.IsZero() {
		v.complete = time.Now()
	}
	if halted && v.halted.IsZero() {
		v.halted = time.Now()
	}
	if reason != "" && !slices.Contains(v.told, reason) {
		v.told = append(slices.Clip(v.told), reason)
	}
	// A claim has no place in the queue while its lock has no binding.
	if reason == v1alpha1.ReasonWaiting && !strings.Contains(message, "status.binding") && v.queued.IsZero() {
		v.queued = time.Now()
	}
	select {
	case v.changed <- struct{}{}:
	default:
	}
}

func jobIs(job *batchv1.Job, kinds ...batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && slices.Contains(kinds, c.Type)
	})
}

func (s sight) gone() bool { return s.seen && len(s.pods) == 0 && s.job == nil && s.request == nil }

// podIn returns one of the pods in these phases, or nil.
func (s sight) podIn(phases ...corev1.PodPhase) *corev1.Pod {
	for _, pod := range s.pods {
		if slices.Contains(phases, pod.Status.Phase) {
			return pod
		}
	}
	return nil
}
