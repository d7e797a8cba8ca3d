package route

import (
	"context"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/claim"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// podCache is a cluster of pods alone, and of no ledger.
type podCache struct {
	claim.Cluster
	claim.Ledger
	pods map[string]*corev1.Pod
	used int
}

func (c *podCache) Pods(_ context.Context, _ string, by read.Index, value string) (found []corev1.Pod, _ error) {
	for _, pod := range c.pods {
		if values := read.PodIndexes[by](pod); len(values) > 0 && values[0] == value {
			found = append(found, *pod)
		}
	}
	return found, nil
}

func (*podCache) DBLocks(context.Context, string, read.Index, string) ([]v1alpha1.DBLock, error) {
	return nil, nil
}

func (*podCache) Get(context.Context, read.Source, string, string, object.Object) (bool, error) {
	return false, nil
}
func (*podCache) Find(ledger.Ref) []backend.Place { return nil }
func (c *podCache) Use(string, terms.Database)    { c.used++ }

func TestAStandbyKeepsTheWorkOfAFreshStartAndNoMore(t *testing.T) {
	// Both are the pod of the Job backup.
	waiting, running := sample.Pod("a"), sample.Pod("a", sample.Running)
	for name, test := range map[string]struct {
		versions []*corev1.Pod
		want     map[string]Priority
		holds    bool
	}{
		"a waiter":     {[]*corev1.Pod{waiting}, map[string]Priority{"backup": Normal}, false},
		"a holder":     {[]*corev1.Pod{waiting, running}, map[string]Priority{"backup": Background}, true},
		"a whole turn": {[]*corev1.Pod{waiting, running, sample.Pod("a", sample.Exited(0)), nil}, map[string]Priority{}, false},
	} {
		queued := map[string]Priority{}
		s := NewStandby(func(ref ledger.Ref, priority Priority, _ time.Duration) { queued[ref.Name] = priority },
			func(types.NamespacedName, Priority, time.Duration) {})
		cache := &podCache{pods: map[string]*corev1.Pod{}}
		s.Router = &Router{Runner: &claim.Runner{Cluster: cache, Ledger: cache}, Claim: s.Claim, Lock: s.Lock}
		s.Router.Arrivals = claim.NewArrivals(s.Router.Wake)
		for _, after := range test.versions {
			before := cache.pods["a"]
			if cache.pods["a"] = after; after == nil {
				delete(cache.pods, "a")
			}
			s.Hear(func() { s.Router.PodChanged(t.Context(), before, after) })
		}
		if s.Tidy(t.Context()); len(queued) > 0 {
			t.Errorf("%s: %v was queued before the replica led", name, queued)
		}
		s.Router.UseHeld(t.Context())
		if s.Lead(false); !maps.Equal(queued, test.want) || (cache.used > 0) != test.holds {
			t.Errorf("%s: %v was queued for %d databases with holds, want %v", name, queued, cache.used, test.want)
		}
	}
}
