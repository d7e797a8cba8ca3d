package member_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/pglock"
)

func TestSharedHoldersThatOverlapLetAWriterIn(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, watcher, writer := join(t, db, "east"), db.Connect(t), db.Connect(t)
	shared := ledger.Mutex{Name: "m", Key: pglock.PairKey(-7, -1), Shared: true}
	first, second := claim("first", shared), claim("second", shared)
	east.acquire(first, ledger.Granted)
	won := startWaiting(t, writer, watcher, "select pg_advisory_lock(-7, -1)")

	if row, want := east.acquire(second, ledger.SQLClient), fmt.Sprint("pid ", writer.PgConn().PID()); row.Blocker != want {
		t.Errorf("the blocker is %q, want %s", row.Blocker, want)
	}
	east.release(first, false, ledger.Released)
	must(t, <-won)
	exec(t, writer, "select pg_advisory_unlock_all()")
	east.acquireWhenWoken(second)
}

func TestTheBlameIsOnAClientThatIsInTheWayNow(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, watcher, reader, writer := join(t, db, "east"), db.Connect(t), db.Connect(t), db.Connect(t)
	exec(t, reader, "select pg_advisory_lock_shared(1)")
	won := startWaiting(t, writer, watcher, "select pg_advisory_lock(1)")
	writerName := fmt.Sprint("pid ", writer.PgConn().PID())
	sharer := claim("sharer", ledger.Mutex{Name: "m", Key: pglock.BigintKey(1), Shared: true})
	if row := east.acquire(sharer, ledger.SQLClient); row.Blocker != writerName {
		t.Errorf("a sharer blames %q, want the writer, %s", row.Blocker, writerName)
	}
	east.release(sharer, false, ledger.Released)

	alone := claim("alone", mutex(1))
	if row, want := east.acquire(alone, ledger.SQLClient), fmt.Sprint("pid ", reader.PgConn().PID()); row.Blocker != want {
		t.Errorf("the blocker is %q, want %s", row.Blocker, want)
	}
	// Naming its client has told this member too. Only a sweep may wake it after that.
	eventually(t, "it has no reason to ask", func() bool {
		east.acquire(alone, ledger.SQLClient)
		return east.Recall(alone) == ledger.SQLClient
	})
	exec(t, reader, "select pg_advisory_unlock_all()")
	must(t, <-won)
	eventually(t, "the blame moves", func() bool {
		return east.Recall(alone) != ledger.SQLClient && east.acquire(alone, ledger.SQLClient).Blocker == writerName
	})
}

func TestAWaiterThatIsPassedStopsWaitingForItsSQLClient(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	// A spare takes keys in order, so this one never has the second, and is in nobody's way.
	exec(t, db.Connect(t), "select pg_advisory_lock(1)")
	both, urgent := claim("both", mutex(1), mutex(2)), claim("urgent", mutex(2))
	urgent.Priority = 1
	eventually(t, "it has no reason to ask", func() bool {
		east.acquire(both, ledger.SQLClient)
		// Naming its client wakes it once, and that must not pass for the wake-up below.
		time.Sleep(100 * time.Millisecond)
		return east.Recall(both) == ledger.SQLClient
	})

	west.acquire(urgent, ledger.Granted)
	eventually(t, "it is woken", func() bool { return east.Recall(both) != ledger.SQLClient })
	if row := east.acquire(both, ledger.Waiting); row.Blocker != "" {
		t.Errorf("it still waits for %s", row.Blocker)
	}
}

func TestANewLedgerWaitsForTheMembersOfTheOneThatVanished(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	west, east := join(t, db, "west"), join(t, db, "east")
	holder, next := claim("holder", mutex(1)), claim("next", mutex(1))
	token := west.acquire(holder, ledger.Granted).Token
	exec(t, db.Connect(t), "drop schema dblock cascade")
	west.Close()
	east.Close()

	options := member.Options{Cluster: "east", Previous: east.Member}
	if _, err := tryJoin(t, db, options); err != member.ErrVanished { //nolint:errorlint // it is not wrapped
		t.Fatalf("Join: %v, want %v", err, member.ErrVanished)
	}
	options.Reinstall = true
	east, err := tryJoin(t, db, options)
	must(t, err)
	must(t, east.Settle(t.Context()))
	east.acquire(next, ledger.Recovering)

	west = joinUnsettled(t, db, "west")
	must(t, west.Reassert(t.Context(), holder, token, nil, nil))
	must(t, west.Settle(t.Context()))
	east.acquire(next, ledger.Waiting)
	west.release(holder, false, ledger.Released)
	east.acquireWhenWoken(next)
}

func TestAMemberWhoseRowsWereChangedFromOutsideEnds(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east := join(t, db, "east")
	east.acquire(claim("holder", mutex(1)), ledger.Granted)
	exec(t, db.Connect(t), "truncate dblock.claims, dblock.wants")
	eventually(t, "the member ends", func() bool { return east.Context().Err() != nil })
}

func TestTextThatTheFirstReleaseGarbledIsMendedAndItsSuccessesCount(t *testing.T) {
	t.Parallel()
	db, admin := postgres.Database(t), postgres.Superuser("postgres").Connect(t)
	db.Name += "_encoded"
	exec(t, admin, fmt.Sprintf("create database %s owner %s encoding 'WIN1252' locale 'C' template template0", db.Name, db.User))
	named := func(name, id string, key int64) ledger.Claim {
		c := claim(name, ledger.Mutex{Name: "city-" + id, Key: pglock.BigintKey(key)})
		c.ID = id
		return c
	}
	holder, foreign, done := named("holder", "Ávila", 1), named("foreign", "東京", 2), named("done", "müller", 3)
	done.Once = &ledger.Once{Key: "müller", RetainSeconds: 3600}

	// That release's sessions were like this one, which states no encoding.
	old := db.Connect(t)
	exec(t, old, strings.ReplaceAll(fixture(t, firstRelease, "script.sql"), "MEMBER_ROLE", db.User))
	exec(t, old, "select dblock.arrive(dblock.enrol('east', ''), 'east')")
	for _, c := range []ledger.Claim{holder, foreign, done} {
		exec(t, old, "select dblock.acquire(1, $1, '[]', true)", c)
	}
	exec(t, old, "select dblock.release(1, 3, true)")
	must(t, old.Close(t.Context()))

	east := join(t, db, "east")
	if row := east.Lookup(holder.Ref); !row.Granted() || row.Claim.ID != "Ávila" || !east.Lookup(foreign.Ref).Granted() {
		t.Errorf("the holds are now %+v and %+v", row, east.Lookup(foreign.Ref))
	}
	east.turnedAway(done, ledger.OutcomeAlreadyDone)
}
