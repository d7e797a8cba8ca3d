package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"dblock.dev/dblock/api/v1alpha1"
)

func (e *env) turnsOf(lock string, args ...string) []v1alpha1.Turn {
	e.Helper()
	var stdout strings.Builder
	e.startPluginTo(&stdout, append([]string{"history", lock, "-o", "json"}, args...)...).wantExit(0)
	var history struct{ Turns []v1alpha1.Turn }
	e.must(json.Unmarshal([]byte(stdout.String()), &history))
	return history.Turns
}

// awaitOutcomes waits for a lock's history to be these, each as HOLDER OUTCOME, in the order that they queued.
func (e *env) awaitOutcomes(lock string, want ...string) {
	e.Helper()
	e.eventually(func() error {
		var got []string
		for _, turn := range e.turnsOf(lock) {
			got = append(got, turn.Holder+" "+turn.Outcome)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the history is %q, want %q", got, want)
		}
		return nil
	})
}

func TestHistorySaysHowEachTurnAndWaitEnded(t *testing.T) {
	e := setup(t)
	e.mayOverlap(orders)
	e.create(newLock(orders), newJob("failing", orders))
	run := e.awaitStart("job/failing")
	e.create(newJob("late", orders, annotated(v1alpha1.AnnotationWaitTimeout, "3")))
	e.awaitVerdict("late", batchv1.JobFailed, v1alpha1.ReasonWaitTimeout)
	e.startPlugin("run", orders, "--holder", "hasty", "--no-wait", "--", "true").wantExit(75)
	withdrawn := newJob("withdrawn", orders)
	e.enqueue(withdrawn)
	e.delete(withdrawn)
	e.exit(run, 1)
	e.startPlugin("run", orders, "--holder", "good", "--", "true").wantExit(0)
	e.startPlugin("run", orders, "--holder", "bad", "--", "false").wantExit(1)
	e.create(newPod("forced", orders))
	e.startPlugin("release", orders, "--force", "--token", fmt.Sprint(e.awaitStart("pod/forced").Token)).wantExit(0)
	e.delete(newLock(e.acquire(0, orders, "--holder", "unfinished")))
	e.create(newJob("working", orders, brief))
	e.awaitOutcomes(orders, "job/failing Failed", "job/late TimedOut", "hasty LockBusy", "job/withdrawn Withdrawn",
		"good Succeeded", "bad Failed", "pod/forced ForceReleased", "unfinished Released", "job/working Succeeded")
	e.startPlugin("history", orders).wantExit(0, "job/working", "#")
}

func TestHistoryShowsTheLastTurnsOfItsOwnLockAloneAndLeavesStatus(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders))
	e.awaitQueue(orders, "")
	_, err := e.db.Connect(t).Exec(t.Context(), `insert into dblock.turns (lock, holder, cluster, cluster_name, queued_at, ended_at, outcome, rank)
		select namespace || '/orders', namespace || repeat(e'\n', 250), '', '', at, at, 'Skipped', 0
		from generate_series(now() - interval '599.5 hours', now(), '1 hour') at, unnest(array[$1, 'other']) namespace order by at`, e.namespace)
	e.must(err)
	e.allowOnly("operator", "get,patch")
	turns := e.turnsOf(orders, "--as", "operator")
	if len(turns) != v1alpha1.MaxTurns || slices.ContainsFunc(turns, func(turn v1alpha1.Turn) bool {
		return !strings.HasPrefix(turn.Holder, e.namespace) || strings.Contains(turn.Holder, "\n")
	}) {
		t.Errorf("it has %d turns, or another tenant's, or raw text", len(turns))
	}
	if day := e.turnsOf(orders, "--since", "1d"); len(day) != 24 {
		t.Errorf("the last day has %d turns", len(day))
	}
	e.awaitStatus(orders, "no history", func(s v1alpha1.DBLockStatus) bool { return s.History == nil })
}
