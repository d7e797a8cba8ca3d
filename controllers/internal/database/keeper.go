package database

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/jackc/pgx/v5"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/follow"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/ledger/session"
	"dblock.dev/dblock/internal/timing"
)

// neededFor outlasts the pause between the passes of a claim that waits for a ledger.
const neededFor = 5 * time.Second

// keeper keeps one database connected. It is a [follow.Connection].
type keeper struct {
	*Registry
	ref Ref
	log logr.Logger

	// The registry's mutex guards these. Only its own goroutine writes state, reached and retired.
	state                State
	lastUsed, lastNeeded time.Time
	// reached has the latest member to have been at each address.
	reached map[string]*member.Member
	// retired members are on a database that the Secret no longer names. They
	// stay until their holds have ended, and its locks have left it.
	retired []*member.Member

	// member is the latest, even if it has ended, and source is how it connected.
	member *member.Member
	source source
	joiner member.Joiner
	// arrived and repointed are for State.
	arrived   time.Time
	repointed bool
	// vanished is since when the database has been without the ledger that it had, or zero.
	vanished time.Time
}

func (k *keeper) connected() bool { return k.member != nil && k.member.Context().Err() == nil }

func (k *keeper) run(ctx context.Context) {
	follow.Run(ctx, k.log, k)
	k.shutDown(ctx)
}

func (k *keeper) Read(ctx context.Context) follow.Reading[pgx.ConnConfig] {
	return k.options.load(ctx, k.ref)
}

func (k *keeper) Current() source { return k.source }

func (k *keeper) Session() context.Context {
	if k.state.Member == nil {
		return nil
	}
	return k.state.Member.Context()
}

// HasClaims reports whether the ledger had claims of ours when we last saw it.
// Those that are inactive can wait for our return.
func (k *keeper) HasClaims() bool { return k.member != nil && k.member.HasClaims() }

func (k *keeper) Publish(ctx context.Context, wanted *pgx.ConnConfig, problem *cause.Cause) (well bool) {
	state := State{Problem: problem, Bridged: k.joiner.Bridged(ctx), Since: k.arrived, Repointed: k.repointed}
	state.Early = k.options.BridgeFor > 0 && k.source.Config == nil && time.Since(k.since) < timing.Session
	if wanted != nil {
		state.Address = Address(wanted)
	}
	var recovering bool
	if k.connected() {
		state.Member, recovering = k.member, k.member.Health().Recovering
		if failure := k.member.Failure(); failure != nil && problem == nil {
			state.Problem, state.Failing = diagnose(state.Address, failure), true
		}
	} else if problem == nil {
		state.Problem = connecting
	}
	if recovering {
		// If this fails, the recovery ends by its time.
		_ = k.member.Excuse(ctx, func(reference string) bool { return k.unused(ctx, ParseRef(reference)) })
	}
	k.publish(ctx, state)
	k.closeRetired(func(m *member.Member) bool {
		if len(m.Rows()) == 0 && !k.hasLocks(ctx, m) {
			_ = m.Resign(ctx)
		}
		return m.Context().Err() != nil
	})
	return state.Problem == nil && !recovering
}

// addressOf returns an address at which a member was reached, or "".
func (k *keeper) addressOf(m *member.Member) (found string) {
	for address, reached := range k.reached {
		if reached == m {
			found = max(found, address)
		}
	}
	return found
}

// hasLocks reports whether any lock is still bound to a retired member's database.
func (k *keeper) hasLocks(ctx context.Context, retired *member.Member) bool {
	for address, m := range k.reached {
		if m == retired && k.options.Listener.BoundTo(ctx, k.ref, address) {
			return true
		}
	}
	return false
}

func (k *keeper) Lost(ctx context.Context, _ error) {
	k.options.Listener.SessionLost()
	k.publish(ctx, State{Problem: connecting, Address: k.state.Address})
}

// unused reports that another reference can have no holds in this ledger, as when its
// namespace is gone or its Secret leads elsewhere.
func (k *keeper) unused(ctx context.Context, other Ref) bool {
	if state, known := k.Peek(other); known {
		return state.Member != nil && state.Member.LedgerID() != k.member.LedgerID()
	}
	return !other.Own() && !k.options.Listener.InUse(ctx, other)
}

func (k *keeper) Apply(ctx context.Context, wanted source) *cause.Cause {
	if k.connected() && wanted.Version != k.source.Version {
		same, err := k.member.Adopt(ctx, wanted.Config)
		switch {
		case ledger.NoRoom(err) && Address(wanted.Config) == Address(k.source.Config):
			// The session works, and must not wait for a connection that only checks the new settings.
		case err != nil:
			return diagnoseWith(wanted.Config, err)
		case same:
			k.record(wanted)
		default:
			// Even if this fails, as on a read-only server, others no longer count the member as having arrived.
			_ = k.member.Retire(ctx)
			k.mu.Lock()
			k.retired = append(k.retired, k.member)
			k.mu.Unlock()
			k.member = nil
			k.publish(ctx, State{Problem: connecting, Address: Address(wanted.Config)})
		}
	}
	if k.connected() {
		return nil
	}
	err := k.join(ctx, wanted)
	if errors.Is(err, session.ErrOccupied) && k.makeWay(ctx, wanted) {
		err = k.join(ctx, wanted)
	}
	if err != nil {
		return diagnoseWith(wanted.Config, err)
	}
	return nil
}

