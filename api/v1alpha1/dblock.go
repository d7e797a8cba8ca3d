package v1alpha1

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DBLock declares named mutexes, held in PostgreSQL.
//
// Without spec.holder it is a lock: pods labelled dblock.dev/lock=NAME wait at
// a scheduling gate and take turns. With spec.holder it is one request: the
// DBLock itself queues, once, and its condition Acquired says when to go.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=dbl
// +kubebuilder:printcolumn:name="Holder",type=string,JSONPath=`.status.holder`
// +kubebuilder:printcolumn:name="Holders",type=integer,JSONPath=`.status.holderCount`
// +kubebuilder:printcolumn:name="Waiting",type=integer,JSONPath=`.status.waiting`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[0].reason`
// +kubebuilder:printcolumn:name="Paused",type=string,JSONPath=`.status.pause.reason`
// +kubebuilder:printcolumn:name="Until",type=string,JSONPath=`.status.pause.until`
// +kubebuilder:printcolumn:name="Token",type=integer,JSONPath=`.status.token`,priority=1
// +kubebuilder:printcolumn:name="Database",type=string,JSONPath=`.status.database`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type DBLock struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says what to lock, and where. Left out, it is one exclusive mutex,
	// named after the DBLock, in the controller's own database.
	// +optional
	// +kubebuilder:default={}
	Spec DBLockSpec `json:"spec,omitzero"`

	// status says who holds and who waits.
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status DBLockStatus `json:"status,omitzero"`
}

// IsRequest reports whether the DBLock queues by itself, rather than being a
// lock that pods queue on.
func (l *DBLock) IsRequest() bool { return l.Spec.Holder != nil }

// Lease returns how long a request lasts without a renewal, or zero for ever.
func (l *DBLock) Lease() time.Duration {
	own := time.Duration(l.Spec.Holder.LeaseSeconds) * time.Second
	if acquiring, _ := time.ParseDuration(l.Annotations[AnnotationAcquiring]); acquiring > 0 && (own == 0 || acquiring < own) {
		return acquiring
	}
	return own
}

// Acquiring reports whether a request is that of a kubectl dblock acquire which has yet to return, and may have been killed.
func (l *DBLock) Acquiring() bool { return l.Annotations[AnnotationAcquiring] != "" }

// RunLease returns the longest lease of the kubectl dblock runs that are at work under a request, or zero if there is none.
func (l *DBLock) RunLease() (longest time.Duration) {
	for key, value := range l.Annotations {
		if strings.HasPrefix(key, AnnotationRunPrefix) && l.Status.Phase == PhaseAcquired {
			lease, _ := time.ParseDuration(value)
			longest = max(longest, lease)
		}
	}
	return longest
}

// Says reports whether a request's AnnotationOutcome is this outcome, in any letter case.
func (l *DBLock) Says(outcome string) bool {
	return strings.EqualFold(strings.TrimSpace(l.Annotations[AnnotationOutcome]), outcome)
}

// MarkedFailed reports whether a request has AnnotationFailed. Requests that are stored with the
// value "unfinished" got that when they were made, and it says nothing of their work.
func (l *DBLock) MarkedFailed() bool {
	value, marked := l.Annotations[AnnotationFailed]
	return marked && value != "unfinished"
}

// DBLockList is a list of DBLocks.
//
// +kubebuilder:object:root=true
type DBLockList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []DBLock `json:"items"`
}
