package pglock_test

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/pglock"
)

// newDatabase returns the URL of an empty database.
func newDatabase() string {
	db, err := postgres.CreateDatabase(context.Background())
	check(err)
	return db.URL()
}

func newPool(schema string) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), newDatabase()+"&pool_max_conns=20")
	check(err)
	_, err = pool.Exec(context.Background(), schema)
	check(err)
	return pool
}

// heldLock does what the controller does for a Job, and returns the Job's token.
func heldLock() (*pgxpool.Pool, int64) {
	ctx := context.Background()
	pool := newPool("create table backups (at timestamptz)")
	member, err := new(member.Joiner).Join(ctx, pool.Config().ConnConfig, member.Options{Wake: func(ledger.Ref) {}, Changed: func(ledger.Change) {}})
	check(err)
	defer member.Close()
	claim := ledger.Claim{Mutexes: []ledger.Mutex{{Name: "orders", Key: pglock.NamedKey("shop", "orders")}}}
	_, err = member.Acquire(ctx, claim, nil)
	check(err)
	return pool, member.Lookup(claim.Ref).Token
}
