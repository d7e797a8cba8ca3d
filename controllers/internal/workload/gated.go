package workload

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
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

// gated is what all kinds share whose pods wait at the scheduling gate.
type gated struct {
	ref ledger.Ref
	// pods are the claim's, oldest first, and then any other that a row records.
	pods proof.Pods
	// closed: its owner wants no more pods let in.
	closed bool
	// requested: a request that is not over is bound to this Job or Pod.
	requested bool

	// inherited are the annotations of its Job or its run's owner, which count where a pod has none.
	inherited map[string]string
	// joinedJobs are the Jobs of the waiting pods that have joined it.
	joinedJobs []*batchv1.Job

	// over is why no pod may join it any more, or nil.
	over *cause.Cause
	// dismissed is how all its pods end that come to the gate, or nil.
	dismissed *Ending
	// placing is what its own pods' labels and owners say of other claims.
	placing placing

	// Confirm sets these.
	vanished bool
	missing  string
	restore  *Hold
	// doomed: its namespace is being deleted. It is known only where an outage keeps an object.
	doomed bool
}

func observeGated(ctx context.Context, r read.Reader, ref ledger.Ref) (gated, error) {
	g := gated{ref: ref}
	pods, err := r.Pods(ctx, ref.Namespace, read.ByClaim, ref.UID)
	if err != nil {
		return g, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return object.ClaimOf(&pod) != ref })
	slices.SortFunc(pods, func(a, b corev1.Pod) int {
		if order := a.CreationTimestamp.Compare(b.CreationTimestamp.Time); order != 0 {
			return order
		}
		return strings.Compare(a.Name, b.Name)
	})
	for i := range pods {
		if err := r.Current(&pods[i]); err != nil {
			return g, err
		}
	}
	g.pods, err = weigh(ctx, r, pods...)
	return g, err
}

// observeOwn adds what only a Job or a Pod has: requests for it, and pods that belong elsewhere. job may be nil.
func (g gated) observeOwn(ctx context.Context, r read.Reader, job *batchv1.Job, rowsOf RowsOf) (_ gated, err error) {
	if g.placing, err = g.place(ctx, r, job, rowsOf); err != nil {
		return g, err
	}
	// By name, since the cache may show a request's finalizers before its stamp.
	requests, err := r.DBLocks(ctx, g.ref.Namespace, read.ByHolder, read.HolderKey(v1alpha1.HolderKind(g.ref.Kind), g.ref.Name))
	g.requested = slices.ContainsFunc(requests, func(request v1alpha1.DBLock) bool {
		stamp := object.StampOf(&request)
		return !request.Status.Phase.Final() && (stamp == nil || stamp.Workload == g.ref.UID)
	})
	return g, err
}

// confirm accounts for every pod in the claim's rows, even one that has lost its
// labels or its owner or that the cache lacks, and for any that its row lacks.
func (g gated) confirm(ctx context.Context, r read.Reader, rows Rows) (gated, error) {
	for _, row := range slices.Concat([]*ledger.Row{rows.Row}, rows.Strays) {
		if row == nil {
			continue
		}
		for _, record := range row.Pods {
			i := slices.IndexFunc(g.pods, func(p proof.Pod) bool { return string(p.UID) == record.UID })
			if i >= 0 && (!record.LetIn || !object.HasGate(g.pods[i].Pod)) {
				continue
			}
			// The cache keeps too little of a pod that has nothing of ours on it.
			pod, err := read.Get[corev1.Pod](ctx, r, read.Live, g.ref.Namespace, record.Name, record.UID)
			if err != nil {
				return g, err
			}
			// No gate is ever put back, so a pod that has one again is a copy from before it was let in.
			unseen := pod == nil && !r.SawDeleted(record.UID) || pod != nil && object.HasGate(pod)
			switch {
			case record.LetIn && unseen:
				g.missing = "pod/" + record.Name
				continue
			case i >= 0 && !unseen:
				return g, read.ErrStale
			case i >= 0:
				continue
			case pod == nil:
				g.vanished = g.vanished || row == rows.Row
				continue
			}
			weighed, err := weigh(ctx, r, *pod)
			if err != nil {
				return g, err
			}
			// A pod that another claim let in was orphaned at the gate, and never ran under this one.
			if stamp := weighed[0].Stamp; stamp == nil || stamp.Claim.Ref == g.ref {
				g.pods = slices.Concat(g.pods, weighed)
			}
		}
	}
	var err error
	if g.joinedJobs, err = jobsOf(ctx, r, g.waiting().Where(func(p proof.Pod) bool { return p.Joined })); err != nil {
		return g, err
	}
	if rows.Known {
		g.restore, err = g.confirmLost(ctx, r, rows.Row)
	} else if g.pods.Any(awaitsRecord) {
		g.doomed, err = terminating(ctx, r, g.ref.Namespace)
	}
	return g, err
}

