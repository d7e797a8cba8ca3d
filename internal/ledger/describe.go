package ledger

import (
	"strings"
	"time"

	"dblock.dev/dblock/pglock"
)

// Entry is any member's claim, without its pods.
type Entry struct {
	Row
	// Member is as in the ledger's list of those that are present.
	Member      int32  `json:"member"`
	Cluster     string `json:"cluster"`
	ClusterName string `json:"cluster_name"`
	// Joined names the first ten of its pods that have joined it.
	Joined []string `json:"joined"`
	// AbsentSince is set while its member is not connected.
	AbsentSince time.Time `json:"absent_since"`
	// AwaitsUpgrade: the ledger has been migrated since its member was last connected.
	AwaitsUpgrade bool `json:"awaits_upgrade"`
	// Elsewhere: its member has left for another ledger, or has yet to come to this copy.
	Elsewhere bool `json:"elsewhere"`
}

// Description is who holds and who waits, across all members.
type Description struct {
	// Holders come oldest first, and the queue next first.
	Holders     []Entry `json:"holders"`
	HolderCount int32   `json:"holder_count"`
	Queue       []Entry `json:"queue"`
	Waiting     int32   `json:"waiting"`
	// Pause is nil unless the named lock is paused.
	Pause *Pause `json:"pause"`
	// Moves has what clusters have closed of the named lock and of the keys.
	Moves []Move `json:"moves"`
}

// Move is one cluster's move of a lock to other keys or another database.
type Move struct {
	// Key is what has been closed: see the table dblock.moves.
	Key string `json:"key"`
	// Lock is NAMESPACE/NAME.
	Lock        string `json:"lock"`
	Cluster     string `json:"cluster"`
	ClusterName string `json:"cluster_name"`
	// Reference is that of the member that moved it, and NewKeys are those that the lock has now.
	Reference string       `json:"reference"`
	NewKeys   []pglock.Key `json:"new_keys"`
	// Destination is that database's address, or empty.
	Destination string `json:"destination"`
}

// Rekeys reports that what is closed is the lock with the keys that it had, as dblock.lock_version names it.
func (m Move) Rekeys() bool { return strings.HasPrefix(m.Key, m.Lock+" ") }

// MemberName identifies a member in any ledger.
type MemberName struct {
	Cluster   string `json:"cluster"`
	Reference string `json:"reference"`
}

// Peer is a member of another cluster.
type Peer struct {
	Cluster     string `json:"cluster"`
	ClusterName string `json:"cluster_name"`
	Reference   string `json:"reference"`
	// Arrived: it is connected, and has put its cluster's holds back.
	Arrived bool `json:"arrived"`
}

// Pause keeps anybody new from starting through one lock. Its times are on the database's clock.
type Pause struct {
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Until is zero if it lasts until the lock is resumed.
	Until time.Time `json:"until"`
}

// SQLWaiter is a plain SQL session that has been waiting for a hold's advisory lock.
type SQLWaiter struct {
	// Seq is the hold's.
	Seq    int64  `json:"seq"`
	PID    int32  `json:"pid"`
	Client string `json:"client"`
	// HoldsUp names a session that waits for this one's transaction, if any does.
	HoldsUp string `json:"holds_up"`
}

// Change says which locks to describe again. With no Lock it means all of the
// namespace's, and the zero value means all of them.
type Change struct {
	Namespace string       `json:"namespace"`
	Lock      string       `json:"lock"`
	Keys      []pglock.Key `json:"keys"`
}
