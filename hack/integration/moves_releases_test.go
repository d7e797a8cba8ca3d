package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/kindenv/shell"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/hack/testenv/proc"
	"dblock.dev/dblock/hack/testenv/programs"
)

// startRelease starts a server from the programs in bin. It returns a database as CloudNativePG makes one.
func (e *env) startRelease(bin string) pgtest.Database {
	e.Helper()
	dir, err := os.MkdirTemp("/tmp", "dblock-postgres-")
	e.must(err)
	e.Cleanup(func() { e.must(os.RemoveAll(dir)) })
	spec := proc.Spec{Log: filepath.Join(dir, "log"), OrphanSignal: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		const nobody = 65534 // PostgreSQL refuses to run as root
		spec.User = &syscall.Credential{Uid: nobody, Gid: nobody}
		e.must(os.Chown(dir, nobody, nobody))
	}
	admin := pgtest.Database{Host: "127.0.0.1", Port: e.reservePort().Number(), Name: "postgres", User: "postgres"}
	spec.Path, spec.Args = "/bin/sh", []string{"-ec", `cd "$2"
		"$1/initdb" -D data --username postgres --auth trust --encoding UTF8 --no-locale --no-sync
		exec "$1/postgres" -D data -F -h 127.0.0.1 -p "$3" -k ""`, "sh", bin, dir, admin.Port}
	server, err := proc.Start(spec)
	e.must(err)
	e.Cleanup(func() { e.must(server.Stop(syscall.SIGQUIT)) })
	e.must(server.Await(func(ctx context.Context) error {
		conn, err := pgx.Connect(ctx, admin.URL())
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	}))
	e.exec(admin, "CREATE ROLE app LOGIN")
	e.exec(admin, "CREATE DATABASE app OWNER app")
	return pgtest.Database{Host: admin.Host, Port: admin.Port, Name: "app", User: "app", Password: "unchecked"}
}

// copyLedger calls the function in docs/install.md. Each server's own programs stand where that has kubectl exec.
func (e *env) copyLedger(from, to pgtest.Database, toBin, end string) error {
	e.Helper()
	manual, err := os.ReadFile("../../docs/install.md")
	e.must(err)
	pgDump, err := programs.Path("pg_dump")
	e.must(err)
	function := strings.NewReplacer(
		"kubectl exec dblock-postgresql-0 -n dblock-system -- pg_dump", `"$PG_DUMP" --dbname "$FROM"`,
		"kubectl exec -i locks-1 -n dblock-system -c postgres --", `PATH="$TO_BIN:$PATH" PGHOST=127.0.0.1 PGPORT="$TO_PORT" PGUSER=postgres`,
	).Replace(string(regexp.MustCompile("(?s)```sh\n(copy_ledger.*?)```").FindSubmatch(manual)[1]))
	cmd := exec.CommandContext(e.Context(), "sh", "-c", function+"copy_ledger "+end)
	cmd.Dir = e.TempDir()
	cmd.Env = append(os.Environ(), "PG_DUMP="+pgDump, "FROM="+from.URL(), "TO_BIN="+toBin, "TO_PORT="+to.Port)
	_, err = shell.Output(cmd)
	return err
}

// The kind suite runs the manual's other commands.
func TestTheManualsMoveIntoEachReleaseOfPostgreSQL(t *testing.T) {
	t.Parallel()
	// The psql of the first four is from before \restrict, and the first three have no transaction_timeout.
	for _, release := range []string{"14.12", "15.8", "16.4", "17.5", "18.4"} {
		t.Run(release, func(t *testing.T) {
			e := setup(t)
			bin, err := programs.PostgreSQL(release)
			e.must(err)
			old, moved := e.tenantDatabase(), e.startRelease(bin)
			e.create(newSecret("credentials", keys{"uri": old.URL()}), withSecret(newLock(orders), "credentials"), newJob("earlier", orders))
			e.exit(e.awaitStart("job/earlier"), 0)
			e.create(newJob("first", orders))
			run := e.awaitStart("job/first")
			e.enqueue(newJob("next", orders))

			e.must(e.copyLedger(old, moved, bin, "rollback"))
			e.must(e.controller.Kill())
			e.must(e.copyLedger(old, moved, bin, "commit"))
			e.repoint("credentials", moved.URL())
			e.must(e.controller.Start())

			e.awaitMoveTo(moved)
			e.awaitQueue(orders, "job/first", "job/next")
			e.exit(run, 0)
			e.exit(e.awaitStart("job/next"), 0)
			e.awaitSQL(moved, "SELECT count(*) = 3 FROM dblock.past")
		})
	}
}

func TestTheManualsTrialCopyFailsOnAReleaseThatIsTooOld(t *testing.T) {
	e := setup(t)
	bin, err := programs.PostgreSQL("13.23")
	e.must(err)
	e.create(newLock(orders))
	e.awaitQueue(orders, "")
	e.wantMention(fmt.Sprint(e.copyLedger(e.db, e.startRelease(bin), bin, "rollback")), `unrecognized configuration parameter "idle_session_timeout"`)
}
