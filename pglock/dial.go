package pglock

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/internal/timing"
)

var (
	// ErrStandby means that no host of the connection string is a primary.
	ErrStandby = errors.New("the server is a standby, where advisory locks exclude nobody: connect to the primary")
	// ErrPooled means that statements of one connection reach several backends.
	ErrPooled = errors.New("the connection goes through a transaction pooler, where two clients can hold one lock: " +
		"connect to PostgreSQL directly, or use session pooling")
)

// Set after connecting, because poolers refuse unknown startup parameters. Each
// overrides a role's default that would be unsafe. Only idle_session_timeout
// catches a client that is frozen, or dead behind a proxy.
var settings = fmt.Sprintf(`
set idle_session_timeout = %[1]d;
set idle_in_transaction_session_timeout = %[1]d;
set tcp_user_timeout = %[1]d;
set tcp_keepalives_idle = '%[2]dms';
set tcp_keepalives_interval = '%[3]dms';
set statement_timeout = %[4]d;
set lock_timeout = %[5]d;
set default_transaction_isolation = 'read committed';
set synchronous_commit = on;
%[6]s;
`, timing.Session.Milliseconds(), timing.KeepaliveAfter.Milliseconds(), timing.KeepaliveEvery.Milliseconds(),
	timing.Statement.Milliseconds(), timing.LockWait.Milliseconds(), timing.NoTransactionTimeout)

// errReadOnly replaces pgx's error, which doesn't say what asked for the check.
var errReadOnly = errors.New("the server is read-only, and target_session_attrs asks for one that takes writes")

// prepare returns a copy of config that gives up on a silent host, passes over a
// standby for the next host, and refuses a transaction pooler. The checks are in
// the config so that every connection made from it has them, before any SET.
func prepare(config *pgx.ConnConfig) *pgx.ConnConfig {
	config = config.Copy()
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = timing.Connect
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "dblock"
	}
	// Go's strings are UTF-8, and the server would take them for the database's
	// encoding. Poolers accept this parameter.
	config.RuntimeParams["client_encoding"] = "UTF8"

	validate, afterConnect := config.ValidateConnect, config.AfterConnect
	config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		row, err := lastRow(ctx, conn, "select pg_is_in_recovery(), pg_backend_pid()", 2)
		if err != nil {
			return err
		}
		if row[0] == "t" {
			return ErrStandby
		}
		conn.CustomData()[firstBackend] = row[1]
		return suits(ctx, conn, validate)
	}
	poolers := newPoolerCheck(config)
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		if err := poolers.refuse(ctx, conn); err != nil || afterConnect == nil {
			return err
		}
		return afterConnect(ctx, conn)
	}
	return config
}

// suits applies the caller's own check of a primary, such as target_session_attrs.
func suits(ctx context.Context, conn *pgconn.PgConn, validate pgconn.ValidateConnectFunc) error {
	if validate == nil {
		return nil
	}
	switch err := validate(ctx, conn); {
	case errors.Is(err, pgconn.ErrReadOnlyConnection):
		return errReadOnly
	case errors.Is(err, pgconn.ErrPrimaryConnection), errors.Is(err, pgconn.ErrReadWriteConnection):
		// The string is shared with a reader that wants a standby, which is of no use for locks.
		return nil
	default:
		return err
	}
}

// lastRow runs statements by the simple protocol, which any pooler passes, and
// returns the single row that the last one selects. A null is empty.
func lastRow(ctx context.Context, conn *pgconn.PgConn, statements string, columns int) ([]string, error) {
	results, err := conn.Exec(ctx, statements).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) > 0 {
		if rows := results[len(results)-1].Rows; len(rows) == 1 && len(rows[0]) == columns {
			row := make([]string, columns)
			for i, value := range rows[0] {
				row[i] = string(value)
			}
			return row, nil
		}
	}
	return nil, errors.New("the server did not answer with the row that was asked for")
}

// lastValue is lastRow for one column.
func lastValue(ctx context.Context, conn *pgconn.PgConn, statements string) (string, error) {
	row, err := lastRow(ctx, conn, statements, 1)
	if err != nil {
		return "", err
	}
	return row[0], nil
}
