package member_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/session"
)

// It counts the pages that each call reads, which no load on the machine changes.
func TestALongQueueCostsNoMoreThanAShortOne(t *testing.T) {
	t.Parallel()
	// The test picks when statistics are gathered, since plans follow them. The server is its own,
	// because much DDL in any database has every session read the catalog again.
	server := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"autovacuum": "off"}})
	shared := func(limit int32) ledger.Mutex {
		return ledger.Mutex{Name: mutex(1).Name, Key: mutex(1).Key, Shared: true, Limit: limit}
	}
	for name, wanted := range map[string][]ledger.Mutex{
		"exclusive":             {mutex(1)},
		"semaphore":             {shared(2)},
		"a limit plus an id":    {shared(3), mutex(2)},
		"shared plus exclusive": {shared(0), mutex(2)},
	} {
		db := server.Database(t)
		join(t, db, "east").Close()
		conn := db.Connect(t)
		exec(t, conn, session.PlannerSettings)
		var short map[string]int
		waiters := 0
		// From 500 on, the indexes have two levels.
		for _, length := range []int{30, 500, 2000} {
			exec(t, conn, `select count(dblock.enqueue(1, $1::jsonb || jsonb_build_object('uid', n::text))) from generate_series($2::int, $3) n`,
				claim("waiter", wanted...), waiters+1, length)
			waiters = length
			for _, upkeep := range []string{"select", "discard plans", "analyze dblock.wants, dblock.claims"} {
				exec(t, conn, upkeep)
				read := pagesRead(t, conn)
				if short == nil && waiters == 500 {
					short = read
				}
				for call := range short {
					if short[call] == 0 || read[call] > short[call]+2 {
						t.Errorf("%s: %s reads %d pages with 500 waiters, and %d with %d after %q", name, call, short[call], read[call], waiters, upkeep)
					}
				}
			}
		}
	}
}

// pagesRead is by call, for those that a handoff makes.
func pagesRead(t *testing.T, conn *pgx.Conn) map[string]int {
	read := map[string]int{}
	for _, call := range []string{"may_run(1, '{1}')", "may_run(20, '{1}')", "heads('1', '{1}')", "front('1', '{1}', null)", "pinned('1', false, 1, 0, 400)", "recheck_blocked('2')", "usurpers()"} {
		// The first call also reads the catalog.
		exec(t, conn, "select dblock."+call)
		plans := value[[]struct {
			Plan struct {
				Hit  int `json:"Shared Hit Blocks"`
				Read int `json:"Shared Read Blocks"`
			}
		}](t, conn, "explain (analyze, buffers, format json) select dblock."+call)
		read[call] = plans[0].Plan.Hit + plans[0].Plan.Read
	}
	return read
}

func TestTheLedgerStopsGrowing(t *testing.T) {
	t.Parallel()
	// On a server of its own, no other test's transaction keeps a dead row.
	db := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"autovacuum": "off"}}).Database(t)
	east, conn := join(t, db, "east"), db.Connect(t)
	nth := func(n int) ledger.Claim { return claim(fmt.Sprintf("%05d", n), mutex(1)) }
	east.acquire(nth(0), ledger.Granted)
	// The history has caps of its own, and a test for those.
	var sizes []int
	for n := 1; n <= 1800; n++ {
		east.acquire(nth(n), ledger.Waiting)
		east.release(nth(n-1), true, ledger.Released)
		east.acquire(nth(n), ledger.Granted)
		if n%300 == 0 {
			exec(t, conn, "vacuum")
			// This leaves out free space maps. An index gets its map, of three pages, at a time that depends on the member's ticks.
			sizes = append(sizes, value[int](t, conn, `select sum(pg_relation_size(oid) / 8192)::int from pg_class
				where relnamespace = 'dblock'::regnamespace and relkind in ('r', 'i') and relname not like 'turns%'`))
		}
	}
	// An index reuses a page only after the vacuum that follows the one that emptied it.
	if settled, last := sizes[2], sizes[len(sizes)-1]; last > settled+5 {
		t.Errorf("the ledger's pages after each vacuum were %v", sizes)
	}
}
