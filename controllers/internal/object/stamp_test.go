package object_test

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

func TestCopiedStampCountsForNothing(t *testing.T) {
	stamp := sample.Pod("a", sample.Running).Annotations[v1alpha1.AnnotationClaim]
	copied := sample.Pod("copy", sample.Orphaned, sample.Annotated(v1alpha1.AnnotationClaim, stamp))
	if got := object.ClaimOf(copied); got != object.RefTo(ledger.KindPod, copied) {
		t.Errorf("the copy is part of %v", got)
	}
	foreign := sample.Pod("a", sample.Running)
	foreign.Namespace = "other"
	if object.StampOf(foreign) != nil {
		t.Error("a stamp speaks for another namespace")
	}
}

// The file was written by that commit's code, and must never change.
func TestReleasedStampIsReadWholeAndWrittenAlike(t *testing.T) {
	file, err := os.ReadFile("testdata/stamp-00717e6.json")
	if err != nil {
		t.Fatal(err)
	}
	released := strings.TrimSpace(string(file))
	want := object.Stamp{
		Object: "pod-uid", Database: "shop-db", Ledger: "ledger-uuid", Token: 1798761600000000, Workload: "workload-uid", Selector: "app=backup",
		Claim: ledger.Claim{
			Ref: sample.Job, Holder: "job/backup", Lock: "orders", ID: "42", Priority: 3,
			Mutexes:              []ledger.Mutex{{Name: "orders", Key: pglock.BigintKey(-7), Shared: true, Limit: 2}},
			Once:                 &ledger.Once{Key: "backup", RetainSeconds: 60},
			TakeoverAfterSeconds: 90, MaxHoldSeconds: 600, StopOnSessionLoss: true,
		},
	}
	if got := object.StampOf(sample.Pod("pod-uid", sample.Annotated(v1alpha1.AnnotationClaim, released))); !reflect.DeepEqual(got, &want) {
		t.Errorf("read %+v, want %+v", got, want)
	}
	pod := sample.Pod("pod-uid")
	if want.ApplyTo(pod); pod.Annotations[v1alpha1.AnnotationClaim] != released {
		t.Errorf("wrote %s, want %s", pod.Annotations[v1alpha1.AnnotationClaim], released)
	}
}

func TestVoidAlwaysChangesTheObject(t *testing.T) {
	pod := sample.Pod("a")
	object.Void(pod)
	first := pod.Annotations[v1alpha1.AnnotationVoided]
	pod.ResourceVersion = "2"
	if object.Void(pod); first == "" || pod.Annotations[v1alpha1.AnnotationVoided] == first {
		t.Errorf("two versions were both voided with %q", first)
	}
}
