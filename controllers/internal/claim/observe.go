package claim

import (
	"cmp"
	"context"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/controllers/internal/workload"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
	"dblock.dev/dblock/internal/sliceutil"
)

// observation is a snapshot, and the sessions that it came from.
type observation struct {
	snapshot decide.Snapshot
	ask      workload.Ask
	// home is the claim's database, if it has one, and place is where it stands there.
	home   *terms.Database
	place  backend.Place
	strays []backend.Place
	// queues: it has no grant, and could get one.
	queues bool
}

// observe begins a pass. It only reads.
func (r *Runner) observe(ctx context.Context, ref ledger.Ref) (*pass, error) {
	// A holder may say that it is live only from reads that come after the question.
	reader, questions := read.Reader(r.Cluster), map[*member.Member]int64{}
	for _, place := range r.Ledger.Find(ref) {
		if place.AskedBy > place.Row.LiveFor {
			reader, questions[place.Member] = read.Fresh{Reader: r.Cluster}, place.AskedBy
		}
	}
	work, err := workload.Observe(ctx, reader, ref, r.rowsOf)
	if err != nil {
		return nil, err
	}
	o := observation{ask: work.Ask(), place: backend.Place{Ref: ref}}
	s := &o.snapshot

	var asked *terms.Database
	var lock *v1alpha1.DBLock
	if who := o.ask.Applicant; who != nil {
		if lock = who.Spec; lock == nil {
			if lock, err = read.Get[v1alpha1.DBLock](ctx, r.Cluster, read.Cache, ref.Namespace, who.Lock, ""); err != nil {
				return nil, err
			}
		}
		s.Lock, s.Closed = who.Lock, terms.Closed(*who, lock)
		if s.Terms, s.BadTerms = terms.Resolve(*who, lock, r.Tenancy); s.BadTerms == nil {
			asked = &s.Terms.Database
		}
	}

	found := r.Ledger.Find(ref)
	standings := make([]decide.Standing, len(found))
	for i, place := range found {
		standings[i] = place.Standing
	}
	if o.home = decide.Home(o.ask, standings, asked); o.home != nil {
		o.place = r.Ledger.Look(ref, *o.home)
	}
	rows := workload.Rows{Row: o.place.Row, Known: !o.place.Offline}
	for _, place := range found {
		if place.Member != o.place.Member {
			o.strays, s.Strays, rows.Strays = append(o.strays, place), append(s.Strays, place.Standing), append(rows.Strays, place.Row)
		}
	}
	row := o.place.Row
	if name := recordedLock(row, o.ask); lock == nil && name != "" {
		if lock, err = read.Get[v1alpha1.DBLock](ctx, r.Cluster, read.Cache, ref.Namespace, name, ""); err != nil {
			return nil, err
		}
	}
	o.queues = asked != nil && o.place.Member != nil && !row.Granted()
	if err := r.observeBinding(ctx, &o, lock); err != nil {
		return nil, err
	}
	if row.Granted() && row.State == ledger.StateHeld && lock != nil && lock.Name == row.Claim.Lock {
		s.Raised = terms.Raised(row.Claim, o.place.Database, lock)
		s.Outdated = o.place.MayBeRestored() && terms.Outdated(row.Claim, lock)
	}
	s.Named = r.Ledger.LookNamed(s.Terms.Claim, o.place.Row)
	s.Standing, s.Now, s.Preceded = o.place.Standing, r.Cluster.Now(), r.Arrivals.preceded(ref)
	s.Lease, s.Unrenewed = o.ask.Lease, r.leases.age(ref, o.ask, s.Now)
	s.Refusal, s.RetryIn = r.setbacks.refusal(ref, s.Now)
	s.AskedBy = questions[o.place.Member]
	if s.Work, err = work.Confirm(ctx, r.Cluster, rows); err != nil {
		return nil, err
	}
	s.Stall = workload.ReadStall(ctx, r.Cluster, s.Work, row, o.place.Now)
	return &pass{Runner: r, observation: o}, nil
}

func (r *Runner) rowsOf(ref ledger.Ref) []*ledger.Row {
	return sliceutil.Map(r.Ledger.Find(ref), func(place backend.Place) *ledger.Row { return place.Row })
}

// recordedLock names the DBLock in a claim's row or, failing that, its stamp. Another install's claim has only the stamp.
func recordedLock(row *ledger.Row, ask workload.Ask) string {
	if row != nil {
		return row.Claim.Lock
	}
	if stamp := cmp.Or(ask.Runs, ask.Owes); stamp != nil {
		return stamp.Claim.Lock
	}
	return ""
}
