package member

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/batch"
	"dblock.dev/dblock/internal/ledger/listener"
	"dblock.dev/dblock/internal/ledger/mirror"
	"dblock.dev/dblock/internal/ledger/schema"
	"dblock.dev/dblock/internal/ledger/session"
)

// ErrVanished means that the database no longer has the ledger that it had. A
// restore may be about to bring it back, and a new one would be in its way.
var ErrVanished = errors.New("the ledger has gone, as before a restore")

// Options say who a member is, and where its news goes.
type Options struct {
	// Cluster and Reference together identify the member.
	Cluster, Reference string
	// ClusterName is for display.
	ClusterName string
	// ConfigVersion changes with the connection's settings, so that a [Joiner] knows when to connect anew.
	ConfigVersion [sha256.Size]byte

	// MaxClaims caps each namespace's claims. Zero is no cap.
	MaxClaims int
	// ShareBudget keeps each namespace to half of the lock budget.
	ShareBudget bool

	// Wake is called for an own claim that may be able to move on, and Changed
	// when any member's claims change. Neither may block.
	Wake    func(ledger.Ref)
	Changed func(ledger.Change)
	// Marked, if set, is called once for each own hold that gets a mark.
	Marked func(ledger.Mark)

	// Previous is the member that this one follows, on the same database, or nil.
	// If the ledger has gone since, Join fails with [ErrVanished] unless Reinstall is set.
	Previous  *Member
	Reinstall bool
	// Recorded, if set, returns the members that the cluster has on record for a ledger. A recovery waits for them, and for those that Previous knew.
	Recorded func(ledgerID string) ([]ledger.MemberName, error)
}

func (o Options) identity() session.Identity {
	return session.Identity{Cluster: o.Cluster, Reference: o.Reference, ClusterName: o.ClusterName}
}

// Joiner joins a ledger. If that has yet to be migrated, it stays connected from one try to
// the next, for the reasons in [session.Session.AwaitMigration]. The zero value is ready.
type Joiner struct {
	// waiting is set after a try that failed with a [*schema.MigrationError] for an outdated ledger.
	waiting *session.Session
	// version is the [Options.ConfigVersion] that it connected with.
	version [sha256.Size]byte
}

// Join connects, installs or migrates the ledger if need be, takes the member's presence, and
// takes again the advisory locks of the holds that no bridge has kept. The caller then
// re-asserts any hold that the ledger lacks, and calls [Member.Settle].
//
// A session that waits for a migration is kept until one with newer settings has connected.
func (j *Joiner) Join(ctx context.Context, config *pgx.ConnConfig, options Options) (*Member, error) {
	return j.join(ctx, schema.Current(), config, options)
}

// Bridged returns the holds whose advisory locks bridges are keeping, while the joiner waits for a migration.
func (j *Joiner) Bridged(ctx context.Context) map[ledger.Ref]bool {
	if j.waiting == nil {
		return nil
	}
	return j.waiting.FindBridged(ctx)
}

// Close stops waiting for a migration. The joiner can be used again.
func (j *Joiner) Close() {
	if j.waiting != nil {
		j.waiting.Close()
		j.waiting = nil
	}
}

func (j *Joiner) join(ctx context.Context, wanted schema.Schema, config *pgx.ConnConfig, options Options) (_ *Member, err error) {
	s := j.waiting
	firstTry := s == nil || s.Context().Err() != nil || j.version != options.ConfigVersion
	if firstTry {
		if s, err = session.Connect(ctx, config); err != nil {
			return nil, err
		}
		j.Close()
	}
	j.waiting = nil
	err = migrate(ctx, s, wanted, options, firstTry)
	if refusal, ok := errors.AsType[*schema.MigrationError](err); ok && refusal.State == schema.Outdated {
		j.waiting, j.version = s, options.ConfigVersion
		return nil, err
	}
	m := &Member{session: s, changed: options.Changed, joined: time.Now()}
	if err == nil {
		err = m.start(ctx, wanted.Version(), options)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// migrate brings the ledger up to date, or installs one.
func migrate(ctx context.Context, s *session.Session, wanted schema.Schema, options Options, firstTry bool) error {
	var found schema.Installation
	err := s.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		found, err = wanted.Inspect(ctx, conn)
		return err
	})
	switch {
	case err != nil:
		return err
	case found.State == schema.Missing && options.Previous != nil && !options.Reinstall:
		return ErrVanished
	case found.State == schema.Outdated && firstTry:
		if err := s.AwaitMigration(ctx, options.identity()); err != nil {
			return err
		}
	}
	return s.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return wanted.Migrate(ctx, conn, found) })
}

func (m *Member) start(ctx context.Context, version int, options Options) error {
	welcome, err := m.session.Arrive(ctx, options.identity(), version)
	if err != nil {
		return err
	}
	m.ledgerID, m.instance, m.budget, m.bequeathed = welcome.Ledger, welcome.Instance, welcome.Budget, welcome.Bequeathed
	m.health.Store(&Health{Room: m.budget, Recovering: welcome.Recovering, RecoveredAt: welcome.RecoveredAt})
	m.rows = mirror.New(mirror.Options{
		MaxClaims: options.MaxClaims, ShareBudget: options.ShareBudget, Wake: options.Wake, Marked: options.Marked,
	}, m.budget, welcome.Rows)
	m.session.Serve(m.rows)
	m.worker = batch.NewWorker(m.session, m.rows)
	m.listener = listener.New(m.session, m.worker, m.rows, m.changed)
	if err := m.expectOthers(options); err != nil {
		return err
	}

	// If bridges have the connections that the listener needs, only this member can get them to end.
	conn, err := m.listener.Dial(ctx)
	if err != nil && (!m.listener.Crowded() || len(m.session.Bridged()) == 0) {
		return fmt.Errorf("listen for changes: %w", err)
	}
	m.running.Go(func() { m.listener.Run(conn) })
	m.running.Go(m.worker.Run)
	err = m.worker.Do(ctx, func() error {
		defer m.session.OfferSpares()
		return m.worker.RetakeLocks()
	})
	if err != nil {
		return err
	}
	// A failure that matters ends the member, and any other costs each waiter one call.
	if m.worker.Do(ctx, func() error { return m.tick(true) }) == nil {
		m.rows.AssumeWaiting()
	}
	m.running.Go(m.keepUp)
	return nil
}
