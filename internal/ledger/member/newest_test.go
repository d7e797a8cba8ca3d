package member_test

import (
	"testing"

	"dblock.dev/dblock/internal/ledger"
)

func newest(policy ledger.Displacement, name string, created int64, mutexes ...ledger.Mutex) ledger.Claim {
	c := claim(name, mutexes...)
	c.Newest = &ledger.Newest{Policy: policy, Created: created}
	return c
}

func push(name string, created int64) ledger.Claim {
	return newest(ledger.Supersede, name, created, mutex(1))
}

func through(lock string, c ledger.Claim) ledger.Claim {
	c.Lock = lock
	return c
}

func TestANewcomerTakesThePlaceOfTheWaiterThatItSupersedes(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	early, late := through("backups", claim("early", mutex(1))), through("backups", claim("late", mutex(1)))
	east.acquire(push("holder", 1), ledger.Granted)
	east.acquire(early, ledger.Waiting)
	east.acquire(push("a", 2), ledger.Waiting)
	east.acquire(late, ledger.Waiting)
	// These go from one cluster to the other and back, before either has heard of the last.
	west.acquire(push("b", 3), ledger.Waiting)
	east.acquire(push("c", 3), ledger.Waiting)
	east.acquire(push("d", 4), ledger.Waiting)
	east.wantQueue("early", "d", "late")

	if row := east.turnedAway(push("a", 2), ledger.OutcomeSuperseded); row.DisplacedBy != "job/b of cluster west" {
		t.Errorf("a was displaced by %q", row.DisplacedBy)
	}
	east.release(push("c", 3), false, ledger.Released)
	eventually(t, "b is turned away", func() bool { return west.Lookup(push("b", 3).Ref).TurnedAway() })
	west.deactivate(push("b", 3), true, ledger.Deactivated)
	west.turnedAway(push("b", 3), ledger.OutcomeSuperseded)
	east.wantQueue("early", "d", "late")

	east.release(push("holder", 1), true, ledger.Released)
	east.acquireWhenWoken(early)
	east.release(early, true, ledger.Released)
	east.acquireWhenWoken(push("d", 4))
	east.wantPast("orders", "a Superseded", "b Superseded", "c Superseded", "holder Succeeded")
}

func TestOnlyAnOlderClaimOfTheSameLineIsSuperseded(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	east.acquire(claim("holder", mutex(1), mutex(2)), ledger.Granted)
	urgent, elsewhere, rerun := push("urgent", 1), push("elsewhere", 1), push("rerun", 9)
	urgent.Priority, elsewhere.Namespace, rerun.Newest.Rerun = 1, "other", true
	spared := []ledger.Claim{
		urgent, elsewhere, claim("no-policy", mutex(1)), through("backups", push("other-lock", 1)),
		newest(ledger.Replace, "other-policy", 1, mutex(1)), newest(ledger.Supersede, "other-id", 1, mutex(2)),
	}
	for _, c := range append(spared, push("newcomer", 5), rerun) {
		east.acquire(c, ledger.Waiting)
	}
	for _, c := range spared {
		east.acquire(c, ledger.Waiting)
	}
	east.wantPast("orders")
}

func TestAnOlderClaimThatComesLateNeverRunsAfterANewer(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	east.acquire(push("new", 10), ledger.Granted)
	east.turnedAway(push("behind-a-holder", 9), ledger.OutcomeSuperseded)
	east.acquire(push("newer", 20), ledger.Waiting)
	east.turnedAway(push("behind-a-waiter", 15), ledger.OutcomeSuperseded)
	east.release(push("new", 10), true, ledger.Released)
	east.acquire(push("newer", 20), ledger.Granted)
	east.release(push("newer", 20), false, ledger.Released)
	if row := east.turnedAway(push("behind-a-past-turn", 19), ledger.OutcomeSuperseded); row.DisplacedBy != "job/newer" {
		t.Errorf("it was displaced by %q", row.DisplacedBy)
	}
	east.acquire(push("same-second", 20), ledger.Granted)
}

func TestOnlyANewcomerThatCouldThenRunReplacesAHolder(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west, conn := join(t, db, "east"), join(t, db, "west"), db.Connect(t)
	holder, newcomer := newest(ledger.Replace, "holder", 1, mutex(1)), newest(ledger.Replace, "newcomer", 3, mutex(1))
	humble, backup := newest(ledger.Replace, "humble", 2, mutex(1)), through("backups", claim("backup", mutex(1)))
	humble.Priority = -1
	spared := func(why string) {
		t.Helper()
		if value[bool](t, conn, "select exists (select from dblock.claims where mark = 'Replaced')") {
			t.Fatalf("the holder was replaced, although %s", why)
		}
	}
	east.acquire(holder, ledger.Granted)
	west.acquire(humble, ledger.Waiting)
	spared("the newcomer has a lower priority")
	west.acquire(backup, ledger.Waiting)
	west.acquire(newcomer, ledger.Waiting)
	spared("a backup is ahead")
	must(t, west.Pause(t.Context(), "default", "orders", "a test", 0))
	west.release(backup, false, ledger.Released)
	west.acquire(newcomer, ledger.Paused)
	spared("the lock is paused")
	_, err := west.Unpause(t.Context(), "default", "orders")
	must(t, err)

	// A sweep finds that it may replace the holder by now.
	eventually(t, "the holder is replaced", func() bool {
		if _, woken := west.woken.LoadAndDelete(newcomer.Ref); woken {
			west.acquire(newcomer, ledger.Waiting)
		}
		return east.Lookup(holder.Ref).Mark == ledger.MarkReplaced
	})
	west.acquire(newcomer, ledger.Waiting)
	east.release(holder, false, ledger.Released)
	west.acquireWhenWoken(newcomer)
}
