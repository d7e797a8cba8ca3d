// Package explain works out why something waits, and how the installation stands:
// why, doctor and version. Its only write is a DBLock that why may create for a moment.
package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
	"dblock.dev/dblock/internal/admission"
)

// Why says what KIND/NAME waits for, who holds that, and what to type next.
func Why(ctx context.Context, c *cluster.Client, arg string) (render.Report, error) {
	s, err := findSubject(ctx, c, arg)
	if err != nil {
		return nil, err
	}
	if err := findClaim(ctx, c, s); err != nil {
		return nil, err
	}
	if err := findLock(ctx, c, s); err != nil {
		return nil, err
	}
	findKin(ctx, c, s)
	findMistakes(ctx, c, s)
	return explain(s), nil
}

// subject is a snapshot of what was asked about.
type subject struct {
	name, namespace string
	// state is what the controller says of it.
	state metav1.Condition
	// contender is its name in a lock's status, and request its DBLock if it has one.
	contender string
	request   *v1alpha1.DBLock
	// lockName is the DBLock that has its terms, and id fills them in.
	lockName, id string
	// lock shows who holds its mutexes. It is nil if nothing does.
	lock *v1alpha1.DBLock
	// near is the lock that may be meant, if none has lockName.
	near string
	// mistakes are its labels and annotations that do nothing.
	mistakes []string

	// pod is the one that speaks for it, and pods are all that share that one's turn.
	pod  *corev1.Pod
	pods []corev1.Pod
	// kin is an owner of its pod that is in its way, or that owns what is. It may be nil.
	kin *metav1.OwnerReference
}

func findSubject(ctx context.Context, c *cluster.Client, arg string) (*subject, error) {
	kind, name, ok := strings.Cut(arg, "/")
	if !ok {
		kind, name = "dblock", arg
	}
	s := &subject{namespace: c.Namespace}
	resource := strings.ToLower(kind)
	switch kind, _, _ = strings.Cut(resource, "."); {
	case cluster.IsDBLockKind(kind):
		dblock, err := c.DBLock(ctx, name)
		s.name = "dblock/" + name
		s.aboutDBLock(dblock)
		return s, err
	case kind == "job" || kind == "jobs":
		s.name = "job/" + name
		return s, aboutJob(ctx, c, s, name)
	case kind == "pod" || kind == "pods" || kind == "po":
		s.name = "pod/" + name
		var pod corev1.Pod
		if err := c.GetNamed(ctx, name, &pod); err != nil {
			return nil, err
		}
		if objects.LockOf(&pod) == "" && !objects.HasGate(&pod) {
			return s, aboutRequestFor(ctx, c, s, s.name, objects.ContenderOf(&pod))
		}
		s.aboutPod(&pod)
		return s, nil
	default:
		return s, aboutOwner(ctx, c, s, resource, name)
	}
}

func (s *subject) aboutDBLock(dblock *v1alpha1.DBLock) {
	s.state, s.lockName, s.id = objects.Ready(dblock), dblock.Name, dblock.Annotations[v1alpha1.AnnotationID]
	if !dblock.IsRequest() {
		return
	}
	if told := objects.Stopping(dblock); told != nil {
		s.state = *told
		s.state.Message = "it has been told to stop, and holds until it is released: " + told.Message
		if dblock.DeletionTimestamp != nil {
			s.state.Message = "it was told to stop, is deleted, and waits for the controller to release it: " + told.Message
		}
	}
	if s.request = dblock; dblock.Spec.LockRef != nil {
		s.lockName = dblock.Spec.LockRef.Name
	}
}

func (s *subject) aboutPod(pod *corev1.Pod) {
	s.state, s.contender, s.lockName, s.id = objects.AcquiredCondition(pod), objects.ContenderOf(pod), objects.LockOf(pod), pod.Annotations[v1alpha1.AnnotationID]
	if s.pod = pod; s.state == objects.Unseen && !objects.HasGate(pod) && objects.HasFinalizer(pod) {
		// Its condition is written a little after it is let in.
		s.state = metav1.Condition{Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonAcquired, Message: "holds " + s.lockName}
	}
}

