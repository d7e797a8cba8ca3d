//go:build sim

package sim

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/hack/sim/kubemodel"
)

// site is one cluster, and its controller from one crash to the next.
type site struct {
	*kubemodel.Cluster
	e *episode
	// identity is the UID of its kube-system, which a clone shares with its original.
	identity string
	process  *process
	// second is the controller of a second install, if there has been one.
	second *process
	// trap is the fault that waits for one of the controller's calls.
	trap   *trap
	paused bool
	// lagUntil holds up the controller's watch on a type.
	lagUntil map[reflect.Type]time.Time
	// owned are the objects of actors and candidates that exist, as KIND NAME.
	owned      map[string]bool
	candidates []*corev1.Pod
	// copies are a clone's actors for the objects that it got from its original, by name.
	copies map[string]*actor
	// abandoned is set during a restore, and has the actors whose objects that has changed.
	abandoned map[*actor]bool
	// ownerVersion numbers the one version in which the API of runs' owners is served.
	ownerVersion int
}

func newSite(e *episode, name string) *site {
	s := &site{Cluster: kubemodel.New(name, e), e: e, identity: name, ownerVersion: 1, lagUntil: map[reflect.Type]time.Time{}, owned: map[string]bool{}}
	s.Program = func(pod *corev1.Pod) kubemodel.Program {
		if a := s.actorOf(pod.Name); a != nil {
			return a.program(pod)
		}
		return kubemodel.Program{Shutdown: e.Between(0, time.Second), Started: func(*corev1.Pod) {}, Stopped: func(int32, bool) {}}
	}
	s.Admit = func(before, after client.Object) error {
		pod, ok := after.(*corev1.Pod)
		if a := s.actorOf(after.GetName()); ok && a != nil && time.Now().Before(a.refusedUntil) && object.HasGate(before.(*corev1.Pod)) && !object.HasGate(pod) {
			return errors.New(`admission webhook "policy.example" denied the request`)
		}
		return nil
	}
	s.Watch(s.changed)
	return s
}

// actorOf returns the actor that an object belongs to, by its name, or nil.
func (e *episode) actorOf(name string) *actor {
	claim, _, _ := strings.Cut(name, "-")
	return e.actors[claim]
}

// actorOf is the episode's, but for the objects that a clone has copied.
func (s *site) actorOf(name string) *actor {
	a := s.e.actorOf(name)
	if a != nil && a.site != s {
		return s.copies[a.Name]
	}
	return a
}

func (s *site) changed(before, after client.Object) {
	o := cmp.Or(after, before)
	a := s.actorOf(o.GetName())
	if name := describe(o); after == nil {
		delete(s.owned, name)
	} else if a != nil || strings.HasPrefix(o.GetName(), "leader-") {
		s.owned[name] = true
	}
	if a != nil && s.abandoned != nil && s.copies == nil && !s.abandoned[a] {
		s.abandoned[a] = true
		a.abandon()
	}
	if a != nil {
		a.changed(o, after == nil)
	} else if pod, ok := o.(*corev1.Pod); ok {
		s.e.candidateChanged(pod, after == nil)
	}
	for _, p := range []*process{s.process, s.second} {
		if p != nil {
			p.cache.send(before, after)
		}
	}
}

func describe(o client.Object) string {
	return fmt.Sprintf("%s %s", strings.ToLower(reflect.TypeOf(o).Elem().Name()), o.GetName())
}
