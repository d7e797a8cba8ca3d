package v1alpha1

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Verdict is the JSON of AnnotationVerdict: why the controller skipped or failed
// a Job, or, with the outcome Acquired, that it let it run.
//
// +kubebuilder:object:generate=false
type Verdict struct {
	Outcome Phase  `json:"outcome"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Job is the Job's UID, so that a copy of it starts afresh.
	Job types.UID `json:"job"`
	// ActiveDeadlineSeconds is the Job's own, if the controller has set that field to 1 in order to fail it.
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`
}

// PartOf is the JSON of AnnotationPartOf: the object, in the same namespace, whose turn a
// pod shares. A Job has it for the request that its pods join. It never changes.
//
// +kubebuilder:object:generate=false
type PartOf struct {
	// Object is the UID of what has the annotation, so that a copy of it starts afresh.
	Object types.UID `json:"object"`

	// Run says that the other object is only an owner, and has no turn but that of its pods.
	Run   bool      `json:"run,omitempty"`
	Group string    `json:"group,omitempty"`
	Kind  string    `json:"kind"`
	Name  string    `json:"name"`
	UID   types.UID `json:"uid"`
}

// PartOfFor returns an object's PartOf, or nil.
func PartOfFor(o metav1.Object) *PartOf {
	text := o.GetAnnotations()[AnnotationPartOf]
	var part PartOf
	if text == "" || json.Unmarshal([]byte(text), &part) != nil || part.Object != o.GetUID() || part.Name == "" || part.UID == "" {
		return nil
	}
	return &part
}

// ForceReleaseResult is the controller's answer to AnnotationForceRelease.
//
// +kubebuilder:object:generate=false
type ForceReleaseResult struct {
	// Token is the value that was asked for.
	Token    string `json:"token"`
	Released bool   `json:"released"`
	Message  string `json:"message"`
}

// PauseRequest is the JSON of AnnotationPause.
//
// +kubebuilder:object:generate=false
type PauseRequest struct {
	// ID is any text. The answer repeats it.
	ID string `json:"id"`
	// Resume ends the pause. The other fields then mean nothing.
	Resume bool   `json:"resume,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Seconds is how long the pause lasts. Zero is until it is resumed.
	Seconds int32 `json:"seconds,omitempty"`
}

// MaxWithin is the most tokens that AnnotationWithin can have.
const MaxWithin = 16

// MaxPauseReason is the most characters that a pause's reason can have.
const MaxPauseReason = 253

// ForgetRequest is the JSON of AnnotationForget.
//
// +kubebuilder:object:generate=false
type ForgetRequest struct {
	// ID is any text. The answer repeats it.
	ID string `json:"id"`
	// Key is the once key, filled in. MutexID is what filled {id} in the lock's mutexes, if they have that.
	Key     string `json:"key"`
	MutexID string `json:"mutexID,omitempty"`
}

// Answer is the controller's to AnnotationPause or AnnotationForget.
//
// +kubebuilder:object:generate=false
type Answer struct {
	ID string `json:"id"`
	// Error is why nothing was done, or empty.
	Error string `json:"error,omitempty"`
}
