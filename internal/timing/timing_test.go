package timing

import (
	"testing"
	"time"
)

func TestTimeoutsKeepTheirRelations(t *testing.T) {
	const (
		// PostgreSQL's default deadlock_timeout.
		deadlockCheck = time.Second
		// client-go adds up to 1.2 times the pause to it.
		longestLeaseRetry = LeaseRetry * 22 / 10
		// A migration may wait for every table and view. There is room for this many.
		relations = 14
	)
	for _, relation := range []struct {
		rule            string
		shorter, longer time.Duration
	}{
		{"a client that is cut off knows it before the server gives its locks away", HeartbeatAfter + HeartbeatEvery + Reply, Session},
		{"the kernel probes a silent client more than once before the session ends", KeepaliveAfter + 2*KeepaliveEvery, Session},
		{"the server cancels a slow statement before the client drops the session, and its locks, over it", Statement, Reply},
		{"an arrival's two lock waits fit in one statement, so that its error names the lock", PresenceWait + LockWait, Statement},
		{"a leader can try more than once to renew its Lease", longestLeaseRetry, LeaseRenewal},
		{"a standby tries the Lease while a leader that keeps crashing gives way", longestLeaseRetry, GiveWay},
		{"a leader that can't renew exits before a standby starts", LeaseRest + LeaseRetry + LeaseRenewal, Lease},
		{"the Lease has run out by the time that the server drops a frozen leader's session", Lease, Session},
		{
			"a member that lost its leader along with the database is back before a recovery stops waiting for it",
			max(Session, Lease+2*longestLeaseRetry) + Reconnect + Connect + Statement, Recovery,
		},
		{
			"a member whose database went silent is back before a recovery stops waiting for it",
			HeartbeatAfter + HeartbeatEvery + Reply + Reconnect + Connect + Statement, Recovery,
		},
		{"a session that was ended is back, at its second try, before its cluster passes its waiters", HeartbeatAfter + HeartbeatEvery + Reconnect, Rejoin},
		{"Secrets that were repointed together have all been read before a lock moves", SecretPoll, Rebind},
		{"a controller that has come to a ledger releases its ended holds before a clash with one stops anybody", Rebind, ConflictWait},
		{"a wait for a bridge ends before the server looks for a deadlock, and might reorder the queue", TakeOverWait, deadlockCheck},
		{"a member's waits for the turnstile and for a bridge fit in one statement", LockWait + TakeOverWait*4/3, Statement},
		{"a migration gives way before the server ends a deadlock by cancelling someone else", MigrationTableWait, deadlockCheck},
		{
			"a migration's waits fail no statement of a member that queues behind it",
			MigrationTurnstileWait + relations*MigrationTableWait, LockWait,
		},
	} {
		if relation.shorter >= relation.longer {
			t.Errorf("%s must be under %s, so that %s", relation.shorter, relation.longer, relation.rule)
		}
	}
}
