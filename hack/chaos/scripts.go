package main

import (
	"context"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/testenv/kubetest"
)

// pod is a gated pod that runs for so long or, given 0, until it is deleted.
// Then it takes a while to die.
func (a *attempt) pod(runFor time.Duration) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: a.meta(), Spec: corev1.PodSpec{
		RestartPolicy:   corev1.RestartPolicyNever,
		SchedulingGates: []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}},
		Containers:      []corev1.Container{{Name: "work", Image: "work"}},
	}}
	pod.Labels[v1alpha1.LabelLock] = a.lock.name
	pod.Annotations = map[string]string{
		v1alpha1.AnnotationID:          a.id,
		v1alpha1.AnnotationPriority:    strconv.Itoa(a.claim.Priority),
		kubetest.AnnotationShutdownFor: a.upTo(600 * time.Millisecond).String(),
	}
	if runFor > 0 {
		pod.Annotations[kubetest.AnnotationRunFor] = runFor.String()
	}
	return pod
}

// brief is how long most work takes.
func (a *attempt) brief() time.Duration { return 20*time.Millisecond + a.upTo(150*time.Millisecond) }

func (a *attempt) someGrace() client.DeleteOption {
	return client.GracePeriodSeconds(30 * a.rand.Int64N(2))
}

func hasToken(s sight) bool   { return s.token != 0 || hasEnded(s) }
func hasStarted(s sight) bool { return s.started || hasEnded(s) }
func hasEnded(s sight) bool   { return s.podIn(corev1.PodSucceeded, corev1.PodFailed) != nil }

// plainPod runs to its end, and one time in four that is a failure.
func plainPod(ctx context.Context, a *attempt) error {
	pod := a.pod(a.brief())
	if a.oneIn(4) {
		pod.Annotations[kubetest.AnnotationExitCode] = "1"
	}
	return a.seeThrough(ctx, pod)
}

// endlessPod runs until its lock's maxHoldSeconds stops it.
func endlessPod(ctx context.Context, a *attempt) error { return a.seeThrough(ctx, a.pod(0)) }

func (a *attempt) seeThrough(ctx context.Context, pod *corev1.Pod) error {
	if _, err := a.createAndAwait(ctx, pod, hasEnded); err != nil {
		return err
	}
	// It waits for the pod to go, since a gap may be reported only with the release.
	err := a.cluster.delete(ctx, pod)
	if err == nil {
		_, err = a.await(ctx, sight.gone)
	}
	return err
}

func (a *attempt) createAndAwait(ctx context.Context, object client.Object, done func(sight) bool) (sight, error) {
	if err := a.create(ctx, object); err != nil {
		return sight{}, err
	}
	return a.await(ctx, done)
}

// deletedPod is deleted while it runs, by force half the time.
func deletedPod(ctx context.Context, a *attempt) error {
	if _, err := a.createAndAwait(ctx, a.pod(0), hasStarted); err != nil {
		return err
	}
	return a.remove(ctx, a.someGrace())
}

// withdrawnPod is deleted wherever it has got to, which may be between its
// grant and the patch that would let it run.
func withdrawnPod(ctx context.Context, a *attempt) error {
	if err := a.create(ctx, a.pod(0)); err != nil {
		return err
	}
	sleep(ctx, a.upTo(time.Second))
	a.claim.Withdrawn = time.Now()
	return a.remove(ctx, a.someGrace())
}

// fencingPod leaves a fenced transaction open past its own end, and tries its
// token again once it is gone.
func fencingPod(ctx context.Context, a *attempt) error {
	s, err := a.createAndAwait(ctx, a.pod(a.brief()), hasToken)
	if err != nil {
		return err
	}
	if s.token == 0 {
		return a.remove(ctx)
	}
	a.write(ctx, s.token, func() { sleep(ctx, a.upTo(600*time.Millisecond)) })
	if _, err := a.await(ctx, hasEnded); err != nil {
		return err
	}
	err = a.remove(ctx)
	a.write(ctx, s.token, func() {})
	return err
}

