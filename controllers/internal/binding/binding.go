// Package binding keeps the rule that a lock has one binding: its keys and its ledger, in
// status.binding. That changes only while nobody holds the old one, in three steps:
//
//  1. Announce the change in status, and wait a moment. Grants that were under way land, other locks and
//     Secrets that were changed with it are noticed, and an install that still uses the old ledger refuses.
//  2. Leave the old ledger, if it is another: close it for this lock, and wait for its holders.
//     If it is out of reach, wait until the other clusters that used it have come to the new one.
//  3. Leave the old keys, if they are others: wait for their holders.
//
// If another cluster has left the old binding already, the change must lead to where that one went.
// Last, the lock closes the keys that it has left, so that locks which share them in other clusters wait to follow.
package binding

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/timing"
)

// remembered is how many locks' bindings are kept in memory.
const remembered = 50_000

// Options are what a Binder works with.
type Options struct {
	Cluster   read.Reader
	Databases *database.Registry
	Tenancy   terms.Tenancy
	// ClusterUID is this cluster's, and Serves says which of its namespaces can be seen.
	ClusterUID string
	Serves     func(namespace string) bool
}

// Binder works out locks' bindings. Its caller writes them.
type Binder struct {
	Options
	// last has the binding that each lock was last given, which outlasts the lock's deletion.
	last *lru.Cache
}

// New returns a Binder.
func New(options Options) *Binder { return &Binder{Options: options, last: lru.New(remembered)} }

// Step is how a lock's binding stands.
type Step struct {
	// Binding is for its status.
	Binding *v1alpha1.Binding
	// Foreign: the lock may be another install's, so nothing but its binding may be written.
	Foreign bool
	// Wait is why a change has yet to take effect, or nil.
	Wait *cause.Cause
	// Leaving: the lock's holders are on another ledger. Holders are those that are known to be in the way.
	Leaving bool
	Holders []ledger.Entry
}

// Step takes a lock's binding as far as it can go now. state is that of the database which its spec names.
func (b *Binder) Step(ctx context.Context, lock *v1alpha1.DBLock, state database.State) (Step, error) {
	key := types.NamespacedName{Namespace: lock.Namespace, Name: lock.Name}
	known, _ := b.last.Get(key)
	last, _ := known.(*v1alpha1.Binding)
	step, err := b.step(ctx, lock, state, last)
	if err == nil && step.Binding != nil {
		b.last.Add(key, step.Binding)
	}
	return step, err
}

func (b *Binder) step(ctx context.Context, lock *v1alpha1.DBLock, state database.State, last *v1alpha1.Binding) (Step, error) {
	now, here := b.Cluster.Now(), backend.LedgerOf(terms.DatabaseOf(lock), state)
	bound := lock.Status.Binding.DeepCopy()
	ours := bound != nil && announcedIn(last, bound.Next)
	if bound != nil && !ours && contested(bound, here) {
		refusedToo, err := read.Foreign(ctx, b.Cluster, lock.Namespace, nil, here)
		if err != nil || refusedToo && ranksBelow(here, bound.Next) {
			return Step{Binding: bound, Foreign: true}, err
		}
		bound.Next = refuse(bound.Next, now)
	}
	if state.Member == nil || state.Problem != nil && !state.Failing {
		return Step{Binding: bound}, nil
	}
	if bound == nil {
		foreign, err := read.Foreign(ctx, b.Cluster, lock.Namespace, nil, here)
		if foreign || err != nil || !terms.Usable(lock, b.Tenancy) {
			return Step{Foreign: foreign}, err
		}
		if bound, err = b.first(ctx, lock, last, here); err != nil {
			return Step{}, err
		}
	}

	c := change{Binder: b, lock: lock, bound: bound, here: here, session: state.Member}
	if bound.Ledger == here.ID && bound.Instance == state.Member.Instance() {
		// It is the same database, by another address or another Secret.
		bound.Database, bound.Secret = here.Address, string(here.Database)
	}
	if !c.leaving() && !c.rekeyed() {
		if !terms.EverRefused(bound.Next) {
			bound.Next = nil
		}
		return c.settle(), nil
	}
	bound.Next = announce(bound.Next, ours, here, now)
	announced := *lock
	announced.Status.Binding = bound
	if terms.Foreign(&announced, here, now) {
		return Step{Binding: bound, Foreign: true}, nil
	}
	return c.takeEffect(ctx, here.Is(bound.Next) && now.Sub(bound.Next.Since.Time) >= timing.Rebind)
}

// first returns the binding that a new DBLock starts from. One that was made again goes on
// from its predecessor, as this controller remembers that or as a holder's stamp shows it.
func (b *Binder) first(ctx context.Context, lock *v1alpha1.DBLock, last *v1alpha1.Binding, here terms.Ledger) (*v1alpha1.Binding, error) {
	if last != nil {
		bound := last.DeepCopy()
		bound.Next = nil
		return bound, nil
	}
	stamps, err := b.stamps(ctx, lock.Namespace, read.ByLock, lock.Name)
	for _, stamp := range stamps {
		if stamp.Claim.Lock == lock.Name && stamp.Database != here.Database {
			here = terms.Ledger{Database: stamp.Database, ID: stamp.Ledger, Address: stamp.Address}
			break
		}
	}
	return &v1alpha1.Binding{Ledger: here.ID, Database: here.Address, Secret: string(here.Database), Mutexes: terms.BoundMutexes(lock)}, err
}

// peersOf returns those of a ledger's peers that could hold a lock's keys. Of those that were
// known before, it keeps any that could serve the lock itself: a cluster that is idle has no member.
func peersOf(lock *v1alpha1.DBLock, known []v1alpha1.Peer, members []ledger.Peer) []v1alpha1.Peer {
	near := func(reference string) bool {
		ref := database.ParseRef(reference)
		return ref.Own() || ref.Namespace == lock.Namespace
	}
	wide := slices.ContainsFunc(lock.Spec.Mutexes, func(m v1alpha1.Mutex) bool { return m.Key != "" || m.Scope == v1alpha1.ScopeGlobal })
	var peers []v1alpha1.Peer
	for _, member := range members {
		if wide || near(member.Reference) {
			peers = append(peers, v1alpha1.Peer{Cluster: cause.Line(member.Cluster), Name: cause.Line(member.ClusterName), Reference: cause.Line(member.Reference)})
		}
	}
	for _, peer := range known {
		if near(peer.Reference) && !slices.ContainsFunc(peers, func(p v1alpha1.Peer) bool { return p.Cluster == peer.Cluster }) {
			peers = append(peers, peer)
		}
	}
	slices.SortFunc(peers, func(a, b v1alpha1.Peer) int { return strings.Compare(a.Cluster+a.Reference, b.Cluster+b.Reference) })
	return peers
}

// Overridden reports whether an operator has said that a lock need not wait for the other users of a binding's ledger.
func Overridden(lock *v1alpha1.DBLock, bound *v1alpha1.Binding) bool {
	asked, ok := lock.Annotations[v1alpha1.AnnotationRebind]
	return ok && bound != nil && strings.EqualFold(strings.TrimSpace(asked), bound.Ledger)
}
