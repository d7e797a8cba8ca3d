package v1alpha1

// What users write on pods.
const (
	// LabelLock names the lock that a pod queues on, or the request that it joins.
	// On a request, the controller sets it to the name in spec.lockRef.
	LabelLock = "dblock.dev/lock"
	// SchedulingGate keeps a labelled pod off every node until its turn.
	SchedulingGate = "dblock.dev/lock"
	// LabelElect, in place of those two, names the DBLock that elects a leader among Ready pods.
	LabelElect = "dblock.dev/elect"
)

// What users may write on pods and requests. Where one of those lacks it, that of its Job, or
// of the owner of its run, counts.
const (
	// AnnotationID fills {id} in the lock's mutexes and once key.
	AnnotationID = "dblock.dev/id"
	// AnnotationPriority is a 32-bit integer. Higher goes first, and the default is 0.
	AnnotationPriority = "dblock.dev/priority"
	// AnnotationWaitTimeout overrides the lock's waitTimeoutSeconds.
	AnnotationWaitTimeout = "dblock.dev/wait-timeout-seconds"
	// AnnotationIgnoreOtherGates, set to "true" on a pod, has it queue although it has
	// other scheduling gates. It is for a controller that waits for dblock's gate to go first.
	AnnotationIgnoreOtherGates = "dblock.dev/ignore-other-gates"
	// AnnotationHoldFor, on a pod or on an owner of it, names the kind of owner whose pods
	// share one turn: Workflow, PipelineRun, JobSet, SparkApplication, Pod, or any other.
	AnnotationHoldFor = "dblock.dev/hold-for"
)

// What an External holder may write on its request.
const (
	// LabelRun marks the requests that kubectl dblock run makes.
	LabelRun = "dblock.dev/run"
	// AnnotationRunPrefix begins the name of an annotation for each kubectl dblock run that is at work under it.
	// The value is that run's lease. While the request has one, its deletion does not end the hold.
	AnnotationRunPrefix = "dblock.dev/run-"
	// AnnotationRenewed is what it changes to keep its lease.
	AnnotationRenewed = "dblock.dev/renewed"
	// AnnotationAcquiring is a lease, such as 30s, that counts until kubectl dblock acquire has seen its grant and removed this.
	AnnotationAcquiring = "dblock.dev/acquiring"
	// AnnotationWithin has the tokens, with spaces between, of the holds that can't end while this request waits.
	AnnotationWithin = "dblock.dev/within"
	// AnnotationOutcome says how its turn went, once the request is deleted: Succeeded, which alone
	// is a success under spec.once, or Failed. On a waiter it can be TimedOut.
	AnnotationOutcome = "dblock.dev/outcome"
	// AnnotationFailed makes the outcome Failed, whatever AnnotationOutcome says then or later.
	AnnotationFailed = "dblock.dev/failed"
)

// What operators write on DBLocks, through kubectl dblock.
const (
	// AnnotationDraining, with any value, stops a DBLock's grants in this cluster.
	// Holders finish, leaders step down, and waiters keep their places and block nobody.
	AnnotationDraining = "dblock.dev/draining"
	// AnnotationForceRelease asks the controller to free the hold with this token.
	// It answers by replacing the annotation with AnnotationForceReleaseResult.
	AnnotationForceRelease = "dblock.dev/force-release"
	// AnnotationForceReleaseResult is a ForceReleaseResult, as JSON.
	AnnotationForceReleaseResult = "dblock.dev/force-release-result"
	// AnnotationPause is a PauseRequest, as JSON. The controller answers by replacing it
	// with AnnotationPauseResult. The pause itself is in the ledger, and shows in status.pause.
	AnnotationPause = "dblock.dev/pause"
	// AnnotationPauseResult is an Answer, as JSON.
	AnnotationPauseResult = "dblock.dev/pause-result"
	// AnnotationForget is a ForgetRequest, as JSON. The controller replaces it with AnnotationForgetResult, which is an Answer.
	AnnotationForget       = "dblock.dev/forget"
	AnnotationForgetResult = "dblock.dev/forget-result"
	// AnnotationRebind, set to the UUID in status.binding.ledger, has a lock stop waiting for that
	// ledger's other clusters. The controller removes it.
	AnnotationRebind = "dblock.dev/rebind"
	// AnnotationHistory, given a new value, has the controller fill in status.history.
	// It removes both after half a minute.
	AnnotationHistory = "dblock.dev/history"
)

// What the controller writes on pods and requests.
const (
	// LabelLeader is "true" on an elected pod, for a Service to select.
	LabelLeader = "dblock.dev/leader"
	// AnnotationToken is a pod's fencing token, for the downward API.
	AnnotationToken = "dblock.dev/token"
	// AnnotationSlot is a pod's number, from 0, among the holders of a mutex with a limit.
	AnnotationSlot = "dblock.dev/slot"
	// AnnotationClaim is the controller's own record of a hold, from which it
	// can restore the ledger.
	AnnotationClaim = "dblock.dev/claim"
	// AnnotationRequest, on a Job, names the request that it waits for. Admission then keeps its podReplacementPolicy.
	AnnotationRequest = "dblock.dev/request"
	// AnnotationPartOf is a PartOf, as JSON.
	AnnotationPartOf = "dblock.dev/part-of"
	// AnnotationVoided gets a unique value, to defeat a write still in flight.
	AnnotationVoided = "dblock.dev/voided"
	// AnnotationVerdict says, on a Job, why the controller skipped or failed it, or that it has run.
	AnnotationVerdict = "dblock.dev/verdict"
	// AnnotationQueued is when a pod lost its other scheduling gates, and its wait timeout began.
	AnnotationQueued = "dblock.dev/queued"
	// Finalizer keeps a holder's object until there is proof that it stopped.
	Finalizer = "dblock.dev/held"
	// PodConditionAcquired says whether a pod has its turn, and if not, why.
	PodConditionAcquired = "dblock.dev/Acquired"
	// PodConditionFinished says that a run-once pod's work ended before any deletion of it began.
	PodConditionFinished = "dblock.dev/Finished"
	// PodConditionTurnedAway is true on a pod that has joined another claim, and that the
	// controller has skipped, failed or stopped. A Job's podFailurePolicy can match it.
	PodConditionTurnedAway = "dblock.dev/TurnedAway"
)

