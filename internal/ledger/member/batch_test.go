package member_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/pglock"
)

// step is one call of a batch.
type step func(context.Context) (ledger.Verdict, error)

func (c *cluster) asks(claim ledger.Claim) step {
	return func(ctx context.Context) (ledger.Verdict, error) { return c.Acquire(ctx, claim, nil) }
}

func (c *cluster) releases(claim ledger.Claim) step {
	return func(ctx context.Context) (ledger.Verdict, error) { return c.Release(ctx, claim.Ref, "") }
}

// batch makes its calls together, and checks their verdicts, where "error" stands for any.
func (c *cluster) batch(want string, steps ...step) {
	c.t.Helper()
	got := make([]ledger.Verdict, len(steps))
	var calls []func(context.Context)
	for i, step := range steps {
		calls = append(calls, func(ctx context.Context) {
			var err error
			if got[i], err = step(ctx); err != nil {
				got[i] = "error"
			}
		})
	}
	if c.Together(c.t.Context(), calls...); fmt.Sprint(got) != want {
		c.t.Fatalf("the batch gave %v, want %s", got, want)
	}
}

// wantLocked checks which of the keys 1 to 9 a plain SQL client can't have.
func wantLocked(t *testing.T, client *pgx.Conn, want ...int32) {
	t.Helper()
	if got := value[[]int32](t, client, "select array(select n from generate_series(1, 9) n where not pg_try_advisory_xact_lock(n))"); !slices.Equal(got, want) {
		t.Errorf("the keys %v are locked, want %v", got, want)
	}
}

func reader(n int64) ledger.Mutex {
	return ledger.Mutex{Name: mutex(n).Name, Key: pglock.BigintKey(n), Shared: true}
}

func TestAReleaseAndTheNextGrantShareOneSynchronousCommit(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	east.acquire(a, ledger.Granted)
	east.acquire(b, ledger.Waiting)
	exec(t, client, `create table seen (xid xid8, mode text);
		create function see() returns trigger language plpgsql as $$ begin
			insert into public.seen values (pg_current_xact_id(), current_setting('synchronous_commit')); return null; end $$;
		create constraint trigger see after insert or delete on dblock.fences deferrable initially deferred for each row execute function see()`)

	// The release goes first, though it came second.
	east.batch("[Granted Released Waiting]", east.asks(b), east.releases(a), east.asks(claim("c", mutex(1))))
	if got := value[string](t, client, "select concat_ws(' ', count(*), count(distinct xid), string_agg(distinct mode, ',')) from seen"); got != "2 1 on" {
		t.Errorf("tokens ended and begun, commits, and their mode: %s", got)
	}
	if _, woken := east.woken.Load(b.Ref); !woken {
		t.Error("the release did not call the next claim")
	}
	wantLocked(t, client, 1)
}

func TestAWaitingSQLClientGoesBeforeTheNextClaimOfABatch(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client, watcher := join(t, db, "east"), db.Connect(t), db.Connect(t)
	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	east.acquire(a, ledger.Granted)
	east.acquire(b, ledger.Waiting)
	won := startWaiting(t, client, watcher, "select pg_advisory_lock(1)")
	east.batch("[Released SQLClient]", east.releases(a), east.asks(b))
	must(t, <-won)
	exec(t, client, "select pg_advisory_unlock(1)")
	east.acquireWhenWoken(b)
}

func TestOneClaimsErrorSpoilsNoOthers(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	exec(t, client, "alter table dblock.claims add check (token is null or claim ->> 'name' <> 'doomed')")
	first, last, unstorable := claim("first", mutex(1), reader(2)), claim("last", mutex(5)), claim("unstorable", mutex(4))
	unstorable.ID = "\x00"
	east.batch("[Granted error error Granted]", east.asks(first), east.asks(claim("doomed", reader(2), mutex(3))), east.asks(unstorable), east.asks(last))
	wantLocked(t, client, 1, 2, 5)
	east.release(first, false, ledger.Released)
	wantLocked(t, client, 5)
}

func TestABatchThatFailsAtItsCommitLeavesEachHoldItsLocks(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	stays, leaves, hands := claim("stays", reader(1)), claim("leaves", reader(1), mutex(2)), claim("hands over", mutex(3))
	east.batch("[Granted Granted Granted]", east.asks(stays), east.asks(leaves), east.asks(hands))
	exec(t, client, `create function refuse() returns trigger language plpgsql as $$ begin raise io_error; end $$;
		create constraint trigger refuse after delete on dblock.claims deferrable initially deferred for each row execute function refuse()`)
	east.batch("[error error error error]", east.releases(leaves), east.releases(hands), east.asks(claim("next", mutex(3))), east.asks(claim("new", mutex(4))))

	eventually(t, "the lock that was dropped is back, and its gap counted", func() bool { return east.Lookup(leaves.Ref).Gaps == 1 })
	wantLocked(t, client, 1, 2, 3)
	if gaps := east.Lookup(stays.Ref).Gaps; gaps != 0 {
		t.Errorf("a hold that was not in the batch has had %d gaps", gaps)
	}
	exec(t, client, "drop trigger refuse on dblock.claims")
	east.batch("[Released Released]", east.releases(leaves), east.releases(hands))
	wantLocked(t, client, 1)
	east.release(stays, false, ledger.Released)
	wantLocked(t, client)
}

