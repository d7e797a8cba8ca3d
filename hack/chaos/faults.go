package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/hack/testenv/relay"
)

// outlast is longer than the Lease and than idle_session_timeout.
const outlast = 16 * time.Second

// A faultKind fires at one of its moments, heals, and returns its proof of having fired.
type faultKind struct {
	name string
	// weight is how many of it are in a deck. Slow kinds are rare.
	weight  int
	moments []moment
	fire    func(*strike, context.Context) (proof string, err error)
	// onProcess and onDatabase keep two faults off one process.
	onProcess, onDatabase bool
	// effect is the most that it may do to advisory locks.
	effect history.Effect
}

var (
	ledgerMoments = []moment{afterChange, afterGrant, afterGrant, afterRelease}
	leaderMoments = []moment{afterChange, afterGrant, afterRelease, beforeUngate, beforeUngate, afterUngate}
)

var faultKinds = []faultKind{
	{name: "kill", weight: 3, moments: leaderMoments, fire: (*strike).kill, onProcess: true},
	{name: "freeze", weight: 16, moments: leaderMoments, fire: (*strike).freeze, onProcess: true},
	{name: "freeze-until-deposed", weight: 2, moments: leaderMoments, fire: (*strike).freezeUntilDeposed, onProcess: true},
	{name: "leader-change", weight: 12, moments: leaderMoments, fire: (*strike).changeLeader, onProcess: true, effect: history.Restarts},
	{name: "terminate-backend", weight: 40, moments: append(leaderMoments, anyTime), fire: (*strike).terminate},
	{name: "database-crash", weight: 6, moments: leaderMoments, fire: (*strike).crash, onDatabase: true},
	{name: "promotion", weight: 4, moments: leaderMoments, fire: (*strike).promote, onDatabase: true},
	{name: "blackhole", weight: 14, moments: leaderMoments, fire: (*strike).blackhole},
	{name: "blackhole-until-dropped", weight: 2, moments: ledgerMoments, fire: (*strike).blackholeUntilDropped},
	{name: "lost-database-reply", weight: 40, moments: ledgerMoments, fire: (*strike).loseReply},
	{name: "lost-api-reply", weight: 36, moments: []moment{afterUngate, afterUngate, afterPodWrite, afterRequest}, fire: (*strike).loseReply, effect: history.KeepsLocks},
	{name: "api-server-restart", weight: 1, moments: leaderMoments, fire: (*strike).restartAPIServer},
	{name: "mysql-kill", weight: 12, moments: []moment{anyTime}, fire: (*strike).killMySQLConnection, effect: history.DropsNamed},
	{name: "mysql-restart", weight: 4, moments: []moment{anyTime}, fire: (*strike).restartMySQL, effect: history.StopsMySQL},
	{name: "late-watch", weight: 24, moments: leaderMoments, fire: (*strike).delayWatches, effect: history.KeepsLocks},
}

func (s *strike) kill(ctx context.Context) (string, error) {
	if err := s.victim.Kill(); err != nil {
		return "", err
	}
	s.struck()
	if s.pick%2 == 0 {
		return s.victim.name + " died with its node, and the standby began a session", s.replaced(ctx)
	}
	s.letRestart()
	return s.victim.name + " died, and a new leader began a session", s.replaced(ctx)
}

