package report

import (
	"time"

	"github.com/go-logr/logr"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/internal/ledger"
)

// Granted logs and measures a grant, and returns the event for its lock.
func Granted(log logr.Logger, row *ledger.Row) *cause.Cause {
	waited := row.GrantedAt.Sub(row.QueuedAt)
	waitSeconds.Observe(waited.Seconds())
	log.Info("Granted", append(logFields(row), "waitedSeconds", waited.Seconds())...)
	return cause.New(v1alpha1.ReasonAcquired, "acquired with token %d after %s", row.Token, waited.Round(time.Millisecond))
}

// Released logs and measures the end of a hold, and returns the event for its lock.
func Released(log logr.Logger, row *ledger.Row, held time.Duration) *cause.Cause {
	holdSeconds.Observe(held.Seconds())
	log.Info("Released", append(logFields(row), "heldSeconds", held.Seconds(), "mark", row.Mark)...)
	return cause.New(v1alpha1.ReasonReleased, "released token %d after %s", row.Token, held.Round(time.Millisecond))
}

func logFields(row *ledger.Row) []any {
	return []any{"namespace", row.Claim.Namespace, "lock", row.Claim.Lock, "holder", row.Claim.Holder, "token", row.Token}
}