func (c *cluster) wokenOf(claims []ledger.Claim) (names []string) {
	for _, claim := range claims {
		if _, woken := c.woken.LoadAndDelete(claim.Ref); woken {
			names = append(names, claim.Name)
		}
	}
	return names
}

func TestAFreedLimitWakesOnlyAsManyAsItCanServe(t *testing.T) {
	t.Parallel()
	server := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"max_locks_per_transaction": "10", "max_connections": "12"}})
	for verdict, limit := range map[ledger.Verdict]struct {
		options member.Options
		fit     int
	}{
		ledger.BudgetFull:    {member.Options{}, 60},
		ledger.ShareFull:     {member.Options{ShareBudget: true}, 30},
		ledger.TooManyClaims: {member.Options{MaxClaims: 5}, 5},
	} {
		db := server.Database(t)
		start := time.Now()
		east, err := tryJoin(t, db, limit.options)
		must(t, err)
		var claims []ledger.Claim
		for n := range limit.fit + 10 {
			if claims = append(claims, claim(fmt.Sprint(n), mutex(int64(n)))); n < limit.fit {
				east.acquire(claims[n], ledger.Granted)
			} else {
				east.acquire(claims[n], verdict)
			}
		}
		for n, next := range claims[limit.fit:] {
			east.release(claims[n], false, ledger.Released)
			woken := east.wokenOf(claims[limit.fit+n:])
			// One that was woken may have gone, so each sweep wakes one more. So does
			// each tick, once a second, of those that were turned away.
			extra := int(time.Since(start) / member.SweepEvery)
			if verdict == ledger.TooManyClaims && time.Since(start) >= time.Second {
				extra = len(claims)
			}
			if len(woken) > 1 && len(woken) <= 1+extra && woken[0] == next.Name {
				break
			}
			if !slices.Equal(woken, []string{next.Name}) {
				t.Fatalf("%s: release %d woke %v, want %s", verdict, n, woken, next.Name)
			}
			east.acquire(next, ledger.Granted)
		}
		east.Close()
	}
}

func TestAWaiterWithNoSpareIsWokenWhenItsClientGoes(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	var claims []ledger.Claim
	for n := range int64(pglock.MaxSpares + 4) {
		exec(t, client, "select pg_advisory_lock($1)", n)
		claims = append(claims, claim(fmt.Sprint(n), mutex(n)))
		east.acquire(claims[n], ledger.SQLClient)
	}
	last := len(claims) - 1
	exec(t, client, "select pg_advisory_unlock($1)", last)
	east.acquireWhenWoken(claims[last])
	eventually(t, "the others have no reason to ask", func() bool {
		return !slices.ContainsFunc(claims[:last], func(c ledger.Claim) bool {
			if east.Recall(c) == ledger.SQLClient {
				return false
			}
			// Naming its client told every member of it, this one too.
			east.acquire(c, ledger.SQLClient)
			return true
		})
	})
}

func TestAHoldIsWokenWhenItsFencedTransactionEnds(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	a := claim("a", mutex(1))
	exec(t, client, fmt.Sprintf("begin; select dblock.fence(%d)", east.acquire(a, ledger.Granted).Token))
	east.release(a, false, ledger.Fenced)
	east.woken.Clear()
	exec(t, client, "commit")
	eventually(t, "the hold is woken", func() bool { return len(east.wokenOf([]ledger.Claim{a})) == 1 })
	east.release(a, false, ledger.Released)
}

func TestANewMemberAsksOnlyForTheWaitersThatMayRun(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	holder, behind := claim("holder", mutex(1)), claim("behind", mutex(1))
	west.acquire(holder, ledger.Granted)
	// More than one notification would name.
	var readers []ledger.Claim
	for n := range 40 {
		readers = append(readers, claim(fmt.Sprint(n), reader(1)))
		east.acquire(readers[n], ledger.Waiting)
	}
	east.acquire(behind, ledger.Waiting)
	east.Close()
	west.release(holder, false, ledger.Released)

	east = join(t, db, "east")
	if woken := east.wokenOf(append(readers, behind)); len(woken) != len(readers) || east.Recall(readers[39]) != "" {
		t.Errorf("woken: %v, want the %d readers", woken, len(readers))
	}
	if got := east.Recall(behind); got != ledger.Waiting {
		t.Errorf("the writer behind them stands as %q", got)
	}
	if behind.Priority = 1; east.Recall(behind) != "" {
		t.Error("a verdict was recalled for other terms")
	}
}

func TestStatusIsReadWhileTheSessionIsHeldUpAndWithoutTheListener(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, client := join(t, db, "east"), db.Connect(t)
	east.acquire(claim("a", mutex(1)), ledger.Granted)
	describe := func(context.Context) {
		if got, err := east.Describe(t.Context(), nil, "default", "orders", 1); err != nil || got.HolderCount != 1 {
			t.Errorf("Describe = %+v, %v", got, err)
		}
	}
	east.Together(t.Context(), func(ctx context.Context) {
		describe(ctx)
		_, _ = east.Acquire(ctx, claim("b", mutex(1)), nil)
	})
	exec(t, client, `select pg_terminate_backend(pid, 10000) from pg_stat_activity
		where datname = current_database() and usename = current_user and pid not in (pg_backend_pid(), (select pid from dblock.members))`)
	describe(t.Context())
}
