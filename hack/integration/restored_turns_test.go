package integration

import (
	"path/filepath"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

// suspendAfterADump has job/work hold orders, behind the gate or by a request, and suspends it once the database is dumped.
// restore puts that dump back while the controller is down.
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
	dump := filepath.Join(e.TempDir(), "dump")
	e.tool("pg_dump", "--format=custom", "--file="+dump, e.db.URL())
	e.patch(job, `{"spec": {"suspend": true}}`)
	e.awaitSQL(e.db, "select not exists (select from dblock.claims where token = $1)", token)
	return job, token, func() {
		e.must(e.controller.Kill())
		e.tool("pg_restore", "--clean", "-1", "--dbname="+e.db.URL(), dump)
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
			e.awaitSQL(e.db, "select exists (select from dblock.claims where claim ->> 'holder' = 'job/work' and state = 'waiting' and not aside)")
			e.exit(later, 0)
			e.awaitStatus(orders, "a new turn", func(s v1alpha1.DBLockStatus) bool { return s.Holder == "job/work" && s.Token > max(ended, later.Token) })
		})
	}
}
