package integration

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

// snapshot returns a function that takes the namespace back to now, between two lives of the
// controller. To the next one, that is what a clone of the cluster or a restore of etcd looks like.
func (e *env) snapshot() (rewind func()) {
	e.Helper()
	restore, err := e.cluster.Snapshot(e.Context(), e.namespace)
	e.must(err)
	return func() {
		e.Helper()
		e.must(e.controller.Stop())
		e.must(restore())
		e.must(e.controller.Start())
	}
}

// awaitLetIn waits for the ledger to know that all of its one hold has started.
func (e *env) awaitLetIn() {
	e.Helper()
	e.awaitSQL(e.db, `select count(*) = 1 from dblock.claims
		where state = 'held' and (claim ? 'letIn' or pods <> '[]') and not pods @? '$[*] ? (!exists(@.letIn))'`)
}

// awaitMissing waits for the lock to say what it is held for, and what to type.
func (e *env) awaitMissing(name string, token int64) {
	e.Helper()
	e.awaitRemark(orders, name+" was let in")
	e.awaitRemark(orders, fmt.Sprintf("kubectl dblock release %s -n %s --force --token %d", orders, e.namespace, token))
}

func (e *env) forceRelease(token int64) {
	e.Helper()
	e.startPlugin("release", orders, "--force", "--token", strconv.FormatInt(token, 10)).wantExit(0, "force-released")
}

func TestAPodThatIsMissingKeepsItsHold(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.awaitQueue(orders, "")
	rewind := e.snapshot()
	e.create(newPod("migrate", orders, lingering))
	run := e.awaitStart("pod/migrate")
	e.awaitLetIn()
	rewind()

	e.create(newJob("next", orders))
	e.awaitMissing("pod/migrate", run.Token)
	e.wantNoStart("job/next")
	e.must(e.fence(run.Token))
	e.exit(run, 0)
	e.forceRelease(run.Token)
	e.awaitStart("job/next")
	e.awaitLedger(e.db, "job/next")
}

func TestAJobDoesNotReplaceAPodThatIsMissing(t *testing.T) {
	e := setup(t)
	job := newJob("migrate", orders, lingering)
	job.Spec.Suspend = new(true)
	e.create(newLock(orders), job)
	rewind := e.snapshot()
	const resume = `{"spec": {"suspend": false}}`
	e.patch(job, resume)
	run := e.awaitStart("job/migrate")
	e.awaitLetIn()
	rewind()

	e.patch(job, resume)
	e.awaitMissing("pod/"+run.Pod, run.Token)
	e.wantMention(e.awaitPodReason(e.awaitPods("migrate", 1)[0].Name, v1alpha1.ReasonWaiting).Message, "--force")
	if runs := e.runs("job/migrate"); len(runs) > 1 {
		t.Fatalf("%s runs beside %s", runs[1], run)
	}
	e.exit(run, 0)
	e.forceRelease(run.Token)
	e.wantFencedOut(run, e.awaitRuns("job/migrate", 2)[1])
}

func TestACopyFromTheQueueIsNotLetInAgain(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), newRequest("first", orders))
	e.awaitPhase("first", v1alpha1.PhaseAcquired)
	// With no node it never starts, so the kubelet does not mind meeting it twice.
	e.create(newPod("migrate", orders, unscheduled))
	e.awaitPodReason("migrate", v1alpha1.ReasonWaiting)
	rewind := e.snapshot()
	e.delete(newRequest("first"))
	token := e.awaitQueue(orders, "pod/migrate").Token
	e.awaitLetIn()
	rewind()

	e.awaitMissing("pod/migrate", token)
	e.consistently(func() error {
		var pod corev1.Pod
		if e.must(e.get("migrate", &pod)); len(pod.Spec.SchedulingGates) == 0 {
			return fmt.Errorf("the copy was let in too, with the token %s", pod.Annotations[v1alpha1.AnnotationToken])
		}
		return nil
	})
}

