package admin

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestLeftovers(t *testing.T) {
	object := metav1.ObjectMeta{Namespace: "shop", Name: "x", UID: "1"}
	finalized, leader := object, object
	finalized.Finalizers = []string{v1alpha1.Finalizer}
	leader.Labels = map[string]string{v1alpha1.LabelElect: "web", v1alpha1.LabelLeader: "true"}
	lock := func(reason string, status v1alpha1.DBLockStatus) remains {
		status.Conditions = append(status.Conditions, metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: reason})
		return remains{dblocks: []v1alpha1.DBLock{{ObjectMeta: object, Status: status}}}
	}
	drained := func(status v1alpha1.DBLockStatus) remains { return lock(v1alpha1.ReasonDraining, status) }
	pod := func(meta metav1.ObjectMeta, spec corev1.PodSpec, reason string) remains {
		status := corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: v1alpha1.PodConditionAcquired, Reason: reason}}}
		return remains{pods: []corev1.Pod{{ObjectMeta: meta, Spec: spec, Status: status}}}
	}
	gated := corev1.PodSpec{SchedulingGates: []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}}
	joining := pod(metav1.ObjectMeta{Namespace: "shop", Name: "step", Labels: map[string]string{v1alpha1.LabelLock: "x"}}, gated, v1alpha1.ReasonWaiting)
	joining.dblocks = []v1alpha1.DBLock{{ObjectMeta: object, Spec: v1alpha1.DBLockSpec{Holder: &v1alpha1.Holder{Name: "pipeline"}}}}
	local, remote := []v1alpha1.Contender{{Name: "job/a"}}, []v1alpha1.Contender{{Name: "job/a", Cluster: "east"}}

	for name, test := range map[string]struct {
		remains remains
		// want is the start of the one leftover, or empty if there is none.
		want string
	}{
		"a drained lock":          {drained(v1alpha1.DBLockStatus{}), ""},
		"other clusters' claims":  {drained(v1alpha1.DBLockStatus{Holders: remote, Queue: remote}), ""},
		"a lock still in use":     {lock(v1alpha1.ReasonAvailable, v1alpha1.DBLockStatus{}), "dblock/x in shop has not been drained"},
		"an unreadable database":  {drained(v1alpha1.DBLockStatus{HolderCount: new(int32(0))}), "dblock/x in shop has a database that can't be read"},
		"a holder here":           {drained(v1alpha1.DBLockStatus{Holders: local}), "dblock/x in shop is held by job/a"},
		"a waiter here":           {drained(v1alpha1.DBLockStatus{Queue: local}), "dblock/x in shop still has waiters"},
		"a live request":          {remains{dblocks: []v1alpha1.DBLock{{ObjectMeta: finalized}}}, "dblock/x in shop is a request that is not over"},
		"a pod that holds":        {pod(finalized, corev1.PodSpec{}, ""), "pod/x in shop holds a lock"},
		"a pod that never ends":   {pod(finalized, corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways}, ""), "pod/x in shop holds a lock and never finishes"},
		"a leader":                {pod(leader, corev1.PodSpec{}, ""), "pod/x in shop is still a leader"},
		"a pod in a queue":        {pod(object, gated, v1alpha1.ReasonWaiting), "pod/x in shop is still in a queue"},
		"a pod out of its queue":  {pod(object, gated, v1alpha1.ReasonDraining), ""},
		"a drained request's pod": {joining, ""},
		"a Job with a finalizer":  {remains{jobs: []batchv1.Job{{ObjectMeta: finalized}}}, "job/x in shop has a run to be recorded"},
		"a Job with no finalizer": {remains{jobs: []batchv1.Job{{ObjectMeta: object}}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := test.remains.leftovers()
			if test.want == "" && len(got) > 0 || test.want != "" && (len(got) != 1 || !strings.HasPrefix(got[0], test.want)) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
