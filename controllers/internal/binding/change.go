package binding

import (
	"context"
	"slices"
	"strings"
	"time"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/pglock"
)

// change takes a lock from the binding that it has to the one that its spec and its Secret give.
type change struct {
	*Binder
	lock  *v1alpha1.DBLock
	bound *v1alpha1.Binding
	// here is the ledger that it is to have, and session is on that.
	here    terms.Ledger
	session *member.Member
}

func (c change) rekeyed() bool {
	return terms.Usable(c.lock, c.Tenancy) && terms.Rekeyed(c.lock, c.bound)
}

func (c change) oldDatabase() database.Ref {
	return backend.RefOf(c.lock.Namespace, terms.Database(c.bound.Secret))
}

// oldSession returns nil if the binding's ledger is out of reach.
func (c change) oldSession() *member.Member {
	return c.Databases.SessionOn(c.oldDatabase(), c.bound.Ledger, c.bound.Database)
}

// settle binds the lock as it is now.
func (c change) settle() Step {
	if c.leaving() {
		// The old ledger's peers may follow at any time, so they stay, unless an operator has said that they won't.
		if Overridden(c.lock, c.bound) {
			c.bound.Peers = nil
		}
		c.bound.Ledger, c.bound.Database, c.bound.Secret = c.here.ID, c.here.Address, string(c.here.Database)
	}
	c.bound.Instance, c.bound.Peers = cause.Line(c.session.Instance()), peersOf(c.lock, c.bound.Peers, c.session.Health())
	if terms.Usable(c.lock, c.Tenancy) {
		c.bound.Mutexes = terms.BoundMutexes(c.lock)
	}
	return Step{Binding: c.bound}
}

// takeEffect settles the change, or says what it waits for. due is false while the announcement is new.
func (c change) takeEffect(ctx context.Context, due bool) (Step, error) {
	if due && !Overridden(c.lock, c.bound) {
		if wait, err := c.overtaken(ctx); wait != nil || err != nil {
			return Step{Binding: c.bound, Wait: wait, Leaving: c.leaving()}, err
		}
	}
	step, err := c.oldHolders(ctx, due)
	if err == nil && due && step.Wait == nil {
		// Only now, or the keys' other users would wait for a change that may never come. One may just have got in.
		if err = c.closeKeys(ctx); err == nil {
			step, err = c.oldHolders(ctx, due)
		}
	}
	if err == nil && step.Wait == nil {
		// This comes after closeKeys has said where the lock is going, or two clusters could each wait to follow the other.
		step.Wait, err = c.followOthers(ctx, step.outOfReach)
	}
	switch {
	case err != nil:
		return Step{}, err
	case due && (step.Wait == nil || Overridden(c.lock, c.bound)):
		err = c.comeBack(ctx, c.leaving())
		c.bound.Next = nil
		return c.settle(), err
	case step.Wait == nil:
		step.Wait = cause.New(v1alpha1.ReasonLockChanged, "its new keys or database take effect in a few seconds")
	}
	step.Binding, step.Leaving = c.bound, c.leaving()
	return step, nil
}

// comeBack opens the keys that the lock is to have, and with toLedger its new ledger, in case an earlier change closed them to it.
func (c change) comeBack(ctx context.Context, toLedger bool) error {
	keys := c.oldKeys()
	if c.rekeyed() {
		keys = terms.Keys(c.lock)
	}
	return c.session.ComeBack(ctx, c.lock.Namespace, c.lock.Name, keys, toLedger)
}

func (c change) announcedAt() time.Time { return c.bound.Next.Since.Time }

func (c change) leaving() bool { return terms.LedgerOf(c.bound) != c.here }

func (c change) oldKeys() []pglock.Key { return terms.Keys(terms.AsBound(c.lock, c.bound)) }

// leavesKeysHere reports whether the lock is giving up keys on its new ledger. It may
// bring keys from a database of its own that its namespace has no right to here.
func (c change) leavesKeysHere() bool {
	old := terms.Mutexes(terms.AsBound(c.lock, c.bound), terms.AnyID)
	return c.rekeyed() && (!c.leaving() || c.Tenancy.MayLock(c.lock.Namespace, old, c.here.Database))
}