func TestARequestThatIsMissingKeepsItsHold(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.awaitQueue(orders, "")
	rewind := e.snapshot()
	e.create(requestOnOrders("deploy"))
	token := e.awaitPhase("deploy", v1alpha1.PhaseAcquired).Token
	e.awaitLetIn()
	rewind()

	e.create(newJob("next", orders))
	e.awaitMissing("request deploy", token)
	e.wantNoStart("job/next")
	e.forceRelease(token)
	e.awaitStart("job/next")
	e.awaitLedger(e.db, "job/next")
}

func requestOnOrders(name string) *v1alpha1.DBLock {
	request := newRequest(name)
	request.Spec.LockRef = &v1alpha1.LocalRef{Name: orders}
	return request
}

func TestANamespaceThatIsMissingKeepsItsHold(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	other := newEnv(t)
	options := e.controllerOptions()
	options.Namespaces = []string{e.namespace, other.namespace}
	e.startController(options)
	request := newRequest("deploy", orders)
	other.create(request)
	token := other.awaitPhase("deploy", v1alpha1.PhaseAcquired).Token
	e.awaitLetIn()
	e.must(e.controller.Stop())
	other.patch(request, `{"metadata": {"finalizers": null}}`)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: other.namespace}}
	other.delete(namespace)
	other.awaitGone(namespace)

	e.startController(e.controllerOptions())
	force := fmt.Sprintf("select dblock.force_release(%d)", token)
	e.awaitSQL(e.db, "select count(*) = 1 from dblock.claims where state = 'held' and strpos(note, $1) > 0", force)
	e.exec(e.db, force)
	e.awaitLedger(e.db)
}

func TestADeletionThatTheControllerSawIsProof(t *testing.T) {
	e := setup(t)
	first := newPod("first", orders, lingering)
	run := e.holdOrders(first)
	e.mayOverlap(orders)
	e.awaitLetIn()
	restore := e.dumpDatabase()
	e.delete(first, client.GracePeriodSeconds(0))
	e.patch(first, `{"metadata": {"finalizers": null}}`)
	e.exit(e.awaitStart("job/next"), 0)
	e.exit(run, 0)
	e.awaitQueue(orders, "")

	restore()
	e.create(newJob("last", orders))
	e.awaitStart("job/last")
}

func TestARestoredHoldWhosePodIsLongGoneStopsNoLaterHolder(t *testing.T) {
	e := setup(t)
	backup := newPod("backup", orders)
	run := e.holdOrders(backup)
	e.awaitLetIn()
	restore := e.dumpDatabase()
	later := e.handOver(run, 0)
	e.delete(backup)
	e.awaitGone(backup)

	e.must(e.controller.Kill())
	restore()
	e.must(e.controller.Start())
	e.awaitHolding(later, v1alpha1.ReasonReasserted)
	e.awaitLedger(e.db, "job/next")
	e.wantRunning(later)
}

func TestADumpsHoldWhosePodIsLongGoneEndsUnaided(t *testing.T) {
	e := setup(t)
	backup := newPod("backup", orders)
	run := e.holdOrders(backup)
	e.awaitLetIn()
	restore := e.dumpDatabase()
	e.exit(e.handOver(run, 0), 0)
	e.delete(backup)
	e.awaitGone(backup)
	e.awaitLedger(e.db)

	e.must(e.controller.Kill())
	restore()
	e.must(e.controller.Start())
	e.create(newJob("last", orders))
	e.awaitStart("job/last")
}

