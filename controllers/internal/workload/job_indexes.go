package workload

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"dblock.dev/dblock/controllers/internal/proof"
)

// meetsSuccessPolicy reports whether the pods that ran to their ends meet an Indexed Job's
// successPolicy. Kubernetes stops the other pods then, and they may exit 0.
func meetsSuccessPolicy(job *batchv1.Job, pods proof.Pods) bool {
	if job.Spec.SuccessPolicy == nil {
		return false
	}
	finished := sets.New[int]()
	for _, pod := range pods.Where(proof.Pod.Finished) {
		if index, ok := indexOf(pod); ok {
			finished.Insert(index)
		}
	}
	return slices.ContainsFunc(job.Spec.SuccessPolicy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		met, listed := finished.Len(), 0
		if rule.SucceededIndexes != nil {
			met, listed = countAmong(finished, *rule.SucceededIndexes)
		}
		return met >= cmp.Or(int(ptr.Deref(rule.SucceededCount, 0)), listed)
	})
}

// countAmong returns how many of some indexes are in a list such as 1,3-5, and how long that list is. The API server has checked it.
func countAmong(indexes sets.Set[int], list string) (among, listed int) {
	for interval := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(interval, "-")
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(cmp.Or(to, from))
		listed += last - first + 1
		for index := range indexes {
			if first <= index && index <= last {
				among++
			}
		}
	}
	return among, listed
}

func indexOf(pod proof.Pod) (index int, indexed bool) {
	index, err := strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation])
	return index, err == nil
}
