package object

import (
	"encoding/json"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// Stamp is the annotation dblock.dev/claim: all that is needed to find a hold,
// or to put it back, once its DBLock has changed or gone. Its JSON is a storage
// format, which every later release must read.
type Stamp struct {
	// Object is the UID of what was stamped, so that a copy of it has no stamp.
	Object   types.UID      `json:"object"`
	Claim    ledger.Claim   `json:"claim"`
	Database terms.Database `json:"secret,omitempty"`
	// Address is where the Secret led, if known.
	Address string `json:"address,omitempty"`

	// On a pod: the grant, and the UUID of the ledger that made it.
	Ledger string `json:"ledger,omitempty"`
	Token  int64  `json:"token,omitempty"`
	Slot   *int32 `json:"slot,omitempty"`

	// On a request: the UID of the Job or Pod that it is bound to, and a Job's pod selector.
	Workload string `json:"workload,omitempty"`
	Selector string `json:"selector,omitempty"`
}

// StampOf returns an object's stamp, or nil. Tenants can write annotations, so a
// stamp may speak only for a claim in its own namespace.
func StampOf(o Object) *Stamp {
	text := o.GetAnnotations()[v1alpha1.AnnotationClaim]
	if request, ok := o.(*v1alpha1.DBLock); ok && text == "" {
		text = request.Status.Claim
	}
	if text == "" {
		return nil
	}
	s, ok := parseStamp(text)
	if !ok || s.Object != o.GetUID() || s.Claim.Namespace != o.GetNamespace() {
		return nil
	}
	return &s
}

// parsed has recent stamps by their text, since each change of a pod reads its
// stamp a dozen times. Callers share what a stamp points to, and must not change that.
var parsed = lru.New(256)

func parseStamp(text string) (s Stamp, ok bool) {
	if known, ok := parsed.Get(text); ok {
		return known.(Stamp), true
	}
	if ok = json.Unmarshal([]byte(text), &s) == nil; ok {
		parsed.Add(text, s)
	}
	return s, ok
}

// JSON is the stamp as it is stored.
func (s Stamp) JSON() string {
	// Nothing in a stamp can fail to encode.
	text, _ := json.Marshal(s)
	return string(text)
}

// ApplyTo gives an object the stamp, and its token and slot if it has them.
func (s Stamp) ApplyTo(o Object) {
	s.Object = o.GetUID()
	Annotate(o, v1alpha1.AnnotationClaim, s.JSON())
	if s.Token != 0 {
		Annotate(o, v1alpha1.AnnotationToken, strconv.FormatInt(s.Token, 10))
	}
	if s.Slot != nil {
		Annotate(o, v1alpha1.AnnotationSlot, strconv.Itoa(int(*s.Slot)))
	} else {
		// It may have been copied from an earlier pod.
		delete(o.GetAnnotations(), v1alpha1.AnnotationSlot)
	}
}
