package backend

import (
	"context"

	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

// LookNamed returns how a claim's MySQL locks stand: its row's once it is granted, or else those that it asks for.
func (l Ledgers) LookNamed(asked ledger.Claim, row *ledger.Row) (named decide.Named) {
	switch {
	case !row.Granted() && len(asked.MySQL) > 0:
		named.Problem, _ = l.Named.Problem(asked.Namespace, secretsOf(asked))
	case row.Granted() && row.State == ledger.StateHeld && len(row.Claim.MySQL) > 0:
		named.Lacks, named.Gap = l.Named.Look(row.Claim)
	}
	return named
}

// UseNamed keeps a claim's MySQL servers connected, and starts connecting to them if need be.
func (l Ledgers) UseNamed(claim ledger.Claim) { l.Named.Use(claim.Namespace, secretsOf(claim)) }

func secretsOf(claim ledger.Claim) (secrets []string) {
	for _, lock := range claim.MySQL {
		secrets = append(secrets, lock.Secret)
	}
	return secrets
}

// Grip does what a pass has decided about a claim's MySQL locks.
func (l Ledgers) Grip(ref ledger.Ref, grip decide.Grip, held ledger.Claim) {
	switch {
	case grip == decide.KeepOn:
		l.Named.Unpin(ref)
	case grip == decide.Hold && len(held.MySQL) > 0:
		l.Named.Hold(held)
	default:
		l.Named.Drop(ref)
	}
}

// acquire asks for a grant only once the claim has its MySQL locks. It waits for those
// only while it is next in the ledger, so that MySQL never decides the order of claims.
func (l Ledgers) acquire(ctx context.Context, member *member.Member, call decide.Call) (ledger.Verdict, error) {
	claim := call.Stamp.Claim
	// One that has been woken is most likely next, and asking that first would cost a round trip.
	if len(claim.MySQL) == 0 || l.Named.Pin(claim) || member.Called(claim.Ref) && l.Named.Seek(ctx, claim) {
		return member.Acquire(ctx, claim, call.Pods)
	}
	blocker := l.Named.Blocker(claim.Ref)
	if member.Recall(claim) != ledger.Next || member.Lookup(claim.Ref).Blocker != blocker {
		if verdict, err := member.Approach(ctx, claim, blocker); verdict != ledger.Next {
			return verdict, err
		}
	}
	if l.Named.Seek(ctx, claim) {
		return member.Acquire(ctx, claim, call.Pods)
	}
	return ledger.SQLClient, nil
}

// releaseNamed frees a hold's MySQL locks ahead of its row, so that the next claim finds them
// free. If that shows a first gap, the call is put off, and the next pass tells the holder.
func (l Ledgers) releaseNamed(ctx context.Context, at Place) error {
	row := at.Member.Lookup(at.Ref)
	// With rows in two ledgers, the other may still need them.
	if !row.Granted() || len(row.Claim.MySQL) == 0 || len(l.Databases.Find(at.Ref)) > 1 {
		return nil
	}
	var heirs []ledger.Claim
	for _, next := range at.Member.Successors(row) {
		heirs = append(heirs, next.Claim)
	}
	if unbroken := l.Named.Release(ctx, at.Ref, heirs); !unbroken && row.Gaps == 0 && row.State == ledger.StateHeld {
		return ledger.ErrStalled
	}
	return nil
}

// report takes a hold's MySQL locks again before it counts a gap, so that no later gap is counted with it.
func (l Ledgers) report(ctx context.Context, at Place, report ledger.Report) error {
	if report.Gap {
		l.Named.Hold(at.Row.Claim)
	}
	err := at.Member.Report(ctx, at.Ref, report)
	if err == nil && report.Gap {
		l.Named.GapCounted(at.Ref)
	}
	return err
}
