package claim_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/sample"
	"dblock.dev/dblock/internal/ledger"
)

func aCandidate(s *scene) {
	pod := &corev1.Pod{ObjectMeta: sample.Meta("a")}
	pod.Labels = map[string]string{v1alpha1.LabelElect: "orders"}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	s.ref, s.pods = object.RefTo(ledger.KindCandidate, pod), []*corev1.Pod{pod}
}

// A leader is demoted in one pass, and released in the next, as a candidate that was granted.
func TestDecisionsOnACandidate(t *testing.T) {
	label := func(key, value string) edit { return func(s *scene) { s.pods[0].Labels[key] = value } }
	leader := func(s *scene) {
		label(v1alpha1.LabelLeader, "true")(s)
		object.Stamp{Claim: sample.Claim(s.ref), Token: sample.Token}.ApplyTo(s.pods[0])
	}
	unready := func(s *scene) { s.pods[0].Status.Conditions = nil }
	fragile := func(s *scene) { restamp(s.pods[0], stopOnSessionLoss) }
	forced := marked(ledger.MarkForceReleased)
	table{
		"new":                    {nil, "ACQUIRE() elect:a"},
		"never turned away":      {[]edit{late, whenBusy(v1alpha1.WhenBusyFail)}, "ACQUIRE() a=Waiting"},
		"not Ready":              {[]edit{unready}, ""},
		"not Ready in the queue": {[]edit{queued, unready}, "RELEASE()"},
		"lock deleted":           {[]edit{queued, lockGone}, "DEACTIVATE(lock) a=LockNotFound"},
		"waits in an outage":     {[]edit{unreachable}, "a=DatabaseUnreachable"},

		"granted, patch lost":   {[]edit{held}, "ADMIT() elect:a"},
		"granted, then unready": {[]edit{held, unready}, "void:a RELEASE()"},
		"granted, then drained": {[]edit{held, drained}, "void:a RELEASE()"},
		"granted, then forced":  {[]edit{held, forced}, "RELEASE()"},

		"leads":                  {[]edit{held, leader}, "a=Acquired"},
		"leads, lock deleted":    {[]edit{held, leader, lockGone}, "a=Acquired"},
		"label stripped":         {[]edit{held, leader, label(v1alpha1.LabelLeader, "")}, "ADMIT() elect:a"},
		"label forged":           {[]edit{label(v1alpha1.LabelLeader, "true"), unreachable}, "demote:a a=DatabaseUnreachable"},
		"leader not Ready":       {[]edit{held, leader, unready}, "demote:a"},
		"leader gone":            {[]edit{held, func(s *scene) { s.pods = nil }}, "RELEASE()"},
		"leader drained":         {[]edit{held, leader, drained}, "demote:a a=Draining"},
		"leader of another lock": {[]edit{held, leader, label(v1alpha1.LabelElect, "other")}, "demote:a"},
		"leader forced":          {[]edit{held, leader, forced}, "demote:a a=ForceReleased"},
		"lost by the ledger":     {[]edit{queued, leader}, "demote:a"},
		"elected during a move":  {[]edit{leader, moveCalledOff}, "demote:a"},
		"leads in an outage":     {[]edit{leader, unreachable}, ""},
		"unready in an outage":   {[]edit{leader, unready, unreachable}, "demote:a a=DatabaseUnreachable"},
		"Stop in an outage":      {[]edit{leader, fragile, unreachable}, "demote:a a=DatabaseUnreachable"},
	}.run(t, aCandidate)
}
