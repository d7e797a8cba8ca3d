package workload

import (
	"encoding/json"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
)

// judgement is what the controller has written on a Job. It binds all the Job's pods.
type judgement v1alpha1.Verdict

// judgementOf returns nil for a Job that has none, or is nil.
func judgementOf(job *batchv1.Job) *judgement {
	if job == nil {
		return nil
	}
	if verdict := object.VerdictOn(job); verdict != nil && verdict.Job == job.UID {
		return (*judgement)(verdict)
	}
	return nil
}

// causeIf returns the cause of a judgement, which may be nil, if it has this phase.
func (o *judgement) causeIf(phase v1alpha1.Phase) *cause.Cause {
	if o == nil || o.Outcome != phase {
		return nil
	}
	return &cause.Cause{Reason: o.Reason, Message: o.Message}
}

func setJudgement(job *batchv1.Job, phase v1alpha1.Phase, c *cause.Cause) {
	verdict := judgement{Outcome: phase, Reason: c.Reason, Message: c.Message, Job: job.UID}
	if object.HasForcedDeadline(job) {
		job.Spec.ActiveDeadlineSeconds = object.VerdictOn(job).ActiveDeadlineSeconds
	}
	if phase == v1alpha1.PhaseFailed {
		// The one way to fail a Job from outside, whatever its backoffLimit.
		verdict.ActiveDeadlineSeconds, job.Spec.ActiveDeadlineSeconds = job.Spec.ActiveDeadlineSeconds, new(int64(1))
	}
	text, _ := json.Marshal(verdict)
	object.Annotate(job, v1alpha1.AnnotationVerdict, string(text))
}

// restoreDeadline gives a Job its own deadline back, so that its manifest can be exported and applied again.
func restoreDeadline(job *batchv1.Job) effect.Patch {
	return effect.Edit("restore deadline", job, func(job *batchv1.Job) {
		job.Spec.ActiveDeadlineSeconds = object.VerdictOn(job).ActiveDeadlineSeconds
	})
}

// judge records on a Job that it is skipped or failed.
func judge(job *batchv1.Job, phase v1alpha1.Phase, c *cause.Cause) effect.List {
	return effect.List{effect.Edit("judge", job, func(job *batchv1.Job) { setJudgement(job, phase, c) }), effect.Event{On: job, Cause: c}}
}

// stopJob fails a Job, which may be nil, so that it makes no more pods, and then deletes pods.
func stopJob(job *batchv1.Job, pods proof.Pods, c *cause.Cause, now time.Time) (effects effect.List) {
	if !jobOver(job) {
		effects = judge(job, v1alpha1.PhaseFailed, c)
	}
	return append(effects, stopPods(pods, c, now)...)
}
