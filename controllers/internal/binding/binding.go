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
// A move that is called off waits for the clusters that may have made it.
// Last, the lock closes the keys that it has left, so that the locks of clusters that lag wait to follow.
// What it has left is closed to the lock itself too, in case its cluster is restored. A later change
// that leads back opens it, and so does one that is abandoned. A lock that is new opens its keys.
package binding

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/lru"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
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
	// Install is the controller's own namespace, which tells it from another install.
	Install string
}

// Binder works out locks' bindings. Its caller writes them.
type Binder struct {
	Options
	// last has the binding that each lock was last given, which outlasts the lock's deletion.
	last *lru.Cache
	// seen has the time at which each lock with no binding was first seen, by its UID.
	seen *lru.Cache
	// announced has each lock, by name, as it was when this controller announced a change that is still
	// under way. A lock that is deleted meanwhile stays for a while, since a new lock may take its place.
	announced *cache.LRUExpireCache
	// shared has, by database.Ref, a binding on a ledger that other clusters use too. If the
	// Secret is pointed elsewhere, it stays until they have followed.
	shared *lru.Cache
}

// New returns a Binder.
func New(options Options) *Binder {
	return &Binder{
		Options: options, last: lru.New(remembered), seen: lru.New(remembered),
		announced: cache.NewLRUExpireCache(remembered), shared: lru.New(remembered),
	}
}

// Step is how a lock's binding stands.
type Step struct {
	// Binding is for its status.
	Binding *v1alpha1.Binding
	// Foreign: the lock may be another install's, so nothing but its binding may be written.
	Foreign bool
	// After, if not zero, is how long a new lock has yet to wait for its first binding.
	After time.Duration
	// Wait is why a change has yet to take effect, or nil.
	Wait *cause.Cause
	// Leaving: the lock's holders are on another ledger. Holders are those that are known to be in the way.
	Leaving bool
	Holders []ledger.Entry
	// outOfReach: the old ledger could not be closed or read. The change has waited for its other clusters to move instead.
	outOfReach bool
}

// Step takes a lock's binding as far as it can go now. state is that of the database which its spec names.
func (b *Binder) Step(ctx context.Context, lock *v1alpha1.DBLock, state database.State) (Step, error) {
	step, err := b.step(ctx, lock, state)
	if err == nil && step.Binding != nil {
		b.last.Add(nameOf(lock), step.Binding)
		b.noteShared(lock, step.Binding, state.Member)
		if step.Binding.Next == nil {
			b.announced.Remove(nameOf(lock))
		}
	}
	return step, err
}

func nameOf(lock *v1alpha1.DBLock) types.NamespacedName {
	return types.NamespacedName{Namespace: lock.Namespace, Name: lock.Name}
}

func (b *Binder) step(ctx context.Context, lock *v1alpha1.DBLock, state database.State) (Step, error) {
	now, here := b.Cluster.Now(), backend.LedgerOf(terms.DatabaseOf(lock), state)
	bound := lock.Status.Binding.DeepCopy()
	if bound != nil && !b.hasAnnounced(bound.Next) && contested(bound, here) {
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
		var after time.Duration
		if bound, after, err = b.first(ctx, lock, here, state.Member); bound == nil || err != nil {
			return Step{After: after}, err
		}
	}

	c := change{Binder: b, lock: lock, bound: bound, here: here, session: state.Member}
	if b.hasAnnounced(bound.Next) && calledOff(bound, here) {
		if wait := c.awaitPeersOfCalledOffMove(); wait != nil {
			return Step{Binding: bound, Wait: wait}, nil
		}
	}
	if bound.Ledger == here.ID && bound.Instance == state.Member.Instance() {
		// It is the same database, by another address or another Secret.
		bound.Database, bound.Secret = here.Address, string(here.Database)
	}
	if !c.leaving() && (abandoned(bound, here) || !c.rekeyed() && b.unsettled(lock)) {
		if err := c.comeBack(ctx, abandoned(bound, here)); err != nil {
			return Step{}, err
		}
	}
	if !c.leaving() && !c.rekeyed() {
		if !terms.EverRefused(bound.Next) {
			bound.Next = nil
		}
		return c.settle(), nil
	}
	if b.hasAnnounced(bound.Next) && b.editedSinceAnnounced(lock) {
		// It is another change, and a restore must not take the first for it.
		bound.Next = nil
	}
	bound.Next = b.announce(bound.Next, here, now)
	announced := *lock
	announced.Status = v1alpha1.DBLockStatus{Binding: bound.DeepCopy()}
	if here.Is(bound.Next) {
		b.announced.Add(nameOf(lock), &announced, time.Hour)
	}
	if terms.Foreign(&announced, here, now) {
		return Step{Binding: bound, Foreign: true}, nil
	}
	return c.takeEffect(ctx, here.Is(bound.Next) && now.Sub(bound.Next.Since.Time) >= timing.Rebind)
}

// unsettled reports a lock that had a change under way, or that has no binding which this controller remembers.
func (b *Binder) unsettled(lock *v1alpha1.DBLock) bool {
	bound := lock.Status.Binding
	if last, known := b.last.Get(nameOf(lock)); known && bound == nil {
		bound = last.(*v1alpha1.Binding)
	}
	return bound == nil || b.hasAnnounced(bound.Next)
}

// peersOf returns those of a ledger's peers that could hold a lock's keys. Of those that were
// known before, it keeps any that could serve the lock itself: a cluster that is idle has no member.
func peersOf(lock *v1alpha1.DBLock, known []v1alpha1.Peer, health member.Health) []v1alpha1.Peer {
	near := func(reference string) bool {
		ref := database.ParseRef(reference)
		return ref.Own() || ref.Namespace == lock.Namespace
	}
	wide := slices.ContainsFunc(terms.BoundMutexes(lock), isWide)
	var peers []v1alpha1.Peer
	for _, peer := range health.Peers {
		if wide || near(peer.Reference) {
			peers = append(peers, v1alpha1.Peer{Cluster: cause.Line(peer.Cluster), Name: cause.Line(peer.ClusterName), Reference: cause.Line(peer.Reference)})
		}
	}
	for _, peer := range known {
		sameCluster := func(p v1alpha1.Peer) bool { return p.Cluster == peer.Cluster }
		same := func(p v1alpha1.Peer) bool { return sameCluster(p) && p.Reference == peer.Reference }
		switch {
		case health.Recovering && !slices.ContainsFunc(peers, same):
			// The ledger may have lost it, so its absence means nothing yet.
			peers = append(peers, peer)
		case near(peer.Reference) && !slices.ContainsFunc(peers, sameCluster):
			peer.Unlisted = true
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
