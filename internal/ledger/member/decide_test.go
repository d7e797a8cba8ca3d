package member_test

import (
	"strings"
	"testing"
	"time"

	"dblock.dev/dblock/internal/ledger"
)

func impatient(policy ledger.WhenBusy, name string, mutexes ...ledger.Mutex) ledger.Claim {
	c := claim(name, mutexes...)
	c.WhenBusy = policy
	return c
}

func once(key string, c ledger.Claim) ledger.Claim {
	c.Once = &ledger.Once{Key: key, RetainSeconds: 3600}
	return c
}

func within(hold *ledger.Row, c ledger.Claim) ledger.Claim {
	c.Within = []int64{hold.Token}
	return c
}

// sayLive waits for a question about a holder, and answers it as a controller does.
func (c *cluster) sayLive(holder ledger.Claim) {
	c.t.Helper()
	var asked int64
	eventually(c.t, holder.Name+" is asked about", func() bool {
		row := c.Lookup(holder.Ref)
		asked = c.AskedBy(row)
		_, woken := c.woken.Load(holder.Ref)
		return woken && asked > row.LiveFor
	})
	must(c.t, c.Report(c.t.Context(), holder.Ref, ledger.Report{LiveFor: &asked}))
}

// whenWoken asks again each time that the member says to, until the claim's row is as wanted.
func (c *cluster) whenWoken(claim ledger.Claim, want string, ok func(*ledger.Row) bool) {
	c.t.Helper()
	eventually(c.t, claim.Name+" is woken and "+want, func() bool {
		if _, woken := c.woken.LoadAndDelete(claim.Ref); woken {
			_, err := c.Acquire(c.t.Context(), claim, nil)
			must(c.t, err)
		}
		return ok(c.Lookup(claim.Ref))
	})
}

func TestOnlyAHolderThatSaysItIsLiveMakesALockBusy(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	holder, first, second, third := claim("holder", mutex(1)),
		impatient(ledger.Skip, "first", mutex(1)), impatient(ledger.Fail, "second", mutex(1)), impatient(ledger.Skip, "third", mutex(1))
	east.acquire(holder, ledger.Granted)
	west.acquire(first, ledger.Waiting)
	east.sayLive(holder)
	west.whenWoken(first, "skipped", (*ledger.Row).TurnedAway)

	// That answer is no use to those who come later. The holder is stopping by now, and says nothing.
	west.acquire(second, ledger.Waiting)
	west.acquire(third, ledger.Waiting)
	east.release(holder, false, ledger.Released)
	west.acquireWhenWoken(second)
	west.whenWoken(third, "has asked", func(row *ledger.Row) bool { return west.AskedBy(west.Lookup(second.Ref)) == row.Seq })
	west.sayLive(second)
	west.whenWoken(third, "skipped", (*ledger.Row).TurnedAway)
	west.wantPast("orders", "first Skipped", "holder Released", "third Skipped")
}

func TestNobodyIsSkippedForAWaiter(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	holder, doomed, behind := claim("holder", mutex(1)), impatient(ledger.Skip, "doomed", mutex(1), mutex(2)), impatient(ledger.Fail, "behind", mutex(2))
	east.acquire(holder, ledger.Granted)
	east.acquire(doomed, ledger.Waiting)
	east.acquire(behind, ledger.Waiting)
	east.sayLive(holder)
	east.acquire(behind, ledger.Waiting)
	east.turnedAway(doomed, ledger.OutcomeSkipped)
	east.acquireWhenWoken(behind)

	// A failure is reported as one, so a patient waiter that a live holder keeps out is enough for that.
	skips, fails := impatient(ledger.Skip, "skips", mutex(3)), impatient(ledger.Fail, "fails", mutex(3))
	east.acquire(claim("patient", mutex(1), mutex(3)), ledger.Waiting)
	east.acquire(skips, ledger.Waiting)
	east.acquire(fails, ledger.Waiting)
	eventually(t, "both have asked", func() bool { return east.AskedBy(east.Lookup(holder.Ref)) == east.Lookup(fails.Ref).Seq })
	east.sayLive(holder)
	east.acquire(skips, ledger.Waiting)
	east.turnedAway(fails, ledger.OutcomeLockBusy)
}

func TestASemaphoreIsBusyOnlyIfLiveHoldersFillIt(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	a, b, newcomer := claim("a", pool(1, 2)), claim("b", pool(1, 2)), impatient(ledger.Skip, "newcomer", pool(1, 2))
	east.acquire(a, ledger.Granted)
	east.acquire(b, ledger.Granted)
	east.acquire(newcomer, ledger.Waiting)
	east.sayLive(a)
	east.acquire(newcomer, ledger.Waiting)
	east.sayLive(b)
	east.turnedAway(newcomer, ledger.OutcomeSkipped)
}

