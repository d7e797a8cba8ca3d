package ledger

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/internal/park"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// ErrOccupied means that another session is this member.
var ErrOccupied = fmt.Errorf("another controller of this cluster is connected to the database: "+
	"stop it, or wait up to %g seconds for the server to drop a dead one", timing.Session.Seconds())

// Options say who a member is, and where its news goes.
type Options struct {
	// Cluster and Reference together identify the member.
	Cluster, Reference string
	// ClusterName is for display.
	ClusterName string

	// MaxClaims caps each namespace's claims. Zero is no cap.
	MaxClaims int
	// ShareBudget keeps each namespace to half of the lock budget.
	ShareBudget bool
	// ByName also has a claim wait for the holders of its lock and id that have one of
	// its mutexes' names under another key, as they do after an edit of that lock.
	ByName bool

	// Previous is the member that this one follows, on the same database, or nil.
	// If the ledger has gone since, Join fails with [ErrVanished] unless Reinstall is set.
	Previous  *Member
	Reinstall bool

	// Wake is called for an own claim that may be able to move on, and Changed
	// when any member's claims change. Neither may block.
	Wake    func(Ref)
	Changed func(Change)
	// Marked, if set, is called once for each own hold that gets a mark.
	Marked func(Mark)
}

// Change says which locks to describe again. With no Lock it means all of the
// namespace's, and the zero value means all of them.
type Change struct {
	Namespace string       `json:"namespace"`
	Lock      string       `json:"lock"`
	Keys      []pglock.Key `json:"keys"`
}

// Member is one cluster's session on one ledger. It is safe for concurrent use,
// but calls for one claim must not overlap. Those that are pending at one time share
// a round trip and a commit, and each fails alone.
type Member struct {
	options Options
	schema  schema
	session *pglock.Session
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	id, pid   int32
	sessionID string
	ledgerID  string
	budget    int
	// bridges: the ledger had them when the member arrived.
	bridges    bool
	bequeathed int64
	// takeOverAt is zero until it has settled: a member that fails to is closed, and would drop what it took.
	takeOverAt time.Time
	// crowded: the server had no room for the listener.
	crowded atomic.Bool

	// queue has the calls for the worker, and questions those for the listener. callers
	// and askers bound the controller's passes that wait for each.
	queue           queue
	questions       questions
	callers, askers park.Line
	busySince       atomic.Pointer[time.Time]

	rows  mirror
	locks grips
	// room is what was left of the budget after the last batch or tick.
	room     atomic.Int64
	failures failures
	health   atomic.Pointer[Health]
	outdated atomic.Pointer[OutdatedError]
	skew     atomic.Int64
}

// The tables swing between empty and huge, and a plan made at one size must
// serve at the other. One that sorts reads a whole queue to find its first waiter.
const plannerSettings = `set enable_seqscan = off; set enable_bitmapscan = off; set enable_hashjoin = off;
set enable_mergejoin = off; set enable_sort = off; set jit = off; set plan_cache_mode = force_generic_plan`

// Join connects, installs or upgrades the ledger if need be, takes the member's
// presence, and takes again the advisory locks of the holds that no bridge has kept. The caller then
// re-asserts any hold that the ledger lacks, and calls [Member.Settle].
//
// It also joins a ledger that it can't upgrade: see [Member.Outdated].
func Join(ctx context.Context, config *pgx.ConnConfig, options Options) (*Member, error) {
	return currentSchema().join(ctx, config, options)
}

func (s schema) join(ctx context.Context, config *pgx.ConnConfig, options Options) (*Member, error) {
	session, err := pglock.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	m := &Member{options: options, schema: s, session: session, queue: queue{news: make(chan struct{}, 1)}, rows: newMirror(), locks: newGrips()}
	m.ctx, m.end = context.WithCancelCause(session.Context())
	context.AfterFunc(m.ctx, session.Close)
	if err := m.start(ctx); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Member) start(ctx context.Context) error {
	if err := m.upgrade(ctx, true); err != nil {
		return err
	}
	if err := m.session.Do(ctx, m.arrive); err != nil {
		return m.whyNotArrived(err)
	}
	if err := m.expectOthers(); err != nil {
		return err
	}
	// If bridges have the connections that the listener needs, only this member can get them to end.
	listener, err := m.dialListener(ctx)
	if err != nil && (!m.crowded.Load() || len(m.locks.bridgedRefs()) == 0) {
		return fmt.Errorf("listen for changes: %w", err)
	}
	m.workers.Go(func() { m.listen(listener) })
	m.workers.Go(m.work)
	err = m.do(ctx, func() error {
		if err := m.retake(m.doubtfulHolds()); err != nil {
			return err
		}
		m.offerSpares()
		return m.outlastBlockers(ctx)
	})
	if err != nil {
		return err
	}
	// A failure that matters ends the member, and any other costs each waiter one call.
	if m.do(ctx, func() error { return m.tick(true) }) == nil && m.Outdated() == nil {
		m.rows.assumeWaiting()
	}
	m.workers.Go(m.keepUp)
	return nil
}

func (m *Member) whyNotArrived(err error) error {
	switch state := sqlState(err); {
	case state == "DL002":
		return ErrOccupied
	case state == "DL004":
		return ErrClaimsTooNew
	case ledgerMissing(err) && m.Outdated() != nil:
		// Someone dropped a function, and the upgrade would have put it back.
		return m.Outdated()
	default:
		return err
	}
}

