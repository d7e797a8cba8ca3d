// Package follow keeps a connection in line with the Secret that describes it, for
// PostgreSQL and MySQL alike. It reads the Secret and keeps time, and a [Connection] does the rest.
package follow

import (
	"context"
	"time"

	"github.com/go-logr/logr"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/secret"
	"dblock.dev/dblock/internal/timing"
)

const (
	// IdleFor is how long a connection stays open after its last use.
	IdleFor = 15 * time.Second
	// MaxSecretsPerNamespace bounds the connections of each kind that one tenant can have the controller keep.
	MaxSecretsPerNamespace = 16
)

// Connection is one Secret's session with a server. C is its driver's configuration.
type Connection[C any] interface {
	// Read reads its Secret.
	Read(context.Context) Reading[C]
	// Current returns the settings that it last connected with, which are zero if it never has.
	Current() Settings[C]
	// Session returns the context of the session that it last published, or nil if there was none.
	Session() context.Context
	// HasClaims reports whether any claim needs the session, to hold or to release a lock.
	HasClaims() bool

	// Apply connects with these settings, or checks its session against them. It returns what is wrong, or nil.
	Apply(context.Context, Settings[C]) *cause.Cause
	// Publish tells the controller how it stands, and returns whether all is well. wanted is nil if the Secret gives no settings.
	Publish(ctx context.Context, wanted *C, problem *cause.Cause) (well bool)
	// Lost is called when its session has ended.
	Lost(ctx context.Context, why error)
	// LeaveIfIdle reports that nothing uses it any more, and that it can no longer be looked up.
	LeaveIfIdle(context.Context) bool
}

// Run returns when ctx ends or the connection is idle. The caller then closes it.
func Run[C any](ctx context.Context, log logr.Logger, c Connection[C]) {
	for ctx.Err() == nil && !c.LeaveIfIdle(ctx) {
		pause := timing.Reconnect
		wanted, problem := refresh(ctx, log, c)
		if c.Publish(ctx, wanted, problem) {
			pause = timing.SecretPoll
		}
		var ended <-chan struct{}
		session := c.Session()
		if session != nil {
			ended = session.Done()
		}
		select {
		case <-time.After(pause):
		case <-ended:
			log.Info("Session lost", "cause", secret.RootCause(context.Cause(session)).Error())
			c.Lost(ctx, context.Cause(session))
		case <-ctx.Done():
		}
	}
}

func refresh[C any](ctx context.Context, log logr.Logger, c Connection[C]) (wanted *C, problem *cause.Cause) {
	read, current := c.Read(ctx), c.Current()
	everConnected := current.Config != nil
	switch {
	case read.Problem == nil:
		return read.Config, c.Apply(ctx, read.Settings)
	case read.Unanswered && everConnected:
		// Trouble with the API server says nothing about the database.
		return current.Config, c.Apply(ctx, current)
	}
	session := c.Session()
	connected := session != nil && session.Err() == nil
	// Deleting a namespace takes the Secret before the pods have stopped.
	if everConnected && !connected && c.HasClaims() {
		if problem := c.Apply(ctx, current); problem != nil {
			log.V(1).Info("Can't reconnect with the last settings", "cause", problem.Message)
		}
	}
	return nil, read.Problem
}
