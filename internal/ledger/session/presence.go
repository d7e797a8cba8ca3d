package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// ErrOccupied means that another session is this member.
var ErrOccupied = fmt.Errorf("another controller of this cluster is connected to the database: "+
	"stop it, or wait up to %g seconds for the server to drop a dead one", timing.Session.Seconds())

// Identity says who a member is.
type Identity struct {
	// Cluster and Reference together identify it.
	Cluster, Reference string
	// ClusterName is for display.
	ClusterName string
}

// Welcome is what a member learns as it arrives.
type Welcome struct {
	// Ledger is the ledger's UUID.
	Ledger string
	// Instance tells the ledger from its copies. It changes with each start of the server too.
	Instance string
	// Budget is how many mutexes the ledger may hold at once.
	Budget      int
	Recovering  bool
	RecoveredAt time.Time `json:"recovered_at"`
	// Bequeathed is the term of the leader that last left in good order, or zero.
	Bequeathed int64
	// Rows are the member's.
	Rows []ledger.Row
}

// Arrive makes this the member's only session, on a ledger of this version. It takes the
// member's presence, and learns which of its holds are on bridges.
func (s *Session) Arrive(ctx context.Context, who Identity, version int) (Welcome, error) {
	var answer struct {
		Welcome
		Session string
		Now     time.Time
		Carried []int64
	}
	err := s.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		// The session may have the presence already, from AwaitMigration, and advisory locks stack.
		if _, err := conn.Exec(ctx, PlannerSettings+"; select pg_advisory_unlock_all()"); err != nil {
			return err
		}
		if err := conn.QueryRow(ctx, "select dblock.enrol($1, $2), pg_backend_pid()", who.Cluster, who.Reference).Scan(&s.member, &s.pid); err != nil {
			return err
		}
		if err := s.takePresence(ctx, conn, &answer, who.ClusterName, version); err != nil {
			return err
		}
		s.SetClock(answer.Now)
		// No grant starts before all of this has been decoded, so it leaves out what it can.
		result, _ := conn.Query(ctx, "select jsonb_strip_nulls(to_jsonb(c) - '{ref, lock, rank, member}'::text[]) from dblock.claims c where member = $1", s.member)
		rows, err := pgx.CollectRows(result, pgx.RowTo[ledger.Row])
		answer.Rows = rows
		return err
	})
	if err != nil {
		return Welcome{}, err
	}
	s.uuid = answer.Session
	carried := make(map[int64]bool, len(answer.Carried))
	for _, seq := range answer.Carried {
		carried[seq] = true
	}
	for _, row := range answer.Rows {
		if carried[row.Seq] {
			s.locks.inherit(row.Claim.Ref)
		}
	}
	return answer.Welcome, nil
}

// Serve tells a session that has arrived where to find the member's rows.
func (s *Session) Serve(claims Claims) { s.claims = claims }

// takePresence outlasts other members' transactions. One that has found this member
// absent shares its presence lock until it ends, and is no other copy of this member.
func (s *Session) takePresence(ctx context.Context, conn *pgx.Conn, into any, clusterName string, version int) error {
	for start := time.Now(); time.Since(start) < timing.LockWait; {
		err := conn.QueryRow(ctx, "select dblock.arrive($1, $2, $3)", s.member, clusterName, version).Scan(into)
		if ledger.SQLState(err) != "DL002" {
			return err
		}
		var vacant bool
		if conn.QueryRow(ctx, "select pg_try_advisory_xact_lock_shared($1, $2)", ledger.PresenceClass, s.member).Scan(&vacant) != nil || !vacant {
			break
		}
	}
	return ErrOccupied
}

// AwaitMigration is for a ledger that is outdated. It fails with [ErrOccupied] while the member's last
// controller is connected, since a migration would cut that off before it could leave its bridges.
//
// If the member has holds, the session then keeps its presence. However long the migration
// has to wait, the bridges stay, and no other cluster takes those holds over.
func (s *Session) AwaitMigration(ctx context.Context, who Identity) error {
	err := s.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var holds bool
		err := conn.QueryRow(ctx, `select id, exists (select from dblock.claims where member = m.id and state = 'held')
			from dblock.members m where cluster = $1 and reference = $2`, who.Cluster, who.Reference).Scan(&s.member, &holds)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return nil
		case err != nil:
			return err
		case !holds:
			// It only looks, or its waiters would block those of other clusters.
			_, err = conn.Exec(ctx, "select pg_advisory_xact_lock_shared($1, $2)", ledger.PresenceClass, s.member)
			return err
		}
		if _, err := conn.Exec(ctx, "select pg_advisory_lock($1, $2)", ledger.PresenceClass, s.member); err != nil {
			return err
		}
		// Otherwise the whole wait would count as an absence, if this session ever ended.
		_, err = conn.Exec(ctx, "delete from dblock.absences where member = $1", s.member)
		return err
	})
	if ledger.SQLState(err) == "55P03" {
		return ErrOccupied
	}
	return err
}

// Adopt switches to new connection settings, such as a rotated password, with
// no gap. It returns false, and changes nothing, if they lead somewhere else.
func (s *Session) Adopt(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	probe, err := pglock.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	defer probe.Close()
	// A copy of the database has our row too, but not our presence.
	var same bool
	err = probe.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `select exists (select from dblock.members where id = $1 and session = $2)
			and not pg_try_advisory_xact_lock_shared($3, $1)`, s.member, s.uuid, ledger.PresenceClass).Scan(&same)
	})
	if err != nil && !ledgerMissing(err) {
		return false, err
	}
	if same {
		s.conn.SetConfig(config)
	}
	return same, nil
}
