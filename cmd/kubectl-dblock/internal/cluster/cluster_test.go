package cluster

import (
	"context"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestBareName(t *testing.T) {
	for arg, want := range map[string]string{
		"":                          "",
		"orders":                    "orders",
		"dblock/orders":             "orders",
		"DBLocks.dblock.dev/orders": "orders",
		"job/orders":                "job/orders",
	} {
		if got := BareName(arg); got != want {
			t.Errorf("BareName(%q) = %q, want %q", arg, got, want)
		}
	}
}

// numberedPods lists pods that are named 0, 1, 2 and so on.
type numberedPods struct {
	client.WithWatch
	count, pages int
}

func (n *numberedPods) List(_ context.Context, into client.ObjectList, options ...client.ListOption) error {
	n.pages++
	list, page := into.(*corev1.PodList), (&client.ListOptions{}).ApplyOptions(options).AsListOptions()
	first, _ := strconv.Atoi(page.Continue)
	for i := first; i < n.count && list.Continue == ""; i++ {
		if list.Items = append(list.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}}); len(list.Items) == int(page.Limit) {
			list.Continue = strconv.Itoa(i + 1)
		}
	}
	return nil
}

func TestPodsReadsEveryPage(t *testing.T) {
	server, want := &numberedPods{count: 1200}, []string{"0", "499", "500", "1199"}
	pods, err := (&Client{WithWatch: server}).Pods(t.Context(), func(pod *corev1.Pod) bool { return slices.Contains(want, pod.Name) })
	var got []string
	for _, pod := range pods {
		got = append(got, pod.Name)
	}
	if err != nil || !slices.Equal(got, want) || server.pages != 3 {
		t.Errorf("got %q and %v in %d pages, want %q in 3", got, err, server.pages, want)
	}
}
