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

// Each file was written by that commit's code, with every field set, and must never change.
func TestReleasedStampsAreReadWholeAndWrittenAlike(t *testing.T) {
	first := object.Stamp{
		Object: "pod-uid", Database: "shop-db", Ledger: "ledger-uuid", Token: 1798761600000000, Workload: "workload-uid", Selector: "app=backup",
		Claim: ledger.Claim{
			Ref: sample.Job, Holder: "job/backup", Lock: "orders", ID: "42", Priority: 3,
			Mutexes:              []ledger.Mutex{{Name: "orders", Key: pglock.BigintKey(-7), Shared: true, Limit: 2}},
			Once:                 &ledger.Once{Key: "backup", RetainSeconds: 60},
			TakeoverAfterSeconds: 90, MaxHoldSeconds: 600, StopOnSessionLoss: true,
		},
	}
	second := first
	second.Address, second.Slot = "postgres:5432/shop", new(int32(1))
	second.Claim.Kind, second.Claim.Owner = ledger.KindRun, ledger.Type{Group: "argoproj.io", Kind: "Workflow"}
	second.Claim.MySQL = []ledger.NamedLock{{Secret: "shop-mysql", Name: "migrations"}}
	second.Claim.Newest = &ledger.Newest{Policy: ledger.Replace, Created: 1798761600, Rerun: true}
	second.Claim.Dismissal = &ledger.Dismissal{Skipped: true, Reason: "Skipped", Message: "orders was busy"}

	for commit, want := range map[string]object.Stamp{"00717e6": first, "d5f1f51": second} {
		file, err := os.ReadFile("testdata/stamp-" + commit + ".json")
		if err != nil {
			t.Fatal(err)
		}
		released := strings.TrimSpace(string(file))
		if got := object.StampOf(sample.Pod("pod-uid", sample.Annotated(v1alpha1.AnnotationClaim, released))); !reflect.DeepEqual(got, &want) {
			t.Errorf("%s: read %+v, want %+v", commit, got, want)
		}
		pod := sample.Pod("pod-uid")
		if want.ApplyTo(pod); pod.Annotations[v1alpha1.AnnotationClaim] != released {
			t.Errorf("%s: wrote %s, want %s", commit, pod.Annotations[v1alpha1.AnnotationClaim], released)
		}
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