func (a *attempt) job(pod *corev1.Pod, parallelism, completions int32) *batchv1.Job {
	a.claim.Parallelism, a.claim.KeepsTurn = int(parallelism), true
	template := corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	template.Name, template.Namespace = "", ""
	return &batchv1.Job{ObjectMeta: a.meta(), Spec: batchv1.JobSpec{
		Parallelism: &parallelism, Completions: &completions, BackoffLimit: new(int32(1)), Template: template,
	}}
}

func (a *attempt) finishJob(ctx context.Context) error {
	_, err := a.await(ctx, func(s sight) bool { return s.job != nil && jobIs(s.job, batchv1.JobComplete, batchv1.JobFailed) })
	if err != nil {
		return err
	}
	return a.cluster.delete(ctx, a.object)
}

// parallelJob runs three pods, two at a time.
func parallelJob(ctx context.Context, a *attempt) error {
	if err := a.create(ctx, a.job(a.pod(a.brief()), 2, 3)); err != nil {
		return err
	}
	return a.finishJob(ctx)
}

// retriedJob loses its first pod to a failure or a deletion, and keeps its hold
// for the 10 seconds that Kubernetes takes to make another.
func retriedJob(ctx context.Context, a *attempt) error {
	pod := a.pod(time.Second)
	fails := a.oneIn(2)
	if fails {
		pod.Annotations[kubetest.AnnotationExitCode] = "1"
	}
	s, err := a.createAndAwait(ctx, a.job(pod, 1, 1), hasStarted)
	if running := s.podIn(corev1.PodRunning); running != nil && !fails {
		a.claim.Interrupted = true
		err = a.cluster.delete(ctx, running.DeepCopy(), a.someGrace())
	}
	if err != nil {
		return err
	}
	return a.finishJob(ctx)
}

// deletedJob is deleted while its pods run.
func deletedJob(ctx context.Context, a *attempt) error {
	if _, err := a.createAndAwait(ctx, a.job(a.pod(0), 2, 2), hasStarted); err != nil {
		return err
	}
	return a.remove(ctx)
}

// request is an External holder that works briefly.
func request(ctx context.Context, a *attempt) error {
	return a.hold(ctx, func(run *history.Run) {
		sleep(ctx, a.brief())
		run.To = time.Now()
	})
}

// forcedRequest has stopped work, all but a fenced transaction, when an operator
// force-releases it.
func forcedRequest(ctx context.Context, a *attempt) error {
	return a.hold(ctx, func(run *history.Run) {
		a.write(ctx, run.Token, func() {
			run.To, a.claim.Overridden = time.Now(), time.Now()
			// If a fault defeats this, deleting the request releases it.
			_ = a.sql.database.exec(ctx, "select dblock.force_release($1)", run.Token)
			sleep(ctx, a.upTo(500*time.Millisecond))
		})
		if run.To.IsZero() {
			run.To = time.Now()
		}
	})
}

// hold does work, which must say when it ended, between a request's being
// acquired and deleted.
func (a *attempt) hold(ctx context.Context, work func(*history.Run)) error {
	object := &v1alpha1.DBLock{ObjectMeta: a.meta(), Spec: v1alpha1.DBLockSpec{
		LockRef: &v1alpha1.LocalRef{Name: a.lock.name},
		Holder:  &v1alpha1.Holder{Name: a.claim.Name},
	}}
	acquired := func(s sight) bool {
		return s.request != nil && meta.IsStatusConditionTrue(s.request.Status.Conditions, v1alpha1.ConditionAcquired)
	}
	s, err := a.createAndAwait(ctx, object, acquired)
	if err != nil || !acquired(s) {
		return err
	}
	run := history.Run{Span: history.Span{From: time.Now()}, Token: s.request.Status.Token}
	work(&run)
	a.claim.Runs, a.ran = []history.Run{run}, true
	return a.remove(ctx)
}
