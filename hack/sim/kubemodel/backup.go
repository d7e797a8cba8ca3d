package kubemodel

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// noticeDelay is how long a kubelet takes to report that a restored pod has no container.
const noticeDelay = 3 * time.Second

// Backup returns every stored object, as a snapshot of etcd has them.
func (c *Cluster) Backup() (backup []client.Object) {
	for _, objects := range c.objects {
		backup = slices.AppendSeq(backup, maps.Values(objects))
	}
	slices.SortFunc(backup, func(a, b client.Object) int { return cmp.Compare(a.GetUID(), b.GetUID()) })
	return backup
}

// Restore makes the objects that match as a backup has them, which may be another
// cluster's. They get new resource versions. Processes run on to their own ends, even
// those whose pods are gone, and no process that has ended starts again.
func (c *Cluster) Restore(backup []client.Object, match func(client.Object) bool) {
	saved := map[types.UID]bool{}
	for _, o := range backup {
		saved[o.GetUID()] = true
	}
	for _, o := range c.Backup() {
		if match(o) && !saved[o.GetUID()] {
			c.kubelet.disown(o.GetUID())
			delete(c.objects[reflect.TypeOf(o)], client.ObjectKeyFromObject(o))
			for _, watcher := range c.watchers {
				watcher(o, nil)
			}
		}
	}
	for _, o := range backup {
		if !match(o) || c.stored(o) == o {
			continue
		}
		o = o.DeepCopyObject().(client.Object)
		if pod, ok := o.(*corev1.Pod); ok {
			c.indexByJob(pod)
			c.kubelet.restore(pod)
		}
		c.replace(c.stored(o), o)
	}
}

// disown leaves a pod's process, if it has one, running with no pod to report on.
func (k *kubelet) disown(uid types.UID) {
	s := k.sandboxes[uid]
	if s == nil {
		return
	}
	delete(k.sandboxes, uid)
	s.pod, s.signalled = s.pod.DeepCopy(), s.signalled || !s.running
	s.pod.UID += types.UID("-disowned-" + strconv.Itoa(k.version))
	k.sandboxes[s.pod.UID] = s
}

// restore readies the kubelets for an older version of a pod.
func (k *kubelet) restore(pod *corev1.Pod) {
	s := k.sandboxes[pod.UID]
	if len(pod.Spec.SchedulingGates) == 0 {
		// A real scheduler would start a pod again that had no node yet, and nothing could keep it from that.
		k.bind(pod)
	}
	if s != nil && !s.exited && pod.Spec.NodeName != "" {
		return
	}
	k.disown(pod.UID)
	if pod.Spec.NodeName == "" {
		return
	}
	s = &sandbox{pod: pod, exited: true}
	k.sandboxes[pod.UID] = s
	k.clock.After(noticeDelay, k.Name+" misses "+pod.Name, func() {
		if slices.Contains(k.off, pod.Spec.NodeName) {
			k.failPod(pod)
		} else if s.exited = terminal(s.pod); s.exited {
			k.confirmDeletion(s)
		} else {
			k.exit(s, killed, false)
		}
	})
}
