// Package database keeps the controller connected to each database that a
// DBLock names. All connecting happens in the background, one goroutine for each
// database, so a reconcile only ever reads the current state.
package database

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/follow"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

// Ref names a database by its Secret. The zero value is the controller's own.
type Ref struct {
	Namespace, Secret string
}

// For returns the Ref of a Secret's name, where "" is the controller's own database.
func For(namespace, secret string) Ref {
	if secret == "" {
		return Ref{}
	}
	return Ref{Namespace: namespace, Secret: secret}
}

// Own reports whether r is the controller's own database.
func (r Ref) Own() bool { return r == Ref{} }

// String is also the member's reference in the ledger, so it must not change.
func (r Ref) String() string {
	if r.Own() {
		return "default"
	}
	return r.Namespace + "/" + r.Secret
}

// ParseRef undoes String.
func ParseRef(reference string) Ref {
	namespace, secret, _ := strings.Cut(reference, "/")
	return For(namespace, secret)
}

// State is how a database stands.
type State struct {
	// Member is nil while there is no session.
	Member *member.Member
	// Problem, if set, forbids new grants. There may still be a Member, such as
	// after the Secret was deleted, and its holds can still be released.
	Problem *cause.Cause
	// Failing: the Problem is that the member's calls fail. Only more calls can show its end.
	Failing bool
	// Early: the controller has just started and has had no session, so a bridge may well have its holders' locks.
	Early bool
	// Bridged has the holds that are known to be on bridges, while it waits for the ledger to be migrated.
	Bridged map[ledger.Ref]bool
	Address string
	// Since is when a session first reached that address. Repointed: the Secret led elsewhere until then.
	Since     time.Time
	Repointed bool
}

// Connecting reports that the outcome of a first try is still unknown.
func (s State) Connecting() bool { return s.Problem.Is(v1alpha1.ReasonConnecting) }

// Grants reports whether claims can have their turns.
func (s State) Grants() bool { return s.Member != nil && s.Problem == nil }

// Listener is the controller's side of a Registry.
type Listener interface {
	// Square re-asserts the holds that a new member's ledger lacks. The member
	// is not used until it has succeeded.
	Square(context.Context, Ref, *member.Member) error
	// Inherit stands in for Square, on a ledger which the leader just before this one left
	// in good order, and which has lost nothing since.
	Inherit(context.Context, Ref, *member.Member) error
	// InUse reports whether any pod, or any DBLock that is not drained, names the database.
	InUse(context.Context, Ref) bool
	// BoundTo reports whether any lock is bound to an address that the reference once led to.
	BoundTo(ctx context.Context, ref Ref, address string) bool
	// RecordedMembers returns the other members that locks' bindings show on the ledger which
	// a reference has reached: its peers, and this cluster's other references. cluster is this one's UID.
	RecordedMembers(ctx context.Context, ref Ref, cluster, address, ledgerID string) ([]ledger.MemberName, error)
	// The rest must not block.
	SessionLost()
	StateChanged(context.Context, Ref, State)
	Wake(ledger.Ref)
	LocksChanged(context.Context, Ref, ledger.Change)
}

// Options configure a Registry.
type Options struct {
	// Own is the controller's own database. If it is nil, that is in OwnSource's Secret, or there is none.
	Own       *pgx.ConnConfig
	OwnSource OwnSource
	// RefuseLocalHosts keeps tenants' Secrets from the controller's own pod, where a proxy may ask for no password.
	RefuseLocalHosts bool
	// Member has the settings that all members share.
	Member   member.Options
	Secrets  client.Reader
	Listener Listener
	Log      logr.Logger
	// BridgeFor is how long sessions keep their advisory locks after a shutdown, if no
	// controller comes. With zero, a shutdown is a gap.
	BridgeFor time.Duration
	// Term, if set, numbers this controller among its cluster's leaders, from 1. Zero is unknown.
	Term func() int64
	// Dial, if set, opens the connections to the databases that tenants' Secrets name.
	Dial pgconn.DialFunc
}

// Registry is the set of databases in use.
type Registry struct {
	options Options
	// started is closed once ctx and since are set.
	started chan struct{}
	ctx     context.Context
	since   time.Time
	keepers sync.WaitGroup

	mu        sync.Mutex
	databases map[Ref]*keeper
}