// EventSource is the reporting controller of dblock's events.
const EventSource = "dblock.dev/controller"

// The conditions of a DBLock.
const (
	ConditionReady    = "Ready"
	ConditionBusy     = "Busy"
	ConditionAcquired = "Acquired"
	// ConditionStopping tells an External holder to stop and release, and its reason says why.
	// The request stays acquired meanwhile.
	ConditionStopping = "Stopping"
	// ConditionReplaced goes with ConditionStopping when a newer claim waits for the holder.
	ConditionReplaced = "Replaced"
	// ConditionStalled is true on a request that has failed and on a DBLock that needs a person, and
	// Helm and Flux then stop waiting. It is false in the first minutes of a fault that may heal by itself.
	ConditionStalled = "Stalled"
)

// Reasons, in conditions and events, for the ordinary course of things.
const (
	ReasonAvailable          = "Available"
	ReasonFree               = "Free"
	ReasonHeld               = "Held"
	ReasonWaiting            = "Waiting"
	ReasonWaitingForWorkload = "WaitingForWorkload"
	ReasonWaitingForSQL      = "WaitingForSQLClient"
	ReasonWaitingForGate     = "WaitingForOtherGate"
	ReasonLockChanged        = "LockChanged"
	ReasonAcquired           = "Acquired"
	ReasonReleased           = "Released"
)

// Reasons that come of a lock's policy.
const (
	ReasonSkipped         = "Skipped"
	ReasonAlreadyDone     = "AlreadyDone"
	ReasonSucceeded       = "Succeeded"
	ReasonLockBusy        = "LockBusy"
	ReasonWaitTimeout     = "WaitTimeout"
	ReasonMaxHoldExceeded = "MaxHoldExceeded"
	ReasonSuperseded      = "Superseded"
	ReasonReplaced        = "Replaced"
)

// Reasons why a pod can't share the turn of a request or an owner.
const (
	ReasonRequestEnded    = "RequestEnded"
	ReasonOwnerEnded      = "OwnerEnded"
	ReasonOwnerNotFound   = "OwnerNotFound"
	ReasonOwnerUnreadable = "OwnerUnreadable"
	ReasonOtherTerms      = "OtherTerms"
	ReasonOnceRefused     = "OnceRefused"
	ReasonHoldForMissing  = "HoldForMissing"
)

// Reasons why nothing can be granted.
const (
	ReasonInvalidAnnotation    = "InvalidAnnotation"
	ReasonUnreadable           = "Unreadable"
	ReasonDeadlock             = "Deadlock"
	ReasonDraining             = "Draining"
	ReasonPaused               = "Paused"
	ReasonNotElectable         = "NotElectable"
	ReasonLockNotFound         = "LockNotFound"
	ReasonNotALock             = "NotALock"
	ReasonGateMissing          = "GateMissing"
	ReasonScopeForbidden       = "ScopeForbidden"
	ReasonNoDatabase           = "NoDatabase"
	ReasonSecretNotFound       = "SecretNotFound"
	ReasonSecretInvalid        = "SecretInvalid"
	ReasonConnecting           = "Connecting"
	ReasonAuthenticationFailed = "AuthenticationFailed"
	ReasonDatabaseUnreachable  = "DatabaseUnreachable"
	ReasonDatabaseRefused      = "DatabaseRefused"
	ReasonTransactionPooling   = "TransactionPooling"
	ReasonStandby              = "Standby"
	ReasonMultiPrimary         = "MultiPrimary"
	ReasonLedgerTooNew         = "LedgerTooNew"
	ReasonLedgerOutdated       = "LedgerOutdated"
	ReasonLedgerMissing        = "LedgerMissing"
	ReasonAdmissionRefused     = "AdmissionRefused"
	ReasonRepeatedError        = "RepeatedError"
	ReasonAnotherController    = "AnotherController"
	ReasonRecovering           = "Recovering"
	ReasonLockBudgetFull       = "LockBudgetFull"
	ReasonTooManyClaims        = "TooManyClaims"
	ReasonTooManyDatabases     = "TooManyDatabases"
)

// Reasons why a hold was disturbed or ended early.
const (
	ReasonSessionLost         = "SessionLost"
	ReasonReasserted          = "Reasserted"
	ReasonConflict            = "Conflict"
	ReasonForceReleased       = "ForceReleased"
	ReasonLeaseExpired        = "LeaseExpired"
	ReasonForceReleaseRefused = "ForceReleaseRefused"
	ReasonNotGranted          = "NotGranted"
	ReasonTakenOver           = "TakenOver"

	ReasonBackoffLimitExceeded = "BackoffLimitExceeded"
)
