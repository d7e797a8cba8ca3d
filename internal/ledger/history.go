package ledger

import "time"

// Outcome is how a turn, or a wait, ended.
type Outcome string

// How a turn ends. Released is for one that doesn't say whether it worked.
const (
	OutcomeSucceeded       Outcome = "Succeeded"
	OutcomeFailed          Outcome = "Failed"
	OutcomeReleased        Outcome = "Released"
	OutcomeReplaced        Outcome = "Replaced"
	OutcomeMaxHoldExceeded Outcome = "MaxHoldExceeded"
	OutcomeLeaseExpired    Outcome = "LeaseExpired"
	OutcomeSessionLost     Outcome = "SessionLost"
	OutcomeConflict        Outcome = "Conflict"
	OutcomeForceReleased   Outcome = "ForceReleased"
	OutcomeTakenOver       Outcome = "TakenOver"
)

// How a wait ends with no turn. Withdrawn is for a waiter that its owner deleted or ended.
const (
	OutcomeSkipped     Outcome = "Skipped"
	OutcomeAlreadyDone Outcome = "AlreadyDone"
	OutcomeLockBusy    Outcome = "LockBusy"
	OutcomeSuperseded  Outcome = "Superseded"
	OutcomeTimedOut    Outcome = "TimedOut"
	OutcomeWithdrawn   Outcome = "Withdrawn"
)

// Outcomes lists them all.
func Outcomes() []Outcome {
	return []Outcome{
		OutcomeSucceeded, OutcomeFailed, OutcomeReleased, OutcomeReplaced, OutcomeMaxHoldExceeded, OutcomeLeaseExpired,
		OutcomeSessionLost, OutcomeConflict, OutcomeForceReleased, OutcomeTakenOver,
		OutcomeSkipped, OutcomeAlreadyDone, OutcomeLockBusy, OutcomeSuperseded, OutcomeTimedOut, OutcomeWithdrawn,
	}
}

// Turn is a turn that has ended, or a wait that led to none. Its times are on the database's clock.
type Turn struct {
	Holder      string `json:"holder"`
	ID          string `json:"entity"`
	Cluster     string `json:"cluster"`
	ClusterName string `json:"cluster_name"`
	// Token and GrantedAt are zero for a wait.
	Token       int64     `json:"token"`
	QueuedAt    time.Time `json:"queued_at"`
	GrantedAt   time.Time `json:"granted_at"`
	EndedAt     time.Time `json:"ended_at"`
	Outcome     Outcome   `json:"outcome"`
	DisplacedBy string    `json:"displaced_by"`
}