// findClaim adds the request that the subject's pod has joined, and all the pods that have joined the same.
func findClaim(ctx context.Context, c *cluster.Client, s *subject) (err error) {
	var claim types.UID
	switch {
	case s.request != nil:
		claim = s.request.UID
	case s.pod != nil:
		claim = s.pod.UID
		if part := v1alpha1.PartOfFor(s.pod); part != nil {
			claim = part.UID
		} else if owner := metav1.GetControllerOf(s.pod); owner != nil && owner.Kind == "Job" {
			claim = owner.UID
		}
		if request, err := c.DBLock(ctx, s.lockName); err == nil && request.UID == claim {
			own := s.state
			if s.aboutDBLock(request); own.Reason != v1alpha1.ReasonWaiting {
				s.state = own
			}
		}
	default:
		return nil
	}
	s.pods, err = c.Pods(ctx, func(pod *corev1.Pod) bool {
		part := v1alpha1.PartOfFor(pod)
		return part != nil && part.UID == claim
	}, client.HasLabels{v1alpha1.LabelLock})
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

func aboutJob(ctx context.Context, c *cluster.Client, s *subject, name string) error {
	var job batchv1.Job
	if err := c.GetNamed(ctx, name, &job); err != nil {
		return err
	}
	selector, err := metav1.LabelSelectorAsSelector(job.Spec.Selector)
	if err != nil {
		return err
	}
	pods, err := c.Pods(ctx, func(pod *corev1.Pod) bool { return objects.LockOf(pod) != "" || objects.HasGate(pod) }, client.MatchingLabelsSelector{Selector: selector})
	if err != nil {
		return err
	}
	s.contender, s.lockName = s.name, job.Spec.Template.Labels[v1alpha1.LabelLock]
	live := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return objects.Finished(&pod) })
	var jobOutcome v1alpha1.Verdict
	switch _ = json.Unmarshal([]byte(job.Annotations[v1alpha1.AnnotationVerdict]), &jobOutcome); {
	case jobOutcome.Job == job.UID && jobOutcome.Outcome.Final():
		s.state = metav1.Condition{Status: metav1.ConditionFalse, Reason: jobOutcome.Reason, Message: jobOutcome.Message}
	case len(live) > 0:
		s.aboutPod(&live[max(0, slices.IndexFunc(live, func(pod corev1.Pod) bool { return objects.AtGate(&pod) }))])
	case s.lockName == "" && len(pods) == 0:
		return aboutRequestFor(ctx, c, s, s.name)
	default:
		s.state = metav1.Condition{Status: metav1.ConditionFalse, Reason: reasonNoPod, Message: noPodMessage(&job)}
	}
	return nil
}

func noPodMessage(job *batchv1.Job) string {
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) {
			if c.Message == "" {
				return fmt.Sprintf("the Job is over (%s)", c.Type)
			}
			return fmt.Sprintf("the Job is over (%s): %s", c.Type, c.Message)
		}
	}
	if ptr.Deref(job.Spec.Suspend, false) {
		return "the Job is suspended, and queues once it is resumed"
	}
	return "the Job has no pod now: it may be backing off, or be unable to create one"
}

// aboutRequestFor looks for a request whose holder is one of these workloads.
func aboutRequestFor(ctx context.Context, c *cluster.Client, s *subject, workloads ...string) error {
	dblocks, err := c.DBLocks(ctx)
	s.state = metav1.Condition{Status: metav1.ConditionFalse, Reason: reasonUnlocked, Message: "it has no dblock label, and no request names it"}
	for _, dblock := range dblocks {
		holder := dblock.Spec.Holder
		if holder != nil && slices.Contains(workloads, strings.ToLower(string(holder.Kind))+"/"+holder.Name) &&
			(s.request == nil || s.request.Status.Phase.Final()) {
			s.aboutDBLock(&dblock)
		}
	}
	return err
}

// findMistakes looks at the subject's own labels and annotations, which may be older than the policy that refuses wrong ones.
func findMistakes(ctx context.Context, c *cluster.Client, s *subject) {
	kindName, name, _ := strings.Cut(s.name, "/")
	for _, kind := range admission.Kinds() {
		if !strings.EqualFold(kind.Kind, kindName) {
			continue
		}
		mapping, err := c.RESTMapper().RESTMapping(kind.GroupKind)
		if err != nil {
			return
		}
		var object unstructured.Unstructured
		object.SetGroupVersionKind(mapping.GroupVersionKind)
		if c.GetNamed(ctx, name, &object) == nil {
			s.mistakes = admission.Mistakes(kind, &object)
		}
	}
}

// findLock finds a status that shows who holds the subject's mutexes.
func findLock(ctx context.Context, c *cluster.Client, s *subject) error {
	if s.lockName == "" {
		return nil
	}
	declared, err := c.DBLock(ctx, s.lockName)
	if apierrors.IsNotFound(err) {
		// If the caller may not list DBLocks, the answer just lacks a near name.
		dblocks, _ := c.DBLocks(ctx)
		s.near = nearLock(dblocks, s.namespace, s.lockName)
		return nil
	} else if err != nil {
		return err
	}
	if !declared.IsRequest() {
		s.lock = declared
	}
	if s.lockChange() != "" {
		// No other lock would show the holders of this one's old keys.
		return nil
	}
	// The holder in the way may be missing from this status: a request's shows only
	// the request itself, and a lock's only its first holders.
	hidden := s.lock == nil || len(s.blockers()) == 0 && int(ptr.Deref(s.lock.Status.HolderCount, 0)) > len(s.lock.Status.Holders)
	if hidden && objects.Queued(s.state.Reason) {
		seen, err := lookThrough(ctx, c, declared, s.id)
		s.lock = cmp.Or(seen, s.lock)
		return err
	}
	return nil
}
