package workload

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// subject returns the object that a claim stands for, or nil if it is gone. With
// sure, the API server has confirmed that.
func subject[T any, P read.Pointer[T]](ctx context.Context, r read.Reader, ref ledger.Ref, sure bool) (found P, err error) {
	if sure {
		found, err = read.Surely[T, P](ctx, r, ref.Namespace, ref.Name, ref.UID)
	} else {
		found, err = read.Get[T, P](ctx, r, read.Cache, ref.Namespace, ref.Name, ref.UID)
	}
	if found == nil {
		return nil, err
	}
	return found, r.Current(found)
}

// weigh works out each pod's life, reading its Node if that could change the answer or explain it.
func weigh(ctx context.Context, r read.Reader, pods ...corev1.Pod) (proof.Pods, error) {
	weighed := make(proof.Pods, len(pods))
	for i := range pods {
		pod, state := &pods[i], proof.NodeFine
		if proof.NodeMatters(pod) || proof.LongUnready(pod, r.Now()) {
			node, err := read.Get[corev1.Node](ctx, r, read.Live, "", pod.Spec.NodeName, "")
			if err != nil {
				return nil, err
			}
			state = proof.StateOfNode(node)
		}
		weighed[i] = proof.Of(pod, state)
	}
	return weighed, nil
}
