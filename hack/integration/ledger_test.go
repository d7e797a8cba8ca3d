package integration

import (
	"fmt"
	"slices"

	"dblock.dev/dblock/hack/testenv/pgtest"
)

// exec runs a statement on a connection of its own.
func (e *env) exec(db pgtest.Database, statement string, args ...any) {
	e.Helper()
	conn := db.Connect(e.T)
	defer conn.Close(e.Context())
	_, err := conn.Exec(e.Context(), statement, args...)
	e.must(err)
}

// queryOne returns the one value that a query selects, on a connection of its own.
func queryOne[T any](e *env, db pgtest.Database, query string, args ...any) (value T) {
	e.Helper()
	conn := db.Connect(e.T)
	defer conn.Close(e.Context())
	e.must(conn.QueryRow(e.Context(), query, args...).Scan(&value))
	return value
}

// awaitSQL waits for a query to select true.
func (e *env) awaitSQL(db pgtest.Database, query string, args ...any) {
	e.Helper()
	conn := db.Connect(e.T)
	defer conn.Close(e.Context())
	e.eventually(func() error {
		var ok bool
		if e.must(conn.QueryRow(e.Context(), query, args...).Scan(&ok)); !ok {
			return fmt.Errorf("still false: %s %v", query, args)
		}
		return nil
	})
}

// awaitLedger waits for the view dblock.locks to list exactly these holders and waiters.
func (e *env) awaitLedger(db pgtest.Database, claims ...string) {
	e.Helper()
	conn := db.Connect(e.T)
	defer conn.Close(e.Context())
	e.eventually(func() error {
		var got []string
		if err := conn.QueryRow(e.Context(), "SELECT array(SELECT holder FROM dblock.locks)").Scan(&got); err != nil {
			// The ledger may not be installed yet.
			return err
		} else if !slices.Equal(got, claims) {
			return fmt.Errorf("dblock.locks lists %q, want %q", got, claims)
		}
		return nil
	})
}

func (e *env) awaitNote(db pgtest.Database, text string) {
	e.Helper()
	e.awaitSQL(db, "SELECT EXISTS (SELECT FROM dblock.locks WHERE strpos(note, $1) > 0)", text)
}
