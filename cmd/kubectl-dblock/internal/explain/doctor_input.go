package explain

import (
	"context"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/internal/admission"
)

// examineKeys names the stored objects whose labels or annotations admission would refuse.
func examineKeys(ctx context.Context, c *cluster.Client, d *diagnosis) {
	var forbidden []string
	for _, kind := range admission.Kinds() {
		err := c.Each(ctx, kind.GroupKind, func(object *unstructured.Unstructured) {
			if admission.FromTemplate(object) {
				// Its mistakes are named once, on its owner.
				return
			}
			name := strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
			for _, mistake := range admission.Mistakes(kind, object) {
				d.add("labels", levelProblem, "%s %s: %s", kind.Kind, name, mistake)
			}
		})
		if apierrors.IsForbidden(err) {
			forbidden = append(forbidden, kind.Resource)
		} else if !meta.IsNoMatchError(err) {
			d.failed("labels", err)
		}
	}
	if len(forbidden) > 0 {
		d.add("labels", levelNote, "not checked, since you may not list them: %s", strings.Join(forbidden, ", "))
	}
}

// judgeMutexes points out names that don't mean what they seem to.
func (d *diagnosis) judgeMutexes(dblocks []v1alpha1.DBLock) {
	// For each name, a DBLock that has it with only the one scope.
	local, global := map[string]string{}, map[string]string{}
	for _, dblock := range dblocks {
		if dblock.Spec.LockRef != nil || dblock.Status.Phase.Final() {
			continue
		}
		name, scopes := dblock.Namespace+"/"+dblock.Name, map[string][]v1alpha1.Scope{}
		for _, mutex := range dblock.EffectiveMutexes() {
			if word := mutex.Unfilled(); word != "" {
				d.add("mutexes", levelProblem, "DBLock %s: %s in the mutex %s stays as it is, so all claims have the same mutex: only %s is filled in",
					name, word, mutex.Name, v1alpha1.IDField)
			}
			if mutex.Key == "" {
				scopes[mutex.Name] = append(scopes[mutex.Name], mutex.Scope)
			}
		}
		for mutex, its := range scopes {
			if len(its) == 1 && its[0] == v1alpha1.ScopeGlobal {
				global[mutex] = name
			} else if len(its) == 1 {
				local[mutex] = name
			}
		}
	}
	for _, mutex := range slices.Sorted(maps.Keys(global)) {
		if other := local[mutex]; other != "" {
			d.add("mutexes", levelNote, "the mutex %s has the scope Global in DBLock %s, and Namespace in DBLock %s. "+
				"Those are two mutexes, and their holders run side by side: if they should take turns, give both one scope", mutex, global[mutex], other)
		}
	}
}
