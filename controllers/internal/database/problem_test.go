package database

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

func TestALedgerOfAnotherAgeIsExplainedWithItsCure(t *testing.T) {
	for _, tc := range []struct {
		err          error
		reason, cure string
	}{
		{&ledger.OutdatedError{Role: "app", Database: "orders"}, v1alpha1.ReasonLedgerOutdated, "schema --role app | psql -v ON_ERROR_STOP=1 orders"},
		{&ledger.OutdatedError{Role: "a; id", Database: "host=b"}, v1alpha1.ReasonLedgerOutdated, "schema --role ROLE | psql -v ON_ERROR_STOP=1 DBNAME"},
		{&ledger.OutdatedError{Failure: &pgconn.PgError{Code: "55P03", Message: "pid 7"}}, v1alpha1.ReasonLedgerOutdated, "pid 7: holds are kept, and the controller tries again"},
		{ledger.ErrClaimsTooNew, v1alpha1.ReasonLedgerTooNew, "drain first"},
	} {
		if got := diagnose("db:5432/orders", tc.err); got.Reason != tc.reason || !strings.Contains(got.Message, tc.cure) {
			t.Errorf("got %+v, want %s with %q", got, tc.reason, tc.cure)
		}
	}
}
