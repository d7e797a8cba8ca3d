package member_test

import (
	"slices"
	"strings"
	"testing"

	"dblock.dev/dblock/internal/ledger"
)

// wantPast checks a lock's history, oldest first, as NAME OUTCOME.
func (c *cluster) wantPast(lock string, want ...string) {
	c.t.Helper()
	turns, err := c.Past(c.t.Context(), "default", lock, 100)
	must(c.t, err)
	var got []string
	for _, turn := range slices.Backward(turns) {
		got = append(got, strings.TrimPrefix(turn.Holder, "job/")+" "+string(turn.Outcome))
	}
	if !slices.Equal(got, want) {
		c.t.Errorf("the history of %s is %q, want %q", lock, got, want)
	}
}

func TestEachTurnIsRecordedOnceAsItEnds(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, writer := join(t, db, "east"), db.Connect(t)
	finish := func(c ledger.Claim, outcome ledger.Outcome, want ledger.Verdict) {
		t.Helper()
		if got, err := east.Release(t.Context(), c.Ref, outcome); got != want {
			t.Fatalf("Finish(%s) = %s, %v", c.Name, got, err)
		}
	}
	fenced, forced, skipped, late := claim("fenced", mutex(1)), claim("forced", mutex(1)), claim("skipped", mutex(1)), claim("late", mutex(1))
	token := east.acquire(fenced, ledger.Granted).Token
	east.acquire(skipped, ledger.Waiting)
	_, err := east.Dismiss(t.Context(), skipped, ledger.Dismissal{Skipped: true}, ledger.OutcomeSkipped)
	must(t, err)
	finish(skipped, ledger.OutcomeWithdrawn, ledger.Released)
	east.acquire(late, ledger.Waiting)
	finish(late, ledger.OutcomeTimedOut, ledger.Released)

	exec(t, writer, "begin")
	exec(t, writer, "select dblock.fence($1)", token)
	finish(fenced, ledger.OutcomeFailed, ledger.Fenced)
	east.wantPast("orders", "skipped Skipped", "late TimedOut")
	exec(t, writer, "commit")
	eventually(t, "a tick has ended the hold", func() bool { return value[bool](t, writer, "select state = 'ended' from dblock.claims") })
	finish(fenced, ledger.OutcomeFailed, ledger.Released)

	exec(t, writer, "select dblock.force_release($1)", east.acquire(forced, ledger.Granted).Token)
	finish(forced, ledger.OutcomeSucceeded, ledger.Released)
	east.wantPast("orders", "skipped Skipped", "late TimedOut", "fenced Failed", "forced ForceReleased")
	const row = "select concat_ws(' ', namespace, dblock, holder, cluster, queued <= granted and granted < ended) from dblock.past where token = $1"
	if got := value[string](t, writer, row, token); got != "default orders job/fenced east t" {
		t.Errorf("dblock.past has %s", got)
	}
}

func TestTheHistoryIsPrunedByAgeForEachLockAndInAll(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	join(t, db, "east")
	conn := db.Connect(t)
	add := func(lock, age string, turns int) {
		exec(t, conn, `insert into dblock.turns (lock, holder, cluster, cluster_name, queued_at, ended_at, outcome, rank)
			select replace($1, '#', (n / 900)::text), n, '', '', now(), now() - $2::interval, '', 0 from generate_series(1, $3) n`, lock, age, turns)
	}
	await := func(want, sql string) {
		t.Helper()
		eventually(t, sql+" gives "+want, func() bool { return value[string](t, conn, sql) == want })
	}
	add("shop/old", "31 days", 5)
	add("shop/quiet", "29 days", 5)
	add("shop/busy", "0", 1700)
	await("busy 1000 from 701, quiet 5 from 1", `select string_agg(what, ', ' order by what) from (
		select dblock || ' ' || count(*) || ' from ' || min(holder::int) as what from dblock.past group by dblock) locks`)
	add("shop/many-#", "0", 100000)
	// Each step takes a second, and it is the last one that matters here.
	exec(t, conn, "update dblock.ledger set pruned = (select max(id) - 500 from dblock.turns)")
	await("100000 0", "select count(*) || ' ' || count(*) filter (where dblock not like 'many-%') from dblock.past")
}
