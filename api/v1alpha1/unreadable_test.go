package v1alpha1

import (
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/json"
)

func decode(t *testing.T, text string) (dblock DBLock) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &dblock); err != nil {
		t.Fatal(err)
	}
	return dblock
}

func TestOnlyWhatDoesNotFitIsLeftOutOfASpec(t *testing.T) {
	for _, tc := range []struct {
		spec, values string
		rest         DBLockSpec
	}{
		{`{"database":{"secretRef":{"name":"s"}},"maxHoldSeconds":9999999999}`, "spec.maxHoldSeconds: 9999999999",
			DBLockSpec{Database: &Database{SecretRef: LocalRef{Name: "s"}}}},
		{`{"holder":{"leaseSeconds":1.5,"name":"me"},"mutexes":[{"name":"a"},{"limit":2147483648,"name":"b"}]}`,
			"spec.holder.leaseSeconds: 1.5, spec.mutexes[1].limit: 2147483648",
			DBLockSpec{Holder: &Holder{Name: "me"}, Mutexes: []Mutex{{Name: "a"}, {Name: "b"}}}},
		{`{"holder":"me","mutexes":{"name":"a"}}`, `spec.holder: "me", spec.mutexes: {"name":"a"}`, DBLockSpec{Holder: &Holder{}}},
		{`7`, "spec: 7", DBLockSpec{}},
	} {
		dblock := decode(t, `{"spec":`+tc.spec+`,"metadata":{"name":"orders"}}`)
		tc.rest.Unreadable = &UnreadableSpec{Values: tc.values, JSON: tc.spec}
		if dblock.Name != "orders" || !equality.Semantic.DeepEqual(dblock.Spec, tc.rest) {
			t.Errorf("%s: read %+v, without %+v", tc.spec, dblock, dblock.Spec.Unreadable)
		}
		if text, err := json.Marshal(dblock.DeepCopy()); err != nil || !strings.Contains(string(text), `"spec":`+tc.spec) {
			t.Errorf("%s: wrote %s, with the error %v", tc.spec, text, err)
		}
	}
}

func TestAChangeToAnUnreadableSpecIsNeverLostSilently(t *testing.T) {
	spec := decode(t, `{"spec":{"maxHoldSeconds":9999999999}}`).Spec
	spec.WhenBusy = WhenBusySkip
	if text, err := json.Marshal(spec); err == nil || !strings.Contains(err.Error(), "spec.maxHoldSeconds") {
		t.Errorf("wrote %s, with the error %v", text, err)
	}
	spec.MaxHoldSeconds, spec.Unreadable = 600, nil
	if text, err := json.Marshal(spec); err != nil || string(text) != `{"whenBusy":"Skip","maxHoldSeconds":600}` {
		t.Errorf("wrote %s, with the error %v", text, err)
	}
}

func TestABadTimeLeavesTheRestOfAStatus(t *testing.T) {
	status := decode(t, `{"status":{"conditions":[{"lastTransitionTime":"2026-01-01t00:00:00z","reason":"Succeeded"}],
		"phase":"Released","token":9007199254740993}}`).Status
	if status.Phase != PhaseReleased || status.Token != 9007199254740993 || status.Conditions[0].Reason != ReasonSucceeded ||
		status.Unreadable != `status.conditions[0].lastTransitionTime: "2026-01-01t00:00:00z"` {
		t.Errorf("read %+v", status)
	}
}

// Clients decode a reply into the object that they sent.
func TestDecodingAgainForgetsWhatWasUnreadable(t *testing.T) {
	const corrected = `{"spec":{"maxHoldSeconds":600},"status":{"slot":1}}`
	dblock := decode(t, `{"spec":{"maxHoldSeconds":9999999999},"status":{"slot":9999999999}}`)
	if err := json.Unmarshal([]byte(corrected), &dblock); err != nil || !reflect.DeepEqual(dblock, decode(t, corrected)) {
		t.Errorf("read %+v, with the error %v", dblock, err)
	}
}
