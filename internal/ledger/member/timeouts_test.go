package member_test

import (
	"testing"

	"dblock.dev/dblock/internal/ledger/listener"
	"dblock.dev/dblock/internal/ledger/session"
	"dblock.dev/dblock/pglock"
)

const limitTransactions = "alter role current_user set transaction_timeout = '500ms'"

func TestARolesTransactionTimeoutEndsNoMigration(t *testing.T) {
	t.Parallel()
	s, slow := newSite(t), next("select pg_sleep(1)", "")
	exec(t, s.owner.Connect(t), limitTransactions)
	joinAs(t, slow, s.owner, "east").Close()

	slow.Migrations = append(slow.Migrations, "select pg_sleep(1)")
	exec(t, s.owner.Connect(t), slow.Script(s.member.User))
}

func TestTheListenerOverridesARolesTransactionTimeout(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	exec(t, db.Connect(t), limitTransactions)
	config, err := pglock.ParseConfig(db.URL())
	must(t, err)
	s, err := session.Connect(t.Context(), config)
	must(t, err)
	defer s.Close()
	conn, err := listener.New(s, nil, nil, nil).Dial(t.Context())
	must(t, err)
	defer conn.Close(t.Context())
	if got := value[string](t, conn, "show transaction_timeout"); got != "0" {
		t.Errorf("transaction_timeout is %s", got)
	}
}
