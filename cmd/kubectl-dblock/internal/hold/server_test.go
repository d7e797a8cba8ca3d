package hold

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

const (
	lockName    = "orders"
	requestName = "deploy"
)

var errNotFound = apierrors.NewNotFound(v1alpha1.GroupVersion.WithResource("dblocks").GroupResource(), requestName)

// server stands in for the API server and the controller. It has one lock, and one request, which is granted at once.
type server struct {
	client.WithWatch
	// onDelete, if set, edits the request as it is deleted. If it adds a finalizer, the request stays.
	onDelete func(*v1alpha1.DBLock)
	// onFree, if set, is called as the request goes, which is once no run is at work under it.
	onFree func()

	mu sync.Mutex
	// events are the request's, and a resourceVersion counts them.
	events   []watch.Event
	watchers []*watch.RaceFreeFakeWatcher
}

// last returns the request's last version, which is nil before its first.
func (s *server) last() (request *v1alpha1.DBLock, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastLocked()
}

func (s *server) lastLocked() (request *v1alpha1.DBLock, gone bool) {
	if len(s.events) == 0 {
		return nil, true
	}
	event := s.events[len(s.events)-1]
	return event.Object.(*v1alpha1.DBLock).DeepCopy(), event.Type == watch.Deleted
}

func (s *server) record(kind watch.EventType, request *v1alpha1.DBLock) {
	request.ResourceVersion = fmt.Sprint(len(s.events) + 1)
	s.events = append(s.events, watch.Event{Type: kind, Object: request.DeepCopy()})
	for _, watcher := range s.watchers {
		watcher.Action(kind, request.DeepCopy())
	}
}

func (s *server) edit(change func(*v1alpha1.DBLock)) (*v1alpha1.DBLock, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request, gone := s.lastLocked()
	if gone {
		return nil, errNotFound
	}
	change(request)
	s.record(watch.Modified, request)
	if request.DeletionTimestamp != nil && len(request.Finalizers) == 0 && request.RunLease() == 0 {
		if s.onFree != nil {
			s.onFree()
		}
		s.record(watch.Deleted, request)
	}
	return request, nil
}

// restore takes the request back to one of its versions, as a restore of etcd does, and ends the watches.
func (s *server) restore(version int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, watcher := range s.watchers {
		watcher.Stop()
	}
	s.events, s.watchers = s.events[:version], nil
}

// say returns an edit that sets a request's phase, and what its conditions Ready and Acquired say.
func say(phase v1alpha1.Phase, reason, message string) func(*v1alpha1.DBLock) {
	return func(request *v1alpha1.DBLock) {
		request.Status.Phase = phase
		status := metav1.ConditionFalse
		if phase == v1alpha1.PhaseAcquired {
			status = metav1.ConditionTrue
		}
		for _, kind := range []string{v1alpha1.ConditionReady, v1alpha1.ConditionAcquired} {
			meta.SetStatusCondition(&request.Status.Conditions, metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message})
		}
	}
}

// tell returns an edit that tells the holder to stop, by a condition of this kind.
func tell(kind, reason string) func(*v1alpha1.DBLock) {
	return func(request *v1alpha1.DBLock) {
		meta.SetStatusCondition(&request.Status.Conditions, metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: reason, Message: "the cause"})
	}
}

func (s *server) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, gone := s.lastLocked(); !gone {
		return apierrors.NewAlreadyExists(v1alpha1.GroupVersion.WithResource("dblocks").GroupResource(), requestName)
	}
	request := object.(*v1alpha1.DBLock)
	request.Name, request.UID, request.Spec.Holder.Kind, request.Status.Token = requestName, "uid", v1alpha1.HolderExternal, 7
	say(v1alpha1.PhaseAcquired, v1alpha1.ReasonAcquired, "holds orders")(request)
	s.record(watch.Added, request)
	return nil
}

func (s *server) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if key.Name == lockName {
		into.SetName(lockName)
		return nil
	}
	request, gone := s.last()
	if gone {
		return errNotFound
	}
	request.DeepCopyInto(into.(*v1alpha1.DBLock))
	return nil
}

func (s *server) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }

func (s *server) Patch(_ context.Context, object client.Object, patch client.Patch, _ ...client.PatchOption) error {
	var parsed struct {
		Metadata struct{ Annotations map[string]*string }
	}
	data, err := patch.Data(object)
	if err := errors.Join(err, json.Unmarshal(data, &parsed)); err != nil {
		return err
	}
	request, err := s.edit(func(request *v1alpha1.DBLock) {
		for key, value := range parsed.Metadata.Annotations {
			if delete(request.Annotations, key); value != nil {
				metav1.SetMetaDataAnnotation(&request.ObjectMeta, key, *value)
			}
		}
	})
	if err == nil {
		request.DeepCopyInto(object.(*v1alpha1.DBLock))
	}
	return err
}

func (s *server) Delete(context.Context, client.Object, ...client.DeleteOption) error {
	_, err := s.edit(func(request *v1alpha1.DBLock) {
		if request.DeletionTimestamp = new(metav1.Now()); s.onDelete != nil {
			s.onDelete(request)
		}
	})
	return err
}

func (s *server) Watch(_ context.Context, _ client.ObjectList, options ...client.ListOption) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	watcher, asked := watch.NewRaceFreeFake(), (&client.ListOptions{}).ApplyOptions(options)
	if name, _ := asked.FieldSelector.RequiresExactMatch(metav1.ObjectNameField); name != requestName {
		return watcher, nil
	}
	since, err := strconv.Atoi(asked.Raw.ResourceVersion)
	if err != nil {
		since = max(0, len(s.events)-1)
	}
	for _, event := range slices.Clone(s.events[min(since, len(s.events)):]) {
		watcher.Action(event.Type, event.Object.DeepCopyObject())
	}
	s.watchers = append(s.watchers, watcher)
	return watcher, nil
}
