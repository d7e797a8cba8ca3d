// Package listener is a member's second connection, for notifications and for reads, which so
// keep out of the grants' way. It holds no locks, so losing it costs only speed.
package listener

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/batch"
	"dblock.dev/dblock/internal/ledger/mirror"
	"dblock.dev/dblock/internal/ledger/session"
	"dblock.dev/dblock/internal/park"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// patience is how long the listener goes without checking its connection.
const patience = 10 * time.Second

// A listener that stopped reading would keep the server's queue from emptying.
var settings = fmt.Sprintf(`set idle_session_timeout = '60s'; set tcp_user_timeout = '60s';
set statement_timeout = %d; set default_transaction_isolation = 'read committed'; %s; %s; listen dblock`,
	timing.Statement.Milliseconds(), timing.NoTransactionTimeout, session.PlannerSettings)

// Listener is safe for concurrent use.
type Listener struct {
	session *session.Session
	// ctx is the session's.
	ctx     context.Context
	worker  *batch.Worker
	rows    *mirror.Mirror
	changed func(ledger.Change)

	questions questions
	// askers bounds the controller's passes that wait for an answer.
	askers  park.Line
	crowded atomic.Bool
}

// New returns a listener that has yet to connect. It calls changed, which must not block, when any member's claims change.
func New(s *session.Session, worker *batch.Worker, rows *mirror.Mirror, changed func(ledger.Change)) *Listener {
	return &Listener{session: s, ctx: s.Context(), worker: worker, rows: rows, changed: changed}
}

// Crowded reports that the server had no room for the listener's last try to connect.
func (l *Listener) Crowded() bool { return l.crowded.Load() }

// Dial opens a connection for [Listener.Run].
func (l *Listener) Dial(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	config := l.session.Config()
	config.OnNotification = func(_ *pgconn.PgConn, notification *pgconn.Notification) { l.deliver(notification) }
	conn, err := pgx.ConnectConfig(ctx, config)
	if l.crowded.Store(ledger.NoRoom(err)); err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, settings); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}

// Run listens on conn, which may be nil, and connects again as needed. It returns once the session has ended.
func (l *Listener) Run(conn *pgx.Conn) {
	for {
		if conn != nil {
			l.hear(conn)
			hangUp(conn)
		}
		if l.ctx.Err() != nil {
			break
		}
		l.makeDo(time.Now().Add(timing.Reconnect))
		if conn, _ = l.Dial(l.ctx); conn != nil {
			l.changed(ledger.Change{})
		}
	}
	l.questions.close(context.Cause(l.ctx))
}

// hangUp runs UNLISTEN and then closes conn. Otherwise PgBouncer can mistake a late notification for
// the end of its server_reset_query, and its next client then gets each reply one statement late.
func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = conn.Exec(ctx, "unlisten *")
	_ = conn.Close(ctx)
}

// hear passes on notifications, polls and answers questions, until conn fails.
func (l *Listener) hear(conn *pgx.Conn) {
	used, pollAt := time.Now(), time.Now().Add(session.PollEvery)
	use := func(fn func(context.Context, *pgx.Conn) error) error {
		ctx, cancel := context.WithTimeout(l.ctx, timing.Reply)
		defer cancel()
		used = time.Now()
		return fn(ctx, conn)
	}
	probe := func(wants []pglock.Want) (free []bool, err error) {
		err = use(func(ctx context.Context, conn *pgx.Conn) (err error) {
			free, err = session.Probe(ctx, conn, wants)
			return err
		})
		return free, err
	}
	ping := func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) }
	for l.ctx.Err() == nil && !conn.IsClosed() {
		asked := l.questions.await(l.ctx, pollAt, func(quiet context.Context) {
			for conn.PgConn().WaitForNotification(quiet) == nil {
			}
		})
		if err := l.answer(asked, use); err != nil && conn.IsClosed() {
			l.questions.putBack(asked)
		} else {
			l.finish(asked, err)
		}
		if time.Now().Before(pollAt) {
			continue
		}
		// A probe that failed may have kept a lock, which only closing is sure to drop.
		if l.session.Poll(probe) != nil || time.Since(used) > patience && use(ping) != nil {
			return
		}
		pollAt = time.Now().Add(session.PollEvery)
	}
}

// makeDo stands in for the listener for a while. Questions go to the member's
// session, and whoever was being polled for has to find out by asking.
func (l *Listener) makeDo(until time.Time) {
	use := func(fn func(context.Context, *pgx.Conn) error) error {
		return l.worker.Do(l.ctx, func() error { return l.session.Do(l.ctx, fn) })
	}
	for l.ctx.Err() == nil && time.Now().Before(until) {
		asked := l.questions.await(l.ctx, until, func(quiet context.Context) { <-quiet.Done() })
		l.finish(asked, l.answer(asked, use))
	}
	if l.ctx.Err() == nil {
		_ = l.session.Poll(func(wants []pglock.Want) ([]bool, error) { return slices.Repeat([]bool{true}, len(wants)), nil })
	}
}

func (l *Listener) deliver(notification *pgconn.Notification) {
	var news struct {
		ledger.Change
		Heads    []int64
		Released time.Time
		AskedBy  int64 `json:"asked_by"`
	}
	// Any role may notify, so a payload is only ever a hint.
	if json.Unmarshal([]byte(notification.Payload), &news) != nil {
		return
	}
	if news.AskedBy != 0 {
		l.rows.NoteQuestion(news.Heads, news.AskedBy)
		return
	}
	for _, seq := range news.Heads {
		if row := l.rows.BySeq(seq); !news.Released.IsZero() && row != nil && !row.Granted() {
			l.rows.NoteHandoff(row.Claim.Ref, news.Released)
		}
	}
	l.rows.CallEach(news.Heads)
	l.changed(news.Change)
}