// makeWay ends the retired member, if any, whose database the Secret has come back to.
func (k *keeper) makeWay(ctx context.Context, wanted source) bool {
	before := len(k.retired)
	k.closeRetired(func(retired *member.Member) bool {
		same, err := retired.Adopt(ctx, wanted.Config)
		if same = same || ledger.NoRoom(err); same {
			k.leave(ctx, retired)
		}
		return same
	})
	return len(k.retired) < before
}

func (k *keeper) join(ctx context.Context, from source) error {
	if k.member != nil {
		k.member.Close()
	}
	listener := k.options.Listener
	options := k.options.Member
	options.Reference = k.ref.String()
	options.ConfigVersion = from.Version
	options.ShareBudget = k.ref.Own()
	options.Wake = listener.Wake
	options.Changed = func(change ledger.Change) { listener.LocksChanged(ctx, k.ref, change) }
	options.Recorded = func(ledgerID string) ([]ledger.MemberName, error) {
		return listener.RecordedMembers(ctx, k.ref, options.Cluster, Address(from.Config), ledgerID)
	}

	if k.member != nil && Address(from.Config) == Address(k.source.Config) {
		options.Previous, options.Reinstall = k.member, k.needsNewLedger()
	}

	joined, err := k.joiner.Join(ctx, from.Config, options)
	if !errors.Is(err, member.ErrVanished) {
		k.vanished = time.Time{}
	} else if k.vanished.IsZero() {
		k.vanished = time.Now()
	}
	if err != nil {
		return err
	}
	square := listener.Square
	// After a first session, this controller may itself have granted elsewhere.
	if k.source.Config == nil && joined.Bequeathed() > 0 && joined.Bequeathed() == k.term()-1 {
		square = listener.Inherit
	}
	if err = square(ctx, k.ref, joined); err == nil {
		err = k.bringHolds(ctx, joined)
	}
	if err == nil {
		err = joined.Settle(ctx)
	}
	if err != nil {
		if ctx.Err() != nil {
			k.leave(ctx, joined)
		}
		joined.Close()
		return err
	}
	if k.source.Config == nil || Address(k.source.Config) != Address(from.Config) {
		k.arrived, k.repointed = time.Now(), k.source.Config != nil
	}
	k.member = joined
	k.record(from)
	return nil
}

// bringHolds copies from retired members the holds that the cluster may not show: those of Jobs
// and runs between their pods, and those whose work was let in, which a restored cluster can lack.
func (k *keeper) bringHolds(ctx context.Context, joined *member.Member) (err error) {
	// At a later join, what a retired member has recorded as let in may have ended long ago.
	justMoved := k.member == nil
	for _, retired := range k.retired {
		for _, row := range retired.Rows() {
			letIn := justMoved && (row.Claim.LetIn || slices.ContainsFunc(row.Pods, func(p ledger.Pod) bool { return p.LetIn }))
			lasts := row.Mark == "" && (row.Claim.Kind == ledger.KindJob || row.Claim.Kind == ledger.KindRun)
			switch there := joined.Lookup(row.Claim.Ref); {
			case row.State != ledger.StateHeld || row.Mark == ledger.MarkConflict || !letIn && !lasts:
			case !there.Granted() || there.Token < row.Token:
				err = joined.Reassert(ctx, row.Claim, row.Token, row.Slot, row.Pods)
			case letIn && there.Token == row.Token:
				// A row that was put back from its pods, or came in a dump, has no LetIn.
				claim := there.Claim
				claim.LetIn, claim.Workload, claim.Selector = row.Claim.LetIn, row.Claim.Workload, row.Claim.Selector
				err = joined.Report(ctx, claim.Ref, ledger.Report{Claim: &claim, Pods: row.Pods})
			}
			if err != nil && !ledger.BadData(err) {
				return err
			}
		}
	}
	return nil
}

func (k *keeper) needsNewLedger() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !k.vanished.IsZero() && time.Since(k.vanished) > timing.Reinstall && time.Since(k.lastNeeded) < neededFor
}

// record keeps the settings that the session is known to match.
func (k *keeper) record(from source) {
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.reached, func(_ string, m *member.Member) bool { return m.Context().Err() != nil })
	k.source, k.reached[Address(from.Config)] = from, k.member
}

func (k *keeper) publish(ctx context.Context, state State) {
	k.mu.Lock()
	before := k.state
	k.state = state
	k.mu.Unlock()
	if ctx.Err() != nil || before.Member == state.Member && before.Address == state.Address &&
		before.Early == state.Early && maps.Equal(before.Bridged, state.Bridged) && reflect.DeepEqual(before.Problem, state.Problem) {
		return
	}
	if state.Problem == nil {
		k.log.Info("Database ready", "address", state.Address, "ledger", state.Member.LedgerID())
	} else if !state.Connecting() {
		k.log.Info("Database not ready", "reason", state.Problem.Reason, "message", state.Problem.Message)
	}
	k.options.Listener.StateChanged(ctx, k.ref, state)
}

func (k *keeper) closeRetired(done func(*member.Member) bool) {
	kept := slices.DeleteFunc(slices.Clone(k.retired), func(member *member.Member) bool {
		if !done(member) {
			return false
		}
		member.Close()
		return true
	})
	k.mu.Lock()
	k.retired = kept
	k.mu.Unlock()
}

// LeaveIfIdle takes a Secret's database out of the registry once nothing needs it.
func (k *keeper) LeaveIfIdle(ctx context.Context) bool {
	if k.ref.Own() || k.HasClaims() || len(k.retired) > 0 || k.options.Listener.InUse(ctx, k.ref) {
		return false
	}
	k.mu.Lock()
	idle := time.Since(k.lastUsed) > follow.IdleFor
	if idle {
		delete(k.databases, k.ref)
	}
	k.mu.Unlock()
	return idle
}