// confirmLost returns the hold that the claim's pods run on, if row lacks any of them.
func (g gated) confirmLost(ctx context.Context, r read.Reader, row *ledger.Row) (hold *Hold, err error) {
	for _, cached := range g.lost(row) {
		pod, err := read.Get[corev1.Pod](ctx, r, read.Live, cached.Namespace, cached.Name, string(cached.UID))
		if err != nil {
			return nil, err
		} else if pod == nil {
			continue
		}
		switch lost := Lost(pod, row); {
		case lost == nil:
		case hold == nil:
			hold = lost
		default:
			hold.Pods = append(hold.Pods, proof.Pods{cached}.Records()...)
			hold.Stamp.Token = max(hold.Stamp.Token, lost.Stamp.Token)
		}
	}
	return hold, nil
}

func (g gated) lost(row *ledger.Row) proof.Pods {
	return g.pods.Where(func(p proof.Pod) bool { return Lost(p.Pod, row) != nil })
}

// waiting returns the pods that want a turn.
func (g gated) waiting() proof.Pods {
	return g.pods.Where(func(p proof.Pod) bool { return !g.closed && p.Gated() && object.ClaimOf(p.Pod) == g.ref })
}

// ready returns the waiting pods that would start if they were let in.
func (g gated) ready() proof.Pods {
	return g.waiting().Where(func(p proof.Pod) bool { return g.otherGate(p) == "" })
}

func (g gated) annotationsOf(pod *corev1.Pod) map[string]string {
	return terms.Inherit(pod.Annotations, g.inherited)
}

func (g gated) otherGate(p proof.Pod) string { return object.OtherGate(p.Pod, g.annotationsOf(p.Pod)) }

// letIn reports whether a pod was, or may have been, let in under its claim.
func letIn(p proof.Pod, row *ledger.Row) bool { return p.Stamp != nil || p.In(row) }

// ran returns the pods that were let in, whether or not they have stopped.
func (g gated) ran(row *ledger.Row) proof.Pods {
	return g.pods.Where(func(p proof.Pod) bool { return letIn(p, row) })
}

// begun reports whether the claim's row, which may be nil, or one of its pods shows that its work has started.
func (g gated) begun(row *ledger.Row) bool {
	return row != nil && row.Begun || g.pods.Any(func(p proof.Pod) bool { return p.Stamp != nil })
}

func (g gated) running(row *ledger.Row) proof.Pods { return g.ran(row).Where(proof.Pod.MayRun) }

// whereabouts is the part of an Ask that the pods' stamps give.
func (g gated) whereabouts() (ask Ask) {
	for _, pod := range g.pods {
		if pod.Stamp != nil && pod.MayRun() {
			ask.Runs = pod.Stamp
		} else if pod.Stamp != nil && object.HasFinalizer(pod) {
			ask.Owes = pod.Stamp
		}
	}
	return ask
}

