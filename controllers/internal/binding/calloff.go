package binding

import (
	"slices"
	"strings"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// abandoned reports whether a binding's move is unfinished, and its lock is no longer going there.
func abandoned(bound *v1alpha1.Binding, here terms.Ledger) bool {
	next := bound.Next
	return next != nil && !terms.EverRefused(next) && !terms.LedgerOf(bound).Is(next) && !here.Is(next)
}

// calledOff reports an abandoned move that came of an edit of the Secret, which other clusters may have made too.
func calledOff(bound *v1alpha1.Binding, here terms.Ledger) bool {
	return abandoned(bound, here) && bound.Next.Secret == bound.Secret
}

// awaitPeersOfCalledOffMove says why a move that was called off can't be forgotten yet, or returns nil. Another
// cluster that couldn't close the old ledger may have seen this one arrive at the new one, and be granting there.
func (c change) awaitPeersOfCalledOffMove() *cause.Cause {
	next, old := c.bound.Next, c.oldSession()
	there := c.Databases.SessionOn(c.oldDatabase(), next.Ledger, next.Database)
	var away []string
	for _, peer := range c.bound.Peers {
		same := func(p ledger.Peer) bool { return p.Cluster == peer.Cluster && p.Reference == peer.Reference }
		neverWent := there != nil && !slices.ContainsFunc(there.Health().Peers, same)
		inReach := arrived(c.session, peer.Cluster, peer.Reference) || old != nil && arrived(old, peer.Cluster, peer.Reference)
		if !neverWent && !inReach {
			away = append(away, describe(peer))
		}
	}
	if len(away) == 0 || Overridden(c.lock, c.bound) {
		return nil
	}
	return cause.New(v1alpha1.ReasonLockChanged, "its move to database %s was called off, but %s may hold it there: "+
		"point every cluster at the same database; or, if you are sure that nobody holds it there or will, run: %s",
		cause.Line(next.Database), strings.Join(away, ", "), HowToOverride(c.lock, c.bound))
}