// NewRegistry returns a registry that connects to nothing until Start.
func NewRegistry(options Options) *Registry {
	return &Registry{options: options, started: make(chan struct{}), databases: map[Ref]*keeper{}}
}

// Start runs until ctx ends, and then leaves every session.
func (r *Registry) Start(ctx context.Context) error {
	r.ctx, r.since = ctx, time.Now()
	close(r.started)
	r.Use(Ref{})
	<-ctx.Done()
	// No keeper starts once ctx has ended and Use has let go of the mutex.
	r.mu.Lock()
	r.mu.Unlock() //nolint:staticcheck // the empty section is the barrier
	r.keepers.Wait()
	return nil
}

var connecting = &cause.Cause{Reason: v1alpha1.ReasonConnecting, Message: "connecting to the database"}

// Use starts connecting to a database, or keeps it from being closed as idle.
func (r *Registry) Use(ref Ref) {
	<-r.started
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.databases[ref]
	if k == nil {
		if r.refusal(ref) != nil || r.ctx.Err() != nil {
			return
		}
		k = &keeper{
			Registry: r, ref: ref, log: r.options.Log.WithValues("database", ref.String()),
			state: State{Problem: connecting}, reached: map[string]*member.Member{},
		}
		r.databases[ref] = k
		r.keepers.Go(func() { k.run(r.ctx) })
	}
	k.lastUsed = time.Now()
}

// Need is Use for a claim. A ledger that has vanished is installed again only for that.
func (r *Registry) Need(ref Ref) {
	r.Use(ref)
	r.mu.Lock()
	defer r.mu.Unlock()
	if k := r.databases[ref]; k != nil {
		k.lastNeeded = time.Now()
	}
}

// Peek returns how a database stands, and changes nothing. inUse is false if
// nothing is connected to it, or connecting.
func (r *Registry) Peek(ref Ref) (state State, inUse bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.databases[ref]
	switch {
	case k == nil:
		return State{Problem: cmp.Or(r.refusal(ref), connecting)}, false
	case k.state.Member != nil && k.state.Member.Context().Err() != nil:
		return State{Problem: connecting, Address: k.state.Address}, true
	default:
		return k.state, true
	}
}

// refusal says why a namespace may not have one more database, or returns nil.
func (r *Registry) refusal(ref Ref) *cause.Cause {
	others := 0
	for other := range r.databases {
		if other.Namespace == ref.Namespace {
			others++
		}
	}
	if others < follow.MaxSecretsPerNamespace {
		return nil
	}
	return cause.New(v1alpha1.ReasonTooManyDatabases,
		"namespace %s uses %d database Secrets already, which is the most: share one of them", ref.Namespace, others)
}

// States returns every database in use, without counting as a use.
func (r *Registry) States() map[Ref]State {
	r.mu.Lock()
	defer r.mu.Unlock()
	states := make(map[Ref]State, len(r.databases))
	for ref, k := range r.databases {
		states[ref] = k.state
	}
	return states
}

// SessionOn returns a reference's session, retired or not, on the ledger that was at an address, or nil.
func (r *Registry) SessionOn(ref Ref, ledgerID, address string) *member.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.databases[ref]
	if k == nil {
		return nil
	}
	if m := k.reached[address]; m != nil && m.Context().Err() == nil && m.LedgerID() == ledgerID {
		return m
	}
	return nil
}

// Found is a claim's row in one ledger.
type Found struct {
	Database Ref
	Address  string
	Member   *member.Member
	Row      *ledger.Row
	// Retired: the Secret has since been pointed at another database.
	Retired bool
}

// Find returns a claim's rows. There is more than one only while a lock or a
// Secret moves between databases.
func (r *Registry) Find(claim ledger.Ref) []Found {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []Found
	look := func(k *keeper, member *member.Member, retired bool) {
		if member == nil || member.Context().Err() != nil {
			return
		}
		if row := member.Lookup(claim); row != nil {
			found = append(found, Found{Database: k.ref, Address: k.addressOf(member), Member: member, Row: row, Retired: retired})
		}
	}
	for ref, k := range r.databases {
		if ref.Own() || ref.Namespace == claim.Namespace {
			if !slices.Contains(k.retired, k.state.Member) {
				look(k, k.state.Member, false)
			}
			for _, member := range k.retired {
				look(k, member, true)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b Found) int { return cmp.Compare(a.Database.Secret, b.Database.Secret) })
	return found
}
