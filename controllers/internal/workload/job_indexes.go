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

// meetsSuccessPolicy reports whether an Indexed Job has met its successPolicy, with no help from
// pods that were cut short. Kubernetes stops the other pods then, and they may exit 0.
func meetsSuccessPolicy(job *batchv1.Job, pods proof.Pods) bool {
	if job.Spec.SuccessPolicy == nil {
		return false
	}
	good := indexes(job, job.Status.CompletedIndexes)
	for _, pod := range pods.Where(func(p proof.Pod) bool { return p.Succeeded() && p.CutShort() }) {
		if index, ok := indexOf(pod); ok {
			good.Delete(index)
		}
	}
	for _, pod := range pods.Where(proof.Pod.Finished) {
		if index, ok := indexOf(pod); ok {
			good.Insert(index)
		}
	}
	return slices.ContainsFunc(job.Spec.SuccessPolicy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		among := good
		if rule.SucceededIndexes != nil {
			among = indexes(job, *rule.SucceededIndexes)
		}
		return good.Intersection(among).Len() >= cmp.Or(int(ptr.Deref(rule.SucceededCount, 0)), among.Len())
	})
}

// indexes reads a list such as 1,3-5, which the API server has checked.
func indexes(job *batchv1.Job, list string) sets.Set[int] {
	// A rule can name two billion indexes, and must not fill the controller's memory.
	const most = 1_000_000
	all := sets.New[int]()
	for interval := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		from, to, _ := strings.Cut(interval, "-")
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(cmp.Or(to, from))
		for i := first; i <= last && i < int(ptr.Deref(job.Spec.Completions, 0)) && all.Len() < most; i++ {
			all.Insert(i)
		}
	}
	return all
}

func indexOf(pod proof.Pod) (index int, indexed bool) {
	index, err := strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation])
	return index, err == nil
}