func TestADeadClustersHolderFailsNewcomersAndSkipsNone(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	skips, fails := impatient(ledger.Skip, "skips", mutex(1)), impatient(ledger.Fail, "fails", mutex(1))
	east.acquire(claim("holder", mutex(1)), ledger.Granted)
	east.Close()
	west.acquire(skips, ledger.Waiting)
	west.acquire(fails, ledger.Waiting)
	west.whenWoken(fails, "failed", (*ledger.Row).TurnedAway)
	west.acquire(skips, ledger.Waiting)
}

func TestWorkThatHasBegunIsNoNewcomer(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	begun, holder, newcomer := impatient(ledger.Skip, "begun", mutex(1)), claim("holder", mutex(1)), impatient(ledger.Skip, "newcomer", mutex(1))
	east.acquire(begun, ledger.Granted)
	_, err := east.Deactivate(t.Context(), begun.Ref, ledger.InactiveNotReady, ledger.OutcomeReleased, &ledger.Report{Begun: true})
	must(t, err)
	east.acquire(holder, ledger.Granted)
	east.acquire(newcomer, ledger.Waiting)
	east.sayLive(holder)
	east.acquire(begun, ledger.Waiting)
	east.turnedAway(newcomer, ledger.OutcomeSkipped)
}

func TestADuplicateDisplacesNobody(t *testing.T) {
	t.Parallel()
	for _, policy := range []ledger.Displacement{ledger.Supersede, ledger.Replace} {
		for name, succeeds := range map[string]bool{"succeeds": true, "fails": false} {
			t.Run(string(policy)+", and its original "+name, func(t *testing.T) {
				t.Parallel()
				east := join(t, postgres.Database(t), "east")
				v1, v2, again := once("v1", newest(policy, "v1", 1, mutex(1))), once("v2", newest(policy, "v2", 2, mutex(1))), once("v1", newest(policy, "again", 3, mutex(1)))
				east.acquire(v1, ledger.Granted)
				if policy == ledger.Supersede {
					east.acquire(v2, ledger.Waiting)
				}
				east.acquire(again, ledger.Waiting)
				if value[bool](t, east.db.Connect(t), "select exists (select from dblock.claims where displaced_by is not null)") {
					t.Fatal("the duplicate displaced a claim")
				}
				east.woken.Clear()
				east.release(v1, succeeds, ledger.Released)
				if succeeds {
					east.whenWoken(again, "skipped", (*ledger.Row).TurnedAway)
				}
				if policy == ledger.Supersede {
					east.acquireWhenWoken(v2)
					east.release(v2, true, ledger.Released)
				}
				if succeeds {
					east.turnedAway(again, ledger.OutcomeAlreadyDone)
				} else {
					east.acquireWhenWoken(again)
				}
			})
		}
	}
}

func TestWorkThatIsDoneDisplacesNobodyUntilItIsForgotten(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	v1, v2 := once("v1", push("v1", 1)), once("v2", push("v2", 2))
	east.acquire(v1, ledger.Granted)
	east.acquire(v2, ledger.Waiting)
	east.release(v1, true, ledger.Released)
	east.turnedAway(once("v1", push("again", 3)), ledger.OutcomeAlreadyDone)
	east.acquireWhenWoken(v2)
	east.release(v2, true, ledger.Released)
	for _, want := range []bool{true, false} {
		if found, err := east.Forget(t.Context(), v1); found != want || err != nil {
			t.Fatalf("Forget = %t, %v; want %t", found, err, want)
		}
	}
	east.turnedAway(once("v2", push("v2 again", 4)), ledger.OutcomeAlreadyDone)
	east.acquire(once("v1", push("once more", 5)), ledger.Granted)
}

func TestADuplicateIsNotSkippedAsBusy(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	original, duplicate, other := once("a", impatient(ledger.Skip, "original", mutex(1))),
		once("a", impatient(ledger.Skip, "duplicate", mutex(1))), once("b", impatient(ledger.Skip, "other", mutex(1)))
	east.acquire(original, ledger.Granted)
	east.acquire(duplicate, ledger.Waiting)
	east.acquire(other, ledger.Waiting)
	east.sayLive(original)
	east.acquire(duplicate, ledger.Waiting)
	east.turnedAway(other, ledger.OutcomeSkipped)
	east.release(original, false, ledger.Released)
	east.acquireWhenWoken(duplicate)
}

func TestNewestDoesNotDependOnTheDatabasesClock(t *testing.T) {
	t.Parallel()
	now := time.Now().Unix()
	// To the ledger, a claim from ten minutes ahead is the same as its own clock being that far back.
	for name, test := range map[string]struct {
		first, second int64
		wins          string
	}{
		"it is behind, and the older comes late":   {now + 610, now + 600, "first"},
		"it is set back between the two":           {now, now + 600, "second"},
		"the same, and the older comes late":       {now + 610, now + 605, "first"},
		"the first one's cluster is an hour ahead": {now + 3600, now, "second"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := postgres.Database(t)
			east, west := join(t, db, "east"), join(t, db, "west")
			east.acquire(claim("holder", mutex(1)), ledger.Granted)
			east.acquire(push("first", test.first), ledger.Waiting)
			if strings.Contains(name, "set back") || strings.Contains(name, "the same") {
				exec(t, db.Connect(t), "update dblock.claims set queued_at = queued_at + interval '10 minutes'")
			}
			_, err := west.Acquire(t.Context(), push("second", test.second), nil)
			must(t, err)
			west.wantQueue(test.wins)
		})
	}
}

