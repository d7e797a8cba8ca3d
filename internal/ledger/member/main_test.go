package member_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/hack/testenv/await"
	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/pglock"
)

var postgres *pgtest.Server

func TestMain(m *testing.M) {
	os.Exit(pgtest.Main(m, &postgres, pgtest.Options{Settings: map[string]string{"max_connections": "200"}}))
}

// cluster is a member, and the wake-ups that it has had.
type cluster struct {
	*member.Member
	t     *testing.T
	db    pgtest.Database
	pid   int
	woken sync.Map
}

// Close also waits until the server has dropped the session. If a statement
// is running, as the upkeep often is, the member looks present until that ends.
func (c *cluster) Close() {
	c.t.Helper()
	c.Member.Close()
	conn := c.db.Connect(c.t)
	defer conn.Close(c.t.Context())
	eventually(c.t, "the server has dropped the session", func() bool {
		return value[bool](c.t, conn, "select not exists (select from pg_stat_activity where pid = $1)", c.pid)
	})
}

func tryJoin(t *testing.T, db pgtest.Database, options member.Options) (*cluster, error) {
	return tryJoinAs(t, schema.Current(), db, options)
}

func tryJoinAs(t *testing.T, release schema.Schema, db pgtest.Database, options member.Options) (*cluster, error) {
	a := newApplicant(t, release, db, options)
	defer a.Close()
	return a.try()
}

// applicant is a controller that has yet to join.
type applicant struct {
	member.Joiner
	t   *testing.T
	try func() (*cluster, error)
	// edits counts the changes to its settings.
	edits byte
}

func newApplicant(t *testing.T, release schema.Schema, db pgtest.Database, options member.Options) *applicant {
	a, c := &applicant{t: t}, &cluster{t: t, db: db}
	t.Cleanup(a.Close)
	options.ClusterName = options.Cluster
	options.Wake = func(ref ledger.Ref) { c.woken.Store(ref, true) }
	options.Changed = func(ledger.Change) {}
	a.try = func() (*cluster, error) {
		config, err := pglock.ParseConfig(db.URL())
		if err != nil {
			return nil, err
		}
		options.ConfigVersion[0] = a.edits
		if c.Member, err = a.JoinAs(t.Context(), release, config, options); err != nil {
			return nil, err
		}
		t.Cleanup(c.Member.Close)
		return c, c.Query(&c.pid, "select pg_backend_pid()")
	}
	return a
}

func (a *applicant) wantRefusal() *schema.MigrationError {
	a.t.Helper()
	_, err := a.try()
	refusal, ok := errors.AsType[*schema.MigrationError](err)
	if !ok {
		a.t.Fatalf("Join: %v, want a migration that was refused", err)
	}
	return refusal
}

// persist tries again, as a controller does, while the migration gives way. Autovacuum alone can cause that.
func (a *applicant) persist() (*cluster, error) {
	for tries := 1; ; tries++ {
		c, err := a.try()
		if refusal, ok := errors.AsType[*schema.MigrationError](err); !ok || !refusal.Blocked() || tries == 25 {
			return c, err
		}
	}
}

func (a *applicant) wantMember() *cluster {
	a.t.Helper()
	c, err := a.persist()
	must(a.t, err)
	must(a.t, c.Settle(a.t.Context()))
	return c
}

// joinUnsettled is a member that has not yet squared its rows.
func joinUnsettled(t *testing.T, db pgtest.Database, name string) *cluster {
	t.Helper()
	c, err := tryJoin(t, db, member.Options{Cluster: name})
	must(t, err)
	return c
}

func join(t *testing.T, db pgtest.Database, name string) *cluster {
	t.Helper()
	return joinAs(t, schema.Current(), db, name)
}

func joinAs(t *testing.T, release schema.Schema, db pgtest.Database, name string) *cluster {
	t.Helper()
	return newApplicant(t, release, db, member.Options{Cluster: name}).wantMember()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func claim(name string, mutexes ...ledger.Mutex) ledger.Claim {
	return ledger.Claim{
		Ref:    ledger.Ref{Kind: ledger.KindJob, Namespace: "default", Name: name, UID: name},
		Holder: "job/" + name, Lock: "orders", Mutexes: mutexes,
	}
}

func mutex(n int64) ledger.Mutex {
	return ledger.Mutex{Name: fmt.Sprint("m", n), Key: pglock.BigintKey(n)}
}

func (c *cluster) acquire(claim ledger.Claim, want ledger.Verdict) *ledger.Row {
	c.t.Helper()
	if got, err := c.Acquire(c.t.Context(), claim, nil); err != nil || got != want {
		c.t.Fatalf("Acquire(%s) = %s, %v; want %s", claim.Name, got, err, want)
	}
	return c.Lookup(claim.Ref)
}

func (c *cluster) turnedAway(claim ledger.Claim, want ledger.Outcome) *ledger.Row {
	c.t.Helper()
	row := c.acquire(claim, ledger.TurnedAway)
	if !row.TurnedAway() || row.Outcome != want {
		c.t.Fatalf("%s is %q, with the outcome %q; want %s", claim.Name, row.Inactive, row.Outcome, want)
	}
	return row
}

// acquireWhenWoken only asks again when the member says to, as a controller does.
func (c *cluster) acquireWhenWoken(claim ledger.Claim) *ledger.Row {
	c.t.Helper()
	eventually(c.t, claim.Name+" is woken and granted", func() bool {
		if _, woken := c.woken.LoadAndDelete(claim.Ref); !woken {
			return false
		}
		verdict, err := c.Acquire(c.t.Context(), claim, nil)
		must(c.t, err)
		return verdict == ledger.Granted
	})
	return c.Lookup(claim.Ref)
}

func (c *cluster) release(claim ledger.Claim, succeeded bool, want ledger.Verdict) {
	c.t.Helper()
	var outcome ledger.Outcome
	if succeeded {
		outcome = ledger.OutcomeSucceeded
	}
	if got, err := c.Release(c.t.Context(), claim.Ref, outcome); err != nil || got != want {
		c.t.Fatalf("Release(%s) = %s, %v; want %s", claim.Name, got, err, want)
	}
}

func (c *cluster) awaitMark(claim ledger.Claim, mark ledger.Mark) {
	c.t.Helper()
	eventually(c.t, claim.Name+" is marked "+string(mark), func() bool { return c.Lookup(claim.Ref).Mark == mark })
}

func eventually(t *testing.T, what string, check func() bool) {
	t.Helper()
	await.Eventually(t, func() error {
		if !check() {
			return errors.New("still waiting until " + what)
		}
		return nil
	})
}

func value[T any](t *testing.T, conn *pgx.Conn, sql string, args ...any) (got T) {
	t.Helper()
	must(t, conn.QueryRow(t.Context(), sql, args...).Scan(&got))
	return got
}

func exec(t *testing.T, conn *pgx.Conn, sql string, args ...any) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql, args...)
	must(t, err)
}

// startWaiting returns once a client's statement waits for a lock. Its result comes on the channel.
func startWaiting(t *testing.T, client, watcher *pgx.Conn, sql string) <-chan error {
	t.Helper()
	won := make(chan error)
	go func() {
		_, err := client.Exec(context.Background(), sql)
		won <- err
	}()
	eventually(t, "the client waits", func() bool {
		return value[bool](t, watcher, "select exists (select from pg_locks where pid = $1 and not granted)", client.PgConn().PID())
	})
	return won
}
