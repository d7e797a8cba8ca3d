package member_test

import (
	"math"
	"testing"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

func TestGrantsWaitForEveryMemberAfterAChangeOfHistory(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	join(t, db, "east").Close()
	join(t, db, "west").Close()
	exec(t, db.Connect(t), "update dblock.ledger set history = 'before the promotion'")

	a, b := claim("a", mutex(1)), claim("b", mutex(1))
	west := join(t, db, "west")
	west.acquire(b, ledger.Recovering)
	east := joinUnsettled(t, db, "east")
	west.acquire(b, ledger.Recovering)
	must(t, east.Reassert(t.Context(), a, 1234, nil, []ledger.Pod{{UID: "p"}}))
	must(t, east.Settle(t.Context()))
	west.acquire(b, ledger.Waiting)
	if row := east.Lookup(a.Ref); row.Token != 1234 || !row.HasPod("p") || !passesFence(t, db.Connect(t), 1234) {
		t.Errorf("the re-asserted hold: %+v", row)
	}
	east.release(a, false, ledger.Released)
	west.acquireWhenWoken(b)
}

func TestConflictMarksTheLaterHolder(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, west := join(t, db, "east"), join(t, db, "west")
	earlier, later, next := claim("earlier", mutex(1)), claim("later", mutex(1)), claim("next", mutex(1))
	token := west.acquire(later, ledger.Granted).Token
	must(t, east.Reassert(t.Context(), earlier, token-1, nil, nil))
	if verdict, err := east.Admit(t.Context(), earlier.Ref, member.Admission{}); verdict != ledger.Recovering {
		t.Errorf("Admit during a conflict: %s, %v", verdict, err)
	}
	west.awaitMark(later, ledger.MarkConflict)
	if mark := east.Lookup(earlier.Ref).Mark; mark != "" {
		t.Errorf("the earlier holder is marked %s", mark)
	}
	// Both block until each has stopped.
	east.release(earlier, false, ledger.Released)
	east.acquire(next, ledger.Waiting)
	west.release(later, false, ledger.Released)
	east.acquireWhenWoken(next)
}

func TestForgedTokenCannotExhaustTheLedger(t *testing.T) {
	t.Parallel()
	east := join(t, postgres.Database(t), "east")
	must(t, east.Reassert(t.Context(), claim("forged", mutex(1)), math.MaxInt64, nil, nil))
	if token := east.acquire(claim("a", mutex(2)), ledger.Granted).Token; token > 1<<53 {
		t.Errorf("token %d", token)
	}
}

func TestAlteredLedgerEndsOnlyItsMember(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east := join(t, db, "east")
	exec(t, db.Connect(t), `create or replace function dblock.reply(verdict text, claim_seq bigint) returns jsonb
		language sql as $$ select jsonb_build_object('verdict', verdict) $$`)
	if err := east.Reassert(t.Context(), claim("a", mutex(1)), 1, nil, nil); err == nil || east.Context().Err() == nil {
		t.Errorf("Reassert: %v, and the member's context: %v", err, east.Context().Err())
	}
}

func TestConfirmEndsAMemberWhoseLedgerWasRestored(t *testing.T) {
	t.Parallel()
	for name, arrivals := range map[string][]string{"first to notice": nil, "after another cluster": {"west"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := postgres.Database(t)
			east := join(t, db, "east")
			must(t, east.Confirm(t.Context()))
			exec(t, db.Connect(t), "update dblock.ledger set origin = 'before the restore'")
			for _, cluster := range arrivals {
				join(t, db, cluster)
			}
			if err := east.Confirm(t.Context()); err == nil || east.Context().Err() == nil {
				t.Errorf("got the error %v, want the session to end", err)
			}
		})
	}
}
