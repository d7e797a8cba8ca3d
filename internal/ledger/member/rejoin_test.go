package member_test

import (
	"testing"
	"time"

	"dblock.dev/dblock/hack/testenv/pgtest"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/timing"
)

// siblings are two references of one cluster. Each has a waiter for a free mutex, and second's came first.
type siblings struct {
	t              *testing.T
	db             pgtest.Database
	first, second  *cluster
	earlier, later ledger.Claim
}

func newSiblings(t *testing.T) *siblings {
	s := &siblings{t: t, db: postgres.Database(t), earlier: claim("earlier", mutex(1)), later: claim("later", mutex(1))}
	s.first, s.second = s.join("first"), s.join("second")
	holder := claim("holder", mutex(1))
	s.first.acquire(holder, ledger.Granted)
	s.second.acquire(s.earlier, ledger.Waiting)
	s.first.acquire(s.later, ledger.Waiting)
	s.first.release(holder, false, ledger.Released)
	return s
}

func (s *siblings) arrive(reference string) *cluster {
	s.t.Helper()
	c, err := tryJoin(s.t, s.db, member.Options{Cluster: "east", Reference: reference})
	must(s.t, err)
	return c
}

func (s *siblings) join(reference string) *cluster {
	s.t.Helper()
	c := s.arrive(reference)
	must(s.t, c.Settle(s.t.Context()))
	return c
}

func (s *siblings) end(members ...*cluster) {
	s.t.Helper()
	for _, member := range members {
		member.Close()
	}
}

// await says until when second is waited for. A time to come keeps that from running out on a slow machine.
func (s *siblings) await(until string) {
	s.t.Helper()
	exec(s.t, s.db.Connect(s.t), "update dblock.members set awaited_until = now() + $1::interval where reference = 'second'", until)
}

func TestAControllerThatReturnsKeepsTheOrderBetweenItsSessions(t *testing.T) {
	t.Parallel()
	s := newSiblings(t)
	s.end(s.first, s.second)
	// The first saw the second go, and went too.
	s.await("-1 hour")
	first := s.arrive("first")
	conn := s.db.Connect(t)
	before := value[time.Time](t, conn, "select now()")
	must(t, first.Settle(t.Context()))
	const renewed = "select awaited_until >= $1::timestamptz + $2::interval from dblock.members where reference = 'second'"
	if !value[bool](t, conn, renewed, before, timing.Rejoin) {
		t.Fatal("the wait did not start afresh")
	}
	s.await("1 hour")
	first.acquire(s.later, ledger.Waiting)

	second := s.join("second")
	first.acquire(s.later, ledger.Waiting)
	second.acquireWhenWoken(s.earlier)
	second.release(s.earlier, false, ledger.Released)
	first.acquireWhenWoken(s.later)
}

func TestAWaiterIsNotPassedByItsOwnClusterWhileItsSessionComesBack(t *testing.T) {
	t.Parallel()
	s := newSiblings(t)
	s.await("1 hour")
	s.end(s.second)
	s.first.acquire(s.later, ledger.Waiting)
	s.first.acquire(claim("holder", mutex(2)), ledger.Granted)
	s.first.acquire(claim("apart", mutex(2)), ledger.Waiting)
	unsettled := s.arrive("second")
	s.first.acquire(s.later, ledger.Waiting)
	s.end(unsettled)
	s.first.acquire(s.later, ledger.Waiting)
	s.join("second").acquireWhenWoken(s.earlier)
}

func TestASessionThatStaysAwayHoldsItsClusterUpOnlyForAMoment(t *testing.T) {
	t.Parallel()
	s := newSiblings(t)
	s.end(s.second)
	s.first.acquireWhenWoken(s.later)
	s.first.release(s.later, false, ledger.Released)

	// Nor is it waited for again, by a new session or because it tried to come back.
	conn := s.db.Connect(t)
	eventually(t, "it is given up", func() bool {
		return value[bool](t, conn, "select awaited_until = '-infinity' from dblock.members where reference = 'second'")
	})
	s.end(s.first, s.arrive("second"))
	s.join("first").acquire(s.later, ledger.Granted)
}

func TestSessionsThatEndTogetherHoldEachOtherUpOnlyForAMoment(t *testing.T) {
	t.Parallel()
	s := newSiblings(t)
	s.end(s.first, s.second)
	s.join("first").acquireWhenWoken(s.later)
}
