package route

import (
	"context"
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/named"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

var _ named.Listener = (*Router)(nil)

// UsesServer implements [named.Listener].
func (r *Router) UsesServer(ctx context.Context, server named.Server) bool {
	dblocks, _ := r.Cluster.DBLocks(ctx, server.Namespace, read.ByMySQL, server.Secret)
	return slices.ContainsFunc(dblocks, func(l v1alpha1.DBLock) bool { return !drained(&l) })
}

// ServerChanged implements [named.Listener].
func (r *Router) ServerChanged(ctx context.Context, server named.Server) {
	dblocks, _ := r.Cluster.DBLocks(ctx, server.Namespace, read.ByMySQL, server.Secret)
	for i := range dblocks {
		if dblock := &dblocks[i]; dblock.IsRequest() {
			r.Claim(object.RefTo(ledger.KindRequest, dblock), Normal)
		} else {
			r.users(ctx, dblock)
			r.Lock(keyOf(dblock), lockPriority(dblock), 0)
		}
	}
}
