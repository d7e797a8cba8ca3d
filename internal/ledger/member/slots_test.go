package member_test

import (
	"testing"

	"dblock.dev/dblock/internal/ledger"
)

func pool(key int64, limit int32) ledger.Mutex {
	m := mutex(key)
	m.Shared, m.Limit = true, limit
	return m
}

func wantSlot(t *testing.T, row *ledger.Row, want int32) {
	t.Helper()
	if row.Slot == nil || *row.Slot != want {
		t.Errorf("%s does not have the slot %d: %+v", row.Claim.Name, want, row)
	}
}

func TestAHolderGetsTheLowestSlotThatIsFreeOnAllItsPools(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	a, b := claim("a", pool(1, 5)), claim("b", pool(1, 5))
	wantSlot(t, east.acquire(a, ledger.Granted), 0)
	wantSlot(t, west.acquire(b, ledger.Granted), 1)
	must(t, west.Reassert(t.Context(), claim("lost", pool(1, 5)), 0, new(int32(3)), nil))
	east.release(a, true, ledger.Released)
	wantSlot(t, east.acquire(claim("other", pool(2, 5)), ledger.Granted), 0)
	wantSlot(t, east.acquire(claim("both", pool(1, 5), pool(2, 5)), ledger.Granted), 2)
	wantSlot(t, east.acquire(claim("c", pool(1, 5)), ledger.Granted), 0)
	wantSlot(t, east.acquire(claim("d", pool(1, 5)), ledger.Granted), 4)
	if row := east.acquire(claim("plain", mutex(3)), ledger.Granted); row.Slot != nil {
		t.Errorf("a holder with no limit has the slot %d", *row.Slot)
	}
	west.Close()
	wantSlot(t, join(t, db, "west").Lookup(b.Ref), 1)
}

func TestRaisingAHoldsLimitWakesTheNext(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west, next := join(t, db, "east"), join(t, db, "west"), claim("next", pool(1, 2))
	east.acquire(claim("holder", pool(1, 1)), ledger.Granted)
	west.acquire(next, ledger.Waiting)
	raised := claim("holder", pool(1, 2))
	must(t, east.Report(t.Context(), raised.Ref, ledger.Report{Claim: &raised}))
	wantSlot(t, west.acquireWhenWoken(next), 1)
	west.acquire(claim("third", pool(1, 2)), ledger.Waiting)
}
