package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

// dropSessions ends the controller's connections to a database.
func (e *env) dropSessions(db pgtest.Database) {
	e.Helper()
	dropped := queryOne[int](e, postgres.Superuser(db.Name), `
		SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
		WHERE datname = current_database() AND application_name LIKE 'dblock%'`)
	if dropped == 0 {
		e.Fatal("the controller has no session to drop")
	}
}

// beginOutage keeps the controller out of its database, and waits until the lock orders shows that.
func (e *env) beginOutage() (end func()) {
	e.Helper()
	admin := postgres.Superuser(e.db.Name)
	e.exec(admin, "alter role "+e.db.User+" nologin")
	e.dropSessions(e.db)
	e.awaitStatus(orders, "an outage", func(status v1alpha1.DBLockStatus) bool {
		return meta.IsStatusConditionFalse(status.Conditions, v1alpha1.ConditionReady)
	})
	return func() { e.exec(admin, "alter role "+e.db.User+" login") }
}

var sessionLosses = map[string]func(*env){
	"Terminated": func(e *env) { e.dropSessions(e.db) },
	"Restarted":  (*env).restartController,
}

func TestHolderContinuesAfterSessionLossAndHearsOfIt(t *testing.T) {
	t.Parallel()
	for name, lose := range sessionLosses {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			run := e.holdOrders(newJob("holder", orders))
			e.awaitHolding(run, v1alpha1.ReasonAcquired)
			lose(e)
			e.awaitHolding(run, v1alpha1.ReasonSessionLost)
			e.awaitRemark(orders, "gaps: 1")
			e.awaitEvent(run.Pod, v1alpha1.ReasonSessionLost)
			e.awaitAdvisory(e.db, e.key(orders), held)
			e.awaitHolding(e.handOver(run, 0), v1alpha1.ReasonAcquired)
		})
	}
}

var continues = v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossContinue}

// getInDuringACrash returns a SQL client that has taken the key of orders while the controller was down.
func (e *env) getInDuringACrash() *pgx.Conn {
	e.Helper()
	e.must(e.controller.Kill())
	conn := e.db.Connect(e.T)
	_, err := conn.Exec(e.Context(), "SELECT pg_advisory_lock($1)", e.key(orders))
	e.must(err)
	e.must(e.controller.Start())
	return conn
}

func TestByDefaultAHolderIsStoppedOnceAClientHasItsKey(t *testing.T) {
	e := setup(t)
	run := e.holdOrders(newJob("holder", orders, lingering))
	conn := e.getInDuringACrash()
	e.awaitTerminating(run)
	e.call(conn, "pg_advisory_unlock", e.key(orders))
	e.handOver(run, 0)
	e.awaitVerdict("holder", batchv1.JobFailed, v1alpha1.ReasonSessionLost)
}

func TestByDefaultAnyGapStopsTheHolderOfARawKey(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.startController(e.controllerOptions("--global-namespaces=*"))
	e.create(lockOn(orders, v1alpha1.Mutex{Name: orders, Key: "42"}), newJob("holder", orders),
		withPolicy(lockOn("tolerant", v1alpha1.Mutex{Name: "tolerant", Key: "43"}), continues), newJob("tolerant", "tolerant"))
	run, tolerant := e.awaitStart("job/holder"), e.awaitStart("job/tolerant")
	e.restartController()
	e.awaitStop(run)
	e.awaitVerdict("holder", batchv1.JobFailed, v1alpha1.ReasonSessionLost)
	e.awaitHolding(tolerant, v1alpha1.ReasonSessionLost)
	e.wantRunning(tolerant)
}

func (e *env) awaitToldToStop(request, reason string) {
	e.Helper()
	e.awaitStatus(request, "the condition Stopping for "+reason, func(s v1alpha1.DBLockStatus) bool {
		told := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionStopping)
		return s.Phase == v1alpha1.PhaseAcquired && told != nil && told.Reason == reason
	})
}

