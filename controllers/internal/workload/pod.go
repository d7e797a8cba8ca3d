package workload

import (
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// barePod is a gated pod that belongs to no Job. It is over once it has stopped.
type barePod struct {
	gated
	// formerJob names the Job that made it, if it waits and has lost that owner. A restore can drop owner references.
	formerJob string
	// redundant: a later Job of that name makes pods of its own.
	redundant bool
}

func observePod(ctx context.Context, r read.Reader, ref ledger.Ref, rowsOf RowsOf) (Workload, error) {
	g, err := observeGated(ctx, r, ref)
	if err == nil {
		g, err = g.observeOwn(ctx, r, nil, rowsOf)
	}
	if len(g.pods.Own().Unstopped()) == 0 {
		g.closed, g.over = true, ownerEnded(ref)
	}
	p, own := barePod{gated: g}, g.waiting().Own()
	if err != nil || len(own) == 0 || metav1.GetControllerOfNoCopy(own[0]) != nil {
		return p, err
	}
	if p.formerJob = own[0].Labels[batchv1.JobNameLabel]; p.formerJob == "" {
		return p, nil
	}
	job, err := read.Get[batchv1.Job](ctx, r, read.Cache, ref.Namespace, p.formerJob, "")
	p.redundant = job != nil && string(job.UID) != object.JobUIDOf(own[0].Pod) && !jobIs(job, batchv1.JobFailed, batchv1.JobFailureTarget)
	return p, err
}

func (p barePod) Ask() Ask {
	ask := p.ask(terms.FollowsPolicy)
	if ask.Applicant == nil || p.formerJob == "" {
		return ask
	}
	// It may be one of several, so its success would not be the Job's.
	lost := fmt.Sprintf("the pod has lost its owner job/%s, whose work it is: create that Job again, or delete the pod", p.formerJob)
	ask.Applicant.OnceRefusal = lost
	// A pod that was orphaned as it waited has a condition from then. A restored one has none, and its Job may be restored next.
	if pod := p.waiting().Own()[0].Pod; !told(pod) || toldOf(pod, v1alpha1.ReasonOwnerNotFound) {
		ask.Applicant.Obstacle = cause.New(v1alpha1.ReasonOwnerNotFound, "%s", lost)
	}
	return ask
}

func (p barePod) Confirm(ctx context.Context, r read.Reader, rows Rows) (_ Workload, err error) {
	p.gated, err = p.confirm(ctx, r, rows)
	return p, err
}

func (p barePod) Facts(row *ledger.Row, asked ledger.Claim) Facts {
	f := p.facts(row, asked)
	result := podResult(p.ran(row).Own(), asked.Once != nil)
	f.Outcome = podOutcome(p.ran(row).Own(), result)
	if result.pending != "" {
		f.State, f.Note = Counting, result.pending
	}
	if p.redundant {
		f.Ending = dismissed(false, cause.New(v1alpha1.ReasonOwnerEnded,
			"the pod will not run: it has lost its owner, as in a restore, and the present job/%s makes pods of its own", p.formerJob))
	} else if p.formerJob != "" {
		f.Poll = pollEvery
	}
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
