package object

import (
	"encoding/json"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/api/v1alpha1"
)

// VerdictOn returns the annotation dblock.dev/verdict of a Job, or nil. It may have been copied from another Job.
func VerdictOn(job *batchv1.Job) *v1alpha1.Verdict {
	var verdict v1alpha1.Verdict
	if text := job.Annotations[v1alpha1.AnnotationVerdict]; text == "" || json.Unmarshal([]byte(text), &verdict) != nil {
		return nil
	}
	return &verdict
}

// HasForcedDeadline reports whether a Job has the deadline of 1 second by which the controller failed it, or the Job that it is a copy of.
func HasForcedDeadline(job *batchv1.Job) bool {
	if ptr.Deref(job.Spec.ActiveDeadlineSeconds, 0) != 1 {
		return false
	}
	verdict := VerdictOn(job)
	return verdict != nil && verdict.Outcome == v1alpha1.PhaseFailed && ptr.Deref(verdict.ActiveDeadlineSeconds, 0) != 1
}
