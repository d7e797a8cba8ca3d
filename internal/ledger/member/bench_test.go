package member_test

import (
	"fmt"
	"testing"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/pglock"
)

// BenchmarkHandoff is the ledger's share of a handoff: a release, the wake-up
// and the next grant. Compare its queue lengths within one run.
func BenchmarkHandoff(b *testing.B) {
	for _, waiters := range []int{10, 10000} {
		b.Run(fmt.Sprint(waiters, " waiters"), func(b *testing.B) {
			check := func(err error) {
				if err != nil {
					b.Fatal(err)
				}
			}
			db, err := postgres.CreateDatabase(b.Context())
			check(err)
			config, err := pglock.ParseConfig(db.URL())
			check(err)
			woken := make(chan ledger.Ref, 1<<16)
			member, err := new(member.Joiner).Join(b.Context(), config, member.Options{Wake: func(ref ledger.Ref) { woken <- ref }, Changed: func(ledger.Change) {}})
			check(err)
			defer member.Close()

			nth := func(n int) ledger.Claim { return claim(fmt.Sprint(n), mutex(1)) }
			acquire := func(n int, want ledger.Verdict) {
				if got, err := member.Acquire(b.Context(), nth(n), nil); got != want {
					b.Fatalf("claim %d is %s, %v; want %s", n, got, err, want)
				}
			}
			acquire(0, ledger.Granted)
			for n := 1; n < waiters; n++ {
				acquire(n, ledger.Waiting)
			}
			for holder := 0; b.Loop(); holder++ {
				b.StopTimer()
				acquire(holder+waiters, ledger.Waiting)
				b.StartTimer()
				_, err := member.Release(b.Context(), nth(holder).Ref, ledger.OutcomeSucceeded)
				check(err)
				for <-woken != nth(holder+1).Ref {
				}
				acquire(holder+1, ledger.Granted)
			}
		})
	}
}
