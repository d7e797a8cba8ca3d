package report

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/events"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

func TestOnlyEventsThatComeInBulkAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sent = 3 * eventBurst
		want := map[string]int{v1alpha1.ReasonAcquired: eventBurst, v1alpha1.ReasonReleased: eventBurst, v1alpha1.ReasonGateMissing: sent}
		recorder := events.NewFakeRecorder(len(want) * sent)
		paced := NewEvents(recorder, &Traffic{})
		for reason := range want {
			for range sent {
				paced.Event(sample.Pod("a"), nil, cause.New(reason, "text"))
			}
		}
		time.Sleep(time.Second)
		got := map[string]int{}
		for range len(recorder.Events) {
			got[strings.Fields(<-recorder.Events)[1]]++
		}
		for reason, n := range want {
			if got[reason] != n {
				t.Errorf("%d %s events of %d were recorded, want %d", got[reason], reason, sent, n)
			}
		}
	})
}

func TestAJamDropsNoLastWordOfAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, traffic := events.NewFakeRecorder(3), &Traffic{}
		paced, row := NewEvents(recorder, traffic), &ledger.Row{Claim: sample.Claim(sample.Job), Gaps: 1}
		for range crowd {
			defer traffic.Begin()()
		}
		for _, c := range []*cause.Cause{cause.Held(row), cause.HeldLast(row), cause.EndedInAGap(row.Claim)} {
			paced.Event(sample.Pod("a"), nil, c)
		}
		time.Sleep(time.Second / 2)
		if len(recorder.Events) != 2 {
			t.Errorf("%d events were recorded, want the two for holders that have stopped", len(recorder.Events))
		}
	})
}

func TestAJamCountsWhenAnEventIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, traffic := events.NewFakeRecorder(1), &Traffic{}
		NewEvents(recorder, traffic).Event(sample.Pod("a"), nil, cause.New(v1alpha1.ReasonAcquired, "text"))
		for range crowd {
			defer traffic.Begin()()
		}
		time.Sleep(time.Second / 2)
		if len(recorder.Events) != 0 {
			t.Error("an event was sent into a jam that began just after it was queued")
		}
	})
}
