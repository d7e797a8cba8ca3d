package database

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger/schema"
)

func TestALedgerOfAnotherAgeIsExplainedWithItsCure(t *testing.T) {
	refused := func(role, database string, failure *pgconn.PgError) error {
		return &schema.MigrationError{Installation: schema.Installation{State: schema.Outdated, Version: 1, Role: role, Database: database}, Wanted: 2, Failure: failure}
	}
	for _, tc := range []struct {
		err          error
		reason, cure string
	}{
		{refused("app", "orders", nil), v1alpha1.ReasonLedgerOutdated, "schema --role app | psql -v ON_ERROR_STOP=1 orders"},
		{refused("a; id", "host=b", nil), v1alpha1.ReasonLedgerOutdated, "schema --role ROLE | psql -v ON_ERROR_STOP=1 DBNAME"},
		{refused("app", "orders", &pgconn.PgError{Code: "55P03", Message: "pid 7"}), v1alpha1.ReasonLedgerOutdated, "pid 7: holds are kept, and the controller tries again"},
		{refused("app", "orders", &pgconn.PgError{Code: "2BP01", Message: "view mine"}), v1alpha1.ReasonLedgerOutdated, "view mine: holds are kept: drop those"},
		{schema.ErrTooNew, v1alpha1.ReasonLedgerTooNew, "upgrade the controller"},
	} {
		if got := diagnose("db:5432/orders", tc.err); got.Reason != tc.reason || !strings.Contains(got.Message, tc.cure) {
			t.Errorf("got %+v, want %s with %q", got, tc.reason, tc.cure)
		}
	}
}
