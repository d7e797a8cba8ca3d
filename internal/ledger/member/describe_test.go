package member_test

import (
	"fmt"
	"slices"
	"testing"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

func TestADescriptionIsOfOneMoment(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, conn := join(t, db, "east"), db.Connect(t)
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	east.acquire(a, ledger.Granted)
	east.acquire(b, ledger.Waiting)

	// Only the listing of a claim reads this table, so the description stops half way.
	exec(t, conn, "begin; lock table dblock.absences")
	var described ledger.Description
	done := make(chan error)
	go func() {
		var err error
		described, err = east.Describe(t.Context(), []pglock.Key{mutex(1).Key}, a.Namespace, a.Lock, 10)
		done <- err
	}()
	watcher := db.Connect(t)
	eventually(t, "the description waits", func() bool {
		return value[bool](t, watcher, "select exists (select from pg_stat_activity where wait_event = 'relation' and query like '%dblock.describe(%' and datname = current_database())")
	})
	exec(t, conn, fmt.Sprintf("update dblock.claims set state = 'held', token = 1 where seq = %d; commit", east.Lookup(b.Ref).Seq))

	must(t, <-done)
	if len(described.Queue) != 1 || slices.ContainsFunc(described.Queue, func(e ledger.Entry) bool { return e.Granted() }) {
		t.Errorf("the queue is %+v, want one that waits", described.Queue)
	}
}
