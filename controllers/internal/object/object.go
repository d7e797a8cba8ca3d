// Package object reads and sets what dblock keeps on Kubernetes objects: labels,
// the gate, the finalizer, conditions, and the stamp. It works on values in memory.
package object

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

// Object is any Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Deleting reports whether an object's deletion has begun.
func Deleting(o Object) bool { return o.GetDeletionTimestamp() != nil }

// HasFinalizer reports whether an object has dblock's finalizer.
func HasFinalizer(o Object) bool { return slices.Contains(o.GetFinalizers(), v1alpha1.Finalizer) }

// AddFinalizer gives an object dblock's finalizer, if it lacks it.
func AddFinalizer(o Object) {
	if !HasFinalizer(o) {
		o.SetFinalizers(append(o.GetFinalizers(), v1alpha1.Finalizer))
	}
}

// RemoveFinalizer takes dblock's finalizer away, and leaves any other.
func RemoveFinalizer(o Object) {
	o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(name string) bool { return name == v1alpha1.Finalizer }))
}

// Annotate sets one annotation.
func Annotate(o Object, key, value string) {
	annotations := o.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	o.SetAnnotations(annotations)
}

// Void changes an object and means nothing. Once that is written, no write that is
// guarded by an earlier version can land, from this controller or a deposed one.
func Void(o Object) {
	// No version can have its own number in it already, so this is always a change.
	Annotate(o, v1alpha1.AnnotationVoided, string(o.GetUID())+"/"+o.GetResourceVersion())
}

// RefTo returns the claim of this kind that an object stands for.
func RefTo(kind ledger.Kind, o Object) ledger.Ref {
	return ledger.Ref{Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName(), UID: string(o.GetUID())}
}

// CompareVersions orders two resource versions. Those of pods, Jobs and custom resources all compare.
func CompareVersions(a, b string) int {
	order, _ := resourceversion.CompareResourceVersion(a, b)
	return order
}

// TypeOf returns the type of object that a claim stands for. A run's has no version.
func TypeOf(ref ledger.Ref) (apiVersion, name string) {
	switch ref.Kind {
	case ledger.KindRun:
		return ref.Owner.Group + "/", ref.Owner.Kind
	case ledger.KindJob:
		return "batch/v1", "Job"
	case ledger.KindRequest:
		return v1alpha1.GroupVersion.String(), "DBLock"
	default:
		return "v1", "Pod"
	}
}
