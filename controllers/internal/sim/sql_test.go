//go:build sim

package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/pglock"
)

type database = pgtest.Database

// sqlClients are the simulation's own connections to the controllers' database.
// Each of their statements is one step, and none ever waits.
type sqlClients struct {
	admin, application, writer *pgx.Conn
	// operator has one to each database.
	operator [len(databases{})]*pgx.Conn
	// endHold, by lock, and endWrite are set while a lock is held, or a fenced transaction open.
	endHold  map[string]*func()
	endWrite func()
}

// issued is a token that a process has read.
type issued struct {
	*actor
	token int64
}

func (e *episode) connectSQLClients() {
	for i, db := range e.dbs {
		e.sql.operator[i] = e.connect(db)
		e.exec(e.sql.operator[i], "drop schema if exists dblock cascade")
	}
	e.sql.admin, e.sql.endHold = e.sql.operator[0], map[string]*func(){}
	e.sql.application, e.sql.writer = e.connect(e.dbs[0]), e.connect(e.dbs[0])
}

func (e *episode) connect(db database) *pgx.Conn {
	conn, err := pgx.Connect(background, postgres.Superuser(db.Name).URL())
	e.must(err)
	return conn
}

func (c *sqlClients) close() {
	for _, conn := range append(c.operator[:], c.application, c.writer) {
		_ = conn.Close(background)
	}
}

// endAll ends what a restart of the server would.
func (c *sqlClients) endAll() {
	for _, name := range slices.Sorted(maps.Keys(c.endHold)) {
		if end := *c.endHold[name]; end != nil {
			end()
		}
	}
	if c.endWrite != nil {
		c.endWrite()
	}
}

// try runs statements on the simulated clock, and returns the last one's value, if it has one.
func (e *episode) try(conn *pgx.Conn, statements string) (string, error) {
	results, err := conn.PgConn().Exec(background, e.server.Settings()+statements).ReadAll()
	if err != nil {
		return "", err
	}
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0]), nil
	}
	return "", nil
}

func (e *episode) exec(conn *pgx.Conn, statements string) string {
	value, err := e.try(conn, statements)
	e.must(err)
	return value
}

// lockAsApplication takes the advisory lock of one of the application's DBLocks for a moment.
func (e *episode) lockAsApplication() {
	e.lockAsClient(e.lock(pick(e, "application", "raw", "tolerant")), e.Between(10*time.Millisecond, 200*time.Millisecond))
}

// lockAsClient takes the advisory lock of a DBLock's one mutex, if it is free.
func (e *episode) lockAsClient(l *lock, lasts time.Duration) {
	key := cmp.Or(l.object(l.spec).EffectiveMutexes()[0].Key, pglock.NamedKey(shop, l.name).String())
	if e.sql.endHold[l.name] == nil {
		e.sql.endHold[l.name] = new(func())
	}
	end := e.sql.endHold[l.name]
	if *end != nil || e.server.Down(e.dbs[0].Name) || e.exec(e.sql.application, fmt.Sprintf("select pg_try_advisory_lock('%s'::bigint)", key)) != "t" {
		return
	}
	e.holdUntil(end, lasts, func(since time.Time) {
		e.exec(e.sql.application, fmt.Sprintf("select pg_advisory_unlock('%s'::bigint)", key))
		e.history.SQLHolds = append(e.history.SQLHolds, history.SQLHold{Mutex: l.name, Span: history.Span{From: since, To: time.Now()}})
	})
}

// holdUntil calls end once: after d, or earlier through *handle.
func (e *episode) holdUntil(handle *func(), d time.Duration, end func(since time.Time)) {
	since, ended := time.Now(), false
	once := func() {
		if !ended {
			ended, *handle = true, nil
			end(since)
		}
	}
	*handle = once
	e.After(d, "a SQL client ends", once)
}

// fence tries a token, which is mostly a recent one and may be long stale. Now and
// then it leaves the transaction open, perhaps past the end of its holder.
func (e *episode) fence() {
	if len(e.tokens) > 0 {
		e.fenceWith(e.tokens[len(e.tokens)-1-e.Rand.IntN(min(len(e.tokens), pick(e, 5, 20, 1000)))])
	}
}

func (e *episode) fenceWith(tried issued) {
	if e.server.Down(e.dbs[0].Name) {
		return
	}
	conn, statement := e.sql.admin, fmt.Sprintf("select dblock.fence(%d)", tried.token)
	lingers := e.sql.endWrite == nil && e.Chance(4)
	if lingers {
		conn, statement = e.sql.writer, "begin; "+statement
	}
	_, err := e.try(conn, statement)
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if refused = refused && refusal.Code == "DL003"; !refused {
		e.must(err)
	}
	record := func(time.Time) {
		tried.Writes = append(tried.Writes, history.Write{Token: tried.token, Refused: refused, At: time.Now()})
		if lingers {
			_, err := conn.Exec(background, "rollback")
			e.must(err)
		}
	}
	if lingers && !refused {
		e.holdUntil(&e.sql.endWrite, e.Between(0, 1500*time.Millisecond), record)
	} else {
		record(time.Now())
	}
}

func (e *episode) leftRows() []string {
	left := e.exec(e.sql.admin, `select coalesce(string_agg(what, ', '), '') from (
		select 'the ' || state || ' claim ' || ref from dblock.claims
		union all select 'the fence of token ' || token from dblock.fences
		union all select 'a count of ' || held || ' held mutexes' from dblock.ledger where held <> 0
		union all select 'an advisory lock' from pg_locks where locktype = 'advisory' and classid not in (1684171883, 1684171885)
			and database = (select oid from pg_database where datname = current_database())) found (what)`)
	if left == "" {
		return nil
	}
	return []string{left}
}
