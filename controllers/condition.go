package controllers

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
)

// podUpdate is a new condition for a pod.
type podUpdate struct {
	namespace, name string
	uid             types.UID
	condition       corev1.PodCondition
	// version, if set, is the only version of the pod that it may change.
	version string
	// unfinalize also removes our finalizer, which saves a write.
	unfinalize bool
}

// updateFor returns what makes a pod's condition say this, or nil if it does, or if why is nil.
func updateFor(pod *corev1.Pod, status corev1.ConditionStatus, why *cause) *podUpdate {
	old := podCondition(pod, v1alpha1.PodConditionAcquired)
	if why == nil || old != nil && old.Status == status && old.Reason == why.reason && old.Message == why.message {
		return nil
	}
	update := &podUpdate{namespace: pod.Namespace, name: pod.Name, uid: pod.UID, condition: corev1.PodCondition{
		Type: v1alpha1.PodConditionAcquired, Status: status, Reason: why.reason, Message: why.message, LastTransitionTime: metav1.Now(),
	}}
	if old != nil && old.Status == status {
		update.condition.LastTransitionTime = old.LastTransitionTime
	}
	return update
}

// tellPod sets a pod's condition, unless why is nil, and can remove its finalizer
// too. That it waits or holds in the usual way is left to reconcileCondition.
func (c *controller) tellPod(ctx context.Context, pod podView, status corev1.ConditionStatus, why *cause, unfinalize bool) error {
	update := updateFor(pod.Pod, status, why)
	switch {
	case update == nil && unfinalize:
		return c.unfinalizePod(ctx, pod.Pod)
	case update == nil:
		return nil
	case why.is(v1alpha1.ReasonWaiting, v1alpha1.ReasonAcquired) && !unfinalize:
		update.version = pod.ResourceVersion
		c.updates.Store(pod.UID, update)
		c.conditions.AddAfter(pod.UID, statusDelay)
		return nil
	}
	update.unfinalize = unfinalize
	if err := c.updatePod(ctx, update); err != nil {
		return err
	}
	if why.eventType() == corev1.EventTypeWarning {
		c.event(pod.Pod, nil, why)
		if pod.stamp != nil {
			c.eventOnLock(ctx, pod.stamp.Claim, why)
		}
	}
	return nil
}

// reconcileCondition writes a pod's latest routine condition. If the pod has
// changed since, it writes nothing: the change has its claim decide again.
func (c *controller) reconcileCondition(ctx context.Context, uid types.UID) (time.Duration, error) {
	return 0, c.routine.run(ctx, func() error {
		stored, ok := c.updates.Load(uid)
		if !ok {
			return nil
		}
		update := stored.(*podUpdate)
		pod, err := get[corev1.Pod](ctx, c.client, update.namespace, update.name, string(uid))
		if pod != nil && pod.ResourceVersion == update.version && c.written.check(pod) == nil {
			err = c.updatePod(ctx, update)
		}
		if err != nil && !apierrors.IsConflict(err) {
			return err
		}
		c.updates.CompareAndDelete(uid, stored)
		return nil
	})
}
