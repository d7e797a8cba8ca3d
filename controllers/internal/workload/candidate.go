package workload

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// candidate is a pod that stands for election. Its gate is the leader's label.
// Taking a label away stops no process, so its hold waits for no proof of stop.
type candidate struct {
	ref ledger.Ref
	// pod is nil once it is gone.
	pod   *corev1.Pod
	stamp *object.Stamp
}

var notLeader = cause.New(v1alpha1.ReasonReleased, "not the leader: a pod stands for election while it is Ready")

func observeCandidate(ctx context.Context, r read.Reader, ref ledger.Ref, listed bool) (Workload, error) {
	pod, err := subject[corev1.Pod](ctx, r, ref, listed)
	c := candidate{ref: ref, pod: pod}
	if pod != nil {
		if stamp := object.StampOf(pod); stamp != nil && stamp.Claim.Ref == ref {
			c.stamp = stamp
		}
	}
	return c, err
}

// fit reports whether the pod could lead now.
func (c candidate) fit() bool {
	return c.pod != nil && object.ElectionOf(c.pod) != "" && object.LockOf(c.pod) == "" &&
		object.PodIs(c.pod, corev1.PodReady) && !object.Deleting(c.pod) && !object.Terminal(c.pod)
}

func (c candidate) Ask() (ask Ask) {
	ask.Runs = c.stamp
	if c.fit() {
		ask.Applicant = &terms.Applicant{
			Ref: c.ref, Holder: "pod/" + c.ref.Name, Annotations: c.pod.Annotations,
			Lock: object.ElectionOf(c.pod), Patience: terms.WaitsForEver, Alone: true,
		}
	}
	return ask
}

func (c candidate) Confirm(context.Context, read.Reader, Rows) (Workload, error) { return c, nil }

// Facts never report a leader as lost. A new session puts leaders back before anybody is
// elected. If the ledger lacks one after that, another may lead by now, so it is deposed.
func (c candidate) Facts(row *ledger.Row, _ ledger.Claim) Facts {
	f := Facts{State: Over, Traits: Traits{OpenedBy: LeaderLabel}, Stamp: c.stamp}
	if c.pod == nil {
		return f
	}
	if c.stamp != nil || object.Leads(c.pod) && object.ElectionOf(c.pod) != "" {
		f.State = Open
	} else if c.fit() {
		f.State = Waiting
	}
	mayLead := c.fit() && c.stamp != nil
	if f.Enters = c.fit(); row.Granted() {
		// A marked hold is stopped, with its mark as the cause.
		mayLead = c.fit() && object.ElectionOf(c.pod) == row.Claim.Lock && (row.State == ledger.StateHeld || row.Mark != "")
		f.Enters = mayLead && (c.stamp == nil || c.stamp.Token != row.Token || !object.Leads(c.pod))
		if row.State == ledger.StateHeld {
			f.Gate = c.pod
		}
	}
	if f.Open() && !mayLead {
		f.Ending = &Ending{Phase: v1alpha1.PhaseReleased, Cause: notLeader}
	}
	return f
}

func (candidate) Bind(object.Stamp) effect.List { return nil }

func (c candidate) Open(v View, _ proof.Pods) effect.List {
	return effect.List{effect.Edit("elect", c.pod, func(pod *corev1.Pod) {
		v.Stamp.ApplyTo(pod)
		pod.Labels[v1alpha1.LabelLeader] = "true"
	}), effect.Opened{}}
}

func (candidate) Warn(View) effect.List { return nil }

// Stop leaves the process alone. End takes the label.
func (candidate) Stop(View) effect.List { return nil }

func (c candidate) End(v View, _ Ending) effect.List {
	demote := effect.Edit("demote", c.pod, func(pod *corev1.Pod) {
		delete(pod.Labels, v1alpha1.LabelLeader)
		if object.GateStampOf(pod) == nil {
			delete(pod.Annotations, v1alpha1.AnnotationToken)
			delete(pod.Annotations, v1alpha1.AnnotationSlot)
			delete(pod.Annotations, v1alpha1.AnnotationClaim)
		}
	})
	if v.Wait = v.Stop; v.Outage != nil {
		v.Wait = v.Obstacle
	}
	c.stamp = nil
	return append(effect.List{demote}, c.Show(v)...)
}

func (c candidate) Show(v View) effect.List {
	if c.pod == nil || object.Deleting(c.pod) || object.LockOf(c.pod) != "" {
		return nil
	}
	var w word
	switch {
	case c.stamp != nil && v.Row.Granted():
		w = yes(cause.Held(v.Row))
	case c.stamp != nil:
	case v.Wait != nil && !v.Wait.Withheld(told(c.pod)):
		w = no(v.Wait)
	case told(c.pod) && (!c.fit() || object.PodIs(c.pod, v1alpha1.PodConditionAcquired)):
		w = no(notLeader)
	}
	return tell(proof.Pod{Pod: c.pod, Stamp: c.stamp}, w, v.Now, false)
}
