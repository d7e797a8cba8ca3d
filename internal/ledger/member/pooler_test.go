package member_test

import (
	"testing"

	"dblock.dev/dblock/hack/testenv/bouncertest"
)

func TestAMemberStopsListeningBeforePgBouncerResetsItsConnections(t *testing.T) {
	t.Parallel()
	db := postgres.Database(t)
	watcher := db.Connect(t)
	exec(t, watcher, "create table resets (channels int)")
	const reset = "insert into resets select count(*) from pg_listening_channels()"
	join(t, bouncertest.ForTest(t, db, bouncertest.Session, "server_reset_query = "+reset), "east").Member.Close()

	eventually(t, "each connection is reset", func() bool {
		return value[bool](t, watcher, `select not exists (select from pg_stat_activity
			where usename = user and pid <> pg_backend_pid() and (query, state) <> ($1, 'idle'))`, reset)
	})
	if !value[bool](t, watcher, "select coalesce(max(channels) = 0, false) from resets") {
		t.Errorf("at each reset, the channels were %v", value[[]int](t, watcher, "select array_agg(channels) from resets"))
	}
}
