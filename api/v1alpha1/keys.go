package v1alpha1

// A Key is a label or an annotation of dblock's.
//
// +kubebuilder:object:generate=false
type Key struct {
	Type KeyType
	// Name is a prefix if it is AnnotationRunPrefix.
	Name string
	// Places are where dblock acts on it. A key that only programs write has none, and may stand anywhere.
	Places []Place
	// Like is a regular expression for what people write in its place, after the slash and in lower case.
	Like string
}

// KeyType tells a label from an annotation.
type KeyType string

// The types of key.
const (
	Label      KeyType = "label"
	Annotation KeyType = "annotation"
)

// A Place is a kind of metadata, in the words of a message. A template counts as what is made from it.
type Place string

// The places. One object can be several.
const (
	OnPod       Place = "a pod"
	OnLockedPod Place = "a pod that has the label dblock.dev/lock or dblock.dev/elect"
	OnJob       Place = "a Job"
	OnOwner     Place = "an owner of pods"
	OnRunOwner  Place = "the owner that dblock.dev/hold-for names"
	OnLock      Place = "a DBLock without spec.holder"
	OnRequest   Place = "a DBLock with spec.holder"
)

// Keys returns all that dblock reads or writes. The admission policy that refuses any other is
// generated from this list, and takes a wrong key for the first one that it is like.
func Keys() []Key {
	waiters := []Place{OnLockedPod, OnJob, OnRunOwner, OnRequest}
	dblocks, requests := []Place{OnLock, OnRequest}, []Place{OnRequest}
	return []Key{
		{Annotation, AnnotationWaitTimeout, waiters, "wait|timeout"},
		{Annotation, AnnotationPriority, waiters, "^pr|prio"},
		{Annotation, AnnotationID, waiters, "(^|[-_.]|lock)ids?$"},
		{Annotation, AnnotationHoldFor, []Place{OnPod, OnOwner}, "^hold|for$"},
		{Annotation, AnnotationIgnoreOtherGates, []Place{OnLockedPod, OnJob, OnRunOwner}, "^ig|gates"},
		{Label, LabelElect, []Place{OnPod}, "^el|election"},
		{Label, LabelLock, []Place{OnPod, OnRequest}, "^l.?[ock]{2}|lock|mutex"},
		{Label, LabelLeader, []Place{OnLockedPod}, ""},

		{Label, LabelRun, requests, ""},
		{Annotation, AnnotationRunPrefix, requests, ""},
		{Annotation, AnnotationRenewed, requests, "^ren"},
		{Annotation, AnnotationAcquiring, requests, ""},
		{Annotation, AnnotationWithin, requests, ""},
		{Annotation, AnnotationOutcome, requests, "^ou|succe"},
		{Annotation, AnnotationFailed, requests, "^fail"},

		{Annotation, AnnotationDraining, dblocks, "^dr"},
		{Annotation, AnnotationForceRelease, dblocks, "release"},
		{Annotation, AnnotationPause, dblocks, "^pau"},
		{Annotation, AnnotationForget, dblocks, ""},
		{Annotation, AnnotationRebind, dblocks, "bind"},
		{Annotation, AnnotationHistory, dblocks, ""},

		{Annotation, AnnotationForceReleaseResult, nil, ""},
		{Annotation, AnnotationPauseResult, nil, ""},
		{Annotation, AnnotationForgetResult, nil, ""},
		{Annotation, AnnotationToken, nil, ""},
		{Annotation, AnnotationSlot, nil, ""},
		{Annotation, AnnotationClaim, nil, ""},
		{Annotation, AnnotationRequest, nil, ""},
		{Annotation, AnnotationPartOf, nil, ""},
		{Annotation, AnnotationVoided, nil, ""},
		{Annotation, AnnotationVerdict, nil, ""},
		{Annotation, AnnotationQueued, nil, ""},

		// The chart and the manifests write this on the controller's own pods.
		{Annotation, "dblock.dev/database-secret", nil, ""},
	}
}
