package named

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/go-sql-driver/mysql"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/follow"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/mylock"
)

// server keeps one Secret's session. It is a [follow.Connection].
type server struct {
	*Locks
	name Server
	// source is how the latest session connected.
	source source

	// The mutex guards the rest. Only its own goroutine writes session, address and trouble.
	session *mylock.Session
	address string
	// trouble forbids new grants. There may still be a session, as after the Secret was deleted.
	trouble    *cause.Cause
	connecting bool
	// changed is closed, and replaced, with each new session.
	changed  chan struct{}
	lastUsed time.Time
	// strands are those that wait for a lock here.
	strands map[*strand]bool
}

func (s *server) connected() bool { return s.session != nil && s.session.Context().Err() == nil }

func (s *server) run() {
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	go s.nameBlockers(ctx)
	follow.Run(ctx, s.Log.WithValues("database", s.name.String()), s)
	s.replace(nil)
}

func (s *server) Current() source { return s.source }

func (s *server) Session() context.Context {
	if s.session == nil {
		return nil
	}
	return s.session.Context()
}

func (s *server) Lost(ctx context.Context, why error) {
	s.Listener.SessionLost()
	s.replace(nil)
	// The next try would be as slow to fail, or would fail only at its first lock.
	if errors.Is(why, context.DeadlineExceeded) || errors.Is(why, mylock.ErrPooled) {
		s.Publish(ctx, nil, diagnose(s.source.Config, why))
		select {
		case <-time.After(timing.Reconnect):
		case <-ctx.Done():
		}
	}
}

func (s *server) Apply(ctx context.Context, wanted source) *cause.Cause {
	if s.connected() && wanted.Version == s.source.Version {
		s.probe(ctx)
		return nil
	}
	switch err := s.connect(ctx, wanted); {
	case full(err) && s.connected() && wanted.Config.Addr == s.source.Config.Addr:
		// The session that is to be kept may be the very one that fills the server.
		s.adopt(wanted)
	case err != nil:
		return diagnose(wanted.Config, err)
	}
	return nil
}

// probe connects anew, since a name or a Service can come to lead to another server while the old
// one stays up. A failure says nothing against the session that there is.
func (s *server) probe(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.session.Context(), cancel)()
	_ = s.connect(ctx, s.source)
}

// adopt keeps the session, and has its further connections use other settings.
func (s *server) adopt(to source) {
	s.source = to
	s.session.SetConfig(to.Config)
}

// connect tries some settings. A session on the same server keeps its locks, as after a new
// password. One on another is closed, so its holds have a gap, and take their locks where clients now are.
func (s *server) connect(ctx context.Context, to source) error {
	session, err := mylock.ConnectConfig(ctx, to.Config)
	if err != nil {
		return err
	}
	if s.connected() {
		if same, err := session.SameServer(ctx, s.session); same || err != nil {
			if session.Close(); same {
				s.adopt(to)
			}
			return err
		}
	}
	s.source = to
	s.replace(session)
	return nil
}

func (s *server) replace(session *mylock.Session) {
	if s.session != nil {
		s.session.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session = session; session != nil {
		s.address = s.source.Config.Addr
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *server) Publish(ctx context.Context, _ *mysql.Config, trouble *cause.Cause) (well bool) {
	s.mu.Lock()
	news := s.connecting || !reflect.DeepEqual(s.trouble, trouble)
	s.trouble, s.connecting = trouble, false
	for waiting := range s.strands {
		if news {
			s.Listener.Wake(waiting.grip.ref)
		}
	}
	s.mu.Unlock()
	if !news || ctx.Err() != nil {
		return trouble == nil
	}
	if trouble == nil {
		s.Log.Info("Database ready", "database", s.name.String(), "address", s.address)
	} else {
		s.Log.Info("Database not ready", "database", s.name.String(), "reason", trouble.Reason, "message", trouble.Message)
	}
	s.Listener.ServerChanged(ctx, s.name)
	return trouble == nil
}

// await returns a live session, or nil if ctx ends first or s is nil.
func (s *server) await(ctx context.Context) *mylock.Session {
	for s != nil && ctx.Err() == nil {
		s.mu.Lock()
		session, connected, changed := s.session, s.connected(), s.changed
		s.mu.Unlock()
		if connected {
			return session
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}

// HasClaims reports whether any claim has a lock here, or waits for one.
func (s *server) HasClaims() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.grips {
		for _, strand := range g.strands {
			if strand.server == s.name {
				return true
			}
		}
	}
	return false
}

func (s *server) LeaveIfIdle(ctx context.Context) bool {
	if s.Listener.UsesServer(ctx, s.name) || s.HasClaims() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := time.Since(s.lastUsed) > follow.IdleFor
	if idle {
		delete(s.servers, s.name)
	}
	return idle
}