// oldHolders returns a step with no Wait if nobody holds the old binding.
func (c change) oldHolders(ctx context.Context, due bool) (step Step, err error) {
	if c.leaving() {
		step, err = c.leaveLedger(ctx, due)
	}
	if err == nil && step.Wait == nil && c.leavesKeysHere() {
		step.Wait, step.Holders, err = c.leaveKeys(ctx)
	}
	// A cluster that has come to the new ledger has brought its holders.
	unknown := recovering(c.session) || recovering(c.oldSession()) && len(absentPeers(c.bound, c.session)) > 0
	if step.Wait == nil && unknown {
		step.Wait = cause.New(v1alpha1.ReasonLockChanged, "it has been changed, and its holders are not known yet: %s", cause.Recovering().Message)
	}
	return step, err
}

// recovering reports whether a session, which may be nil, is on a ledger that may lack holders.
func recovering(session *member.Member) bool { return session != nil && session.Health().Recovering }

// closeKeys keeps other clusters' locks off the keys that this one leaves, until they have followed.
func (c change) closeKeys(ctx context.Context) error {
	if old := c.oldSession(); c.leaving() && old != nil {
		if err := old.MoveOut(ctx, c.lock.Namespace, c.lock.Name, c.oldKeys(), terms.Keys(c.lock), c.here.Address, c.announcedAt()); err != nil {
			// Only a ledger that is out of reach is left open.
			if _, reached := c.close(ctx, true); reached {
				return err
			}
		}
	}
	if !c.leavesKeysHere() {
		return nil
	}
	return c.session.MoveOut(ctx, c.lock.Namespace, c.lock.Name, c.oldKeys(), terms.Keys(c.lock), "", c.announcedAt())
}

// leaveLedger waits for the old ledger's holders, but for those that the new one has too.
func (c change) leaveLedger(ctx context.Context, due bool) (Step, error) {
	c.Databases.Use(c.oldDatabase())
	holders, reached := c.close(ctx, due)
	absent := absentPeers(c.bound, c.session)
	var err error
	if !reached {
		if holders, err = c.stampedHolders(ctx); err != nil {
			return Step{}, err
		}
	}
	moved, err := c.holdersOn(ctx, c.session)
	holders = slices.DeleteFunc(holders, func(h ledger.Entry) bool {
		// Clusters that have all come here have brought their holds, and may have left rows behind.
		leftBehind := h.Cluster != c.ClusterUID && !h.AbsentSince.IsZero() && len(absent) == 0 && len(c.bound.Peers) > 0
		return leftBehind || !c.inTheWay(h.Claim, false) || slices.ContainsFunc(moved, func(m ledger.Entry) bool {
			// The new ledger may have rows of earlier turns, and of members that have yet to come or have left again.
			return m.Cluster == h.Cluster && m.Claim.Ref == h.Claim.Ref && m.Token >= h.Token && !m.Elsewhere && slices.Contains(c.session.Health().Present, m.Member)
		})
	})
	if len(holders) > 0 {
		step := Step{Wait: c.waitFor(holders, "database "+c.bound.Database)}
		// A stamp has too little for status, which keeps the holders as last seen.
		if reached {
			step.Holders = holders
		}
		return step, err
	}
	unseen := slices.Concat(absent, c.unservedHolders())
	if reached || len(unseen) == 0 {
		return Step{outOfReach: !reached}, err
	}
	return Step{Wait: cause.New(v1alpha1.ReasonLockChanged, "it is moving from database %s, which is out of reach, and where %s may hold it: "+
		"point every cluster at the new database; or, if you are sure that nobody holds it there or will, run: %s",
		c.bound.Database, strings.Join(unseen, ", "), HowToOverride(c.lock, c.bound))}, err
}

// close closes the old ledger for the lock, once that is due, and then reads its holders. One that
// refuses either, as when it has been made read-only, counts as out of reach.
func (c change) close(ctx context.Context, due bool) (holders []ledger.Entry, reached bool) {
	old := c.oldSession()
	if old == nil || due && old.MoveOut(ctx, c.lock.Namespace, c.lock.Name, nil, terms.Keys(c.lock), c.here.Address, c.announcedAt()) != nil {
		return nil, false
	}
	holders, err := c.holdersOn(ctx, old)
	return holders, err == nil
}

