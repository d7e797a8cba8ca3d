package ledger

import (
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// ErrStalled means that nothing was done, because too many calls are waiting or the claim has
	// just changed. The caller should look at the claim again, and then retry.
	ErrStalled = errors.New("the call was put off")
	// ErrAltered means that an answer made no sense. A tenant owns its database, and can change the functions in it.
	ErrAltered = errors.New("the ledger answered with the wrong row: its functions have been altered")
)

// SQLState returns the server's code for an error, or "" if the error is not the server's.
func SQLState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// BadData reports an error that is one claim's own: text that the database can't
// store, a broken constraint or an oversized value.
func BadData(err error) bool {
	state := SQLState(err)
	return len(state) > 2 && slices.Contains([]string{"22", "23", "54"}, state[:2])
}

// NoRoom reports that the server, the database or the role has all the connections that it may.
func NoRoom(err error) bool { return SQLState(err) == "53300" }
