package integration

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

// suspendAfterADump has job/work hold orders, behind the gate or by a request, and suspends it once the database is dumped.
func (e *env) suspendAfterADump(gated bool) (job *batchv1.Job, token int64, restore func()) {
	e.Helper()
	e.create(newLock(orders))
	if job = newJob("work", orders); !gated {
		request := requestOnOrders("work")
		request.Spec.Holder.Kind, job = v1alpha1.HolderJob, newJob("work", "")
		e.create(request)
	}
	job.Spec.BackoffLimit = new(int32(3))
	e.create(job)
	e.awaitStart("job/work")
	token = e.awaitQueue(orders, "job/work").Token
	e.awaitSQL(e.db, `select exists (select from dblock.claims where claim ? 'letIn' or pods @> '[{"letIn": true}]')`)
	restore = e.dumpForARestart()
	e.patch(job, `{"spec": {"suspend": true}}`)
	e.awaitSQL(e.db, "select not exists (select from dblock.claims where token = $1)", token)
	return job, token, restore
}

// dumpForARestart returns what restores the database while the controller is down.
func (e *env) dumpForARestart() func() {
	e.Helper()
	restore := e.dumpDatabase()
	return func() {
		e.must(e.controller.Kill())
		restore()
		e.must(e.controller.Start())
	}
}

const resume = `{"spec": {"suspend": false}}`

var gatedOrNot = map[string]bool{"Gated": true, "Request": false}

func TestARestoreThatBringsBackAnEarlierTurnLeavesAJobItsTokenAndKeys(t *testing.T) {
	t.Parallel()
	for name, gated := range gatedOrNot {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			job, ended, restore := e.suspendAfterADump(gated)
			e.patch(newLock(orders), rename)
			e.create(newLock("other", "renamed"))
			e.patch(job, resume)
			second := e.awaitRuns("job/work", 2)[1]
			token := e.awaitStatus(orders, "a new token", func(s v1alpha1.DBLockStatus) bool { return s.Token > ended }).Token
			if !gated {
				e.awaitPhase("work", v1alpha1.PhaseAcquired)
			}
			e.enqueue(newJob("next", "other"))

			restore()
			e.awaitSQL(e.db, "select exists (select from dblock.claims where token = $1)", token)
			e.must(e.fence(token))
			if e.fence(ended) == nil {
				t.Error("the token of the turn that has ended passes the fence")
			}
			e.awaitAdvisory(e.db, e.key("renamed"), true)
			e.awaitAdvisory(e.db, e.key(orders), false)
			e.handOver(second, 0)
		})
	}
}

func TestAWaitingJobDoesNotStartOnATurnThatARestoreBringsBack(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ gated, renamed bool }{
		"GatedAfterARename":   {true, true},
		"RequestAfterARename": {false, true},
		"Request":             {false, false},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			job, ended, restore := e.suspendAfterADump(test.gated)
			if test.renamed {
				e.patch(newLock(orders), rename)
			}
			e.create(newJob("later", orders))
			later := e.awaitStart("job/later")
			e.patch(job, resume)
			e.awaitQueue(orders, "job/later", "job/work")
			if !test.gated {
				// This pod stands for one that waits in its init container.
				e.awaitRuns("job/work", 2)
			}

			restore()
			e.awaitHolding(later, v1alpha1.ReasonReasserted)
			e.awaitSQL(e.db, "select exists (select from dblock.claims where claim ->> 'holder' = 'job/work' and state = 'waiting' and inactive is null)")
			e.exit(later, 0)
			e.awaitStatus(orders, "a new turn", func(s v1alpha1.DBLockStatus) bool { return s.Holder == "job/work" && s.Token > max(ended, later.Token) })
		})
	}
}

