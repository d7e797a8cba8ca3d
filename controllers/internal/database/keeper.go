package database

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/timing"
)

const (
	// Secrets are polled, because the controller may not list or watch them.
	pollEvery = 4 * time.Second
	// idleFor is how long a database stays connected after its last use.
	idleFor = 15 * time.Second
	// neededFor outlasts the pause between the passes of a claim that waits for a ledger.
	neededFor = 5 * time.Second
)

// keeper keeps one database connected.
type keeper struct {
	*Registry
	ref Ref
	log logr.Logger

	// The registry's mutex guards these. Only run writes state and retired.
	state                State
	lastUsed, lastNeeded time.Time
	// connectedTo is the address that the session was last known to be at.
	connectedTo string
	// joined has when it first had a session on each ledger.
	joined map[string]time.Time
	// retired members are on a database that the Secret no longer names. They
	// stay until their holds end, since other clusters may still use it.
	retired []*ledger.Member

	// member is the latest, even if it has ended, and source is how it connected.
	member *ledger.Member
	source source
	// vanished is since when the database has been without the ledger that it had, or zero.
	vanished time.Time
}

func (k *keeper) connected() bool { return k.member != nil && k.member.Context().Err() == nil }

// owesReleases reports whether the ledger had claims of ours when we last saw it.
// Those that are aside can wait for our return.
func (k *keeper) owesReleases() bool { return k.member != nil && k.member.HasClaims() }

func (k *keeper) run(ctx context.Context) {
	for ctx.Err() == nil && !k.leaveIfIdle(ctx) {
		state := k.refresh(ctx)
		if k.connected() {
			state.Member = k.member
			if failure := k.member.Failure(); failure != nil && state.Problem == nil {
				state.Problem, state.Failing = diagnose(state.Address, failure), true
			} else if outdated := k.member.Outdated(); outdated != nil && state.Problem == nil {
				state.Problem = diagnose(state.Address, outdated)
			}
		} else if state.Problem == nil {
			state.Problem = connecting
		}
		state.Early = k.options.BridgeFor > 0 && k.source.config == nil && time.Since(k.since) < timing.Session
		recovering := k.connected() && k.member.Health().Recovering
		if recovering {
			// If this fails, the recovery ends by its time.
			_ = k.member.Excuse(ctx, func(reference string) bool { return k.unused(ctx, parseRef(reference)) })
		}
		k.publish(ctx, state)
		k.closeRetired(func(m *ledger.Member) bool {
			if len(m.Rows()) == 0 {
				_ = m.Resign(ctx)
			}
			return m.Context().Err() != nil
		})

		pause := pollEvery
		if state.Problem != nil || recovering {
			pause = timing.Reconnect
		}
		var ended <-chan struct{}
		if state.Member != nil {
			ended = state.Member.Context().Done()
		}
		select {
		case <-time.After(pause):
		case <-ended:
			k.log.Info("Session lost", "cause", secret.RootCause(context.Cause(k.member.Context())).Error())
			k.options.Listener.SessionLost()
			k.publish(ctx, State{Problem: connecting, Address: state.Address})
		case <-ctx.Done():
		}
	}
	k.shutDown(ctx)
}

// unused reports that another reference can have no holds in this ledger, as when its
// namespace is gone or its Secret leads elsewhere.
func (k *keeper) unused(ctx context.Context, other Ref) bool {
	if state, known := k.Peek(other); known {
		return state.Member != nil && state.Member.LedgerID() != k.member.LedgerID()
	}
	return !other.Own() && !k.options.Listener.InUse(ctx, other)
}

