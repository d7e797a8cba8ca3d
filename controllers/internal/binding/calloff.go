package binding

import (
	"slices"
	"strings"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

// callOff says why a lock whose move was called off can't yet grant on its own ledger, or returns nil. Another cluster
// may have seen this one arrive at the new database, and be granting there with no way to close the old one.
func (b *Binder) callOff(lock *v1alpha1.DBLock, session *member.Member) *cause.Cause {
	bound := lock.Status.Binding
	there := b.Databases.SessionOn(backend.RefOf(lock.Namespace, terms.DatabaseOf(lock)), bound.Next.Ledger, bound.Next.Database)
	var away []string
	for _, peer := range bound.Peers {
		same := func(p ledger.Peer) bool { return p.Cluster == peer.Cluster && p.Reference == peer.Reference }
		neverWent := there != nil && !slices.ContainsFunc(there.Health().Peers, same)
		if !neverWent && !arrived(session, peer.Cluster, peer.Reference) {
			away = append(away, describe(peer))
		}
	}
	if len(away) == 0 || Overridden(lock, bound) {
		return nil
	}
	return cause.New(v1alpha1.ReasonLockChanged, "its move to database %s was called off, but %s may hold it there: "+
		"point every cluster at the same database; or, if you are sure that nobody holds it there or will, run: %s",
		cause.Line(bound.Next.Database), strings.Join(away, ", "), HowToOverride(lock, bound))
}
