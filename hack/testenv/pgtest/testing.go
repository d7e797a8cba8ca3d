package pgtest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Main runs a package's tests with one server, which it stores in *server, and
// returns the exit code:
//
//	var postgres *pgtest.Server
//
//	func TestMain(m *testing.M) { os.Exit(pgtest.Main(m, &postgres, pgtest.Options{})) }
//
// Under go test -short it starts none, and every test that asks for a server or a
// database is skipped. So are all examples, which have no way to skip themselves.
func Main(m *testing.M, server **Server, opts Options) int {
	if flag.Parse(); testing.Short() {
		if err := flag.Set("test.skip", "^Example"); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return m.Run()
	}
	s, err := newInMemory(opts)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	*server = s
	code := m.Run()
	if err := s.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// ForTest starts a server for one test, which is free to stop or crash it.
func ForTest(t testing.TB, opts Options) *Server {
	t.Helper()
	skipIfShort(t)
	s, err := newInMemory(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("PostgreSQL's log:\n%s", s.Log())
		}
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// newInMemory keeps a test's server off the disk, which other suites load.
// A statement that waits 8 seconds for it costs the client its session.
func newInMemory(opts Options) (*Server, error) {
	opts.inMemory = true
	return New(opts)
}

// Database is CreateDatabase for a test.
func (s *Server) Database(t testing.TB) Database {
	t.Helper()
	skipIfShort(t)
	db, err := s.CreateDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return db
}

// Connect opens a connection that is closed when the test ends.
func (d Database) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), d.URL())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs PostgreSQL, and -short asks for the tests that don't")
	}
}
