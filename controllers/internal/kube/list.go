package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
)

// Whole objects are many times the size of what the controller keeps of them,
// so lists come a page at a time.
const pageSize = 200

// newInformer trims each page of a list as it comes. Where the API server can't
// stream a list, an informer would otherwise hold every whole object at once.
func newInformer(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	if _, ok := kind.(*v1alpha1.DBLock); ok {
		// These have little to trim, and come faster in one piece.
		return toolscache.NewSharedIndexInformer(source, kind, resync, indexers)
	}
	whole := toolscache.ToListerWatcherWithContext(source)
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := whole.ListWithContext(ctx, options)
		if err != nil {
			return nil, err
		}
		return page, meta.EachListItem(page, func(item runtime.Object) error {
			Trim(item)
			return nil
		})
	})
	return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
		WatchFuncWithContext: whole.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// At the version "0" the server ignores the limit. The latest is as good.
			options.ResourceVersion, options.Limit = "", pageSize
			list, _, err := pages.ListWithAlloc(ctx, options)
			return list, err
		},
	}, kind, resync, indexers)
}

var unfinished = fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")

// EachClaimant goes through the pods and DBLocks that may be running on a grant, in one
// namespace or, given "", in all. do must not change them.
func (c *Cluster) EachClaimant(ctx context.Context, from read.Source, namespace string, do func(object.Object) error) error {
	each, within := c.eachCached, client.InNamespace(namespace)
	pods := []client.ListOption{within}
	if from == read.Live {
		each, pods = c.eachLive, append(pods, client.MatchingFieldsSelector{Selector: unfinished})
	}
	for _, label := range []string{v1alpha1.LabelLock, v1alpha1.LabelLeader} {
		if err := each(ctx, &corev1.PodList{}, do, append(pods, client.HasLabels{label})...); err != nil {
			return err
		}
	}
	return each(ctx, &v1alpha1.DBLockList{}, do, within)
}

func (c *Cluster) eachCached(ctx context.Context, list client.ObjectList, do func(object.Object) error, options ...client.ListOption) error {
	if err := c.client.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error { return do(item.(object.Object)) })
}

// eachLive reads a list from the API server, and calls do with each item.
func (c *Cluster) eachLive(ctx context.Context, kind client.ObjectList, do func(object.Object) error, options ...client.ListOption) error {
	pages := pager.New(func(ctx context.Context, at metav1.ListOptions) (runtime.Object, error) {
		page := kind.DeepCopyObject().(client.ObjectList)
		if err := c.live.List(ctx, page, append(options, client.Limit(at.Limit), client.Continue(at.Continue))...); err != nil {
			return nil, fmt.Errorf("%w: %w", database.ErrCluster, err)
		}
		return page, nil
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 1
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error { return do(item.(object.Object)) })
}
