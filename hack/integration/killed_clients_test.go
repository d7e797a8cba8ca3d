package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"dblock.dev/dblock/hack/testenv/await"
	"dblock.dev/dblock/hack/testenv/bouncertest"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/hack/testenv/programs"
	"dblock.dev/dblock/hack/testenv/relay"
)

// slowMigration lasts for as long as the test holds the advisory lock 1.
const slowMigration = "CREATE TABLE migrated AS SELECT pg_advisory_xact_lock(1)::text"

// samplesOptions returns the PGOPTIONS of the samples' migrations.
func (e *env) samplesOptions() (options string) {
	e.Helper()
	for _, name := range []string{"jobs.yaml", "pipeline.yaml", "helm/templates/migrate.yaml"} {
		sample, err := os.ReadFile("../../config/samples/" + name)
		e.must(err)
		match := regexp.MustCompile(`name: PGOPTIONS, value: (.*)}`).FindSubmatch(sample)
		if match == nil || options != "" && options != string(match[1]) {
			e.Fatalf("%s has no PGOPTIONS, or not those of the other samples", name)
		}
		options = string(match[1])
	}
	return options
}

// migrationCommand returns a client that runs slowMigration.
func (e *env) migrationCommand(client string, db pgtest.Database) *exec.Cmd {
	e.Helper()
	if client == "psql" {
		psql, err := programs.Path("psql")
		e.must(err)
		return exec.CommandContext(e.Context(), psql, "--command", slowMigration, db.URL())
	}
	migrate, err := programs.Migrate()
	e.must(err)
	dir := e.TempDir()
	e.must(os.WriteFile(filepath.Join(dir, "1_slow.up.sql"), []byte(slowMigration), 0o600))
	return exec.CommandContext(e.Context(), migrate, "-path", dir, "-database", db.URL(), "up")
}

// This is what docs/recipes.md says of client_connection_check_interval.
func TestTheStatementOfAKilledClient(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		client                           string
		options, onRole, bouncer, cutOff bool
		wantEnded                        bool
	}{
		"RunsOnByDefault":           {client: "psql"},
		"EndsWithTheSamplesOptions": {client: "psql", options: true, wantEnded: true},
		"EndsUnderGolangMigrate":    {client: "migrate", options: true, wantEnded: true},
		"EndsBehindPgBouncer":       {client: "psql", onRole: true, bouncer: true, wantEnded: true},
		"RunsOnIfTheNetworkIsLost":  {client: "psql", options: true, cutOff: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEnv(t)
			// golang-migrate's driver refuses the single iteration that this server hashes passwords with.
			e.exec(e.db, fmt.Sprintf("SET scram_iterations = 4096; ALTER ROLE %s PASSWORD '%s'", e.db.User, e.db.Password))
			if test.onRole {
				e.exec(e.db, "ALTER ROLE current_user SET client_connection_check_interval = '100ms'")
			}
			link, db := e.newLink(), e.db
			relayed, err := link.TCP(address(db))
			e.must(err)
			db.Host, db.Port, _ = strings.Cut(relayed, ":")
			if test.bouncer {
				db = bouncertest.ForTest(t, e.db, bouncertest.Session)
			}
			blocker := e.db.Connect(t)
			_, err = blocker.Exec(t.Context(), "SELECT pg_advisory_lock(1)")
			e.must(err)

			client := e.migrationCommand(test.client, db)
			if test.options {
				client.Env = append(os.Environ(), "PGOPTIONS="+e.samplesOptions())
			}
			e.must(client.Start())
			const running = "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory')"
			e.awaitSQL(e.db, "SELECT "+running)
			if test.cutOff {
				defer link.Stall(relay.Sent).End()
			}
			e.must(client.Process.Kill())
			killed := time.Now()
			_ = client.Wait() // it reports the kill

			wantRunning := func(want bool) func() error {
				return func() error {
					var got bool
					if e.must(blocker.QueryRow(t.Context(), "SELECT "+running).Scan(&got)); got != want {
						return fmt.Errorf("the statement is running: %t", got)
					}
					return nil
				}
			}
			// Thirty intervals leave room for a busy machine.
			poll := await.Poll{Every: 5 * time.Millisecond, For: 3 * time.Second}
			if test.wantEnded {
				poll.Eventually(t, wantRunning(false))
				t.Logf("it ended %s after the kill", time.Since(killed))
			} else {
				poll.Consistently(t, wantRunning(true))
			}
			// The test gets the lock again only once the statement's transaction is over.
			_, err = blocker.Exec(t.Context(), "SELECT pg_advisory_unlock(1); SELECT pg_advisory_lock(1)")
			e.must(err)
			if committed := queryOne[bool](e, e.db, "SELECT to_regclass('migrated') IS NOT NULL"); committed == test.wantEnded {
				t.Errorf("the statement was committed: %t", committed)
			}
		})
	}
}
