// Package kube is the controller's access to Kubernetes: the cache and what it
// keeps, live reads, and guarded writes.
package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/report"
)

// Cluster reads and writes one cluster.
type Cluster struct {
	*report.Events
	read.Owners
	// Routine is the lane for writes that no grant waits on.
	Routine report.Lane

	// client reads from the cache, and live from the API server.
	client  client.Client
	live    client.Reader
	written written
	deleted *lru.Cache
	traffic report.Traffic

	// due has the *dueCondition that each pod is to get, once later has called back.
	due   sync.Map
	later func(types.UID)
}

// New returns a Cluster. later must arrange a call of [Cluster.WriteDue] for that pod.
func New(cached client.Client, live client.Reader, owners read.Owners, recorder events.EventRecorder, later func(types.UID)) *Cluster {
	c := &Cluster{Owners: owners, client: cached, live: live, written: newWritten(), deleted: lru.New(mostDeletions), later: later}
	c.Events, c.Routine = report.NewEvents(recorder, &c.traffic), report.NewLane(&c.traffic)
	return c
}

// Now implements [read.Reader].
func (*Cluster) Now() time.Time { return time.Now() }

// Get implements [read.Reader].
func (c *Cluster) Get(ctx context.Context, from read.Source, namespace, name string, into object.Object) (bool, error) {
	reader := c.live
	if from == read.Cache {
		reader = c.client
	}
	err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	if apierrors.IsNotFound(err) && !saysGone(err, name) {
		return false, fmt.Errorf("reading %s: %w", name, read.ErrNotServed)
	}
	return err == nil, client.IgnoreNotFound(err)
}

// saysGone reports a 404 that is about the object. Any other is for a version that
// the API server no longer serves, or comes from a proxy on the way.
func saysGone(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	// For a 404 that is no Status, the client makes up the details.
	if !ok || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	return status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// Pods implements [read.Reader].
func (c *Cluster) Pods(ctx context.Context, namespace string, by read.Index, value string) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := c.lookUp(ctx, &list, namespace, by, value)
	return list.Items, err
}

// DBLocks implements [read.Reader].
func (c *Cluster) DBLocks(ctx context.Context, namespace string, by read.Index, value string) ([]v1alpha1.DBLock, error) {
	var list v1alpha1.DBLockList
	err := c.lookUp(ctx, &list, namespace, by, value)
	return list.Items, err
}

func (c *Cluster) lookUp(ctx context.Context, into client.ObjectList, namespace string, by read.Index, value string) error {
	return c.client.List(ctx, into, client.InNamespace(namespace), client.MatchingFields{string(by): value}, client.UnsafeDisableDeepCopy)
}

// Select implements [read.Reader].
func (c *Cluster) Select(ctx context.Context, namespace, selector string) ([]corev1.Pod, error) {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return nil, err
	}
	var list corev1.PodList
	err = c.live.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: parsed})
	return list.Items, err
}

// Quotas implements [read.Reader].
func (c *Cluster) Quotas(ctx context.Context, namespace string) ([]corev1.ResourceQuota, error) {
	var list corev1.ResourceQuotaList
	err := c.live.List(ctx, &list, client.InNamespace(namespace))
	return list.Items, err
}

// Warnings implements [read.Reader].
func (c *Cluster) Warnings(ctx context.Context, namespace, uid string) ([]corev1.Event, error) {
	var list corev1.EventList
	about := fields.AndSelectors(fields.OneTermEqualSelector("involvedObject.uid", uid), fields.OneTermEqualSelector("type", corev1.EventTypeWarning))
	err := c.live.List(ctx, &list, client.InNamespace(namespace), client.MatchingFieldsSelector{Selector: about})
	return list.Items, err
}
