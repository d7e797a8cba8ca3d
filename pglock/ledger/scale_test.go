package ledger_test

import (
	"testing"

	"dblock.dev/dblock/pglock/ledger"
)

// It counts the pages that each call reads, which no load on the machine changes.
func TestALongQueueCostsNoMoreThanAShortOne(t *testing.T) {
	t.Parallel()
	for name, wanted := range map[string]ledger.Mutex{
		"exclusive": mutex(1),
		"semaphore": {Name: "m", Key: mutex(1).Key, Shared: true, Limit: 2},
	} {
		db := postgres.Database(t)
		join(t, db, "east").Close()
		conn := db.Connect(t)
		exec(t, conn, ledger.PlannerSettings)
		pages := func(from, to int) map[string]int {
			exec(t, conn, `select count(dblock.enqueue(1, $1::jsonb || jsonb_build_object('uid', n::text))) from generate_series($2::int, $3) n`,
				claim("waiter", wanted), from, to)
			read := map[string]int{}
			for _, call := range []string{"may_run(1, '{1}')", "may_run(20, '{1}')", "heads('1', '{1}')", "usurpers()"} {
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
		// Both are long enough for the indexes to have two levels.
		short, long := pages(1, 500), pages(501, 4000)
		for call := range short {
			if short[call] == 0 || long[call] > short[call]+2 {
				t.Errorf("%s: %s reads %d pages with 500 waiters, and %d with 4,000", name, call, short[call], long[call])
			}
		}
	}
}