func TestWithinAClusterOnlyCreationDecidesWhichIsNewest(t *testing.T) {
	t.Parallel()
	east, now := join(t, postgres.Database(t), "east"), time.Now().Unix()
	// The database's clock is ten minutes behind, and the older claim comes ten minutes late.
	east.acquire(push("newer", now+600), ledger.Granted)
	east.turnedAway(push("older", now), ledger.OutcomeSuperseded)
}

func TestAWaiterThatCannotRunSupersedesNobody(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	east.acquire(claim("holder", mutex(1)), ledger.Granted)
	east.acquire(push("newer", 2), ledger.Waiting)
	east.deactivate(push("newer", 2), false, ledger.Deactivated)
	east.acquire(push("older", 1), ledger.Waiting)
	east.acquire(push("newer", 2), ledger.Waiting)
	east.turnedAway(push("older", 1), ledger.OutcomeSuperseded)
}

func TestOnlyTheWaiterThatIsNextTakesOver(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west, conn := join(t, db, "east"), join(t, db, "west"), db.Connect(t)
	for _, c := range []ledger.Claim{claim("unwanted", mutex(1)), claim("wanted", mutex(2)), claim("slot-a", pool(4, 2)), claim("slot-b", pool(4, 2))} {
		c.TakeoverAfterSeconds = 1
		east.acquire(c, ledger.Granted)
	}
	other, waiter, paused := claim("other", mutex(3)), claim("waiter", mutex(2), mutex(3)), through("paused", claim("paused", mutex(1)))
	west.acquire(other, ledger.Granted)
	must(t, west.Pause(t.Context(), "default", "paused", "a test", 0))
	east.Close()
	wantTakenOver := func(want string) {
		t.Helper()
		const names = "select coalesce(string_agg(claim ->> 'name', ' ' order by seq), '') from dblock.claims where mark = 'TakenOver'"
		if got := value[string](t, conn, names); got != want {
			t.Fatalf("taken over: %q, want %q", got, want)
		}
	}
	eventually(t, "they are overdue", func() bool { return value[int](t, conn, "select count(*) from dblock.overdue(dblock.present())") == 4 })
	west.acquire(paused, ledger.Paused)
	west.acquire(waiter, ledger.Waiting)
	wantTakenOver("")
	west.release(other, false, ledger.Released)
	west.acquireWhenWoken(waiter)
	west.acquire(impatient(ledger.Fail, "one slot", pool(4, 2)), ledger.Granted)
	wantTakenOver("wanted slot-a")
}

func TestANestedClaimPassesOnlyTheWaitersThatItsHoldKeepsOut(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	orders, stock := mutex(1), mutex(2)
	outer := east.acquire(claim("outer", orders), ledger.Granted)
	holder, early, backup, late := claim("holder", stock), claim("early", stock), claim("backup", orders, stock), claim("late", stock)
	inner := within(east.acquire(within(outer, claim("middle", mutex(3))), ledger.Granted), claim("inner", stock))
	west.acquire(holder, ledger.Granted)
	for _, waiter := range []ledger.Claim{early, backup, late} {
		west.acquire(waiter, ledger.Waiting)
	}
	if row := east.acquire(inner, ledger.Waiting); row.Note != "" {
		t.Errorf("it is said to be in a deadlock: %s", row.Note)
	}
	west.release(holder, false, ledger.Released)
	east.acquire(inner, ledger.Waiting)
	west.acquireWhenWoken(early)
	west.release(early, false, ledger.Released)
	east.acquireWhenWoken(inner)
	east.release(inner, false, ledger.Released)
	east.release(outer.Claim, false, ledger.Released)
	west.acquire(late, ledger.Waiting)
	west.acquireWhenWoken(backup)
}

func TestACycleOfNestedClaimsIsNamed(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	a, b := east.acquire(claim("a", mutex(1)), ledger.Granted), west.acquire(through("stock", claim("b", mutex(2))), ledger.Granted)
	inA, inB := within(a, through("stock", claim("in-a", mutex(2)))), within(b, claim("in-b", mutex(1)))
	if row := east.acquire(inA, ledger.Waiting); row.Note != "" {
		t.Fatalf("there is no cycle yet: %s", row.Note)
	}
	const want = "job/in-b waits for orders, behind job/a, which holds orders; within that hold, job/in-a waits for stock, behind job/b, which holds stock"
	if row := west.acquire(inB, ledger.Waiting); row.Note != want {
		t.Errorf("the cycle is %q", row.Note)
	}
	east.whenWoken(inA, "told of it", func(row *ledger.Row) bool { return row.Note != "" })
	west.release(inB, false, ledger.Released)
	east.whenWoken(inA, "told of its end", func(row *ledger.Row) bool { return row.Note == "" })
}
