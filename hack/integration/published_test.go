package integration

import (
	"fmt"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger/schema"
)

// The tests of internal/ledger/member have a subscriber. This shows what users see.
func TestAPublishedDatabaseSaysWhatToRun(t *testing.T) {
	e := setupInstalled(t, "--require-database")
	server := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"wal_level": "logical"}})
	db := server.Database(t)
	e.exec(server.Superuser(db.Name), "CREATE PUBLICATION everything FOR ALL TABLES")
	e.create(newSecret(ownSecret, keys{"uri": db.URL()}), newLock(orders), newJob("first", orders))
	message := e.awaitNotReady(orders, v1alpha1.ReasonDatabaseRefused)
	e.wantMention(message, `publication "everything"`)
	e.wantMention(message, fmt.Sprintf("kubectl dblock schema --role %s | psql -v ON_ERROR_STOP=1 %s", db.User, db.Name))
	e.wantNoStart("job/first")
	if e.controller.Ready(e.Context()) == nil {
		t.Error("the controller is ready, and can't install its ledger")
	}

	e.exec(db, schema.Current().Script(db.User))
	e.awaitStart("job/first")
	e.eventually(func() error { return e.controller.Ready(e.Context()) })
}
