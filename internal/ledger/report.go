package ledger

// Report is what a hold's member alone knows about it. A field that is zero changes nothing.
type Report struct {
	// Note explains a hold that lasts, in every cluster's status.
	Note *string `json:"note,omitempty"`
	// Gap counts one more time without its locks, and Unblocked says that no SQL client has them now.
	Gap       bool `json:"gap,omitempty"`
	Unblocked bool `json:"unblocked,omitempty"`
	// Begun sets Row.Begun.
	Begun bool `json:"begun,omitempty"`
	// LiveFor answers Row.AskedBy, or given zero takes the answer back. A yes needs a read of the cluster that came after the question.
	LiveFor *int64 `json:"liveFor,omitempty"`
	// Claim is the row's, with raised limits or with what has been let in. Pods are the row's, with LetIn set.
	Claim *Claim `json:"claim,omitempty"`
	Pods  []Pod  `json:"pods,omitempty"`
}
