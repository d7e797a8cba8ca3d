// Package timing states the timeouts that depend on each other. Its test says how
// they do, and what breaks otherwise.
package timing

import "time"

// How a client finds out that its session is lost.
const (
	// HeartbeatEvery is how often it looks whether its connection has been idle.
	HeartbeatEvery = 500 * time.Millisecond
	// HeartbeatAfter is how long the connection is idle before it is pinged.
	HeartbeatAfter = 1500 * time.Millisecond
	// Reply is how long it waits for any answer before it gives the session up.
	Reply = 8 * time.Second
)

// What the server allows a session.
const (
	// Session is how long it keeps a silent client's session, and so its locks.
	Session = 15 * time.Second
	// KeepaliveAfter is how long the client is silent before the server's kernel
	// probes it, and KeepaliveEvery is the time between probes.
	KeepaliveAfter = 5 * time.Second
	KeepaliveEvery = 2 * time.Second
	// Statement is how long one statement may run.
	Statement = 6 * time.Second
	// LockWait is how long a statement may wait for one lock.
	LockWait = 4 * time.Second
	// PresenceWait is how long an arriving member waits for its predecessor's session to end.
	PresenceWait = time.Second
	// TakeOverWait is how long a member waits for a bridge to hand it a lock.
	TakeOverWait = 900 * time.Millisecond
)

// How a controller gets a session back.
const (
	// Connect is how long it tries one host.
	Connect = 3 * time.Second
	// Reconnect is its pause after a failure.
	Reconnect = time.Second
	// Lease is how long a standby replica waits for a silent leader.
	Lease = 14 * time.Second
	// LeaseRenewal is how long a leader tries to renew the Lease before it exits.
	LeaseRenewal = 10 * time.Second
	// LeaseRetry is the pause between tries to take or renew the Lease.
	LeaseRetry = 250 * time.Millisecond
	// LeaseRest is the least time between two renewals that succeed.
	LeaseRest = 700 * time.Millisecond
	// GiveWay is how long a leader that keeps crashing leaves its Lease to a standby.
	GiveWay = 3 * time.Second
	// Leave is how long a shutdown waits for a database, and so holds up the next leader.
	// Closing the connections to a silent one can take a second more.
	Leave = 4 * time.Second
)

// Recovery is the longest that grants wait, after the database may have lost
// commits, for every member to put its holds back.
const Recovery = 30 * time.Second

// Rejoin is how long a controller's waiters go on counting, for its other sessions on a
// ledger, while their own session has yet to come back.
const Rejoin = 5 * time.Second

// Rebind is the least time from when a change of a lock's keys or ledger is announced
// until it takes effect. It is longer than SecretPoll.
const Rebind = 6 * time.Second

// Apply is the time allowed for one kubectl apply, or the like, to get through a namespace's DBLocks.
const Apply = 2 * time.Second

// ConflictWait is how long two holds may clash before the later is stopped. The earlier may have ended
// long ago, and a controller that has just come to the ledger releases nothing until Rebind has passed.
const ConflictWait = 2 * Rebind

// SecretPoll is the time between two readings of a Secret. Secrets are polled, because the controller may not list or watch them.
const SecretPoll = 4 * time.Second

// Reinstall is how long a ledger that has vanished is left to come back with a
// restore, before a claim that needs one has a new one installed.
const Reinstall = 15 * time.Second

// How long a migration of the ledger waits for a lock. Other members and fenced
// transactions queue behind it meanwhile.
const (
	// MigrationTurnstileWait is for the members' changes that are ahead of it.
	MigrationTurnstileWait = time.Second
	// MigrationTableWait is for each table or view that it alters.
	MigrationTableWait = 200 * time.Millisecond
)
