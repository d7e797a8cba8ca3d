package controllers

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestAHolderThatMayHaveEndedGoesFirst(t *testing.T) {
	deleted := func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(noon)) }
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		want int
	}{
		"waiting":         {jobPod("a"), 0},
		"waiter, deleted": {jobPod("a", deleted), 0},
		"running":         {jobPod("a", running), background},
		"exited":          {jobPod("a", exited(0)), urgent},
		"holder, deleted": {jobPod("a", running, deleted), urgent},
	} {
		if got := priorityOf(tc.pod); got != tc.want {
			t.Errorf("%s: priority %d, want %d", name, got, tc.want)
		}
	}
}

func TestOnlyEventsThatComeInBulkAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sent = 3 * eventBurst
		want := map[string]int{v1alpha1.ReasonAcquired: eventBurst, v1alpha1.ReasonReleased: eventBurst, v1alpha1.ReasonGateMissing: sent}
		recorder := events.NewFakeRecorder(len(want) * sent)
		c := &controller{events: recorder, eventPace: limiters[string]{rate: eventRate, burst: eventBurst}}
		for reason := range want {
			for range sent {
				c.event(jobPod("a"), nil, causef(reason, "text"))
			}
		}
		time.Sleep(time.Second)
		close(recorder.Events)
		got := map[string]int{}
		for event := range recorder.Events {
			got[strings.Fields(event)[1]]++
		}
		for reason, n := range want {
			if got[reason] != n {
				t.Errorf("%d %s events of %d were recorded, want %d", got[reason], reason, sent, n)
			}
		}
	})
}
