package workload

import (
	"cmp"
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// gatedJob is a Job with all its pods, which share one hold.
type gatedJob struct {
	gated
	// job is nil if it is gone.
	job *batchv1.Job
}

func observeJob(ctx context.Context, r read.Reader, ref ledger.Ref, rowsOf RowsOf) (Workload, error) {
	g, err := observeGated(ctx, r, ref)
	if err != nil {
		return nil, err
	}
	// A pod can reach the cache before its Job does.
	job, err := subject[batchv1.Job](ctx, r, ref, len(rowsOf(ref)) > 0 || g.pods.Any(proof.Pod.Gated))
	if err == nil {
		g, err = g.observeOwn(ctx, r, job, rowsOf)
	}
	return gatedJob{gated: g}.with(job), err
}

func (j gatedJob) with(job *batchv1.Job) gatedJob {
	if j.job, j.closed = job, jobOver(job) || jobSuspended(job); jobOver(job) {
		j.over = ownerEnded(j.ref)
	}
	if job != nil {
		j.inherited = job.Annotations
	}
	return j
}

func (j gatedJob) Ask() Ask {
	patience := terms.FollowsPolicy
	if judgementOf(j.job) != nil || len(j.ran(nil)) > 0 {
		patience = terms.WaitsIfBusy
	}
	ask := j.ask(patience)
	ask.GoesOn = j.over == nil
	if ask.Applicant != nil {
		ask.Applicant.Created = j.job.CreationTimestamp.Time
	}
	return ask
}

func (j gatedJob) Confirm(ctx context.Context, r read.Reader, rows Rows) (Workload, error) {
	g, err := j.confirm(ctx, r, rows)
	switch j.gated = g; {
	case err != nil || j.job == nil:
	case !rows.Known && object.Deleting(j.job) && object.HasFinalizer(j.job):
		j.doomed, err = terminating(ctx, r, j.ref.Namespace)
	case rows.Row.Granted() && rows.Row.Claim.Once != nil && len(j.pods.Unstopped()) == 0:
		job, err := latest(ctx, r, j.job)
		return j.with(job), err
	}
	return j, err
}

func (j gatedJob) Facts(row *ledger.Row, asked ledger.Claim) Facts {
	f := j.facts(row, asked)
	result := j.result(row, asked.Once != nil)
	skipped := judgementOf(j.job).causeIf(v1alpha1.PhaseSkipped)
	f.Outcome = jobOutcome(j.job, result)
	if row == nil && !j.doomed && j.job != nil && object.Deleting(j.job) && object.HasFinalizer(j.job) {
		f.Poll = pollEvery
	}
	if j.job != nil && judgementOf(j.job) == nil && object.HasForcedDeadline(j.job) {
		// It is a copy, which would be killed within a second.
		f.Moves = effect.List{restoreDeadline(j.job)}
	}
	idle := len(f.Running) == 0
	switch {
	case f.State == Waiting:
	case idle && result.pending != "":
		if f.State = Counting; asked.Once != nil {
			f.Note = result.pending
		}
	case f.State == Over || idle && result.succeeded || skipped != nil && !row.Granted():
		f.State = Over
	case jobSuspended(j.job):
		f.State = Suspended
	}
	if idle && !j.closed && !result.succeeded && f.State != Waiting {
		f.Patience = jobPatience(j.job, row)
		f.Note = cmp.Or(f.Note, fmt.Sprintf("between pods: the Job keeps its turn for its next one, for up to %s; delete or suspend it to free the lock", f.Patience))
	}
	if idle && skipped != nil && len(j.waiting()) > 0 && !row.Granted() {
		f.Ending = dismissed(true, skipped)
	}
	return f
}

func (j gatedJob) result(row *ledger.Row, once bool) result {
	if j.requested && !row.Granted() {
		return jobResult(j.job, j.pods.Own(), j.pods.Own(), once)
	}
	ran := j.ran(row).Own()
	return jobResult(j.job, ran, ran.Where(func(p proof.Pod) bool { return p.In(row) }), once)
}

// Open first marks the Job, where the lock's policy needs that. Under any whenBusy but Wait,
// a Job that has run is no newcomer, and a suspension leaves no other trace of a run.
// Under once, ttlSecondsAfterFinished could remove it before its success was seen.
func (j gatedJob) Open(v View, pods proof.Pods) effect.List {
	opened := j.gated.Open(v, pods)
	mark := v.Terms.WhenBusy != "" && v.Terms.WhenBusy != v1alpha1.WhenBusyWait
	keep := v.Row.Claim.Once != nil
	if !mark && (!keep || object.HasFinalizer(j.job)) {
		return opened
	}
	return append(effect.List{effect.Edit("mark", j.job, func(job *batchv1.Job) {
		setJudgement(job, v1alpha1.PhaseAcquired, cause.New(v1alpha1.ReasonAcquired, "it has had a turn on %s", v.Row.Claim.Lock))
		if keep {
			object.AddFinalizer(job)
		}
	})}, opened...)
}

func (j gatedJob) Stop(v View) effect.List { return stopJob(j.job, j.running(v.Row), v.Stop, v.Now) }

// End writes the judgement on the Job first, so that its later pods get the same.
func (j gatedJob) End(v View, e Ending) (effects effect.List) {
	if judgementOf(j.job).causeIf(e.Phase) == nil {
		effects = append(judge(j.job, e.Phase, e.Cause), effect.LockEvent{Claim: v.Terms.Claim, Cause: e.Cause})
	}
	if e.Phase == v1alpha1.PhaseSkipped {
		for _, pod := range j.waiting() {
			effects = append(effects, skip(v, pod.Pod, e.Cause))
		}
	}
	return effects
}

func (j gatedJob) Show(v View) effect.List {
	effects := j.show(v, judgementOf(j.job).causeIf(v1alpha1.PhaseFailed))
	if j.job != nil && object.HasFinalizer(j.job) && !j.mustStay(v) {
		// This write brings the pass that does the rest, if the Job is still there.
		return append(effects, unfinalize(j.job))
	}
	atWork := v.Row.Blocks() && v.Stop == nil && !jobOver(j.job) && len(j.running(v.Row)) > 0
	if atWork && v.Row.Claim.Once != nil && !object.HasFinalizer(j.job) {
		// kubectl replace has dropped the finalizer that Open gave it.
		effects = append(effects, effect.Edit[object.Object]("finalize", j.job, object.AddFinalizer))
	}
	if j.job != nil && object.HasForcedDeadline(j.job) && jobIs(j.job, batchv1.JobFailureTarget, batchv1.JobFailed, batchv1.JobComplete) {
		effects = append(effects, restoreDeadline(j.job))
	}
	return effects
}

// mustStay reports whether a run-once Job's success may still have to be recorded.
func (j gatedJob) mustStay(v View) bool {
	switch result := j.result(v.Row, true); {
	case object.Deleting(j.job) && !result.succeeded && (result.pending == "" || len(j.pods.Unstopped()) > 0):
		// The garbage collector stops its pods only once it has gone.
		return false
	case j.requested:
		return true
	case v.Outage != nil:
		return !object.Deleting(j.job) || v.canRecord(j.doomed)
	default:
		return v.Row.Granted()
	}
}