func (m *Member) arrive(ctx context.Context, conn *pgx.Conn) error {
	settings := plannerSettings
	if m.options.ByName {
		settings += "; set dblock.by_name = on"
	}
	if _, err := conn.Exec(ctx, settings); err != nil {
		return err
	}
	if err := conn.QueryRow(ctx, "select dblock.enrol($1, $2), pg_backend_pid()", m.options.Cluster, m.options.Reference).Scan(&m.id, &m.pid); err != nil {
		return err
	}
	var welcome welcome
	if err := m.takePresence(ctx, conn, &welcome); err != nil {
		return err
	}
	m.ledgerID, m.sessionID, m.budget = welcome.Ledger, welcome.Session, welcome.Budget
	m.skew.Store(int64(time.Until(welcome.Now)))
	m.health.Store(&Health{Room: m.budget, Members: welcome.Members, Recovering: welcome.Recovering})

	// No grant starts before all of this has been decoded, so it leaves out what it can.
	result, _ := conn.Query(ctx, "select jsonb_strip_nulls(to_jsonb(c) - '{ref, lock, rank, member}'::text[]) from dblock.claims c where member = $1", m.id)
	rows, err := pgx.CollectRows(result, pgx.RowTo[Row])
	for _, row := range rows {
		m.store(row)
	}
	m.bridges, m.bequeathed = welcome.Carried != nil, welcome.Bequeathed
	for _, seq := range welcome.Carried {
		if row := m.rows.bySeq(seq); row != nil {
			m.locks.inherit(row.Claim.Ref)
		}
	}
	return err
}

// welcome is the answer of dblock.arrive.
type welcome struct {
	Ledger, Session string
	Budget, Members int
	Recovering      bool
	Now             time.Time
	// Carried are the holds that bridges have kept. An outdated ledger may give neither of these.
	Carried    []int64
	Bequeathed int64
}

// takePresence outlasts other members' transactions. One that has found this member
// absent shares its presence lock until it ends, and is no other copy of this member.
func (m *Member) takePresence(ctx context.Context, conn *pgx.Conn, into *welcome) error {
	// The protocol is a setting and not an argument, so that a ledger of any age takes this call.
	const sql = "select dblock.arrive($1, $2) from set_config('dblock.protocol', $3, true)"
	for start := time.Now(); ; {
		err := conn.QueryRow(ctx, sql, m.id, m.options.ClusterName, strconv.Itoa(protocol)).Scan(into)
		var vacant bool
		if sqlState(err) != "DL002" || time.Since(start) > timing.LockWait ||
			conn.QueryRow(ctx, "select pg_try_advisory_xact_lock_shared($1, $2)", presenceClass, m.id).Scan(&vacant) != nil || !vacant {
			return err
		}
	}
}

// Settle says that the ledger has every hold of this member's cluster. After a
// promotion or a restore, grants wait for that from every member.
func (m *Member) Settle(ctx context.Context) error {
	return m.do(ctx, func() error {
		err := m.query(nil, "select dblock.settle($1)", m.id)
		if err == nil {
			// The first grants go ahead of a long takeover.
			m.takeOverAt = time.Now().Add(time.Duration(len(m.locks.bridgedRefs())) * 100 * time.Microsecond)
		}
		return err
	})
}

// Resign closes the member. If it has no claims, or only ones that are aside, the
// ledger forgets all of it but their places, and no recovery waits for it.
func (m *Member) Resign(ctx context.Context) error {
	defer m.Close()
	return m.do(ctx, func() error { return m.query(nil, "select dblock.resign($1)", m.id) })
}

// Close ends the session. The member's holds stay in the ledger, and have a gap: see [Member.Leave].
func (m *Member) Close() {
	m.end(pglock.ErrClosed)
	m.session.Close()
	m.workers.Wait()
}

// Context ends with the member, and its cause says why.
func (m *Member) Context() context.Context { return m.ctx }

// LedgerID is the ledger's UUID.
func (m *Member) LedgerID() string { return m.ledgerID }

// Budget is how many mutexes the ledger may hold at once.
func (m *Member) Budget() int { return m.budget }

// Now estimates the time on the database's clock.
func (m *Member) Now() time.Time { return time.Now().Add(time.Duration(m.skew.Load())) }

// Adopt switches to new connection settings, such as a rotated password, with
// no gap. It returns false, and changes nothing, if they lead somewhere else.
func (m *Member) Adopt(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	probe, err := pglock.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	defer probe.Close()
	// A copy of the database has our row too, but not our presence.
	var same bool
	err = probe.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `select exists (select from dblock.members where id = $1 and session = $2)
			and not pg_try_advisory_xact_lock_shared($3, $1)`, m.id, m.sessionID, presenceClass).Scan(&same)
	})
	if err != nil && !ledgerMissing(err) {
		return false, err
	}
	if same {
		m.session.SetConfig(config)
	}
	return same, nil
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// ledgerMissing reports an undefined schema, table or function.
func ledgerMissing(err error) bool {
	state := sqlState(err)
	return state == "3F000" || state == "42P01" || state == "42883"
}
