package explain

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestNoPodMessage(t *testing.T) {
	with := func(kind batchv1.JobConditionType, status corev1.ConditionStatus, message string) batchv1.Job {
		return batchv1.Job{Status: batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: kind, Status: status, Message: message}}}}
	}
	for want, job := range map[string]batchv1.Job{
		"the Job is over (Complete)":                                                with(batchv1.JobComplete, corev1.ConditionTrue, ""),
		"the Job is over (Failed): out of time":                                     with(batchv1.JobFailed, corev1.ConditionTrue, "out of time"),
		"the Job is suspended, and queues once it is resumed":                       {Spec: batchv1.JobSpec{Suspend: new(true)}},
		"the Job has no pod now: it may be backing off, or be unable to create one": with(batchv1.JobFailed, corev1.ConditionFalse, ""),
	} {
		if got := noPodMessage(&job); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
