package ledger_test

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/pglock"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestClaimsAreStoredAsEachReleaseStoredThem(t *testing.T) {
	for file, claim := range map[string]ledger.Claim{
		"00717e6/claim-empty.json": {},
		"00717e6/claim-smallest.json": {
			Ref:    ledger.Ref{Kind: ledger.KindPod, Namespace: "default", Name: "work", UID: "1"},
			Holder: "pod/work", Lock: "orders", Mutexes: []ledger.Mutex{{Name: "orders", Key: pglock.NamedKey("default", "orders")}},
		},
		"00717e6/claim-fullest.json": {
			Ref:    ledger.Ref{Kind: ledger.KindJob, Namespace: "shop", Name: "backup-1", UID: "2"},
			Holder: "job/backup-1", Lock: "tenants", ID: `<größe> "7"`,
			Mutexes:  []ledger.Mutex{{Name: "pool", Key: pglock.BigintKey(-1 << 63), Shared: true, Limit: 3}, {Name: "raw", Key: pglock.PairKey(7, -42)}},
			Priority: -5, Once: &ledger.Once{Key: "nightly", RetainSeconds: 86400},
			TakeoverAfterSeconds: 600, MaxHoldSeconds: 3600, StopOnSessionLoss: true,
		},
		"d5f1f51/claim-run.json": {
			Ref:    ledger.Ref{Kind: ledger.KindRun, Namespace: "shop", Name: "deploy", UID: "3", Owner: ledger.Type{Group: "argoproj.io", Kind: "Workflow"}},
			Holder: "workflow/deploy", Lock: "orders", Mutexes: []ledger.Mutex{{Name: "orders", Key: pglock.BigintKey(1)}},
			MySQL:     []ledger.NamedLock{{Secret: "shop", Name: "migrate"}},
			Newest:    &ledger.Newest{Policy: ledger.Replace, Created: 1700000000, Rerun: true},
			Dismissal: &ledger.Dismissal{Skipped: true, Reason: "Skipped", Message: "it was busy"},
		},
	} {
		golden, err := os.ReadFile("testdata/" + file)
		must(t, err)
		want := strings.TrimSpace(string(golden))
		if got, err := json.Marshal(claim); err != nil || string(got) != want {
			t.Errorf("%s: wrote %s (%v), want %s", file, got, err, want)
		}
		for _, text := range []string{want, `{"addedLater":1,` + want[1:]} {
			var got ledger.Claim
			if err := json.Unmarshal([]byte(text), &got); err != nil || !reflect.DeepEqual(got, claim) {
				t.Errorf("read %+v (%v) from %s", got, err, text)
			}
		}
	}
}

// A field that is not stored would silently be lost at the controller's next restart.
func TestEveryFieldOfAClaimIsStored(t *testing.T) {
	var claim, got ledger.Claim
	fill(reflect.ValueOf(&claim).Elem())
	text, err := json.Marshal(claim)
	must(t, err)
	must(t, json.Unmarshal(text, &got))
	if !reflect.DeepEqual(got, claim) {
		t.Errorf("%+v came back as %+v: add the field to stored.go", claim, got)
	}
}

// fill gives every exported field under v a value that is not zero.
func fill(v reflect.Value) {
	if !v.CanSet() {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field)
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.SetInt(1)
	}
}
