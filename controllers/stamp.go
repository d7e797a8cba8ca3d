package controllers

import (
	"encoding/json"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/database"
	"dblock.dev/dblock/pglock/ledger"
)

// stamp is the annotation dblock.dev/claim: all that is needed to find a hold,
// or to put it back, once its DBLock has changed or gone. It is a storage format.
type stamp struct {
	// Object is the UID of what was stamped, so that a copy of it has no stamp.
	Object types.UID    `json:"object"`
	Claim  ledger.Claim `json:"claim"`
	// Secret names the database, and is empty for the controller's own.
	Secret string `json:"secret,omitempty"`

	// On an admitted pod: the grant, and the UUID of the ledger that made it.
	Ledger string `json:"ledger,omitempty"`
	Token  int64  `json:"token,omitempty"`

	// On a request: the UID of the Job or Pod that it is bound to, and a Job's pod selector.
	Workload string `json:"workload,omitempty"`
	Selector string `json:"selector,omitempty"`
}

// stampOf returns an object's stamp, or nil. Tenants can write annotations, so a
// stamp may speak only for a claim in its own namespace.
func stampOf(o client.Object) *stamp {
	text := o.GetAnnotations()[v1alpha1.AnnotationClaim]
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

func parseStamp(text string) (s stamp, ok bool) {
	if known, ok := parsed.Get(text); ok {
		return known.(stamp), true
	}
	if ok = json.Unmarshal([]byte(text), &s) == nil; ok {
		parsed.Add(text, s)
	}
	return s, ok
}

func (s stamp) applyTo(o client.Object) {
	s.Object = o.GetUID()
	// Nothing in a stamp can fail to encode.
	text, _ := json.Marshal(s)
	annotate(o, v1alpha1.AnnotationClaim, string(text))
}

func (s stamp) database() database.Ref { return database.For(s.Claim.Namespace, s.Secret) }

// admission is the stamp for the pods of a claim that holds.
func (s *standing) admission(via *access) stamp {
	return stamp{Claim: s.row.Claim, Secret: via.database.Secret, Ledger: via.member.LedgerID(), Token: s.row.Token}
}

// admit gives a pod the stamp and its token.
func (s stamp) admit(pod client.Object) {
	s.applyTo(pod)
	annotate(pod, v1alpha1.AnnotationToken, strconv.FormatInt(s.Token, 10))
}
