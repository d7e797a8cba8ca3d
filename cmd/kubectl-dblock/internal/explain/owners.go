package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/objects"
)

// lineage follows owner references upwards, and reads each owner once.
type lineage struct {
	cluster *cluster.Client
	parents map[types.UID][]metav1.OwnerReference
}

func newLineage(c *cluster.Client) lineage {
	return lineage{c, map[types.UID][]metav1.OwnerReference{}}
}

// of returns an object's owners, nearest first. It stops at one that it can't read.
func (l lineage) of(ctx context.Context, o metav1.Object) []metav1.OwnerReference {
	const most = 16
	all := slices.Clone(o.GetOwnerReferences())
	for i := 0; i < len(all) && i < most; i++ {
		if _, known := l.parents[all[i].UID]; !known {
			owner := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: all[i].APIVersion, Kind: all[i].Kind}}
			if l.parents[all[i].UID] = nil; l.cluster.GetNamed(ctx, all[i].Name, owner) == nil && owner.UID == all[i].UID {
				l.parents[all[i].UID] = owner.OwnerReferences
			}
		}
		all = append(all, l.parents[all[i].UID]...)
	}
	return all
}

func hasUID(uid types.UID) func(metav1.OwnerReference) bool {
	return func(owner metav1.OwnerReference) bool { return owner.UID == uid }
}

// aboutOwner is for any other kind that owns pods.
func aboutOwner(ctx context.Context, c *cluster.Client, s *subject, resource, name string) error {
	kind, err := c.KindFor(resource)
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("this cluster has no kind %q: name a DBLock, a pod or an owner of pods, such as job/NAME", resource)
	} else if err != nil {
		return err
	}
	owner := &metav1.PartialObjectMetadata{}
	owner.SetGroupVersionKind(kind)
	if err := c.GetNamed(ctx, name, owner); err != nil {
		return err
	}
	s.name = strings.ToLower(kind.Kind) + "/" + name
	line := newLineage(c)
	pods, err := c.Pods(ctx, func(pod *corev1.Pod) bool {
		part := v1alpha1.PartOfFor(pod)
		return part != nil && part.UID == owner.UID || (objects.LockOf(pod) != "" || objects.HasGate(pod)) && slices.ContainsFunc(line.of(ctx, pod), hasUID(owner.UID))
	})
	if err != nil {
		return err
	}
	// One that waits has the most to say, and one that has ended the least, unless it was turned away.
	for _, speaks := range []func(*corev1.Pod) bool{objects.AtGate, func(pod *corev1.Pod) bool { return !objects.Finished(pod) }, turnedAway} {
		if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return speaks(&pod) }); i >= 0 {
			s.aboutPod(&pods[i])
			return nil
		}
	}
	if len(pods) > 0 {
		s.aboutPod(&pods[0])
	}
	return aboutIdleOwner(ctx, c, s)
}

func turnedAway(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == v1alpha1.PodConditionTurnedAway })
}

// aboutIdleOwner is for one with no pod at work, which may hold between its steps.
func aboutIdleOwner(ctx context.Context, c *cluster.Client, s *subject) error {
	s.contender = s.name
	s.state = metav1.Condition{Status: metav1.ConditionFalse, Reason: reasonNoPod, Message: "it has no pod that waits or runs on a lock, and holds none"}
	dblocks, err := c.DBLocks(ctx)
	for _, lock := range dblocks {
		if slices.ContainsFunc(lock.Status.Holders, s.is) {
			s.lockName, s.state = lock.Name, metav1.Condition{Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonAcquired, Message: "holds " + lock.Name}
		}
	}
	return err
}

// takesTurns are owners whose pods are meant to wait for each other.
var takesTurns = []string{"CronJob", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "CronWorkflow"}

// findKin looks for an owner of the subject's pod that is in its way, or that owns what is.
func findKin(ctx context.Context, c *cluster.Client, s *subject) {
	if s.pod == nil || s.lock == nil || s.request != nil || !objects.Queued(s.state.Reason) {
		return
	}
	line := newLineage(c)
	owners := line.of(ctx, s.pod)
	for _, holder := range slices.DeleteFunc(s.blockers(), func(h v1alpha1.Contender) bool { return !objects.Here(h) || h.Request != "" || s.is(h) }) {
		kind, name, _ := strings.Cut(holder.Name, "/")
		var theirs []metav1.OwnerReference
		if o := map[string]client.Object{"job": &batchv1.Job{}, "pod": &corev1.Pod{}}[kind]; o != nil && c.GetNamed(ctx, name, o) == nil {
			theirs = line.of(ctx, o)
		}
		for i, owner := range owners {
			if strings.EqualFold(owner.Kind, kind) && owner.Name == name || slices.ContainsFunc(theirs, hasUID(owner.UID)) && !slices.Contains(takesTurns, owner.Kind) {
				s.kin = &owners[i]
				return
			}
		}
	}
}
