package integration

import (
	"fmt"
	"strings"
	"testing"

	"dblock.dev/dblock/api/v1alpha1"
)

func TestBadAnnotationIsExplainedAndBlocksNobody(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.startController(e.controllerOptions(anyKey))
	// Every lock also has the mutex orders, where a bad waiter would be in the way.
	for name, mutex := range map[string]v1alpha1.Mutex{
		"named":  {Name: "account-{id}"},
		"pair":   {Name: "pair", Key: "7,{id}"},
		"bigint": {Name: "bigint", Key: "{id}"},
		"class":  {Name: "class", Key: "{id},1"},
		"plain":  {Name: "plain"},
	} {
		e.create(lockOn(name, v1alpha1.Mutex{Name: orders}, mutex))
	}
	const id, priority, timeout = v1alpha1.AnnotationID, v1alpha1.AnnotationPriority, v1alpha1.AnnotationWaitTimeout
	cases := []struct{ lock, annotation, value, mention string }{
		{"named", "unrelated", "", id},
		{"named", id, "", id},
		{"named", id, " ", id},
		{"named", id, strings.Repeat("x", 254), id},
		{"named", id, "a\x00b", id},
		{"pair", id, "forty-two", id},
		{"pair", id, "4,2", id},
		{"pair", id, "4.2", id},
		{"bigint", id, "9223372036854775808", id},
		{"bigint", id, "7,42", id},
		{"class", id, "1684171883", "reserves"},
		{"plain", priority, "high", priority},
		{"plain", priority, "", priority},
		{"plain", priority, "2147483648", priority},
		{"plain", timeout, "10s", timeout},
		{"plain", timeout, "0", timeout},
		{"plain", timeout, "-1", timeout},
	}
	var claims []string
	for i, tc := range cases {
		name := fmt.Sprint("bad-", i)
		request := requestOn(name, tc.lock)
		request.Annotations = keys{tc.annotation: tc.value}
		e.create(newPod(name, tc.lock, annotated(tc.annotation, tc.value)), request)
		claims = append(claims, "pod/"+name)
	}
	for i, tc := range cases {
		name := fmt.Sprint("bad-", i)
		e.wantMention(e.awaitPodReason(name, v1alpha1.ReasonInvalidAnnotation).Message, tc.mention)
		e.wantMention(e.awaitNotReady(name, v1alpha1.ReasonInvalidAnnotation), tc.mention)
	}

	e.create(newPod("good", "plain"))
	e.exit(e.awaitStart("pod/good"), 0)
	e.awaitLedger(e.db)
	e.wantNoStart(claims...)
	e.annotate(newPod("bad-0", ""), id, "1")
	e.awaitStart("pod/bad-0")
}

func TestAnnotationThatTurnsBadCostsAWaiterItsTurnAndAHolderNothing(t *testing.T) {
	e := setup(t)
	e.create(newLock(orders), newPod("holder", orders))
	run := e.awaitStart("pod/holder")
	e.create(newPod("spoilt", orders))
	e.awaitPodReason("spoilt", v1alpha1.ReasonWaiting)
	e.enqueue(newJob("next", orders))

	e.annotate(newPod("holder", ""), v1alpha1.AnnotationPriority, "high")
	e.annotate(newPod("spoilt", ""), v1alpha1.AnnotationPriority, "high")
	e.awaitPodReason("spoilt", v1alpha1.ReasonInvalidAnnotation)
	e.awaitQueue(orders, "pod/holder", "job/next")
	e.handOver(run, 0)
}

func TestBadKeysLimitsAndPoliciesAreRefused(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	for field, specs := range map[string][]string{
		"spec.mutexes[0].key": {
			"key: seven", "key: '7,42,1'", "key: '7,'", "key: '0x7'", "key: '4.2'", "key: '1{id}'", "key: '{job}'", "key: 7",
			"key: '9223372036854775808'", "key: '-9223372036854775809'", "key: '2147483648,1'", "key: '7,-2147483649'",
			"key: '{id},2147483648'", "key: '1684171883,1'", "key: '1684171885,{id}'",
		},
		"spec.mutexes[0].limit": {"limit: 0", "limit: -1", "limit: 2, mode: Exclusive", "limit: many"},
		"spec.mutexes[0].mode":  {"mode: shared"},
		"spec.mutexes: Invalid": {
			"}, {name: 'deploy-{ID}'", "}, {name: '{ id }'", "}, {name: '{id}-{branch}'", "}, {name: '{env.ID2}'", "mysql: {secretRef: {name: s}, name: 'a-{Id}'}",
		},
		"spec.whenBusy":             {"whenBusy: Preempt"},
		"spec.onSessionLoss":        {"onSessionLoss: Ignore"},
		"spec.waitTimeoutSeconds":   {"waitTimeoutSeconds: 0", "waitTimeoutSeconds: 10s"},
		"spec.maxHoldSeconds":       {"maxHoldSeconds: 0", "maxHoldSeconds: -1"},
		"spec.takeoverAfterSeconds": {"takeoverAfterSeconds: 0"},
		"spec.once.key":             {"once: {}", "once: {key: nightly}", "once: {key: '{date}'}", "once: {key: '{job}-{ID}'}"},
		"spec.once.retainSeconds":   {"once: {key: '{job}', retainSeconds: 0}"},
		"spec.holder.leaseSeconds": {
			"lockRef: {name: a}, holder: {name: me, leaseSeconds: 0}",
			"lockRef: {name: a}, holder: {kind: Job, name: me, leaseSeconds: 60}",
		},
	} {
		for _, spec := range specs {
			if strings.HasPrefix(field, "spec.mutexes") {
				spec = "mutexes: [{name: a, " + spec + "}]"
			}
			e.wantRefusal(spec, e.client.Create(t.Context(), e.fromYAML(spec)), field)
		}
	}
}

// What the API server lets through, the controller must be able to lock.
func TestKeysAtTheEdgeOfTheirRangeAreLocked(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.startController(e.controllerOptions(anyKey))
	for i, key := range []string{"9223372036854775807", "-9223372036854775808", "0", "2147483647,-2147483648", " -1 , 007 "} {
		request := newRequest(fmt.Sprint("edge-", i), orders)
		request.Spec.Mutexes[0].Key = key
		e.create(request)
		e.awaitPhase(request.Name, v1alpha1.PhaseAcquired)
		if queryOne[bool](e, e.db, "SELECT pg_try_advisory_lock("+key+")") {
			t.Errorf("a SQL client took %q under its holder", key)
		}
	}
}
