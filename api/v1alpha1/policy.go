package v1alpha1

// Policy is the part of a spec that says how to wait and how to hold.
type Policy struct {
	// whenBusy is what a newcomer does if a live holder keeps it out: Wait
	// (the default), Skip (succeed without running), Fail, Supersede (wait, and fail
	// the older waiters of this lock) or Replace (the same, and stop an older holder).
	// Work that has had a turn, a duplicate under once, and a pod that its controller would
	// recreate for ever always wait.
	// +optional
	WhenBusy BusyPolicy `json:"whenBusy,omitempty"`

	// waitTimeoutSeconds fails a waiter after this long. A pod's annotation
	// dblock.dev/wait-timeout-seconds overrides it. The default is never.
	// +optional
	// +kubebuilder:validation:Minimum=1
	WaitTimeoutSeconds int32 `json:"waitTimeoutSeconds,omitempty"`

	// maxHoldSeconds stops a holder this long after its grant, even one whose pod
	// never started. kubectl dblock run is stopped and waited for. Any other External
	// holder just loses the lock. The default is never.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxHoldSeconds int32 `json:"maxHoldSeconds,omitempty"`

	// once runs work once per key, in any cluster. A duplicate waits, is skipped
	// after a success, and runs after a failure.
	// +optional
	Once *Once `json:"once,omitempty"`

	// onSessionLoss is what happens to a holder once its advisory lock was
	// dropped, as it is by a crash of the controller, a lost connection or a restart
	// of the database, but not by a planned restart of the controller, unless
	// it has a MySQL lock. Other DBLock holders stay out either way, but plain SQL clients could get in.
	// Left out, it is Stop for a lock with a raw key or mysql. Any other lock
	// stops its holder only once a client is seen to have its key.
	// +optional
	OnSessionLoss SessionLossPolicy `json:"onSessionLoss,omitempty"`

	// takeoverAfterSeconds lets the next waiter take the lock from a holder whose
	// controller has had no session through the holder's Secret for this long. The
	// holder may still be running then, so it should fence its writes. The default is never.
	// +optional
	// +kubebuilder:validation:Minimum=1
	TakeoverAfterSeconds int32 `json:"takeoverAfterSeconds,omitempty"`
}

// Once says what counts as the same run.
type Once struct {
	// key is text with {job} or {id} in it. {job} is the name of the Job, Pod or
	// request's holder: a CronJob's Job names carry the scheduled minute. {id} is
	// the annotation dblock.dev/id. Runs are the same only if their mutexes are too.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[^{}[:cntrl:]]*([{](job|id)[}][^{}[:cntrl:]]*)+[[:space:]]*$')",message="must have {job} or {id} in it, and no other braces"
	Key string `json:"key"`

	// retainSeconds is how long a success is remembered. The default is 7 days.
	// +optional
	// +kubebuilder:default=604800
	// +kubebuilder:validation:Minimum=1
	RetainSeconds int32 `json:"retainSeconds,omitempty"`
}

// BusyPolicy is what a newcomer does if the lock is busy.
// +kubebuilder:validation:Enum=Wait;Skip;Fail;Supersede;Replace
type BusyPolicy string

// The busy policies.
const (
	WhenBusyWait      BusyPolicy = "Wait"
	WhenBusySkip      BusyPolicy = "Skip"
	WhenBusyFail      BusyPolicy = "Fail"
	WhenBusySupersede BusyPolicy = "Supersede"
	WhenBusyReplace   BusyPolicy = "Replace"
)

// SessionLossPolicy is what happens to a holder whose advisory lock was dropped.
// +kubebuilder:validation:Enum=Continue;Stop
type SessionLossPolicy string

// The session loss policies.
const (
	SessionLossContinue SessionLossPolicy = "Continue"
	SessionLossStop     SessionLossPolicy = "Stop"
)
