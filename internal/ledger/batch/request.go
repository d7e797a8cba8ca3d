package batch

import (
	"github.com/jackc/pgx/v5/pgconn"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/session"
)

// Op is a kind of request.
type Op string

// The kinds.
const (
	OpAcquire    Op = "acquire"
	OpRelease    Op = "release"
	OpDeactivate Op = "deactivate"
	OpAdmit      Op = "admit"
	OpReassert   Op = "reassert"
	OpReport     Op = "report"
	OpBlame      Op = "blame"
	OpAnnounce   Op = "announce"
)

func (o Op) leaves() bool { return o == OpRelease || o == OpDeactivate }

// Request is a call as dblock.batch reads it.
type Request struct {
	Op    Op               `json:"op"`
	Seq   int64            `json:"seq,omitempty"`
	Claim *ledger.Claim    `json:"claim,omitempty"`
	Pods  []ledger.Pod     `json:"pods"`
	Token int64            `json:"token,omitempty"`
	Slot  *int32           `json:"slot,omitempty"`
	Locks session.Location `json:"locks,omitempty"`
	// Lacking: the claim must not be granted, for want of a lock elsewhere.
	Lacking bool `json:"lacking,omitempty"`
	// Held: the claim that leaves has its mutexes.
	Held    bool   `json:"held,omitempty"`
	Renew   bool   `json:"renew,omitempty"`
	Idle    bool   `json:"idle,omitempty"`
	Blocker string `json:"blocker,omitempty"`

	// Report is stored before the rest is done.
	Report    *ledger.Report    `json:"report,omitempty"`
	Reason    ledger.Inactive   `json:"reason,omitempty"`
	Outcome   ledger.Outcome    `json:"outcome,omitempty"`
	Dismissal *ledger.Dismissal `json:"dismissal,omitempty"`
}

// reply has a verdict or a failure.
type reply struct {
	Verdict ledger.Verdict
	Row     *ledger.Row
	Failure *pgconn.PgError
	// Yields: the claim was granted, and another member's is next.
	Yields bool
	// Touched: it may have changed the session's advisory locks before it failed.
	Touched bool
}
