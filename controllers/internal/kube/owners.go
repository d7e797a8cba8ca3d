package kube

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// watchFor is how long a watch lasts. Its runs are then woken, and any that goes on starts the next.
const watchFor = 10 * time.Minute

// Owners implements [read.Owners]. It watches a type only in the namespaces where runs of it are.
type Owners struct {
	client dynamic.Interface
	mapper meta.ResettableRESTMapper
	wake   func(run ledger.Ref, after time.Duration)
	ctx    context.Context
	stop   context.CancelFunc

	// refusals has, for a moment, each scope's answer that would be the same for all its owners.
	refusals *cache.Expiring
	// successes has the runs whose owners were seen to succeed, since some are deleted at once.
	successes *cache.Expiring
	// deletions has the runs whose owners a watch saw deleted.
	deletions *cache.Expiring

	mu      sync.Mutex
	watches map[scope]*ownerWatch
}

// scope is a type in a namespace.
type scope struct {
	ledger.Type
	namespace string
}

type ownerWatch struct {
	store toolscache.Store
	// runs are those to wake.
	runs map[ledger.Ref]bool
}

// NewOwners returns Owners that must be started.
func NewOwners(client dynamic.Interface, mapper meta.ResettableRESTMapper, wake func(run ledger.Ref, after time.Duration)) *Owners {
	o := &Owners{client: client, mapper: mapper, wake: wake, watches: map[scope]*ownerWatch{}}
	o.refusals, o.successes, o.deletions = cache.NewExpiring(), cache.NewExpiring(), cache.NewExpiring()
	o.ctx, o.stop = context.WithCancel(context.Background())
	return o
}

// Start ends all watches once ctx does.
func (o *Owners) Start(ctx context.Context) error {
	<-ctx.Done()
	o.stop()
	return nil
}

// Owner implements [read.Owners].
func (o *Owners) Owner(ctx context.Context, run ledger.Ref) (*object.Owner, error) {
	where := scope{run.Owner, run.Namespace}
	if refusal, known := o.refusals.Get(where); known {
		return nil, refusal.(error)
	}
	owner, err := o.get(ctx, run)
	if errors.Is(err, read.ErrNotServed) {
		// An operator's upgrade may have retired the version that was discovered.
		o.mapper.Reset()
		owner, err = o.get(ctx, run)
	}
	if errors.Is(err, read.ErrNotServed) || errors.Is(err, read.ErrForbidden) {
		o.refusals.Set(where, err, time.Second)
	}
	return owner, err
}

func (o *Owners) get(ctx context.Context, run ledger.Ref) (*object.Owner, error) {
	resource, ok, err := o.resourceOf(run.Owner)
	if !ok || len(rest.IsValidPathSegmentName(run.Name)) > 0 {
		return nil, err
	}
	found, err := o.client.Resource(resource).Namespace(run.Namespace).Get(ctx, run.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err):
		return nil, read.ErrForbidden
	case saysGone(err, run.Name) || err == nil && string(found.GetUID()) != run.UID:
		return nil, nil
	case apierrors.IsNotFound(err):
		return nil, read.ErrNotServed
	case err != nil:
		return nil, err
	default:
		return object.OwnerOf(run.Owner, found), nil
	}
}

// resourceOf returns false, with no error, for a type that can own no run.
func (o *Owners) resourceOf(its ledger.Type) (_ schema.GroupVersionResource, ok bool, _ error) {
	mapping, err := o.mapper.RESTMapping(schema.GroupKind(its))
	if meta.IsNoMatchError(err) {
		return schema.GroupVersionResource{}, false, read.ErrNotServed
	} else if err != nil {
		return schema.GroupVersionResource{}, false, err
	}
	// The right to read Secrets is for databases alone.
	return mapping.Resource, mapping.Scope.Name() == meta.RESTScopeNameNamespace && mapping.Resource.GroupResource().String() != "secrets", nil
}

// Follow implements [read.Owners]. An owner that has finished can be retried, so that takes a live read too.
func (o *Owners) Follow(ctx context.Context, run ledger.Ref) (*object.Owner, error) {
	var cached *object.Owner
	_, refused := o.refusals.Get(scope{run.Owner, run.Namespace})
	if resource, ok, _ := o.resourceOf(run.Owner); ok && !refused {
		item, _, _ := o.watch(resource, run).GetByKey(run.Namespace + "/" + run.Name)
		cached, _ = item.(*object.Owner)
	}
	if cached != nil && string(cached.UID) == run.UID && !cached.Over && !cached.Suspended {
		return cached, nil
	}
	owner, err := o.Owner(ctx, run)
	if _, seen := o.deletions.Get(run); seen && errors.Is(err, read.ErrNotServed) {
		// It was deleted with its CRD.
		err = nil
	}
	if _, succeeded := o.successes.Get(run); succeeded && owner == nil && err == nil {
		return &object.Owner{State: object.State{Over: true, Succeeded: true}}, nil
	}
	if owner != nil && !owner.Over && cached == nil {
		// If it goes before the watch has begun, the watch will never show it.
		o.wake(run, decide.Later)
	}
	return owner, err
}

func (o *Owners) watch(resource schema.GroupVersionResource, run ledger.Ref) toolscache.Store {
	where := scope{run.Owner, run.Namespace}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.watches[where] == nil {
		o.watches[where] = o.startWatch(resource, where)
	}
	o.watches[where].runs[run] = true
	return o.watches[where].store
}

func (o *Owners) startWatch(resource schema.GroupVersionResource, where scope) *ownerWatch {
	informer := dynamicinformer.NewFilteredDynamicInformer(o.client, resource, where.namespace, 0, nil, nil).Informer()
	w := &ownerWatch{store: informer.GetStore(), runs: map[ledger.Ref]bool{}}
	ctx, cancel := context.WithTimeout(o.ctx, watchFor)

	// These fail only on an informer that has started.
	_ = informer.SetTransform(func(item any) (any, error) {
		if whole, ok := item.(*unstructured.Unstructured); ok {
			return object.OwnerOf(where.Type, whole), nil
		}
		return item, nil
	})
	_ = informer.SetWatchErrorHandler(func(*toolscache.Reflector, error) { cancel() })
	_, _ = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { o.changed(w, where, nil, item) },
		UpdateFunc: func(before, after any) { o.changed(w, where, before, after) },
		DeleteFunc: func(item any) {
			if last, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
				item = last.Obj
			} else if owner, ok := item.(*object.Owner); ok {
				o.deletions.Set(object.RunOf(where.Type, owner), nil, time.Minute)
			}
			o.changed(w, where, item, nil)
		},
	})
	go func() {
		informer.RunWithContext(ctx)
		// A watch that can't be had is not tried again at once.
		time.Sleep(time.Second)
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.watches, where)
		for run := range w.runs {
			o.wake(run, decide.Later)
		}
	}()
	return w
}

func (o *Owners) changed(w *ownerWatch, where scope, beforeItem, afterItem any) {
	before, _ := beforeItem.(*object.Owner)
	after, _ := afterItem.(*object.Owner)
	if before != nil && after != nil && before.UID == after.UID && before.State == after.State && maps.Equal(before.Annotations, after.Annotations) {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, owner := range []*object.Owner{before, after} {
		if owner == nil || !w.runs[object.RunOf(where.Type, owner)] {
			continue
		}
		run := object.RunOf(where.Type, owner)
		if owner.Succeeded {
			o.successes.Set(run, nil, watchFor)
		}
		o.wake(run, 0)
	}
}
