package workload

import (
	"cmp"
	"context"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// barePod is a gated pod that belongs to no Job. It is over once it has stopped.
type barePod struct{ gated }

func observePod(ctx context.Context, r read.Reader, ref ledger.Ref, listed bool) (Workload, error) {
	g, err := observeGated(ctx, r, ref)
	if err == nil {
		g, err = g.observeOwn(ctx, r, nil, listed)
	}
	if len(g.pods.Own().Unstopped()) == 0 {
		g.closed, g.over = true, ownerEnded(ref)
	}
	return barePod{g}, err
}

func (p barePod) Ask() Ask { return p.ask(terms.FollowsPolicy) }

func (p barePod) Confirm(ctx context.Context, r read.Reader, rows Rows) (Workload, error) {
	g, err := p.confirm(ctx, r, rows)
	return barePod{g}, err
}

func (p barePod) Facts(row *ledger.Row, asked ledger.Claim) Facts {
	f := p.facts(row, asked)
	result := podResult(p.ran(row).Own(), asked.Once != nil)
	f.Succeeded, f.Pending, f.Note = result.succeeded, result.pending != "", cmp.Or(result.pending, f.Note)
	f.Outcome = podOutcome(p.ran(row).Own())
	return f
}

func (p barePod) Stop(v View) effect.List { return stopPods(p.running(v.Row), v.Stop, v.Now) }

func (p barePod) End(v View, e Ending) (effects effect.List) {
	for _, pod := range p.waiting() {
		var end effect.Effect = effect.Delete{Pod: pod.Pod}
		if e.Phase == v1alpha1.PhaseSkipped || e.Cause.Is(v1alpha1.ReasonSuperseded) {
			end = conclude(v, pod.Pod, e)
		}
		effects = append(effects, end, effect.Event{On: pod.Pod, Cause: e.Cause}, effect.LockEvent{Claim: v.Terms.Claim, Cause: e.Cause})
	}
	return effects
}

func (p barePod) Show(v View) effect.List { return p.show(v, nil) }
