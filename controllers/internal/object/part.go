package object

import (
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/ledger"
)

// The types that are claims by themselves.
var (
	TypePod    = ledger.Type{Kind: "Pod"}
	TypeJob    = ledger.Type{Group: "batch", Kind: "Job"}
	typeDBLock = ledger.Type{Group: v1alpha1.GroupVersion.Group, Kind: "DBLock"}

	kindOfType = map[ledger.Type]ledger.Kind{TypePod: ledger.KindPod, TypeJob: ledger.KindJob, typeDBLock: ledger.KindRequest}
)

// PartOf returns the claim that a pod or a Job has joined, or the zero Ref.
func PartOf(o Object) ledger.Ref {
	part := v1alpha1.PartOfFor(o)
	if part == nil {
		return ledger.Ref{}
	}
	ref := ledger.Ref{Namespace: o.GetNamespace(), Name: part.Name, UID: string(part.UID)}
	if its := (ledger.Type{Group: part.Group, Kind: part.Kind}); part.Run {
		ref.Kind, ref.Owner = ledger.KindRun, its
	} else if ref.Kind = kindOfType[its]; ref.Kind == "" {
		return ledger.Ref{}
	}
	return ref
}

// Join makes a pod or a Job part of a claim.
func Join(o Object, claim ledger.Ref) {
	its := claim.Owner
	for other, kind := range kindOfType {
		if kind == claim.Kind {
			its = other
		}
	}
	// Nothing in it can fail to encode.
	text, _ := json.Marshal(v1alpha1.PartOf{
		Object: o.GetUID(), Run: claim.Kind == ledger.KindRun, Group: its.Group, Kind: its.Kind, Name: claim.Name, UID: types.UID(claim.UID),
	})
	Annotate(o, v1alpha1.AnnotationPartOf, string(text))
}

// HoldFor returns the kind of owner that an object asks to hold for, or "".
func HoldFor(o metav1.Object) string {
	return strings.TrimSpace(o.GetAnnotations()[v1alpha1.AnnotationHoldFor])
}

// RunOf returns the run that an object of this type would own.
func RunOf(its ledger.Type, o metav1.Object) ledger.Ref {
	return ledger.Ref{Kind: ledger.KindRun, Owner: its, Namespace: o.GetNamespace(), Name: o.GetName(), UID: string(o.GetUID())}
}

// OwnersOf returns an object's owners, its controller first, each as the run that it would own.
func OwnersOf(o metav1.Object) (owners []ledger.Ref) {
	for _, owner := range o.GetOwnerReferences() {
		its := ledger.Type{Group: schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group, Kind: owner.Kind}
		ref := ledger.Ref{Kind: ledger.KindRun, Owner: its, Namespace: o.GetNamespace(), Name: owner.Name, UID: string(owner.UID)}
		if owner.Controller != nil && *owner.Controller {
			owners = append([]ledger.Ref{ref}, owners...)
		} else {
			owners = append(owners, ref)
		}
	}
	return owners
}

// NameOf is how people know the object that a claim stands for, such as job/backup.
func NameOf(ref ledger.Ref) string {
	_, kind := TypeOf(ref)
	return strings.ToLower(kind) + "/" + ref.Name
}