// ask speaks for the oldest waiting pod.
func (g gated) ask(patience terms.Patience) Ask {
	ask, waiting := g.whereabouts(), g.waiting()
	if len(waiting) == 0 {
		return ask
	}
	pod := slices.Concat(g.ready().Own(), g.ready(), waiting)[0].Pod
	if object.ComesBack(pod) {
		patience = terms.WaitsForEver
	}
	ask.Applicant = &terms.Applicant{
		Ref: g.ref, Holder: object.NameOf(g.ref), Job: g.ref.Name,
		Annotations: g.annotationsOf(pod), Created: pod.CreationTimestamp.Time,
		Lock: object.LockOf(pod), Patience: patience, Obstacle: g.placing.obstacle,
	}
	if object.ElectionOf(pod) != "" {
		ask.Applicant.Obstacle = cause.New(v1alpha1.ReasonNotElectable, "the pod has both the labels %s and %s: keep one", v1alpha1.LabelLock, v1alpha1.LabelElect)
	}
	return ask
}

// facts gives the state Waiting, Over or Ongoing.
func (g gated) facts(row *ledger.Row, asked ledger.Claim) Facts {
	f := Facts{State: Ongoing, Moves: g.placing.moves, Poll: g.placing.poll}
	f.Pods = Pods{All: g.pods, Running: g.running(row)}
	f.Admitted = f.Running
	f.Discrepancies = Discrepancies{Vanished: g.vanished, Missing: g.missing, Lost: len(g.lost(row)) > 0, Restore: g.restore}
	f.Begun = g.begun(nil)
	if len(f.Running) > 0 {
		f.Stamp = f.Running[0].Stamp
	}
	// News of a pod that has lost both its stamp and its owner goes to another claim.
	unwatched := f.Running.Any(func(p proof.Pod) bool { return p.Stamp == nil && object.ClaimOf(p.Pod) != g.ref })
	// In an outage, its namespace may come to be deleted, which is not watched either.
	if unwatched || row == nil && !g.doomed && g.pods.Any(awaitsRecord) {
		f.Poll = pollEvery
	}
	if i := slices.IndexFunc(f.Running, func(p proof.Pod) bool { return p.Joined }); i >= 0 && g.over != nil {
		f.Note = fmt.Sprintf("%s; the lock is free once the pods that joined it have stopped, such as %s", g.over.Message, f.Running[i].Name)
	}
	waiting := g.ready().Where(func(p proof.Pod) bool { return g.misfit(p, asked) == nil })
	if len(waiting) > 0 {
		f.State, f.Since = Waiting, waitingSince(waiting[0].Pod)
	} else if g.over != nil {
		f.State = Over
	}
	// Only pods that ask for the same thing can share a grant.
	f.Joining = waiting.Where(func(p proof.Pod) bool {
		return asked.Lock != "" && (p.Joined || object.LockOf(p.Pod) == asked.Lock && (asked.ID == "" || terms.ID(g.annotationsOf(p.Pod)) == asked.ID))
	})
	if row.Granted() {
		f.Joining = withoutReplacements(f.Joining, f.Running)
	} else {
		f.Joining = withoutReplacements(f.Joining, nil)
	}
	f.Enters = len(f.Joining) > 0
	return f
}

// waitingSince leaves out the time that a pod spent at other gates. It is zero if
// that has ended and show has yet to write down when.
func waitingSince(pod *corev1.Pod) time.Time {
	if since, err := time.Parse(time.RFC3339, pod.Annotations[v1alpha1.AnnotationQueued]); err == nil && !since.Before(pod.CreationTimestamp.Time) {
		return since
	} else if toldOf(pod, v1alpha1.ReasonWaitingForGate) {
		return time.Time{}
	}
	return pod.CreationTimestamp.Time
}

// Bind has nothing to store: a gated pod does nothing until its row lists it.
func (gated) Bind(object.Stamp) effect.List { return nil }

func (g gated) Open(v View, pods proof.Pods) (effects effect.List) {
	for _, pod := range pods {
		effects = append(effects, effect.Edit("open", pod.Pod, func(pod *corev1.Pod) {
			v.Stamp.ApplyTo(pod)
			object.AddFinalizer(pod)
			object.RemoveGate(pod)
		}), effect.Opened{})
		if g.placing.alone != nil {
			effects = append(effects, effect.Event{On: pod.Pod, Cause: g.placing.alone})
		}
	}
	return effects
}