// refresh brings the session in line with the Secret.
func (k *keeper) refresh(ctx context.Context) State {
	wanted, problem, answered := k.options.load(ctx, k.ref)
	if !answered && k.source.config != nil {
		// Trouble with the API server says nothing about the database.
		wanted, problem = k.source, nil
	}
	if problem != nil {
		// Deleting a namespace takes the Secret before the pods have stopped.
		if !k.connected() && k.owesReleases() {
			if err := k.join(ctx, k.source); err != nil {
				k.log.V(1).Info("Can't reconnect with the last settings", "cause", secret.RootCause(err).Error())
			}
		}
		return State{Problem: problem}
	}

	state := State{Address: Address(wanted.config)}
	if k.connected() && wanted.version != k.source.version {
		same, err := k.member.Adopt(ctx, wanted.config)
		switch {
		case noRoom(err) && state.Address == Address(k.source.config):
			// The session works, and must not wait for a connection that only checks the new settings.
		case err != nil:
			state.Problem = wanted.diagnose(err)
		case same:
			k.follow(wanted)
		default:
			k.mu.Lock()
			k.retired = append(k.retired, k.member)
			k.mu.Unlock()
			k.member = nil
			k.publish(ctx, State{Problem: connecting, Address: state.Address})
		}
	}
	if !k.connected() {
		err := k.join(ctx, wanted)
		if errors.Is(err, ledger.ErrOccupied) && k.makeWay(ctx, wanted) {
			err = k.join(ctx, wanted)
		}
		if err != nil {
			state.Problem = wanted.diagnose(err)
		}
	}
	return state
}

// makeWay ends the retired member, if any, whose database the Secret has come back to.
func (k *keeper) makeWay(ctx context.Context, wanted source) bool {
	before := len(k.retired)
	k.closeRetired(func(member *ledger.Member) bool {
		same, err := member.Adopt(ctx, wanted.config)
		if same = same || noRoom(err); same {
			k.leave(ctx, member)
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
	options.ShareBudget, options.ByName = k.ref.Own(), true
	options.Wake = listener.Wake
	options.Changed = func(change ledger.Change) { listener.LocksChanged(ctx, k.ref, change) }

	if k.member != nil && Address(from.config) == Address(k.source.config) {
		options.Previous, options.Reinstall = k.member, k.needsNewLedger()
	}

	member, err := ledger.Join(ctx, from.config, options)
	if !errors.Is(err, ledger.ErrVanished) {
		k.vanished = time.Time{}
	} else if k.vanished.IsZero() {
		k.vanished = time.Now()
	}
	if err != nil {
		return err
	}
	square := listener.Square
	// After a first session, this controller may itself have granted elsewhere.
	if heir, ok := listener.(Heir); ok && k.source.config == nil && member.Bequeathed() > 0 && member.Bequeathed() == k.term()-1 {
		square = heir.Inherit
	}
	if err = square(ctx, k.ref, member); err == nil {
		err = member.Settle(ctx)
	}
	if err != nil {
		if ctx.Err() != nil {
			k.leave(ctx, member)
		}
		member.Close()
		return err
	}
	k.member = member
	k.follow(from)
	return nil
}

func (k *keeper) needsNewLedger() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !k.vanished.IsZero() && time.Since(k.vanished) > timing.Reinstall && time.Since(k.lastNeeded) < neededFor
}

// follow records the settings that the session is known to match.
func (k *keeper) follow(from source) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.source, k.connectedTo = from, Address(from.config)
	if id := k.member.LedgerID(); k.joined[id].IsZero() {
		k.joined[id] = time.Now()
	}
}

func (k *keeper) publish(ctx context.Context, state State) {
	k.mu.Lock()
	before := k.state
	k.state = state
	k.mu.Unlock()
	if ctx.Err() != nil || before.Member == state.Member && before.Address == state.Address && before.Early == state.Early &&
		reflect.DeepEqual(before.Problem, state.Problem) {
		return
	}
	if state.Problem == nil {
		k.log.Info("Database ready", "address", state.Address, "ledger", state.Member.LedgerID())
	} else if !state.Connecting() {
		k.log.Info("Database not ready", "reason", state.Problem.Reason, "message", state.Problem.Message)
	}
	k.options.Listener.StateChanged(ctx, k.ref, state)
}

func (k *keeper) closeRetired(done func(*ledger.Member) bool) {
	kept := slices.DeleteFunc(slices.Clone(k.retired), func(member *ledger.Member) bool {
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

// leaveIfIdle takes a Secret's database out of the registry once nothing needs it.
func (k *keeper) leaveIfIdle(ctx context.Context) bool {
	if k.ref.Own() || k.owesReleases() || len(k.retired) > 0 || k.options.Listener.InUse(ctx, k.ref) {
		return false
	}
	k.mu.Lock()
	idle := time.Since(k.lastUsed) > idleFor
	if idle {
		delete(k.databases, k.ref)
	}
	k.mu.Unlock()
	return idle
}
