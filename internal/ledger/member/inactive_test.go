package member_test

import (
	"fmt"
	"testing"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

func (c *cluster) deactivate(claim ledger.Claim, withLock bool, want ledger.Verdict) *ledger.Row {
	c.t.Helper()
	reason := ledger.InactiveNotReady
	if withLock {
		reason = ledger.InactiveLockUnusable
	}
	if got, err := c.Deactivate(c.t.Context(), claim.Ref, reason, "", nil); err != nil || got != want {
		c.t.Fatalf("Deactivate(%s) = %s, %v; want %s", claim.Name, got, err, want)
	}
	return c.Lookup(claim.Ref)
}

func (c *cluster) enqueue(claim ledger.Claim, want ledger.Verdict) {
	c.t.Helper()
	if got, err := c.Approach(c.t.Context(), claim, ""); err != nil || got != want {
		c.t.Fatalf("Enqueue(%s) = %s, %v; want %s", claim.Name, got, err, want)
	}
}

// wantQueue checks the waiters of the lock orders and of mutex 1.
func (c *cluster) wantQueue(want ...string) {
	c.t.Helper()
	description, err := c.Describe(c.t.Context(), []pglock.Key{mutex(1).Key}, "default", "orders", 10)
	must(c.t, err)
	var got []string
	for _, entry := range description.Queue {
		got = append(got, entry.Claim.Name)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) || int(description.Waiting) != len(want) {
		c.t.Errorf("the queue is %q, counted as %d; want %q", got, description.Waiting, want)
	}
}

func TestAnInactiveWaiterBlocksNobodyAndKeepsItsPlace(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west, client := join(t, db, "east"), join(t, db, "west"), db.Connect(t)
	a, b, c := claim("a", mutex(1), mutex(2)), claim("b", mutex(1)), claim("c", mutex(1))
	exec(t, client, "select pg_advisory_lock(2)")
	east.acquire(a, ledger.SQLClient)
	west.acquire(b, ledger.Waiting)
	west.acquire(c, ledger.Waiting)

	if row := east.deactivate(a, false, ledger.Deactivated); row.Queued() || row.Granted() || row.Blocker != "" || east.HasClaims() {
		t.Errorf("the row that is inactive: %+v", row)
	}
	west.acquireWhenWoken(b)
	east.wantQueue("c")
	if listed := value[string](t, client, "select string_agg(holder, ' ') from dblock.locks"); listed != "job/b job/c" {
		t.Errorf("dblock.locks lists %s", listed)
	}

	east.acquire(claim("d", mutex(1)), ledger.Waiting)
	east.wantQueue("c", "d")
	if row := east.acquire(a, ledger.Waiting); !row.Queued() {
		t.Error("the row is still inactive")
	}
	east.wantQueue("a", "c", "d")
}

func TestAHoldThatIsDeactivatedEndsItsTokenAndWaitsInItsPlace(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west, job := join(t, db, "east"), join(t, db, "west"), db.Connect(t)
	a, b, c := claim("a", mutex(1)), claim("b", mutex(1)), claim("c", mutex(1))
	_, err := east.Acquire(t.Context(), a, []ledger.Pod{{UID: "p"}})
	must(t, err)
	held := east.Lookup(a.Ref)
	west.acquire(b, ledger.Waiting)
	west.acquire(c, ledger.Waiting)

	exec(t, job, fmt.Sprintf("begin; select dblock.fence(%d)", held.Token))
	east.deactivate(a, false, ledger.Fenced)
	west.acquire(b, ledger.Waiting)
	exec(t, job, "commit")
	row := east.deactivate(a, false, ledger.Deactivated)
	if row.Granted() || row.Seq != held.Seq || row.Token != 0 || len(row.Pods) != 0 || passesFence(t, job, held.Token) {
		t.Errorf("the hold is now %+v", row)
	}
	west.acquireWhenWoken(b)
	east.acquire(a, ledger.Waiting)
	west.release(b, false, ledger.Released)
	west.acquire(c, ledger.Waiting)
	east.acquireWhenWoken(a)
	if count := value[int](t, job, "select held from dblock.ledger"); count != 1 {
		t.Errorf("the ledger counts %d mutexes as held", count)
	}
}

func TestWaitersOfALockThatWasUnusableReturnTogether(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east := join(t, db, "east")
	holder, unfit, elsewhere := claim("holder", mutex(1)), claim("unfit", mutex(1)), claim("elsewhere", mutex(1))
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	elsewhere.Lock = "other"
	east.acquire(holder, ledger.Granted)
	for _, waiter := range []ledger.Claim{unfit, elsewhere, a, b} {
		east.acquire(waiter, ledger.Waiting)
		east.deactivate(waiter, waiter.Name != "unfit", ledger.Deactivated)
	}
	east.release(holder, false, ledger.Released)
	east.Close()

	east = join(t, db, "east")
	east.acquire(claim("newcomer", mutex(1)), ledger.Waiting)
	east.wantQueue("a", "b", "newcomer")
	if !east.Lookup(b.Ref).Queued() || east.Lookup(unfit.Ref).Queued() || east.Lookup(elsewhere.Ref).Queued() {
		t.Error("the member's rows differ from the ledger's")
	}
	east.acquireWhenWoken(a)
}

func TestNoRecoveryWaitsForAMemberThatResignedWithInactiveClaims(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	west := join(t, db, "west")
	a, b, c := claim("a", mutex(1)), claim("b", mutex(1)), claim("c", mutex(1))
	west.enqueue(a, ledger.Next)
	west.deactivate(a, true, ledger.Deactivated)
	must(t, west.Resign(t.Context()))
	exec(t, db.Connect(t), "update dblock.ledger set history = 'before the promotion'")

	east := join(t, db, "east")
	east.acquire(b, ledger.Granted)
	east.acquire(c, ledger.Waiting)
	west = joinUnsettled(t, db, "west")
	east.acquire(claim("d", mutex(2)), ledger.Recovering)
	west.acquire(a, ledger.Waiting)
	west.wantQueue("a", "c", "d")
}

func TestEnqueueTakesAPlaceAndNoLock(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	east.enqueue(a, ledger.Next)
	east.enqueue(b, ledger.Waiting)
	if !value[bool](t, client, "select pg_try_advisory_lock(1)") {
		t.Fatal("the advisory lock was taken")
	}
	east.acquire(a, ledger.SQLClient)
	east.enqueue(a, ledger.Next)
	if row := east.Lookup(a.Ref); row.Granted() || row.Blocker != "" {
		t.Errorf("the row: %+v", row)
	}
}

func TestADismissedClaimFreesItsLockAndKeepsItsVerdict(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east := join(t, db, "east")
	run, next := claim("run", mutex(1)), claim("next", mutex(1))
	run.Kind, run.Owner = ledger.KindRun, ledger.Type{Group: "example.org", Kind: "Flow"}
	east.acquire(run, ledger.Granted)
	east.acquire(next, ledger.Waiting)

	forged := run
	forged.Owner.Kind = "flow"
	if _, err := east.Acquire(t.Context(), forged, nil); !ledger.BadData(err) || east.Context().Err() != nil {
		t.Errorf("a claim with its reference and another owner: %v; the member: %v", err, east.Context().Err())
	}

	why := ledger.Dismissal{Reason: "Late", Message: "it's late"}
	if verdict, err := east.Dismiss(t.Context(), run, why, ledger.OutcomeLockBusy); err != nil || verdict != ledger.Deactivated {
		t.Fatalf("Dismiss = %s, %v", verdict, err)
	}
	newcomer := claim("newcomer", mutex(1))
	if _, err := east.Dismiss(t.Context(), newcomer, why, ledger.OutcomeLockBusy); err != nil || !east.Lookup(newcomer.Ref).TurnedAway() {
		t.Fatalf("Dismiss of a claim with no row: %v", err)
	}
	east.acquireWhenWoken(next)
	east.Close()
	if row := join(t, db, "east").Lookup(run.Ref); row == nil || !row.TurnedAway() || row.Claim.Dismissal == nil || *row.Claim.Dismissal != why {
		t.Errorf("after a restart its row is %+v", row)
	}
}
