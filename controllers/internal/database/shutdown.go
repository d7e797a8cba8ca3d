package database

import (
	"context"

	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/timing"
)

// shutDown ends the keeper's sessions, so that the next controller has the least to make up for.
func (k *keeper) shutDown(ctx context.Context) {
	k.joiner.Close()
	k.closeRetired(func(member *member.Member) bool {
		k.leave(ctx, member)
		return true
	})
	if k.member == nil {
		return
	}
	ctx, cancel := lastCalls(ctx)
	defer cancel()
	// That ends a call which gets no answer.
	context.AfterFunc(ctx, k.member.Close)
	// If either of these fails, the next recovery or the next controller only takes longer.
	if !k.HasClaims() && !k.options.Listener.InUse(ctx, k.ref) {
		_ = k.member.Resign(ctx)
	} else if term := k.term(); term > 0 {
		_ = k.member.Bequeath(ctx, term)
	}
	k.leave(ctx, k.member)
}

// lastCalls returns a context that outlasts a shutdown, for a moment.
func lastCalls(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), timing.Leave)
}

func (k *keeper) term() int64 {
	if k.options.Term == nil {
		return 0
	}
	return k.options.Term()
}

// leave closes a member with no gap for its holds, if it can.
func (k *keeper) leave(ctx context.Context, member *member.Member) {
	ctx, cancel := lastCalls(ctx)
	defer cancel()
	if err := member.Leave(ctx, k.options.BridgeFor); err != nil {
		k.log.Info("Can't leave a bridge, so holders have a gap", "cause", secret.RootCause(err).Error())
	}
}
