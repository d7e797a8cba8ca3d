// Package named holds claims' MySQL named locks, on one session for each Secret.
//
// It keeps no two claims apart: the ledger does that. It keeps MySQL's own clients out while a
// claim holds, and says when it has failed to. Its sessions outlast the ledger's. No call
// waits for a server for more than a moment, and a claim is woken when it has news.
package named

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/follow"
	"dblock.dev/dblock/internal/ledger"
)

// Server names a MySQL server by its Secret.
type Server struct{ Namespace, Secret string }

func (s Server) String() string { return "mysql:" + s.Namespace + "/" + s.Secret }

// Listener is the controller's side of [Locks]. None of its methods may block.
type Listener interface {
	// UsesServer reports whether any DBLock that is not drained names the server.
	UsesServer(context.Context, Server) bool
	// ServerChanged is called when the answer of [Locks.Problem] has.
	ServerChanged(context.Context, Server)
	SessionLost()
	Wake(ledger.Ref)
}

// Options configure Locks.
type Options struct {
	Secrets client.Reader
	// RefuseLocalHosts keeps Secrets from the controller's own pod.
	RefuseLocalHosts bool
	Listener         Listener
	Log              logr.Logger
}

// Locks are all the cluster's. Calls for one claim must not overlap.
type Locks struct {
	Options
	ctx     context.Context
	end     context.CancelFunc
	keepers sync.WaitGroup

	// mu guards these, and all that they lead to.
	mu      sync.Mutex
	servers map[Server]*server
	grips   map[ledger.Ref]*grip
}

// New returns Locks that connect to nothing until they are used.
func New(options Options) *Locks {
	l := &Locks{Options: options, servers: map[Server]*server{}, grips: map[ledger.Ref]*grip{}}
	l.ctx, l.end = context.WithCancel(context.Background())
	return l
}

// Close ends every session. MySQL has nothing to leave a lock to, so each hold has a gap.
func (l *Locks) Close() {
	l.mu.Lock()
	l.end()
	l.mu.Unlock()
	l.keepers.Wait()
}

// Use starts connecting to some of a namespace's servers, or keeps them from being closed as idle.
func (l *Locks) Use(namespace string, secrets []string) {
	for _, secret := range secrets {
		l.use(Server{namespace, secret})
	}
}

// use returns nil if the namespace may have no more.
func (l *Locks) use(name Server) *server {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.servers[name]
	if s == nil {
		if l.refusal(name.Namespace) != nil || l.ctx.Err() != nil {
			return nil
		}
		s = &server{Locks: l, name: name, connecting: true, changed: make(chan struct{}), strands: map[*strand]bool{}}
		l.servers[name] = s
		l.keepers.Go(s.run)
	}
	s.lastUsed = time.Now()
	return s
}

func (l *Locks) refusal(namespace string) *cause.Cause {
	others := 0
	for other := range l.servers {
		if other.Namespace == namespace {
			others++
		}
	}
	if others < follow.MaxSecretsPerNamespace {
		return nil
	}
	return cause.New(v1alpha1.ReasonTooManyDatabases, "namespace %s uses %d MySQL Secrets already, which is the most: share one of them", namespace, others)
}

// Problem returns why one of some servers grants nothing. Failing that, it reports whether one has yet to be tried.
func (l *Locks) Problem(namespace string, secrets []string) (problem *cause.Cause, connecting bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, secret := range secrets {
		name := Server{namespace, secret}
		if problem = l.problem(name); problem != nil {
			return problem, false
		}
		connecting = connecting || l.servers[name] == nil || l.servers[name].connecting
	}
	return nil, connecting
}

func (l *Locks) problem(name Server) *cause.Cause {
	if s := l.servers[name]; s != nil {
		return s.trouble
	}
	return l.refusal(name.Namespace)
}

// Up says, of each server that has been tried, whether it grants.
func (l *Locks) Up() map[string]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	up := map[string]bool{}
	for name, s := range l.servers {
		if !s.connecting {
			up[name.String()] = s.trouble == nil
		}
	}
	return up
}
