package integration

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

const (
	// listed is how many holders and waiters a status names.
	listed     = 10
	queuesOnce = "a request queues once, unless its Job is suspended"
)

// watchStatuses checks every version of every DBLock in the namespace, so that
// a contradiction fails the test however briefly it stood.
func (e *env) watchStatuses() {
	watch, err := e.cluster.Client.Watch(context.Background(), &v1alpha1.DBLockList{},
		&client.ListOptions{Namespace: e.namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	e.must(err)
	done := make(chan struct{})
	e.Cleanup(func() {
		watch.Stop()
		<-done
	})
	go func() {
		defer close(done)
		phases := map[types.UID]v1alpha1.Phase{}
		for event := range watch.ResultChan() {
			lock, ok := event.Object.(*v1alpha1.DBLock)
			if !ok {
				continue
			}
			found := contradictions(lock, phases[lock.UID])
			if strings.Contains(toJSON(lock.Status), e.db.Password) {
				found = append(found, "status has no password")
			}
			if len(found) > 0 {
				e.Errorf("dblock/%s breaks the rules %q: %s", lock.Name, found, toJSON(lock.Status))
			}
			phases[lock.UID] = lock.Status.Phase
		}
	}()
}

// contradictions returns the rules that a status breaks, given the phase before it.
func contradictions(lock *v1alpha1.DBLock, before v1alpha1.Phase) []string {
	s := lock.Status
	has := func(condition string) bool { return meta.FindStatusCondition(s.Conditions, condition) != nil }
	is := func(condition string) bool { return meta.IsStatusConditionTrue(s.Conditions, condition) }
	var broken []string
	rule := func(name string, holds bool) {
		if !holds {
			broken = append(broken, name)
		}
	}

	if s.ObservedGeneration == -1 {
		rule("an unobserved DBLock has no conditions", len(s.Conditions) == 0)
		return broken
	}
	endedWell := s.Phase == v1alpha1.PhaseReleased || s.Phase == v1alpha1.PhaseSkipped
	rule("an observed DBLock has Ready until it has ended well", has(v1alpha1.ConditionReady) != endedWell)
	rule("what has failed is stalled, and nothing that is ready or has ended well",
		is(v1alpha1.ConditionStalled) == (s.Phase == v1alpha1.PhaseFailed) || !s.Phase.Final() && !is(v1alpha1.ConditionReady))
	rule("the column REASON finds its condition first",
		len(s.Conditions) > 0 && (s.Conditions[0].Type == v1alpha1.ConditionReady || s.Conditions[0].Type == v1alpha1.ConditionAcquired))
	rule("conditions are as new as the status", !slices.ContainsFunc(s.Conditions, func(c metav1.Condition) bool {
		return c.ObservedGeneration != s.ObservedGeneration
	}))

	if lock.IsRequest() {
		acquired := s.Phase == v1alpha1.PhaseAcquired
		rule("a request has a phase and Acquired", s.Phase != "" && has(v1alpha1.ConditionAcquired))
		rule("a request reports on nobody else", !has(v1alpha1.ConditionBusy) && len(s.Holders)+len(s.Queue) == 0)
		// A deletion raises the generation, so kubectl wait doesn't believe a status from before it.
		ending := lock.Spec.Holder.Kind == v1alpha1.HolderExternal && lock.DeletionTimestamp != nil && s.ObservedGeneration == lock.Generation
		mayStart := acquired && !ending
		rule("Acquired and Ready follow the phase, until an External request is deleted",
			is(v1alpha1.ConditionAcquired) == mayStart && is(v1alpha1.ConditionReady) == mayStart)
		rule("an acquired request has a holder and a token", !acquired || s.Holder != "" && s.Token > 0)
		rule("a waiting request has no token", s.Phase != v1alpha1.PhaseWaiting || s.Token == 0)
		rule("a final phase is final", !before.Final() || s.Phase == before)
		rule(queuesOnce, before != v1alpha1.PhaseAcquired || s.Phase != v1alpha1.PhaseWaiting || waitsForASuspendedJob(lock))
		return broken
	}

	holders := orZero(s.HolderCount)
	rule("a lock has no phase and no Acquired", s.Phase == "" && !has(v1alpha1.ConditionAcquired))
	rule("the lists match the counts", len(s.Holders) == min(holders, listed) && len(s.Queue) == min(orZero(s.Waiting), listed))
	rule("Busy means held", !is(v1alpha1.ConditionReady) || is(v1alpha1.ConditionBusy) == (holders > 0 || s.Holder != ""))
	rule("the token is the one holder's", s.Token == 0 || len(s.Holders) == 1 && s.Holders[0].Token == s.Token && s.Holder != "")
	rule("a waiter has no token", !slices.ContainsFunc(s.Queue, func(c v1alpha1.Contender) bool { return c.Token != 0 }))
	return broken
}

// waitsForASuspendedJob goes by the request alone, because its Job may have been
// resumed by the time that the watch shows this version.
func waitsForASuspendedJob(request *v1alpha1.DBLock) bool {
	acquired := meta.FindStatusCondition(request.Status.Conditions, v1alpha1.ConditionAcquired)
	return request.Spec.Holder.Kind == v1alpha1.HolderJob && acquired != nil &&
		acquired.Reason == v1alpha1.ReasonWaitingForWorkload && strings.Contains(acquired.Message, "is suspended")
}

func TestOnlyASuspensionExcusesGoingBackToWaiting(t *testing.T) {
	const suspended = "job/work is suspended"
	for _, tc := range []struct {
		kind            v1alpha1.HolderKind
		reason, message string
		excused         bool
	}{
		{v1alpha1.HolderJob, v1alpha1.ReasonWaitingForWorkload, suspended, true},
		{v1alpha1.HolderJob, v1alpha1.ReasonWaitingForWorkload, "job/work does not exist yet", false},
		{v1alpha1.HolderJob, v1alpha1.ReasonWaiting, suspended, false},
		{v1alpha1.HolderPod, v1alpha1.ReasonWaitingForWorkload, suspended, false},
	} {
		request := newRequest("work", orders)
		request.Spec.Holder.Kind, request.Status.Phase = tc.kind, v1alpha1.PhaseWaiting
		request.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionAcquired, Reason: tc.reason, Message: tc.message}}
		if broken := contradictions(request, v1alpha1.PhaseAcquired); slices.Contains(broken, queuesOnce) == tc.excused {
			t.Errorf("%+v breaks the rules %q", tc, broken)
		}
	}
}

func orZero(count *int32) int {
	if count == nil {
		return 0
	}
	return int(*count)
}

func toJSON(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		return err.Error()
	}
	return string(data)
}