func TestARestoredGrantThatItsRequestNeverShowedStopsNoLaterHolder(t *testing.T) {
	e := setup(t)
	request, job := requestOnOrders("work"), newJob("work", "")
	request.Spec.Holder.Kind, job.Spec.BackoffLimit = v1alpha1.HolderJob, new(int32(3))
	e.create(newLock(orders), request, job)
	e.awaitStart("job/work")
	e.awaitPhase("work", v1alpha1.PhaseAcquired)
	restore := e.dumpDatabase()
	e.enqueue(newJob("later", orders))
	e.patch(job, `{"spec": {"suspend": true}}`)
	later := e.awaitStart("job/later")
	e.patch(job, resume)
	e.awaitQueue(orders, "job/later", "job/work")
	// This pod stands for one that waits in its init container.
	e.awaitRuns("job/work", 2)

	// This is how things stand if the dump came just after the grant, and the turn ended before status showed it.
	e.must(e.controller.Kill())
	restore()
	e.exec(e.db, "update dblock.claims set claim = claim - 'letIn'")
	e.must(e.client.Status().Patch(t.Context(), request, client.RawPatch(types.MergePatchType, []byte(`{"status": {"previousToken": null}}`))))
	e.must(e.controller.Start())
	e.awaitHolding(later, v1alpha1.ReasonReasserted)
	e.awaitNotReady("work", v1alpha1.ReasonConflict)
	e.awaitQueue(orders, "job/later")
	e.create(newJob("next", orders))
	e.handOver(later, 0)
}

func TestAResumedJobDoesNotStartOnAPausedLockAfterARestore(t *testing.T) {
	e := setup(t)
	job, _, restore := e.suspendAfterADump(true)
	e.startPlugin("pause", orders, "--reason", "restore").wantExit(0)
	e.patch(job, resume)
	const parked = "select exists (select from dblock.claims where inactive = 'Paused')"
	e.awaitSQL(e.db, parked)

	restore()
	e.awaitSQL(e.db, parked)
	e.startPlugin("resume", orders).wantExit(0)
	e.awaitRuns("job/work", 2)
}

func TestARunDoesNotGoOnWithTermsThatARestoreBringsBack(t *testing.T) {
	t.Parallel()
	pool := v1alpha1.Mutex{Name: orders, Limit: 2}
	for name, test := range map[string]struct {
		before       v1alpha1.Mutex
		edit, reason string
	}{
		"Keys":  {v1alpha1.Mutex{Name: orders}, `{"name": "renamed"}`, v1alpha1.ReasonWaiting},
		"Mode":  {v1alpha1.Mutex{Name: orders, Mode: v1alpha1.ModeShared}, `{"name": "orders"}`, v1alpha1.ReasonWaiting},
		"Limit": {pool, `{"name": "orders", "limit": 1}`, v1alpha1.ReasonWaiting},
		"Slot":  {pool, `{"name": "orders", "limit": 2}`, v1alpha1.ReasonConflict},
	} {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			e.create(lockOn(orders, test.before), lockOn("other", test.before))
			owner := e.createOwner(workflow, "deploy")
			e.step(owner, "first")
			first := e.awaitStart("pod/first")
			e.exit(first, 0)
			e.awaitHoldersNote(orders, "between steps")
			restore := e.dumpForARestart()
			e.forceRelease(first.Token)
			e.awaitLedger(e.db)
			e.patch(newLock(orders), `{"spec": {"mutexes": [`+test.edit+`]}}`)
			if name == "Keys" {
				e.patch(newLock("other"), rename)
			}
			e.create(newJob("later", "other"))
			later := e.awaitStart("job/later")

			restore()
			e.awaitHolding(later, v1alpha1.ReasonReasserted)
			e.step(owner, "second")
			e.awaitPodReason("second", test.reason)
			e.wantNoStart("pod/second")
		})
	}
}

func TestAJobThatASnapshotBringsBackTakesNoLaterHoldersSlot(t *testing.T) {
	east, west := newEnvs(t)
	server := pgtest.ForTest(t, pgtest.Options{})
	db := server.Database(t)
	for _, e := range []*env{east, west} {
		e.db = db
		e.mayOverlap(orders)
		e.startController(e.controllerOptions())
		e.create(lockOn(orders, v1alpha1.Mutex{Name: orders, Limit: 2}))
	}
	job := newJob("work", orders)
	east.create(job)
	first := east.awaitStart("job/work")
	east.awaitLetIn()
	goBack, err := server.Snapshot()
	east.must(err)
	east.patch(job, `{"spec": {"suspend": true}}`)
	east.awaitGone(newPod(first.Pod, ""))
	east.awaitLedger(db)
	west.create(newJob("later", orders))
	west.awaitSlot(west.awaitStart("job/later"), "0")

	west.must(west.controller.Kill())
	east.must(goBack())
	east.patch(job, resume)
	east.awaitPodReason(east.awaitPods("work", 1)[0].Name, v1alpha1.ReasonRecovering)
	west.must(west.controller.Start())
	east.awaitSlot(east.awaitRuns("job/work", 2)[1], "1")
}
