package session

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/internal/ledger"
)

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
	} else if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && !ledger.BadData(err) {
		if f.bySQL == nil {
			f.bySQL = map[string]streak{}
		}
		f.bySQL[sql] = streak{err: pgErr, count: f.bySQL[sql].count + 1, last: time.Now()}
	}
}

// Failure returns the error of a statement that keeps failing although the session lives, or nil.
// It leaves out a server that is read-only, which every tick reports.
func (s *Session) Failure() error {
	s.failures.mu.Lock()
	defer s.failures.mu.Unlock()
	for _, sql := range slices.Sorted(maps.Keys(s.failures.bySQL)) {
		if tries := s.failures.bySQL[sql]; tries.count >= failingAfter && time.Since(tries.last) < failingFor && tries.err.Code != readOnlyState {
			return tries.err
		}
	}
	return nil
}

const readOnlyState = "25006"
