package database

import (
	"context"
	"time"

	"dblock.dev/dblock/internal/timing"
)

// Apart reports whether two references surely lead to different databases. It reads
// their Secrets live, and says no while a session has yet to follow its Secret: two
// Secrets that were repointed together are followed a few seconds apart. One that has
// never had a session may lead anywhere, since a database can have two addresses,
// unless it is b and still names the address that b is known to have had.
func (r *Registry) Apart(ctx context.Context, a, b Ref, addressOfB string) bool {
	var addresses, ledgers []string
	for _, ref := range []Ref{a, b} {
		wanted := r.options.load(ctx, ref)
		state, _ := r.Peek(ref)
		address := r.addressOf(ref)
		if address == "" && ref == b && wanted.Problem == nil {
			address = addressOfB
		}
		if wanted.Unanswered || state.Connecting() || address == "" || wanted.Problem == nil && Address(wanted.Config) != address {
			return false
		}
		if addresses = append(addresses, address); state.Member != nil {
			ledgers = append(ledgers, state.Member.LedgerID())
		}
	}
	return addresses[0] != addresses[1] && (len(ledgers) < 2 || ledgers[0] != ledgers[1])
}

func (r *Registry) addressOf(ref Ref) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if k := r.databases[ref]; k != nil {
		return k.connectedTo
	}
	return ""
}

// MayFollow reports whether another tenant's reference, which has a hold in the ledger heldIn, may be
// on its way to the database of ours. No tenant may hold up a stranger, so that takes more than doubt:
// ours has come from that ledger, or has only just come and theirs may be a moment behind.
func (r *Registry) MayFollow(ours, theirs Ref, heldIn string) bool {
	state, _ := r.Peek(theirs)
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.databases[ours]
	if k == nil {
		return true
	}
	_, shared := k.joined[heldIn]
	behind := state.Member == nil && (state.Connecting() || state.Address == k.connectedTo)
	return shared || behind && k.state.Member != nil && time.Since(k.joined[k.state.Member.LedgerID()]) < timing.Session
}