func TestAHolderThatIsDeletedInAnOutageStaysUntilItsRelease(t *testing.T) {
	t.Parallel()
	server, e := pgtest.ForTest(t, pgtest.Options{}), newEnv(t)
	e.db = server.Database(t)
	e.startController(e.controllerOptions())
	pod, request := newPod("first", orders), newRequest("deploy", "other")
	run := e.holdOrders(pod)
	e.awaitLetIn()
	e.create(request)
	e.awaitPhase("deploy", v1alpha1.PhaseAcquired)
	e.must(server.Stop())
	e.awaitNotReady(orders, v1alpha1.ReasonDatabaseUnreachable)
	e.delete(pod)
	e.delete(request)
	e.awaitStop(run)
	e.consistently(func() error { return errors.Join(e.get("first", &corev1.Pod{}), e.get("deploy", &v1alpha1.DBLock{})) })

	e.must(e.controller.Kill())
	e.must(server.Start())
	e.must(e.controller.Start())
	e.awaitGone(pod)
	e.awaitGone(request)
	e.awaitLedger(e.db, "job/next")
}

func TestAnEndedHoldDoesNotReturnWithEtcd(t *testing.T) {
	t.Parallel()
	// Each returns the hold's token, what ends it, and what waits for it to be failed after the restore.
	for name, hold := range map[string]func(*env) (token int64, end, failed func()){
		"Request": func(e *env) (int64, func(), func()) {
			request := requestOnOrders("deploy")
			e.create(request)
			return e.awaitPhase("deploy", v1alpha1.PhaseAcquired).Token, func() { e.delete(request); e.awaitGone(request) }, func() {
				e.awaitPhase("deploy", v1alpha1.PhaseFailed)
				e.wantMention(e.awaitNotReady("deploy", v1alpha1.ReasonNotGranted), "had already ended")
			}
		},
		"JobWhoseTokenWasRenewed": func(e *env) (int64, func(), func()) {
			job := newJob("deploy", orders)
			job.Spec.BackoffLimit = new(int32(1))
			e.create(job)
			first := e.awaitStart("job/deploy")
			e.awaitHolding(first, v1alpha1.ReasonAcquired)
			end := func() {
				// Its pod goes with no word from the kubelet, so the next one gets a new token.
				pod := newPod(first.Pod, "")
				e.patch(pod, `{"metadata": {"finalizers": null}}`)
				e.delete(pod, client.GracePeriodSeconds(0))
				second := e.awaitRuns("job/deploy", 2)[1]
				e.wantFencedOut(first, second)
				e.exit(second, 0)
				e.awaitJob("deploy", batchv1.JobComplete)
			}
			return first.Token, end, func() {
				// The Job controller was not restarted with etcd, and so never gives this Job another status.
				e.awaitEvent("deploy", v1alpha1.ReasonNotGranted)
				e.awaitStop(e.awaitRuns("job/deploy", 3)[2])
				e.must(e.get("deploy", job))
				e.wantMention(job.Annotations[v1alpha1.AnnotationVerdict], "had already ended")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			east, west := setupTwo(t)
			// The kubelet runs a pod that comes back, until it is stopped.
			east.mayOverlap(orders)
			east.create(newLock(orders))
			token, end, failed := hold(east)
			rewind := east.snapshot()
			end()
			west.create(newLock(orders), newJob("migrate", orders))
			healthy := west.awaitStart("job/migrate")
			rewind()

			failed()
			if east.fence(token) == nil {
				t.Error("the old token passes the fence again")
			}
			east.awaitLedger(east.db, "job/migrate")
			east.awaitSQL(east.db, "select count(*) = 1 from dblock.past")
			west.wantRunning(healthy)
			east.create(newJob("next", orders))
			east.wantNoStart("job/next")
			west.exit(healthy, 0)
			east.awaitStart("job/next")
		})
	}
}

// dumpDatabase returns what restores the database as it is now.
func (e *env) dumpDatabase() (restore func()) {
	e.Helper()
	dump := filepath.Join(e.TempDir(), "dump")
	e.tool("pg_dump", "--format=custom", "--file="+dump, e.db.URL())
	return func() { e.tool("pg_restore", "--clean", "-1", "--dbname="+e.db.URL(), dump) }
}