func TestAnExternalHolderIsToldOfAnOutageAndWaitedFor(t *testing.T) {
	t.Parallel()
	server := pgtest.ForTest(t, pgtest.Options{})
	e := newEnv(t)
	e.db = server.Database(t)
	e.startController(e.controllerOptions())
	request := withPolicy(newRequest("deploy", orders), v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop})
	e.create(request)
	e.awaitPhase("deploy", v1alpha1.PhaseAcquired)
	e.create(newLock(orders))
	e.enqueue(newJob("next", orders))

	e.must(server.Crash())
	e.awaitToldToStop("deploy", v1alpha1.ReasonSessionLost)
	e.must(server.Start())
	e.awaitRemark(orders, "told to stop")
	e.wantNoStart("job/next")
	e.delete(request)
	e.awaitStart("job/next")
}

func TestSQLClientThatGotInDuringAGapIsNamed(t *testing.T) {
	e := setup(t)
	e.create(withPolicy(newLock(orders), continues), newJob("holder", orders))
	run := e.awaitStart("job/holder")
	e.enqueue(newJob("next", orders))
	conn := e.getInDuringACrash()
	e.awaitRemark(orders, fmt.Sprint("pid ", conn.PgConn().PID()))

	e.call(conn, "pg_advisory_unlock", e.key(orders))
	e.awaitAdvisory(e.db, e.key(orders), held)
	e.handOver(run, 0)
}

func TestHolderIsStoppedAfterSessionLossIfItAsked(t *testing.T) {
	t.Parallel()
	for name, lose := range sessionLosses {
		t.Run(name, func(t *testing.T) {
			e := setup(t)
			stop := v1alpha1.Policy{OnSessionLoss: v1alpha1.SessionLossStop}
			job := newJob("holder", orders, lingering)
			job.Spec.BackoffLimit = new(int32(3))
			e.create(withPolicy(newLock(orders), stop), job, withPolicy(newRequest("request", "other"), stop))
			run := e.awaitStart("job/holder")
			e.awaitPhase("request", v1alpha1.PhaseAcquired)
			e.enqueue(newJob("next", orders))

			lose(e)
			e.awaitToldToStop("request", v1alpha1.ReasonSessionLost)
			e.awaitTerminating(run)
			// The waiter lived through the same loss, and had no lock to lose.
			e.wantRunning(e.handOver(run, 1))
			e.awaitVerdict("holder", batchv1.JobFailed, v1alpha1.ReasonSessionLost)
		})
	}
}

func TestLeaseEndsARequestThatIsNotRenewed(t *testing.T) {
	const lease = 6 * time.Second
	e := setup(t)
	leased := func(name string) *v1alpha1.DBLock {
		request := newRequest(name, orders)
		request.Spec.Holder.LeaseSeconds = int32(lease.Seconds())
		return request
	}
	holder := leased("holder")
	e.create(holder)
	e.awaitPhase("holder", v1alpha1.PhaseAcquired)
	renew := func() { e.annotate(holder, v1alpha1.AnnotationRenewed, time.Now().Format(time.RFC3339Nano)) }
	renew()

	// This waiter's lease starts later than the holder's first, so the holder outlives a whole one.
	e.create(leased("forgotten"), newRequest("next", orders))
	e.eventually(func() error {
		renew()
		var forgotten v1alpha1.DBLock
		if e.must(e.get("forgotten", &forgotten)); !forgotten.Status.Phase.Final() {
			return fmt.Errorf("dblock/forgotten is %q", forgotten.Status.Phase)
		}
		return nil
	})
	token := e.awaitPhase("holder", v1alpha1.PhaseAcquired).Token
	e.awaitWaiting("next")
	e.awaitEnd("forgotten", v1alpha1.PhaseFailed, v1alpha1.ReasonLeaseExpired)

	e.awaitEnd("holder", v1alpha1.PhaseFailed, v1alpha1.ReasonLeaseExpired)
	e.awaitPhase("next", v1alpha1.PhaseAcquired)
	e.awaitLedger(e.db, "next")
	e.wantMention(fmt.Sprint(e.fence(token)), "no longer holds")
}
