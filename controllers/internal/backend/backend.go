// Package backend is the runner's access to the ledgers: where a claim stands,
// and the calls that change that.
package backend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/named"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/pglock"
)

// ErrRefused means that the ledger can't store a re-asserted claim, whose stamp was tampered with.
var ErrRefused = errors.New("the ledger refuses the claim")

// Place is a claim's standing, with the session that it was read from. A call goes
// to that session and no later one, whose ledger the decision knows nothing of.
type Place struct {
	decide.Standing
	Ref ledger.Ref
	// Member is nil if there is no session.
	Member *member.Member
	// AskedBy is as in [ledger.Row], but may be newer. Only Find sets it.
	AskedBy int64
	// Since and Repointed are as in [database.State].
	Since     time.Time
	Repointed bool
}

// Ledgers are all the databases in use.
type Ledgers struct {
	Databases *database.Registry
	Named     *named.Locks
	MaxClaims int
}

// Find returns the places where a claim has a row.
func (l Ledgers) Find(ref ledger.Ref) (places []Place) {
	for _, found := range l.Databases.Find(ref) {
		places = append(places, Place{Ref: ref, Member: found.Member, Standing: decide.Standing{
			Database: terms.Database(found.Database.Secret), Address: cause.Line(found.Address),
			LedgerID: found.Member.LedgerID(), Retired: found.Retired, Row: found.Row,
		}, AskedBy: found.Member.AskedBy(found.Row)})
	}
	return places
}

// Look returns a claim's place in one database, whether or not it has a row there.
func (l Ledgers) Look(ref ledger.Ref, db terms.Database) Place {
	state, tried := l.Databases.Peek(RefOf(ref.Namespace, db))
	place := Place{Ref: ref, Member: state.Member, Since: state.Since, Repointed: state.Repointed, Standing: decide.Standing{
		Database: db, Address: cause.Line(state.Address), Problem: state.Problem, Offline: state.Member == nil, Untried: !tried,
		Early: state.Early, Bridged: state.Bridged[ref],
	}}
	if member := state.Member; member != nil {
		place.Row, place.Now, place.LedgerID = member.Lookup(ref), member.Now(), member.LedgerID()
		place.Limits = cause.Limits{Budget: member.Budget(), MaxClaims: l.MaxClaims}
		place.SQLWaiters, place.RecoveredAt = member.SQLWaiters(place.Row), member.Health().RecoveredAt
	}
	if state.Failing {
		place.Failure, place.Problem = place.Problem, nil
	}
	return place
}

// Use keeps a database connected, and starts connecting to it if need be.
func (l Ledgers) Use(namespace string, db terms.Database) { l.Databases.Need(RefOf(namespace, db)) }

// Do makes one call.
func (l Ledgers) Do(ctx context.Context, at Place, call decide.Call) (reply decide.Reply, err error) {
	if reply.Verdict = recall(at, call); reply.Verdict != "" {
		reply.Row = at.Member.Lookup(at.Ref)
		return reply, nil
	}
	if call.Op == decide.Release || call.Op == decide.Deactivate || call.Op == decide.Dismiss {
		if err := l.releaseNamed(ctx, at); err != nil {
			return decide.Reply{Row: at.Member.Lookup(at.Ref)}, err
		}
	}
	switch session := at.Member; call.Op {
	case decide.None:
		return reply, nil
	case decide.Acquire:
		reply.Verdict, err = l.acquire(ctx, session, call)
	case decide.Deactivate:
		reply.Verdict, err = session.Deactivate(ctx, at.Ref, call.Reason, call.Outcome, call.Report)
	case decide.Dismiss:
		reply.Verdict, err = session.Dismiss(ctx, call.Stamp.Claim, call.Dismissal, call.Outcome)
	case decide.Admit:
		reply.Verdict, err = session.Admit(ctx, at.Ref, member.Admission{Pods: call.Pods, Renew: call.Renew, Idle: call.Idle, Report: call.Report})
	case decide.Release:
		reply.Verdict, err = session.Release(ctx, at.Ref, call.Outcome)
	case decide.Reassert:
		if err = session.Reassert(ctx, call.Stamp.Claim, call.Stamp.Token, call.Stamp.Slot, call.Pods); ledger.BadData(err) {
			err = ErrRefused
		}
	case decide.Report:
		err = l.report(ctx, at, *call.Report)
	}
	if err != nil && at.Member.Context().Err() != nil {
		err = fmt.Errorf("%w: %w", pglock.ErrLost, err)
	}
	if reply.Row = at.Member.Lookup(at.Ref); reply.Verdict == ledger.Granted {
		reply.Lacks = l.LookNamed(ledger.Claim{}, reply.Row).Lacks
	}
	return reply, err
}

// recall answers for a waiter that has asked the same already, and has not been woken since.
func recall(at Place, call decide.Call) ledger.Verdict {
	if call.Op != decide.Acquire {
		return ""
	}
	// Next is for a claim that lacks a MySQL lock, and has to try for that again.
	if verdict := at.Member.Recall(call.Stamp.Claim); verdict != ledger.Next {
		return verdict
	}
	return ""
}

// Handoff returns, once, how long ago the release happened that woke a claim.
func (Ledgers) Handoff(at Place) (time.Duration, bool) { return at.Member.Handoff(at.Ref) }

// LedgerOf returns the ledger that a database's session is on. It has no ID if there is no session.
func LedgerOf(db terms.Database, state database.State) terms.Ledger {
	on := terms.Ledger{Database: db, Address: cause.Line(state.Address)}
	if state.Member != nil {
		on.ID = state.Member.LedgerID()
	}
	return on
}

// RefOf returns the registry's name for a namespace's database.
func RefOf(namespace string, db terms.Database) database.Ref {
	return database.For(namespace, string(db))
}
