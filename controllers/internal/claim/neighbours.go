package claim

import (
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/terms"
)

// neighbours says how far the holds of other namespaces count for an entrant. Within a namespace,
// doubt is reason enough to wait. A neighbour must be one that could lock the entrant out anyway.
type neighbours struct {
	tenancy   terms.Tenancy
	mayFollow func(ours, theirs database.Ref, heldIn string) bool
}

// trusts reports whether a claim on db may go by what a neighbour's stamp says. Every tenant knows
// the id of the controller's own ledger, and could give that to a ledger of its own.
func (n *neighbours) trusts(held *hold, db terms.Database) bool {
	return (held.Database == terms.Own) == (db == terms.Own) && n.tenancy.Allows(held.Claim, held.Database)
}

func (e entrant) livesWith(held *hold) bool { return held.Claim.Namespace == e.Claim.Namespace }

func (e entrant) nameOf(held *hold) string {
	if e.livesWith(held) {
		return held.Claim.Holder
	}
	return held.Claim.Holder + " of namespace " + held.Claim.Namespace
}

// met reports whether a hold is in the ledger that the entrant reached through db.
func (e entrant) met(held *hold, db terms.Database, ledgerID string) bool {
	return held.Ledger == ledgerID && (e.livesWith(held) || e.neighbours.trusts(held, db))
}

// mayMeet reports whether a hold in another ledger may turn out to be on the entrant's database.
func (e entrant) mayMeet(held *hold) bool {
	return e.livesWith(held) || e.neighbours.trusts(held, e.Database) && e.neighbours.mayFollow(databaseOf(e.Stamp), databaseOf(held.Stamp), held.Ledger)
}

// hiddenFrom reports whether an edit of a hold's lock keeps the entrant's ledger from seeing
// their conflict, given that the entrant is on what the hold's namespace calls db.
func (e entrant) hiddenFrom(held *hold, db terms.Database) bool {
	if !held.edit.Hides(held.Claim, e.Claim, db, held.Ledger == e.Ledger) {
		return false
	}
	edited := held.Claim
	edited.Mutexes = held.edit.Mutexes
	return e.livesWith(held) || db == held.Database && e.neighbours.tenancy.Allows(edited, db)
}
