package member_test

import (
	"testing"

	"dblock.dev/dblock/internal/ledger"
)

func TestAClaimWithAMySQLLock(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	east, admin := join(t, db, "east"), db.Connect(t)
	named := claim("a", mutex(1))
	named.MySQL = []ledger.NamedLock{{Secret: "shop", Name: "migrate"}}
	for _, blocker := range []string{"", "connection 7", ""} {
		verdict, err := east.Approach(t.Context(), named, blocker)
		if row := east.Lookup(named.Ref); err != nil || verdict != ledger.Next || row.Granted() || row.Blocker != blocker {
			t.Fatalf("with the blocker %q: %s, %+v, %v", blocker, verdict, row, err)
		}
		if value[int](t, admin, "select cardinality(dblock.misblamed(1))") > 0 {
			t.Error("every sweep would wake it")
		}
	}
	east.acquire(claim("b", mutex(1)), ledger.Waiting)

	east.acquire(named, ledger.Granted)
	must(t, east.Report(t.Context(), named.Ref, ledger.Report{Note: new("a note")}))
	must(t, east.Report(t.Context(), named.Ref, ledger.Report{Gap: true}))
	if row := east.Lookup(named.Ref); row.Gaps != 1 || row.Note != "a note" {
		t.Errorf("after a gap: %+v", row)
	}
}
