package kubemodel

import (
	"cmp"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// jobController runs Jobs that are not Indexed. Of a podFailurePolicy it knows
// only the action Ignore, on exit codes.
type jobController struct {
	*Cluster
	paused   bool
	failures map[types.UID]failures
}

// failures are a Job's since its last success, ignored ones included.
type failures struct {
	count int
	last  time.Time
}

func (f failures) backoffLeft() time.Duration {
	if f.count == 0 {
		return 0
	}
	return time.Until(f.last.Add(min(10*time.Second<<min(f.count-1, 6), 10*time.Minute)))
}

func defaultJob(job *batchv1.Job) {
	if job.Spec.Parallelism == nil {
		job.Spec.Parallelism, job.Spec.Completions = new(int32(1)), cmp.Or(job.Spec.Completions, new(int32(1)))
	}
	job.Spec.BackoffLimit = cmp.Or(job.Spec.BackoffLimit, new(int32(6)))
	if job.Spec.PodFailurePolicy != nil {
		job.Spec.PodReplacementPolicy = new(batchv1.Failed)
	}
	job.Spec.PodReplacementPolicy = cmp.Or(job.Spec.PodReplacementPolicy, new(batchv1.TerminatingOrFailed))
	job.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{batchv1.ControllerUidLabel: string(job.UID)}}
	labels := map[string]string{batchv1.ControllerUidLabel: string(job.UID), batchv1.JobNameLabel: job.Name}
	maps.Copy(labels, job.Spec.Template.Labels)
	job.Spec.Template.Labels = labels
}

// PauseJobs stops or resumes the Job controller.
func (c *Cluster) PauseJobs(paused bool) {
	if c.jobs.paused = paused; !paused {
		for _, job := range All[*batchv1.Job](c, nil) {
			c.jobs.changed(nil, job)
		}
		for _, pod := range All[*corev1.Pod](c, nil) {
			c.jobs.changed(nil, pod)
		}
	}
}

func (j *jobController) changed(before, after client.Object) {
	switch o := cmp.Or(after, before).(type) {
	case *batchv1.Job:
		j.wake(o.Namespace, o.Name, o.UID)
	case *corev1.Pod:
		if uid := o.Labels[batchv1.ControllerUidLabel]; uid != "" {
			j.wake(o.Namespace, o.Labels[batchv1.JobNameLabel], types.UID(uid))
		}
	}
}

func (j *jobController) wake(namespace, name string, uid types.UID) {
	j.soon("syncs Job "+string(uid), func() {
		if j.paused {
			return
		}
		pods := j.podsOfJob(uid)
		if job := Find[*batchv1.Job](j.Cluster, namespace, name); job != nil && job.UID == uid && job.DeletionTimestamp == nil {
			j.sync(job, pods)
			return
		}
		for _, pod := range pods {
			j.untrack(pod)
		}
	})
}

func (j *jobController) untrack(pod *corev1.Pod) {
	if slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) {
		Edit(j.Cluster, pod, func(pod *corev1.Pod) { dropFinalizer(pod, batchv1.JobTrackingFinalizer) })
	}
}

// JobIs reports whether a Job has one of these conditions.
func JobIs(job *batchv1.Job, kinds ...batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return slices.Contains(kinds, c.Type) })
}

