package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"dblock.dev/dblock/api/v1alpha1"
)

// nearLock guesses which of a namespace's locks a mistyped name stands for: one with
// nearly that name, or with a mutex of that name. It returns "" if there is none.
func nearLock(dblocks []v1alpha1.DBLock, namespace, name string) string {
	const mostEdits = 2
	name = strings.ToLower(name)
	edits := func(lock v1alpha1.DBLock) int { return levenshtein.ComputeDistance(name, lock.Name) }
	near := slices.DeleteFunc(slices.Clone(dblocks), func(lock v1alpha1.DBLock) bool {
		if lock.Namespace != namespace || lock.IsRequest() {
			return true
		}
		hasMutex := slices.ContainsFunc(lock.Spec.Mutexes, func(m v1alpha1.Mutex) bool { return strings.EqualFold(m.Name, name) })
		return edits(lock) > mostEdits && !hasMutex && !strings.HasPrefix(name, lock.Name) && !strings.HasPrefix(lock.Name, name)
	})
	if len(near) == 0 {
		return ""
	}
	return slices.MinFunc(near, func(a, b v1alpha1.DBLock) int { return cmp.Compare(edits(a), edits(b)) }).Name
}
