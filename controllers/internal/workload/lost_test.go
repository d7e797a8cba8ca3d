package workload

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/internal/ledger"
)

func TestADeletedRequestsHoldIsPutBackOnlyWhileWorkMayGoOn(t *testing.T) {
	run := map[string]string{v1alpha1.AnnotationRunPrefix + "a": "30s"}
	for name, c := range map[string]struct {
		holder      v1alpha1.Holder
		annotations map[string]string
		want        bool
	}{
		"acquire": {holder: v1alpha1.Holder{Kind: v1alpha1.HolderExternal}},
		"run":     {holder: v1alpha1.Holder{Kind: v1alpha1.HolderExternal}, annotations: run, want: true},
		"Job":     {holder: v1alpha1.Holder{Kind: v1alpha1.HolderJob}, want: true},
	} {
		request := &v1alpha1.DBLock{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "deploy", UID: "1", Annotations: c.annotations, DeletionTimestamp: &metav1.Time{}},
			Spec:       v1alpha1.DBLockSpec{Holder: &c.holder},
		}
		stamp, err := json.Marshal(object.Stamp{Object: request.UID, Claim: ledger.Claim{Ref: object.RefTo(ledger.KindRequest, request)}})
		if err != nil {
			t.Fatal(err)
		}
		request.Status = v1alpha1.DBLockStatus{Phase: v1alpha1.PhaseAcquired, Token: 7, Claim: string(stamp)}
		if hold := Lost(request, nil); (hold != nil) != c.want {
			t.Errorf("%s: the hold to put back is %+v", name, hold)
		}
	}
}