// absentPeers names an old binding's peers that have yet to put their holds into a session's ledger.
func absentPeers(old *v1alpha1.Binding, session *member.Member) (names []string) {
	for _, peer := range old.Peers {
		if !arrived(session, peer.Cluster, peer.Reference) {
			names = append(names, describe(peer))
		}
	}
	return names
}

// describe names the Secret too, since a cluster may use one ledger through several.
func describe(peer v1alpha1.Peer) string {
	if database.ParseRef(peer.Reference).Own() {
		return "cluster " + peer.Name
	}
	return "cluster " + peer.Name + " (through Secret " + peer.Reference + ")"
}

// arrived reports whether a cluster has put its holds into a session's ledger, through the Secret that it used for the old one.
func arrived(session *member.Member, cluster, reference string) bool {
	return slices.ContainsFunc(session.Health().Peers, func(p ledger.Peer) bool {
		return p.Arrived && p.Cluster == cluster && p.Reference == reference
	})
}

// unservedHolders names those that the lock last showed, and whose pods can't be seen.
func (c change) unservedHolders() (names []string) {
	for _, holder := range c.lock.Status.Holders {
		if holder.Cluster == "" && holder.Namespace != "" && !c.Serves(holder.Namespace) {
			names = append(names, holder.String())
		}
	}
	return names
}

// leaveKeys waits for the holders that the ledger would no longer keep apart from the lock's newcomers.
func (c change) leaveKeys(ctx context.Context) (*cause.Cause, []ledger.Entry, error) {
	holders, err := c.holdersOn(ctx, c.session)
	holders = slices.DeleteFunc(holders, func(h ledger.Entry) bool { return !c.inTheWay(h.Claim, true) })
	if len(holders) == 0 {
		return nil, nil, err
	}
	return c.waitFor(holders, "its old keys"), holders, err
}

// inTheWay reports whether a holder has the old binding. On the same ledger, keys that the new one has too don't count.
func (c change) inTheWay(holder ledger.Claim, sameLedger bool) bool {
	if c.cameThrough(holder) {
		return !sameLedger || !terms.SameKeys(holder.Mutexes, terms.Mutexes(c.lock, holder.ID))
	}
	old := terms.AsBound(c.lock, c.bound)
	return slices.ContainsFunc(terms.IDsFor(old, holder), func(id string) bool {
		before, after := terms.Mutexes(old, id), terms.Mutexes(c.lock, id)
		left := terms.Stricter(before, after)
		if sameLedger {
			left = terms.Without(left, after)
		}
		return terms.Compete(holder.Mutexes, left)
	})
}

func (c change) cameThrough(holder ledger.Claim) bool {
	return holder.Namespace == c.lock.Namespace && holder.Lock == c.lock.Name
}

func (c change) holdersOn(ctx context.Context, session *member.Member) ([]ledger.Entry, error) {
	old := terms.AsBound(c.lock, c.bound)
	return session.Holders(ctx, c.lock.Namespace, c.lock.Name, terms.FixedKeys(old), old.MutexesNeedID())
}

func (c change) waitFor(holders []ledger.Entry, where string) *cause.Cause {
	first := holders[0]
	name := v1alpha1.Contender{Name: first.Claim.Holder}
	if first.Cluster != c.ClusterUID {
		name.Cluster = first.ClusterName
	}
	if name.Cluster != "" || first.Claim.Namespace != c.lock.Namespace {
		name.Namespace = first.Claim.Namespace
	}
	wait := cause.New(v1alpha1.ReasonLockChanged, "it has been changed, and grants nothing while %s holds on %s", name, where)
	if !slices.ContainsFunc(holders, func(h ledger.Entry) bool { return c.cameThrough(h.Claim) && h.AbsentSince.IsZero() }) {
		wait = cause.New(wait.Reason, "%s; if the two may run together, run: %s", wait.Message, HowToOverride(c.lock, c.bound))
	}
	return wait
}

// HowToOverride is the command that makes [Overridden] true.
func HowToOverride(lock *v1alpha1.DBLock, bound *v1alpha1.Binding) string {
	return "kubectl annotate --overwrite dblock " + lock.Name + " -n " + lock.Namespace + " " + v1alpha1.AnnotationRebind + "=" + database.PlainOr(bound.Ledger, "LEDGER")
}
