package member_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/schema"
)

// replication is an application's database, published FOR ALL TABLES, and its subscriber.
type replication struct {
	t  *testing.T
	db pgtest.Database
	// publisher is the database's owner, and subscriber a superuser.
	publisher, subscriber *pgx.Conn
}

func newReplication(t *testing.T) replication {
	t.Parallel()
	server := pgtest.ForTest(t, pgtest.Options{Settings: map[string]string{"wal_level": "logical", "wal_retrieve_retry_interval": "100ms"}})
	db := server.Database(t)
	r := replication{t: t, db: db, publisher: db.Connect(t), subscriber: server.Superuser(server.Database(t).Name).Connect(t)}
	for _, conn := range []*pgx.Conn{r.publisher, r.subscriber} {
		exec(t, conn, "create table orders (id serial primary key)")
	}
	admin := server.Superuser(db.Name)
	exec(t, admin.Connect(t), "create publication everything for all tables")
	// On one server, a subscription that made its own slot would wait for itself.
	exec(t, admin.Connect(t), "select pg_create_logical_replication_slot('reports', 'pgoutput')")
	exec(t, r.subscriber, fmt.Sprintf("create subscription reports connection '%s' publication everything with (create_slot = false)", admin.URL()))
	r.wantRowsToArrive()
	return r
}

func (r replication) wantRowsToArrive() {
	r.t.Helper()
	eventually(r.t, "each table has been copied", func() bool {
		return value[bool](r.t, r.subscriber, "select bool_and(srsubstate in ('s', 'r')) from pg_subscription_rel")
	})
	id := value[int](r.t, r.publisher, "insert into orders default values returning id")
	eventually(r.t, "the application's row has arrived", func() bool {
		return value[bool](r.t, r.subscriber, "select exists (select from orders where id = $1)", id)
	})
}

// takeTurn has the ledger insert, update and delete, which a published table with no replica identity would refuse.
func (r replication) takeTurn(c *cluster) {
	r.t.Helper()
	a := claim("a", mutex(1))
	c.acquire(a, ledger.Granted)
	c.release(a, true, ledger.Released)
	c.Close()
	r.wantRowsToArrive()
}

// wantRefusal returns a controller that has been kept from creating tables.
func (r replication) wantRefusal(release schema.Schema) *applicant {
	r.t.Helper()
	east := newApplicant(r.t, release, r.db, member.Options{Cluster: "east"})
	if refusal := east.wantRefusal(); !strings.Contains(refusal.Error(), `publication "everything"`) {
		r.t.Fatalf("the refusal is: %v", refusal)
	}
	r.wantRowsToArrive()
	return east
}

// The steps are those of docs/postgresql.md.
func TestAPublishedDatabaseGetsTablesOnlyFromTheScript(t *testing.T) {
	r := newReplication(t)
	east := r.wantRefusal(schema.Current())
	if value[bool](t, r.publisher, "select to_regnamespace('dblock') is not null") {
		t.Error("the schema was created")
	}
	exec(t, r.subscriber, schema.Current().Script(r.db.User))
	exec(t, r.publisher, schema.Current().Script(r.db.User))
	r.takeTurn(east.wantMember())
	exec(t, r.subscriber, "truncate dblock.ledger, dblock.first_row")
	exec(t, r.subscriber, "alter subscription reports refresh publication")
	r.takeTurn(east.wantMember())

	east = r.wantRefusal(later)
	exec(t, r.subscriber, later.Script(r.db.User))
	exec(t, r.publisher, later.Script(r.db.User))
	exec(t, r.publisher, "select dblock.future()")
	r.takeTurn(east.wantMember())
}

// A subscriber needs a new column as much as a new table.
func TestAPublishedLedgerGetsAColumnOnlyFromTheScript(t *testing.T) {
	r := newReplication(t)
	exec(t, r.subscriber, schema.Current().Script(r.db.User))
	exec(t, r.publisher, schema.Current().Script(r.db.User))
	release := next("alter table dblock.claims add column future int;", "")
	east := r.wantRefusal(release)
	exec(t, r.subscriber, release.Script(r.db.User))
	exec(t, r.publisher, release.Script(r.db.User))
	r.takeTurn(east.wantMember())
}

func TestTheScriptSaysWhatASubscriberNeeds(t *testing.T) {
	r := newReplication(t)
	config := r.publisher.Config()
	var said string
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { said += notice.Message + " " + notice.Hint }
	admin, err := pgx.ConnectConfig(t.Context(), config)
	must(t, err)
	defer admin.Close(t.Context())
	exec(t, admin, schema.Current().Script(r.db.User))
	if !strings.Contains(said, "publication everything") || !strings.Contains(said, "Run this script on each subscriber") {
		t.Errorf("the script said %q", said)
	}
	exec(t, r.subscriber, schema.Current().Script(r.db.User))
	r.takeTurn(join(t, r.db, "east"))
}

func TestOnlyAPublicationThatWouldTakeTheLedgerIsInTheWay(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	exec(t, s.owner.Connect(t), "create schema dblock; create table public.orders (id int primary key)")
	admin := s.superuser(t)
	exec(t, admin, `create publication listed for table public.orders; create publication other for tables in schema public;
		create publication ours for tables in schema dblock`)
	east := newApplicant(t, schema.Current(), s.owner, member.Options{Cluster: "east"})
	if refusal := east.wantRefusal(); refusal.Publication != "ours" {
		t.Errorf("the refusal is: %v", refusal)
	}
	exec(t, admin, "drop publication ours")
	east.wantMember()
}

// A published table with no replica identity refuses every UPDATE and DELETE. The ledger runs neither on these two.
func TestTheLedgersTablesHaveAReplicaIdentity(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	join(t, db, "east")
	got := value[string](t, db.Connect(t), `select string_agg(relname, ' ' order by relname) from pg_class
		where relnamespace = 'dblock'::regnamespace and relkind = 'r' and relpersistence = 'p' and pg_get_replica_identity_index(oid) is null`)
	if got != "first_row turnstile" {
		t.Errorf("the tables with no primary key are: %s", got)
	}
}
