//go:build sim

package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	registry "dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/route"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/controllers/internal/wiring"
	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/sim/pgsim"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/pglock"
)

// process is one life of a controller.
type process struct {
	wiring.Controller
	*site
	// Name is its site's, unless it is a second install.
	Name   string
	ctx    context.Context
	cancel context.CancelFunc
	dead   bool
	cache  *cache
	owners *owners
	sql    *pgsim.Client
	idle   chan func()
	// session is the connection that is its member of the controllers' own database.
	session *pgsim.Conn
}

var errDead = errors.New("the process has died")

// mayDial marks the contexts that connections are opened for. A spare connection
// has none, and is refused: it would wait in the server, outside the simulation's
// time. Its caller then polls, as it does when the server is full.
type mayDial struct{}

func (s *site) start() { s.process = s.install(s.Name, s.e.dbs[0]) }

// install starts a controller that has a database for its own.
func (s *site) install(name string, own database) *process {
	p := &process{site: s, Name: name, idle: make(chan func())}
	p.ctx, p.cancel = context.WithCancel(context.WithValue(context.Background(), mayDial{}, true))
	p.sql = &pgsim.Client{Name: name, Call: p.callDatabase}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		if ctx.Value(mayDial{}) == nil {
			return nil, errors.New("too many connections")
		}
		return s.e.server.Dial(p.sql, address), nil
	}
	config, err := pglock.ParseConfig(own.URL())
	s.e.must(err)
	config.DialFunc = dial

	claims := newQueue(p, func(ref ledger.Ref) string { return string(ref.Kind) + " " + ref.Name + " " + ref.UID })
	locks := newQueue(p, types.NamespacedName.String)
	conditions := newQueue(p, func(uid types.UID) string { return string(uid) })
	p.cache, p.owners = newCache(p), newOwners(p)
	p.Controller = wiring.New(wiring.Parts{
		Client: apiClient{p: p}, Live: apiClient{p: p, live: true}, Owners: p.owners, Recorder: p, Tenancy: []string{"*"},
		Databases: registry.Options{
			Own: config, OwnSource: registry.OwnSource{Namespace: name}, Dial: dial,
			Member: member.Options{Cluster: s.identity, ClusterName: s.identity}, Log: logr.Discard(),
		},
		Claim:     func(ref ledger.Ref, _ route.Priority) { claims.add(ref, 0) },
		Condition: conditions.add,
		Lock: func(key types.NamespacedName, _ route.Priority, after time.Duration) {
			if s.e.withStatus || p.bindsNow(key) {
				locks.add(key, after)
			}
		},
	})
	claims.run, locks.run, conditions.run = p.Runner.Run, p.Statuses.Run, p.Controller.Cluster.WriteDue
	s.e.Logf("%s starts its controller", name)
	go func() {
		_ = p.Databases.Start(p.ctx) // It returns only nil.
		s.e.After(0, name+" exits", p.crash)
	}()
	p.cache.list()
	return p
}

// bindsNow reports whether grants may depend on a write of a lock's status.
func (p *process) bindsNow(key types.NamespacedName) bool {
	cached, _ := p.cache.objects[cacheKey{reflect.TypeFor[*v1alpha1.DBLock](), key}].(*v1alpha1.DBLock)
	if cached == nil || cached.IsRequest() {
		return false
	}
	bound := cached.Status.Binding
	changes := slices.ContainsFunc(p.e.locks, func(l *lock) bool { return l.name == key.Name && (l.rekeyed || l.relocated) })
	// A status is also what connects a Secret's database that has no claims, and a recovery waits for that.
	return changes || cached.Spec.Database != nil || bound == nil || bound.Next != nil || p.Name != p.site.Name || terms.Changing(cached)
}

func (p *process) crash() {
	if !p.dead {
		p.dead = true
		p.endSession()
		p.e.server.Cut(func(c *pgsim.Conn) bool { return c.Client() == p.sql })
		p.cancel()
	}
}

// crashFor has the next controller start after a while.
func (p *process) crashFor(d time.Duration) {
	switch {
	case p.ctx.Err() != nil:
	case p.wouldForget():
		p.e.After(200*time.Millisecond, p.Name+" is about to crash", func() { p.crashFor(d) })
	default:
		p.crash()
		p.e.After(d, p.Name+" restarts", p.start)
	}
}

// shutDown has a controller leave its sessions in good order. It leaves no bridges, so its holders have a gap.
func (p *process) shutDown() {
	p.e.Logf("%s shuts its controller down", p.Name)
	p.cancel()
}

// changesLedger are the functions that a fault can be aimed at.
const changesLedger = "batch square_locks arrive settle"

func (p *process) callDatabase(c *pgsim.Conn, function string, send func()) error {
	name, inLedger := strings.CutPrefix(function, "dblock.")
	err := p.call(inLedger && strings.Contains(changesLedger, name), toLedger, func() {
		if function != "" && name != "upkeep" {
			p.e.Logf("%s calls %s", p.Name, function)
		}
		send()
	})
	switch {
	case c.Database != p.e.dbs[0].Name:
	case err == nil && name == "settle":
		p.endSession()
		p.session = c
		p.e.history.Sessions[p.Name] = append(p.e.history.Sessions[p.Name], from(time.Now(), 0))
	case err == nil && c == p.session:
		p.sessionSpan().To = time.Now()
	case c == p.session:
		p.endSession()
	}
	return err
}

func (p *process) sessionSpan() *history.Span {
	spans := p.e.history.Sessions[p.Name]
	return &spans[len(spans)-1]
}

// endSession leaves the span at its last round trip, up to which it surely lasted.
func (p *process) endSession() { p.session = nil }

// Eventf makes a process its own event recorder.
func (p *process) Eventf(regarding, related runtime.Object, _, reason, _, format string, args ...any) {
	var name string
	switch o := cmp.Or(related, regarding).(type) {
	case *corev1.ObjectReference:
		name = o.Name
	case client.Object:
		name = o.GetName()
	}
	// One pass may record a reason on a claim and on its lock, and the two timers fire in either order.
	text := fmt.Sprintf(format, args...)
	p.e.After(0, p.Name+" records "+reason+" on "+name+": "+incidental.ReplaceAllString(text, ""), func() {
		if a := p.actorOf(name); a != nil && !p.dead {
			a.tell(reason, "an event: "+text)
		}
	})
}
