package listener

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/park"
	"dblock.dev/dblock/internal/sliceutil"
	"dblock.dev/dblock/pglock"
)

// questionsEach bounds a statement, since the server holds notifications back until it ends.
const questionsEach = 32

// question is one call of [Listener.Describe].
type question struct {
	Keys []string `json:"keys"`
	Lock string   `json:"lock"`
	Most int      `json:"most"`

	answer ledger.Description
	err    error
	done   chan struct{}
}

// Describe counts the claims on any of keys, and those that came through the
// named lock, and lists the first most of the holders and of the waiters.
func (l *Listener) Describe(ctx context.Context, keys []pglock.Key, namespace, lock string, most int) (ledger.Description, error) {
	if !l.askers.Admit(ctx) {
		return ledger.Description{}, ledger.ErrStalled
	}
	q := &question{Keys: sliceutil.OrEmpty(sliceutil.Map(keys, pglock.Key.String)), Lock: namespace + "/" + lock, Most: most, done: make(chan struct{})}
	if err := l.questions.add(q); err != nil {
		return ledger.Description{}, err
	}
	park.Wait(ctx)
	select {
	case <-q.done:
		return q.answer, q.err
	case <-ctx.Done():
		return ledger.Description{}, context.Cause(ctx)
	}
}

// questions are those that wait for the listener.
type questions struct {
	mu      sync.Mutex
	pending []*question
	// interrupt is set while the listener has nothing to do.
	interrupt context.CancelFunc
	closed    error
}

func (q *questions) add(asked *question) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed != nil {
		return q.closed
	}
	if q.pending = append(q.pending, asked); q.interrupt != nil {
		q.interrupt()
	}
	return nil
}

func (q *questions) putBack(asked []*question) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = slices.Concat(asked, q.pending)
}

func (q *questions) close(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, asked := range q.pending {
		asked.err = cause
		close(asked.done)
	}
	q.pending, q.closed = nil, cause
}

// await returns the next questions, if any come by until. Meanwhile it runs idle, whose context ends with the wait.
func (q *questions) await(ctx context.Context, until time.Time, idle func(context.Context)) (asked []*question) {
	quiet, interrupt := context.WithDeadline(ctx, until)
	defer interrupt()
	q.mu.Lock()
	if q.interrupt = interrupt; len(q.pending) > 0 {
		interrupt()
	}
	q.mu.Unlock()

	idle(quiet)

	q.mu.Lock()
	defer q.mu.Unlock()
	n := min(len(q.pending), questionsEach)
	asked, q.pending, q.interrupt = q.pending[:n:n], q.pending[n:], nil
	return asked
}

const describeEach = `select jsonb_agg(dblock.describe(array(select jsonb_array_elements_text(q -> 'keys')), q ->> 'lock', (q ->> 'most')::int) order by n)
	from jsonb_array_elements($1) with ordinality asked (q, n)`

// answer asks all in one statement, on the connection that use lends.
func (l *Listener) answer(asked []*question, use func(func(context.Context, *pgx.Conn) error) error) error {
	if len(asked) == 0 {
		return nil
	}
	var answers []ledger.Description
	err := use(func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, describeEach, asked).Scan(&answers)
	})
	if err == nil && len(answers) != len(asked) {
		err = ledger.ErrAltered
	}
	for i := 0; err == nil && i < len(asked); i++ {
		asked[i].answer = answers[i]
	}
	return err
}

func (l *Listener) finish(asked []*question, err error) {
	if len(asked) > 0 {
		l.session.Note(describeEach, err)
	}
	for _, q := range asked {
		q.err = err
		close(q.done)
	}
}