func (j *jobController) sync(stored *batchv1.Job, pods []*corev1.Pod) {
	if JobIs(stored, batchv1.JobComplete, batchv1.JobFailed) {
		if ttl := stored.Spec.TTLSecondsAfterFinished; ttl != nil && *ttl == 0 {
			j.Remove(stored, client.PropagationPolicy(metav1.DeletePropagationForeground))
		}
		return
	}
	job := stored.DeepCopy()
	counted := j.count(job, pods)
	active := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return terminal(pod) || pod.DeletionTimestamp != nil })
	unfinished := len(slices.DeleteFunc(slices.Clone(pods), terminal))
	j.judge(job, unfinished)
	Edit(j.Cluster, stored, func(stored *batchv1.Job) { stored.Status = job.Status })
	for _, pod := range counted {
		j.untrack(pod)
	}

	if ptr.Deref(job.Spec.Suspend, false) || len(job.Status.Conditions) > 0 {
		for _, pod := range active {
			if len(job.Status.Conditions) == 0 {
				// A pod that a suspension deletes is no failure.
				j.untrack(pod)
			}
			j.Remove(pod)
		}
		return
	}
	present := len(active)
	if *job.Spec.PodReplacementPolicy == batchv1.Failed {
		present = unfinished
	}
	lacking := int(min(*job.Spec.Parallelism, *job.Spec.Completions-job.Status.Succeeded)) - present
	if wait := j.failures[job.UID].backoffLeft(); wait > 0 && lacking > 0 {
		j.clock.After(wait, j.Name+" retries "+job.Name, func() { j.changed(nil, job) })
		return
	}
	for range lacking {
		template := job.Spec.Template.DeepCopy()
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Namespace, pod.GenerateName, pod.Finalizers = job.Namespace, job.Name+"-", []string{batchv1.JobTrackingFinalizer}
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
		// Only a namespace that is being deleted refuses, and that takes the Job too.
		_ = j.Add(pod)
	}
}

// count adds the pods that have ended to a Job's status, and returns them.
func (j *jobController) count(job *batchv1.Job, pods []*corev1.Pod) (counted []*corev1.Pod) {
	for _, pod := range pods {
		// By default a pod has failed as soon as it is seen terminating, whatever it then exits with.
		givenUp := pod.DeletionTimestamp != nil && *job.Spec.PodReplacementPolicy == batchv1.TerminatingOrFailed
		switch {
		case !slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer):
			continue
		case pod.Status.Phase == corev1.PodSucceeded:
			job.Status.Succeeded++
			delete(j.failures, job.UID)
		case terminal(pod) || givenUp:
			j.failures[job.UID] = failures{j.failures[job.UID].count + 1, time.Now()}
			if !ignored(job, pod) {
				job.Status.Failed++
			}
		default:
			continue
		}
		counted = append(counted, pod)
	}
	return counted
}

func ignored(job *batchv1.Job, pod *corev1.Pod) bool {
	if job.Spec.PodFailurePolicy == nil || len(pod.Status.ContainerStatuses) == 0 || pod.Status.ContainerStatuses[0].State.Terminated == nil {
		return false
	}
	return slices.ContainsFunc(job.Spec.PodFailurePolicy.Rules, func(rule batchv1.PodFailurePolicyRule) bool {
		return slices.Contains(rule.OnExitCodes.Values, pod.Status.ContainerStatuses[0].State.Terminated.ExitCode)
	})
}

// judge sets a Job's conditions. The final one waits until no pod is left unfinished.
func (j *jobController) judge(job *batchv1.Job, unfinished int) {
	add := func(kind batchv1.JobConditionType) {
		job.Status.Conditions = append(job.Status.Conditions, batchv1.JobCondition{Type: kind, Status: corev1.ConditionTrue})
	}
	var left time.Duration
	deadline := job.Spec.ActiveDeadlineSeconds
	if ptr.Deref(job.Spec.Suspend, false) {
		job.Status.StartTime, deadline = nil, nil
	} else if job.Status.StartTime == nil {
		job.Status.StartTime = new(now())
	}
	if deadline != nil {
		left = time.Until(job.Status.StartTime.Add(time.Duration(*deadline) * time.Second))
	}
	switch {
	case len(job.Status.Conditions) > 0:
	case job.Status.Failed > *job.Spec.BackoffLimit || deadline != nil && left <= 0:
		add(batchv1.JobFailureTarget)
	case job.Status.Succeeded >= *job.Spec.Completions:
		add(batchv1.JobSuccessCriteriaMet)
	case deadline != nil:
		j.clock.After(left, j.Name+" times "+job.Name, func() { j.changed(nil, job) })
	}
	if unfinished == 0 && JobIs(job, batchv1.JobFailureTarget) {
		add(batchv1.JobFailed)
	} else if unfinished == 0 && JobIs(job, batchv1.JobSuccessCriteriaMet) {
		add(batchv1.JobComplete)
	}
}