func (s *strike) changeLeader(ctx context.Context) (string, error) {
	if err := s.victim.Signal(syscall.SIGTERM); err != nil {
		return "", err
	}
	s.struck()
	// Under another fault it may fail to give up its Lease, and exit with an error.
	err := persist(ctx, func(context.Context) error {
		if s.victim.Running() {
			return fmt.Errorf("%s ignores SIGTERM", s.victim.name)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	s.letRestart()
	return s.victim.name + " exited, and a new leader began a session", s.replaced(ctx)
}

func (s *strike) freeze(ctx context.Context) (string, error) {
	return s.victim.name + " answered no probe until it was woken", s.frozen(ctx, s.length, func(context.Context) error { return nil })
}

// freezeUntilDeposed wakes a leader that has lost its Lease and its session,
// and that has yet to find out.
func (s *strike) freezeUntilDeposed(ctx context.Context) (string, error) {
	return s.victim.name + " woke after the other replica had begun a session", s.frozen(ctx, outlast, s.replaced)
}

func (s *strike) frozen(ctx context.Context, least time.Duration, until func(context.Context) error) (err error) {
	if err := s.victim.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.victim.Signal(syscall.SIGCONT)) }()
	s.struck()
	probe, cancel := context.WithTimeout(ctx, least)
	defer cancel()
	if !errors.Is(s.victim.Probe(probe), context.DeadlineExceeded) {
		return errMissed
	}
	return until(ctx)
}

// terminate ends the backends of a cluster, its bridges too, that have advisory locks, or those
// that have none, or all.
func (s *strike) terminate(ctx context.Context) (string, error) {
	const locking = "pid in (select pid from pg_locks where locktype = 'advisory' and granted)"
	which := []string{locking, locking, "true", "pid not in (select pid from pg_locks where pid is not null and locktype = 'advisory')"}
	ended, err := ask[int](ctx, s.database, `select count(*) filter (where pg_terminate_backend(pid))
		from pg_stat_activity where starts_with(application_name, $1) and `+which[s.pick/2%len(which)], s.cluster.name)
	if err == nil && ended == 0 {
		return "", errMissed
	}
	s.struck()
	if s.moment.lingers {
		sleep(ctx, s.length)
	}
	return fmt.Sprintf("backends of %s ended: %d", s.cluster.name, ended), err
}

func (s *strike) crash(ctx context.Context) (string, error) {
	if err := s.database.primary.Crash(); err != nil {
		return "", err
	}
	s.struck()
	sleep(ctx, s.length/2)
	if err := s.database.primary.Start(); err != nil {
		return "", err
	}
	// Only recovery from a crash empties an unlogged table.
	emptied, err := ask[bool](ctx, s.database, "select not exists (select from canary)")
	if err == nil && !emptied {
		err = errors.New("the server did not go through recovery")
	}
	if err != nil {
		return "", err
	}
	return "recovery emptied an unlogged table", s.database.feedCanary(ctx)
}

// promote replaces the primary with its standby, and makes the old primary anew
// as the standby. Until then nothing commits.
func (s *strike) promote(ctx context.Context) (string, error) {
	const timeline = "select left(pg_walfile_name(pg_current_wal_lsn()), 8)"
	d := s.database
	before, err := ask[string](ctx, d, timeline)
	if err != nil {
		return "", err
	}
	if err := d.primary.Crash(); err != nil {
		return "", err
	}
	s.struck()
	d.primary, d.standby = d.standby, d.primary
	if err := d.primary.Promote(ctx); err != nil {
		return "", err
	}
	if err := d.standby.Follow(d.primary); err != nil {
		return "", err
	}
	after, err := ask[string](ctx, d, timeline)
	if err == nil && after <= before {
		err = fmt.Errorf("the timeline is still %s", after)
	}
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("the timeline went from %s to %s", before, after), d.feedCanary(ctx)
}

// blackhole silences the victim's link to the database, or to everything.
func (s *strike) blackhole(ctx context.Context) (string, error) {
	traffic, to := []relay.Traffic{relay.Sent, relay.Received}, "the database"
	if s.pick%2 == 0 {
		traffic, to = append(traffic, relay.Request, relay.Response, relay.Event), "everything"
	}
	return fmt.Sprintf("traffic between %s and %s was held up", s.victim.name, to), s.stall(ctx, s.length, traffic...)
}

// blackholeUntilDropped lasts until the server, which is never told that its
// client has given up, ends the session itself.
func (s *strike) blackholeUntilDropped(ctx context.Context) (string, error) {
	if err := s.stall(ctx, outlast, relay.Sent, relay.Received); err != nil {
		return "", err
	}
	return s.victim.name + " was cut off from the database, and lost its session", s.replaced(ctx)
}

func (s *strike) delayWatches(ctx context.Context) (string, error) {
	return "watch events for " + s.victim.name + " were held up", s.stall(ctx, s.length, relay.Event)
}

func (s *strike) stall(ctx context.Context, length time.Duration, traffic ...relay.Traffic) error {
	stall := s.victim.link.Stall(traffic...)
	defer stall.End()
	s.held.Deliver()
	if sleep(ctx, length); !closed(stall.Bitten()) {
		return errMissed
	}
	return nil
}

func (s *strike) loseReply(context.Context) (string, error) {
	s.held.Lose()
	return "a reply to " + s.victim.name + " was caught and dropped", nil
}

func (s *strike) restartAPIServer(ctx context.Context) (string, error) {
	if !s.cluster.restart.tryEnter() {
		s.held.Deliver()
		sleep(ctx, 2*time.Second)
		return "", errMissed
	}
	defer s.cluster.restart.leave()
	s.struck()
	return "the API server of " + s.cluster.name + " closed its port, and became ready again", s.cluster.RestartAPIServer(ctx)
}
