package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// listenerPatience is how long the listener goes without checking its connection.
const listenerPatience = 10 * time.Second

// A listener that stopped reading would keep the server's queue from emptying.
var listenerSettings = fmt.Sprintf(`set idle_session_timeout = '60s'; set tcp_user_timeout = '60s';
set statement_timeout = %d; set default_transaction_isolation = 'read committed'; %s; listen dblock`,
	timing.Statement.Milliseconds(), plannerSettings)

// dialListener opens the connection for notifications and for reads, which so keep
// out of the grants' way. It holds no locks, so losing it costs only speed.
func (m *Member) dialListener(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, listenerPatience)
	defer cancel()
	config := m.session.Config()
	config.OnNotification = func(_ *pgconn.PgConn, notification *pgconn.Notification) { m.deliver(notification) }
	conn, err := pgx.ConnectConfig(ctx, config)
	if m.crowded.Store(sqlState(err) == "53300"); err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, listenerSettings); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}

func (m *Member) listen(conn *pgx.Conn) {
	for m.ctx.Err() == nil {
		if conn != nil {
			m.hear(conn)
			_ = conn.Close(m.ctx)
		}
		m.makeDo(time.Now().Add(timing.Reconnect))
		if conn, _ = m.dialListener(m.ctx); conn != nil {
			m.options.Changed(Change{})
		}
	}
	m.questions.close(context.Cause(m.ctx))
}

// hear passes on notifications, polls and answers questions, until conn fails.
func (m *Member) hear(conn *pgx.Conn) {
	used, pollAt := time.Now(), time.Now().Add(pollEvery)
	use := func(fn func(context.Context, *pgx.Conn) error) error {
		ctx, cancel := context.WithTimeout(m.ctx, timing.Reply)
		defer cancel()
		used = time.Now()
		return fn(ctx, conn)
	}
	probe := func(wants []pglock.Want) (free []bool, err error) {
		err = use(func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, probeLocks, keyArguments(wants, 0)...).Scan(&free)
		})
		return free, err
	}
	ping := func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) }
	for m.ctx.Err() == nil && !conn.IsClosed() {
		asked := m.questions.await(m.ctx, pollAt, func(quiet context.Context) {
			for conn.PgConn().WaitForNotification(quiet) == nil {
			}
		})
		if err := m.answer(asked, use); err != nil && conn.IsClosed() {
			m.questions.putBack(asked)
		} else {
			m.finish(asked, err)
		}
		if time.Now().Before(pollAt) {
			continue
		}
		// A probe that failed may have kept a lock, which only closing is sure to drop.
		if m.poll(probe) != nil || time.Since(used) > listenerPatience && use(ping) != nil {
			return
		}
		pollAt = time.Now().Add(pollEvery)
	}
}

// makeDo stands in for the listener for a while. Questions go to the member's
// session, and whoever was being polled for has to find out by asking.
func (m *Member) makeDo(until time.Time) {
	use := func(fn func(context.Context, *pgx.Conn) error) error {
		return m.do(m.ctx, func() error { return m.onSession(fn) })
	}
	for m.ctx.Err() == nil && time.Now().Before(until) {
		asked := m.questions.await(m.ctx, until, func(quiet context.Context) { <-quiet.Done() })
		m.finish(asked, m.answer(asked, use))
	}
	if m.ctx.Err() == nil {
		_ = m.poll(func(wants []pglock.Want) ([]bool, error) { return slices.Repeat([]bool{true}, len(wants)), nil })
	}
}

func (m *Member) deliver(notification *pgconn.Notification) {
	var news struct {
		Change
		Heads    []int64
		Released time.Time
	}
	// Any role may notify, so a payload is only ever a hint.
	if json.Unmarshal([]byte(notification.Payload), &news) == nil {
		for _, seq := range news.Heads {
			if row := m.rows.bySeq(seq); !news.Released.IsZero() && row != nil && !row.Granted() {
				m.rows.noteHandoff(row.Claim.Ref, news.Released)
			}
		}
		m.wake(news.Heads)
		m.options.Changed(news.Change)
	}
}
