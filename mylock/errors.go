package mylock

import (
	"errors"

	"github.com/go-sql-driver/mysql"

	"dblock.dev/dblock/internal/locking"
	"dblock.dev/dblock/internal/mysqlconf"
)

// These are the same values as pglock's.
var (
	// ErrBusy means that a try found the lock taken.
	ErrBusy = locking.ErrBusy
	// ErrLost means that the connection ended, and its locks with it.
	ErrLost = locking.ErrLost
	// ErrClosed means that the session was closed.
	ErrClosed = locking.ErrClosed
	// ErrUnlocked is the cause of a lock's context after Unlock.
	ErrUnlocked = locking.ErrUnlocked
)

var (
	// ErrConnString means that a connection string can't be read. It doesn't quote the string.
	ErrConnString = mysqlconf.ErrConnString
	// ErrStandby means that the server is read-only, as a replica is.
	ErrStandby = errors.New("the server is read-only, as a replica is, where a named lock excludes nobody on the primary: connect to the primary")
	// ErrMultiPrimary means that other nodes of the server's cluster take writes too.
	ErrMultiPrimary = errors.New("the server is a node of a Galera or multi-primary cluster, where a named lock excludes nobody on the other nodes: " +
		"use a server that is the only primary")
	// ErrTiDB means that the server is TiDB, where a named lock is a transaction, and ends with that one's time to live.
	ErrTiDB = errors.New("the server is TiDB, where a named lock expires while its session lives on: use MySQL or MariaDB")
	// ErrPooled means that statements of one connection reach several of the server's.
	ErrPooled = errors.New("the connection goes through a pooler that shares the server's connections, where two clients can hold one lock: " +
		"connect to MySQL directly, or turn the pooler's multiplexing off")
)

var (
	errCharacters = errors.New("a MySQL lock's name can have no NUL, and no character beyond U+FFFF, such as an emoji")
	errNotHeld    = errors.New("the server says that the lock was not held")
	errEnded      = errors.New("the server ended the wait for the lock")
)

// The server's error numbers.
const (
	duplicateKey     = 1062
	noSuchTable      = 1146
	lockWaitTimeout  = 1205
	deadlock         = 1213
	unknownStatement = 1243
	noSuchSavepoint  = 1305
)

// numberOf is zero for an error that is not the server's.
func numberOf(err error) uint16 {
	if answer, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return answer.Number
	}
	return 0
}
