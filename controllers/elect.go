package controllers

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/database"
	"dblock.dev/dblock/pglock/ledger"
)

// Election gives one Ready pod a label and a token. Taking a label away stops no
// process, so it asks for no proof of stop: the label goes, and then the hold.

// candidate is a snapshot of a pod that stands for election.
type candidate struct {
	standing
	// pod is nil once it is gone.
	pod   *corev1.Pod
	stamp *stamp
}

// electionPlan is what to do about a candidate.
type electionPlan struct {
	step step
	// demote takes the label away, before the step.
	demote bool
	why    *cause
	again  time.Duration
}

func leads(o client.Object) bool { return o.GetLabels()[v1alpha1.LabelLeader] != "" }

// fit reports whether a pod could lead now.
func fit(pod *corev1.Pod) bool {
	return pod != nil && electionOf(pod) != "" && lockOf(pod) == "" && podIs(pod, corev1.PodReady) && !deleting(pod) && !terminal(pod)
}

func (c *controller) observeCandidate(ctx context.Context, ref ledger.Ref, via *access) (*candidate, error) {
	s := &candidate{standing: standing{ref: ref}}
	var err error
	if len(c.databases.Find(ref)) > 0 {
		s.pod, err = getOrConfirm[corev1.Pod](ctx, c, ref.Namespace, ref.Name, ref.UID)
	} else {
		s.pod, err = get[corev1.Pod](ctx, c.client, ref.Namespace, ref.Name, ref.UID)
	}
	var stamped, wanted *database.Ref
	if s.pod != nil {
		err = c.written.check(s.pod)
		if found := stampOf(s.pod); found != nil && found.Claim.Ref == ref {
			s.stamp, stamped = found, new(found.database())
		}
	}
	if err == nil && fit(s.pod) {
		s.terms, s.problem, err = c.termsByName(ctx, applicant{ref: ref, holder: "pod/" + ref.Name, annotations: s.pod.Annotations}, electionOf(s.pod))
		s.terms = s.terms.patient()
		if s.problem == nil && !slices.ContainsFunc(s.terms.claim.Mutexes, func(m ledger.Mutex) bool { return !m.Shared }) {
			s.problem = causef(v1alpha1.ReasonNotElectable, "DBLock %s has no exclusive mutex, so it can't elect one leader", electionOf(s.pod))
		}
		if s.problem == nil {
			wanted = &s.terms.database
		}
	}
	if err != nil {
		return nil, err
	}
	c.locate(&s.standing, via, stamped, wanted)
	return s, nil
}

func decideCandidate(s *candidate) electionPlan {
	labelled := s.pod != nil && (s.stamp != nil || leads(s.pod) && electionOf(s.pod) != "")
	stop := mustStop(&s.standing, s.stamp)
	if s.problem.is(v1alpha1.ReasonDraining) {
		// A leader never finishes by itself.
		stop = s.problem
	}
	switch {
	case s.outage != nil:
		if fit(s.pod) && s.stamp != nil && stop == nil {
			return electionPlan{}
		}
		return electionPlan{demote: labelled, why: s.problem}
	case s.row.Granted() && fit(s.pod) && stop == nil && s.row.State == ledger.StateHeld && electionOf(s.pod) == s.row.Claim.Lock:
		plan := electionPlan{again: s.holdLeft()}
		if s.stamp == nil || s.stamp.Token != s.row.Token || !leads(s.pod) {
			plan.step = stepAdmit
		}
		return plan
	case s.row.Granted():
		// Even with no label to take, the write voids one that may be in flight.
		return electionPlan{step: stepRelease, demote: labelled || s.pod != nil && s.row.State == ledger.StateHeld, why: stop, again: atOnce}
	case labelled:
		// The ledger knows of no such leader, so another may have been elected.
		return electionPlan{demote: true}
	case fit(s.pod) && s.problem == nil:
		return electionPlan{step: stepAcquire}
	case s.row != nil:
		return electionPlan{step: stepRelease, why: s.problem}
	default:
		return electionPlan{why: s.problem}
	}
}

func (c *controller) reconcileCandidate(ctx context.Context, ref ledger.Ref, via *access) (time.Duration, error) {
	s, err := c.observeCandidate(ctx, ref, via)
	if err != nil {
		return 0, err
	}
	strays, err := c.releaseStrays(ctx, via, func(*ledger.Row) bool { return s.stamp != nil })
	if err != nil {
		return 0, err
	}
	plan := decideCandidate(s)
	if plan.demote {
		if s.pod, err = guardedPatch(ctx, c, s.pod, demote); err != nil {
			return 0, err
		}
		s.stamp = nil
	}

	var got answer
	switch plan.step {
	case stepAcquire:
		got, err = c.acquire(ctx, &s.standing, via, nil)
	case stepAdmit:
		got, err = c.admit(ctx, &s.standing, via, nil, false)
	case stepRelease:
		if got, err = c.release(ctx, &s.standing, via, false); got.verdict == ledger.Fenced {
			plan.again = 0
		}
	}
	again := earliest(strays, plan.again, got.again, s.retry())
	if err != nil || s.pod == nil || deleting(s.pod) || lockOf(s.pod) != "" {
		return again, err
	}
	if got.verdict == ledger.Granted {
		_, err = guardedPatch(ctx, c, s.pod, func(pod *corev1.Pod) {
			s.admission(via).admit(pod)
			pod.Labels[v1alpha1.LabelLeader] = "true"
		})
		observeHandoff(via.member, ref)
		return again, err
	}
	status, why := candidateCondition(s, cmp.Or(got.why, plan.why))
	return again, c.tellPod(ctx, podView{Pod: s.pod, stamp: s.stamp}, status, why, false)
}

func demote(pod *corev1.Pod) {
	delete(pod.Labels, v1alpha1.LabelLeader)
	if admissionOf(pod) == nil {
		delete(pod.Annotations, v1alpha1.AnnotationToken)
		delete(pod.Annotations, v1alpha1.AnnotationClaim)
	}
	markVoid(pod)
}

// candidateCondition returns what a pod's condition should say, or a nil cause to leave it.
func candidateCondition(s *candidate, why *cause) (corev1.ConditionStatus, *cause) {
	told := podCondition(s.pod, v1alpha1.PodConditionAcquired) != nil
	switch {
	case s.stamp != nil && s.row.Granted():
		return corev1.ConditionTrue, whyHeld(s.row)
	case s.stamp != nil:
		return corev1.ConditionUnknown, nil
	case why != nil && !why.unfitToTell(told):
		return corev1.ConditionFalse, why
	case told && (!fit(s.pod) || podIs(s.pod, v1alpha1.PodConditionAcquired)):
		return corev1.ConditionFalse, causef(v1alpha1.ReasonReleased, "not the leader: a pod stands for election while it is Ready")
	default:
		return corev1.ConditionUnknown, nil
	}
}
