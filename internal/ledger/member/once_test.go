package member_test

import (
	"testing"

	"dblock.dev/dblock/internal/ledger"
)

func TestOnce(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west, client := join(t, db, "east"), join(t, db, "west"), db.Connect(t)
	// The mutex is shared, so only the once key keeps duplicates apart.
	run := func(name, key string, n int64) ledger.Claim {
		m := mutex(n)
		m.Shared = true
		c := claim(name, m)
		c.Once = &ledger.Once{Key: key, RetainSeconds: 3600}
		return c
	}
	first, second, third := run("first", "monday", 1), run("second", "monday", 1), run("third", "monday", 1)
	east.acquire(first, ledger.Granted)
	west.acquire(second, ledger.Waiting)
	east.acquire(third, ledger.Waiting)

	east.release(first, false, ledger.Released)
	west.acquireWhenWoken(second)
	west.release(second, true, ledger.Released)
	east.turnedAway(third, ledger.OutcomeAlreadyDone)
	east.release(third, false, ledger.Released)
	east.acquire(run("other key", "tuesday", 1), ledger.Granted)
	east.acquire(run("other mutex", "monday", 2), ledger.Granted)

	exec(t, client, "update dblock.successes set expires_at = now()")
	east.acquire(third, ledger.Granted)
	eventually(t, "the record is pruned", func() bool { return value[int](t, client, "select count(*) from dblock.successes") == 0 })
}
