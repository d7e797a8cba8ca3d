package integration

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/timing"
)

// put does what kubectl replace does with a manifest that has no annotations and no finalizers.
func (e *env) put(object client.Object) {
	e.Helper()
	e.must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		e.must(e.get(object.GetName(), object))
		object.SetAnnotations(nil)
		object.SetFinalizers(nil)
		return e.client.Update(e.Context(), object)
	}))
}

func TestARequestThatIsPutAgainStaysBoundToItsJob(t *testing.T) {
	t.Parallel()
	for name, olderRow := range map[string]bool{"NewRow": false, "RowOfAnOlderRelease": true} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			request, job := requestOnOrders("upgrade"), newJob("upgrade", "", lingering)
			request.Spec.Holder.Kind = v1alpha1.HolderJob
			e.create(newLock(orders), request, job)
			old := e.awaitStart("job/upgrade")
			e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)
			e.enqueue(newJob("next", orders))
			if olderRow {
				e.must(e.controller.Stop())
				e.exec(e.db, "update dblock.claims set claim = claim - '{workload,selector,letIn}'::text[]")
				e.must(e.controller.Start())
				e.awaitLetIn()
			}

			e.delete(job)
			e.awaitTerminating(old)
			e.create(newJob("upgrade", ""))
			namesake := e.awaitRuns("job/upgrade", 2)[1]
			e.put(request)
			e.exit(namesake, 0)
			e.wantNoStartFor(2*grace, "job/next")
			if uid := e.awaitPhase("upgrade", v1alpha1.PhaseAcquired).HolderUID; uid != string(job.UID) {
				t.Errorf("status.holderUID is %s, want the first Job's, %s", uid, job.UID)
			}
			e.handOver(old, 0)
		})
	}
}

func TestARequestThatLosesItsFinalizerAndGoesWaitsForItsJob(t *testing.T) {
	e := setup(t)
	request := requestOnOrders("upgrade")
	request.Spec.Holder.Kind = v1alpha1.HolderJob
	e.create(newLock(orders), request, newJob("upgrade", ""))
	run := e.awaitStart("job/upgrade")
	e.awaitPhase("upgrade", v1alpha1.PhaseAcquired)
	e.enqueue(newJob("next", orders))
	e.delete(request)
	e.put(request)
	e.awaitGone(request)
	e.handOver(run, 0)
}

func TestARunningPodThatIsPutAgainGetsItsFinalizerBack(t *testing.T) {
	e := setup(t)
	pod := newPod("first", orders)
	run := e.holdOrders(pod)
	e.put(pod)
	e.awaitPod(run, "given back its finalizer and its stamp", func(pod *corev1.Pod) bool {
		return slices.Contains(pod.Finalizers, v1alpha1.Finalizer) && pod.Annotations[v1alpha1.AnnotationClaim] != ""
	})
	e.handOver(run, 0)
}

func TestARunOnceJobThatIsPutAgainGetsItsFinalizerBack(t *testing.T) {
	e := setup(t)
	job := newJob("first", orders)
	e.create(withPolicy(newLock(orders), v1alpha1.Policy{Once: &v1alpha1.Once{Key: "{job}"}}), job)
	e.awaitStart("job/first")
	e.put(job)
	e.eventually(func() error {
		if e.must(e.get("first", job)); !slices.Contains(job.Finalizers, v1alpha1.Finalizer) {
			return errors.New("the Job could be deleted before its success is recorded")
		}
		return nil
	})
}

func TestARequestThatIsPutAgainKeepsItsHoldThroughARestore(t *testing.T) {
	t.Parallel()
	for name, whileAway := range map[string]func(*env, func()){
		"DatabaseDown": func(e *env, do func()) {
			end := e.beginOutage()
			do()
			e.eventually(func() error {
				var now v1alpha1.DBLock
				if e.must(e.get("work", &now)); len(now.Finalizers) == 0 {
					return errors.New("the request has yet to get its finalizer back")
				}
				return nil
			})
			end()
		},
		"ControllerDown": func(e *env, do func()) {
			e.must(e.controller.Kill())
			do()
			e.must(e.controller.Start())
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(newLock(orders), newJob("first", orders))
			e.exit(e.awaitStart("job/first"), 0)
			e.awaitAdvisory(e.db, e.key(orders), free)
			dump := filepath.Join(e.TempDir(), "dump")
			e.tool("pg_dump", "--format=custom", "--file="+dump, e.db.URL())

			request := requestOnOrders("work")
			request.Spec.Holder.Kind = v1alpha1.HolderJob
			e.create(request, newJob("work", ""))
			run := e.awaitStart("job/work")
			e.awaitPhase("work", v1alpha1.PhaseAcquired)
			e.enqueue(newJob("next", orders))
			whileAway(e, func() {
				e.put(request)
				// The database's owner may be locked out.
				e.tool("pg_restore", "--clean", "-1", "--dbname="+postgres.Superuser(e.db.Name).URL(), dump)
			})
			e.awaitAdvisory(e.db, e.key(orders), held)
			e.wantNoStartFor(timing.Rebind+2*grace, "job/next")
			e.wantPhase("work", v1alpha1.PhaseAcquired)
			e.handOver(run, 0)
		})
	}
}
