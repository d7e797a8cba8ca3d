package workload

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// mostOwners bounds how many of a pod's owners, and theirs, are looked at.
const mostOwners = 16

// lineage reads pods' owners, each once.
type lineage struct {
	reader read.Reader
	rowsOf RowsOf
	// skips, if set, says which types of owner to leave out, unless an annotation has asked for one.
	skips func(ledger.Type) bool

	known map[ledger.Ref]*ancestor
	// confirmed is a request that the API server has just shown.
	confirmed types.UID
	// drivers counts the pods that are being placed for the sake of a pod that they own.
	drivers int
}

// ancestor is an owner that exists, or may.
type ancestor struct {
	ledger.Ref
	// meta is nil if it is unreadable. It is whichever of job, pod and other is set.
	meta  metav1.Object
	job   *batchv1.Job
	pod   *corev1.Pod
	other *object.Owner
	// unreadable is why it can't be read, or "".
	unreadable string
}

// ancestors come nearest first.
type ancestors []*ancestor

// climb follows an object's owner references upwards, as far as the kind of owner that the nearest
// annotation asks for, or with toTop all the way. kind is "" if none does.
func (l *lineage) climb(ctx context.Context, from metav1.Object, toTop bool) (found ancestors, kind string, _ error) {
	kind = object.HoldFor(from)
	next := object.OwnersOf(from)
	for i := 0; i < min(len(next), mostOwners) && (toTop || found.nearest(kind) == nil); i++ {
		ref := next[i]
		if slices.Contains(next[:i], ref) || ref.UID == string(from.GetUID()) || kind == "" && l.skips != nil && l.skips(ref.Owner) {
			continue
		}
		owner, err := l.read(ctx, ref)
		if err != nil {
			return nil, "", err
		} else if owner == nil {
			continue
		}
		if found = append(found, owner); owner.unreadable == "" {
			kind, next = cmp.Or(kind, object.HoldFor(owner.meta)), append(next, object.OwnersOf(owner.meta)...)
		}
	}
	return found, kind, nil
}

// read returns nil for an owner that is gone.
func (l *lineage) read(ctx context.Context, ref ledger.Ref) (_ *ancestor, err error) {
	if known, ok := l.known[ref]; ok {
		return known, nil
	}
	a := &ancestor{Ref: ref}
	switch ref.Owner {
	case object.TypeJob:
		if a.job, err = read.Surely[batchv1.Job](ctx, l.reader, ref.Namespace, ref.Name, ref.UID); a.job != nil {
			a.meta = a.job
		}
	case object.TypePod:
		if a.pod, err = owningPod(ctx, l.reader, ref); a.pod != nil {
			a.meta = a.pod
		}
	default:
		if a.other, err = l.reader.Owner(ctx, ref); a.other != nil {
			a.meta = a.other
		}
	}
	if a.unreadable = whyUnreadable(ref.Owner, err); a.unreadable == "" && err != nil {
		return nil, err
	} else if a.unreadable == "" && a.meta == nil {
		a = nil
	}
	if l.known == nil {
		l.known = map[ledger.Ref]*ancestor{}
	}
	l.known[ref] = a
	return a, nil
}

// whyUnreadable explains an error that leaves open whether an owner exists, until a person cures it. It is "" for any other.
func whyUnreadable(its ledger.Type, err error) string {
	switch {
	case errors.Is(err, read.ErrForbidden):
		return cause.NoRight(its)
	case errors.Is(err, read.ErrNotServed):
		return cause.NotServed(its)
	default:
		return ""
	}
}

// owningPod asks the API server for one that has nothing of dblock's on it, since the cache drops its owners.
func owningPod(ctx context.Context, r read.Reader, ref ledger.Ref) (*corev1.Pod, error) {
	if pod, err := read.Get[corev1.Pod](ctx, r, read.Cache, ref.Namespace, ref.Name, ref.UID); err != nil || pod != nil && object.Involved(pod) {
		return pod, err
	}
	return read.Get[corev1.Pod](ctx, r, read.Live, ref.Namespace, ref.Name, ref.UID)
}

// names reports whether an annotation's value, KIND or KIND.GROUP, is for a type.
func names(kind string, its ledger.Type) bool {
	return strings.EqualFold(kind, its.Kind) || strings.EqualFold(kind, its.Kind+"."+its.Group)
}

func (all ancestors) nearest(kind string) *ancestor {
	return all.first(func(a *ancestor) bool { return kind != "" && names(kind, a.Owner) })
}

func (all ancestors) unreadable() *ancestor {
	return all.first(func(a *ancestor) bool { return a.unreadable != "" })
}

func (all ancestors) first(match func(*ancestor) bool) *ancestor {
	if i := slices.IndexFunc(all, match); i >= 0 {
		return all[i]
	}
	return nil
}

func (all ancestors) String() string {
	var kinds []string
	for _, a := range all {
		kinds = append(kinds, a.Owner.Kind)
	}
	return "it has " + cmp.Or(strings.Join(kinds, ", "), "none")
}
