package controllers

import (
	"context"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/pglock/ledger"
)

func (c *controller) reconcileGated(ctx context.Context, ref ledger.Ref, via *access) (time.Duration, error) {
	s, err := c.observeGated(ctx, ref, via)
	if err != nil {
		return 0, err
	}
	strays, err := c.releaseStrays(ctx, via, func(row *ledger.Row) bool {
		return s.pods.any(func(p podView) bool { return !p.stopped() && row.HasPod(string(p.UID)) })
	})
	if err != nil {
		return 0, err
	}

	plan := decideGated(s)
	if plan.stop != nil {
		if err := c.stop(ctx, s.job, s.running(), plan.stop); err != nil {
			return 0, err
		}
	}
	for _, pod := range plan.void {
		if _, err := void(ctx, c, pod.Pod); err != nil {
			return 0, err
		}
	}
	held := s.row.Granted()
	got, err := c.stepGated(ctx, s, via, plan)
	if err != nil {
		return 0, err
	}
	again := earliest(strays, plan.again, got.again, s.retry())
	if got.verdict == ledger.Granted && len(plan.open) > 0 {
		// The patches bring the next reconcile, which does the rest.
		return again, c.open(ctx, s, via, plan.open)
	}
	if held && got.verdict == ledger.Released {
		// The next reconcile tidies up, and queues any pod that is left.
		return aside, nil
	}
	if plan.step == stepAcquire {
		plan.dismiss = dismissalFor(s.terms, got.verdict)
	}
	if plan.dismiss != nil {
		via.inLine = false
		return again, c.dismiss(ctx, s, *plan.dismiss)
	}
	if got.why != nil {
		plan.why = got.why
	}
	if err := c.note(ctx, &s.standing, via, plan.note); err != nil {
		return 0, err
	}
	return again, c.tellPods(ctx, s, plan)
}

func (c *controller) stepGated(ctx context.Context, s *gated, via *access, plan gatedPlan) (answer, error) {
	switch plan.step {
	case stepAcquire:
		return c.acquire(ctx, &s.standing, via, plan.record.records())
	case stepAdmit:
		return c.admit(ctx, &s.standing, via, plan.record.records(), plan.renew)
	case stepRelease:
		return c.release(ctx, &s.standing, via, plan.succeeded)
	case stepReassert:
		for _, cached := range s.running() {
			// The cache may be showing a pod that has long stopped.
			pod, err := get[corev1.Pod](ctx, c.live, cached.Namespace, cached.Name, string(cached.UID))
			if err == nil && pod != nil {
				err = c.reassertPod(ctx, via.database, via.member, pod)
			}
			if err != nil {
				return answer{}, err
			}
		}
		s.row = via.member.Lookup(s.ref)
		return answer{again: later}, nil
	default:
		return answer{}, nil
	}
}

// open lets in pods that the ledger has just recorded.
func (c *controller) open(ctx context.Context, s *gated, via *access, pods podViews) error {
	if err := c.markAsRun(ctx, s); err != nil {
		return err
	}
	for _, pod := range pods {
		_, err := guardedPatch(ctx, c, pod.Pod, func(pod *corev1.Pod) {
			s.admission(via).admit(pod)
			controllerutil.AddFinalizer(pod, v1alpha1.Finalizer)
			pod.Spec.SchedulingGates = slices.DeleteFunc(pod.Spec.SchedulingGates, isOurGate)
		})
		if err != nil {
			return err
		}
		observeHandoff(via.member, s.ref)
	}
	return nil
}

// tellPods brings conditions and finalizers in line with the ledger.
func (c *controller) tellPods(ctx context.Context, s *gated, plan gatedPlan) error {
	for _, pod := range s.pods {
		status, why := conditionFor(s, pod, plan)
		if err := c.tellPod(ctx, pod, status, why, hasFinalizer(pod) && !needsFinalizer(s, pod)); err != nil {
			return err
		}
	}
	if s.job != nil && hasFinalizer(s.job) && !jobNeedsFinalizer(s) {
		_, err := guardedPatch(ctx, c, s.job, func(job *batchv1.Job) { controllerutil.RemoveFinalizer(job, v1alpha1.Finalizer) })
		return err
	}
	return nil
}
