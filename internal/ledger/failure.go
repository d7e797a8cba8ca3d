package ledger

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// ErrReadOnly means that the server has stopped taking writes.
var ErrReadOnly = errors.New("it is read-only, so nothing can be granted or released: " +
	"free some of its disk space if that is the cause, and set default_transaction_read_only = off")

const (
	// failingAfter is how often in a row a statement fails before that is the database's state.
	failingAfter = 3
	// failingFor is how long that lasts once nothing tries the statement any more.
	failingFor = 10 * time.Second
)

// failures has the statements whose latest tries the server refused.
type failures struct {
	mu    sync.Mutex
	bySQL map[string]streak
}

type streak struct {
	err   *pgconn.PgError
	count int
	last  time.Time
}

func (f *failures) note(sql string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		delete(f.bySQL, sql)
	} else if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && !BadData(err) {
		if f.bySQL == nil {
			f.bySQL = map[string]streak{}
		}
		f.bySQL[sql] = streak{err: pgErr, count: f.bySQL[sql].count + 1, last: time.Now()}
	}
}

// Failure returns why the member can't do its work although its session lives, or nil.
func (m *Member) Failure() error {
	if m.Health().ReadOnly {
		return ErrReadOnly
	}
	m.failures.mu.Lock()
	defer m.failures.mu.Unlock()
	for _, sql := range slices.Sorted(maps.Keys(m.failures.bySQL)) {
		if s := m.failures.bySQL[sql]; s.count >= failingAfter && time.Since(s.last) < failingFor && s.err.Code != readOnlyState {
			return s.err
		}
	}
	return nil
}

const readOnlyState = "25006"

// BadData reports an error that is one claim's own: text that the database can't
// store, a broken constraint or an oversized value.
func BadData(err error) bool {
	state := sqlState(err)
	return len(state) > 2 && slices.Contains([]string{"22", "23", "54"}, state[:2])
}
