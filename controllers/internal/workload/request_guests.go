package workload

import (
	"cmp"
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// guests are the pods that have joined a request. They are let in while it is acquired,
// and are recorded in its row like any gated pod.
type guests struct {
	gated
	// jobs are those whose pods it will have to turn away, and working those with a pod that may run.
	jobs, working []*batchv1.Job
	// latecomers name the request, which is about to go, and have yet to join it.
	latecomers []corev1.Pod
}

// ending says why no pod joins the request any more, or returns nil.
func (q request) ending() *cause.Cause {
	switch {
	case q.dblock != nil && q.dblock.Status.Phase.Final():
		return cause.New(v1alpha1.ReasonRequestEnded, "request %s has ended (%s)", q.ref.Name, q.condition().Reason)
	case q.dblock == nil || object.Deleting(q.dblock):
		return cause.New(v1alpha1.ReasonRequestEnded, "request %s was deleted", q.ref.Name)
	default:
		return nil
	}
}

func (q request) confirmGuests(ctx context.Context, r read.Reader, rows Rows) (g guests, err error) {
	g = q.guests
	g.over = cmp.Or(q.ending(), q.toldToStop())
	g.closed = g.over != nil
	// The request has yet to see how its holder's pods end.
	g.requested = q.holder.pods.Any(g.pods.Has) && !q.dblock.Status.Phase.Final()
	if g.gated, err = g.confirm(ctx, r, rows); err != nil {
		return g, err
	}
	if q.open() && rows.Row.Granted() && len(g.ready()) > 0 {
		// The cache may show a pod, and not the deletion that came before it.
		live, err := read.Get[v1alpha1.DBLock](ctx, r, read.Live, q.ref.Namespace, q.ref.Name, q.ref.UID)
		if live == nil || object.Deleting(live) || live.Status.Phase != v1alpha1.PhaseAcquired {
			return g, cmp.Or(err, read.ErrStale)
		}
	}
	if g.working, err = jobsOf(ctx, r, g.running(rows.Row)); g.over == nil || err != nil {
		return g, err
	}
	if g.jobs, err = jobsOf(ctx, r, g.pods.Where(proof.Pod.Gated)); err != nil {
		return g, err
	}
	if q.dblock != nil && object.HasFinalizer(q.dblock) && (!rows.Row.Granted() || !rows.Known) && len(validation.IsValidLabelValue(q.ref.Name)) == 0 {
		// Once it is gone, nothing would keep a pod that the cache lacks from the next request of its name.
		g.latecomers, err = r.Select(ctx, q.ref.Namespace, v1alpha1.LabelLock+"="+q.ref.Name)
		g.latecomers = slices.DeleteFunc(g.latecomers, func(pod corev1.Pod) bool {
			return proof.LifeOf(&pod, proof.NodeFine) != proof.Gated || object.PartOf(&pod) != ledger.Ref{}
		})
	}
	return g, err
}

// jobsOf returns the pods' Jobs that go on.
func jobsOf(ctx context.Context, r read.Reader, pods proof.Pods) (jobs []*batchv1.Job, _ error) {
	for _, pod := range pods {
		owner := object.JobOwner(pod.Pod)
		if owner == nil || slices.ContainsFunc(jobs, func(job *batchv1.Job) bool { return job.UID == owner.UID }) {
			continue
		}
		job, err := subject[batchv1.Job](ctx, r, ledger.Ref{Namespace: pod.Namespace, Name: owner.Name, UID: string(owner.UID)}, true)
		if err != nil {
			return nil, err
		} else if !jobOver(job) {
			jobs = append(jobs, job)
		}
	}
	return jobs, nil
}

// withGuests adds the facts about a request's guests to its own.
func (f Facts) withGuests(g Facts) Facts {
	f.All = slices.Concat(g.All, f.All.Where(func(p proof.Pod) bool { return !g.All.Has(p) }))
	f.Running = slices.Concat(g.Running, f.Running.Where(func(p proof.Pod) bool { return !g.All.Has(p) }))
	f.Admitted, f.Stamp, f.Note = g.Running, cmp.Or(f.Stamp, g.Stamp), cmp.Or(f.Note, g.Note)
	f.Missing, f.Poll = cmp.Or(f.Missing, g.Missing), cmp.Or(f.Poll, g.Poll)
	f.Lost, f.Restore = f.Lost || g.Lost, cmp.Or(g.Restore, f.Restore)
	if f.Open() {
		f.Enters, f.Joining = f.Enters || g.Enters, g.Joining
	} else if len(f.Running) > 0 {
		// Its last pods were read live, and the cache may never show that they have stopped.
		f.Poll = pollEvery
	}
	return f
}

// holderPods returns the holder's pods that have yet to stop, but for those that are guests too.
func (q request) holderPods() proof.Pods {
	return q.holder.pods.Unstopped().Where(func(p proof.Pod) bool { return !q.guests.pods.Has(p) })
}

// stopGuests first sees to it that nothing reads as a success: a pod may well exit 0 when it is stopped.
func (q request) stopGuests(v View) (effects effect.List) {
	g := q.guests
	if q.acquired() && q.holder.external() && len(g.running(v.Row)) > 0 && !q.dblock.MarkedFailed() {
		// It stays acquired, and its holder may go on to release it as done.
		effects = effect.List{effect.Edit("spoil", q.dblock, func(dblock *v1alpha1.DBLock) { object.Annotate(dblock, v1alpha1.AnnotationFailed, "true") })}
	}
	for _, job := range g.working {
		if q.holder.job == nil || job.UID != q.holder.job.UID {
			effects = append(effects, judge(job, v1alpha1.PhaseFailed, v.Stop)...)
		}
	}
	return append(effects, g.stopJoined(v, v.Stop)...)
}

func (q request) showGuests(v View) (effects effect.List) {
	g := q.guests
	for i := range g.latecomers {
		effects = append(effects, join(&g.latecomers[i], q.ref))
	}
	if q.dblock != nil && q.dblock.Status.Phase == v1alpha1.PhaseFailed && v.Stop == nil {
		last := q.condition()
		v.Stop = cause.New(last.Reason, "request %s has failed: %s", q.ref.Name, last.Message)
		effects = append(effects, q.stopGuests(v)...)
	}
	for _, job := range g.jobs {
		its := g.pods.Where(func(p proof.Pod) bool { return object.JobUIDOf(p.Pod) == string(job.UID) })
		if !its.Any(proof.Pod.MayRun) {
			effects = append(effects, judge(job, v1alpha1.PhaseFailed, g.over)...)
			continue
		}
		// Failing the Job, or a pod of it, would stop those that may run on.
		for _, pod := range its.Where(proof.Pod.Gated) {
			effects = append(effects, tell(pod, no(g.over), v.Now, false)...)
			g.pods = g.pods.Where(func(p proof.Pod) bool { return p.UID != pod.UID })
		}
	}
	if !q.acquired() {
		v.Wait = cause.New(v1alpha1.ReasonWaiting, "waiting for request %s to be acquired: see kubectl dblock why dblock/%[1]s -n %s", q.ref.Name, q.ref.Namespace)
	}
	return append(effects, g.show(v, nil)...)
}
