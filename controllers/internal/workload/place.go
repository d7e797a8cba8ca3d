package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// A new pod is part of its Job's claim, or is its own. If its label names a request,
// or it is to hold for an owner, that is written on it before anything else happens.
// From then on it is part of that claim, whatever becomes of names and owners. Only at the gate can it move on, to an ancestor's run.

// placing is what a claim's waiting pods say of other claims.
type placing struct {
	moves effect.List
	// obstacle keeps a pod from the claim that it asks for, and so from any.
	obstacle *cause.Cause
	// alone warns that a pod takes a turn of its own, although its owner may be meant to have one turn for all.
	alone *cause.Cause
	// hint is for a pod that waits behind its own owner.
	hint string
	// poll is when to read its owners again, or zero.
	poll time.Duration
}

// place looks at the pods of a Job, or at one of none.
func (g gated) place(ctx context.Context, r read.Reader, job *batchv1.Job, rowsOf RowsOf) (p placing, _ error) {
	line, rows := &lineage{reader: r, rowsOf: rowsOf}, rowsOf(g.ref)
	if slices.ContainsFunc(rows, (*ledger.Row).Granted) {
		line.skips = func(its ledger.Type) bool { return its != object.TypeJob && its != object.TypePod }
	} else if len(rows) > 0 {
		// A waiter's owners are read again, since a workflow engine may annotate one after it has made the first pod.
		line.skips = func(its ledger.Type) bool { return builtIn(its) && its != object.TypeJob && its.Kind != "StatefulSet" }
	}
	for _, pod := range g.pods.Own().Where(func(p proof.Pod) bool { return p.Gated() && object.LockOf(p.Pod) != "" }) {
		found, err := line.claimFor(ctx, pod.Pod, job)
		if err != nil {
			return p, err
		}
		p.obstacle, p.alone, p.hint = cmp.Or(p.obstacle, found.obstacle), cmp.Or(p.alone, found.alone), cmp.Or(p.hint, found.hint)
		p.poll = cmp.Or(p.poll, found.poll)
		if found.claim == object.ClaimOf(pod.Pod) {
			continue
		}
		if job != nil && found.claim.Kind == ledger.KindRequest && object.PartOf(job) != found.claim && len(p.moves) == 0 {
			// Its retries must not join a later request of that name.
			p.moves = effect.List{effect.Edit("join", job, func(job *batchv1.Job) { object.Join(job, found.claim) })}
		}
		p.moves = append(p.moves, join(pod.Pod, found.claim))
	}
	return p, nil
}

func builtIn(its ledger.Type) bool { return its.Group == "apps" || its.Group == "batch" }

// join goes through the pod's status, which works even where admission refuses its opening.
func join(pod *corev1.Pod, claim ledger.Ref) effect.Status {
	return effect.Status(effect.Edit("join", pod, func(pod *corev1.Pod) { object.Join(pod, claim) }))
}

// placed is the claim that one pod belongs to. It is the pod's present one unless something says otherwise.
type placed struct {
	placing
	claim ledger.Ref
}

// claimFor takes the pod's Job, which may be nil.
func (l *lineage) claimFor(ctx context.Context, pod *corev1.Pod, job *batchv1.Job) (placed, error) {
	found := placed{claim: object.ClaimOf(pod)}
	if !object.HasGate(pod) || object.PartOf(pod) != (ledger.Ref{}) {
		return found, nil
	}
	if job != nil && object.PartOf(job).Kind == ledger.KindRequest {
		return placed{claim: object.PartOf(job)}, nil
	}
	if request, err := l.request(ctx, pod); request != nil || err != nil {
		return placed{claim: object.RefTo(ledger.KindRequest, cmp.Or(request, &v1alpha1.DBLock{}))}, err
	}
	owners, kind, err := l.climb(ctx, pod, false)
	if err != nil {
		return found, err
	}
	engine := owners.first(func(a *ancestor) bool { return a.other != nil && object.SystemOf(a.Owner).Judges })
	switch owner, blind := owners.nearest(kind), owners.unreadable(); {
	case kind == "" && engine != nil && object.ComesBack(pod):
		// A helper such as Tekton's affinity assistant lasts as long as that owner, and may come before its annotation.
		return l.claimOf(ctx, engine)
	case kind == "":
		if shared, err := l.sharedRun(ctx, pod, owners); shared != nil {
			return placed{claim: shared.Ref}, err
		}
		if owners.first(func(a *ancestor) bool { return a.other != nil && !builtIn(a.Owner) }) != nil {
			// Such an annotation mostly comes at once, or never.
			found.poll = min(max(l.reader.Now().Sub(pod.CreationTimestamp.Time)/2, time.Second), time.Minute)
		}
		if engine != nil {
			found.alone = cause.New(v1alpha1.ReasonHoldForMissing, "the pod takes a turn alone, so others can have the lock between the steps of %s: "+
				"for one turn in all, give its pods the annotation %s: %s. If this is meant, set that to Pod",
				object.NameOf(engine.Ref), v1alpha1.AnnotationHoldFor, engine.Owner.Kind)
		} else if blind != nil && !builtIn(blind.Owner) {
			found.alone = cause.New(v1alpha1.ReasonOwnerUnreadable, "the pod takes a turn of its own, even if %s has the annotation %s, because %s",
				object.NameOf(blind.Ref), v1alpha1.AnnotationHoldFor, blind.unreadable)
		}
		if driver := owners.first(func(a *ancestor) bool { return a.pod != nil }); driver != nil && object.LockOf(driver.pod) == object.LockOf(pod) {
			found.hint = fmt.Sprintf("its own owner %s has the same lock: to share that pod's turn, annotate this one with %s: Pod",
				object.NameOf(driver.Ref), v1alpha1.AnnotationHoldFor)
		}
	case owner != nil && owner.unreadable == "":
		return l.claimOf(ctx, owner)
	case blind != nil:
		// Nothing tells of a new right.
		found.obstacle, found.poll = cause.OwnerUnreadable(object.NameOf(blind.Ref), blind.unreadable), pollEvery
	case !names(kind, object.TypePod):
		// With Pod it is the driver, which often has its workers' annotations.
		found.obstacle = cause.New(v1alpha1.ReasonOwnerNotFound, "the annotation %s is %.80q, and the pod has no owner of that kind in its namespace (%s): correct or remove it",
			v1alpha1.AnnotationHoldFor, kind, owners)
	}
	return found, nil
}

// claimOf returns the claim for the pods under an owner.
func (l *lineage) claimOf(ctx context.Context, owner *ancestor) (placed, error) {
	switch {
	case owner.job != nil:
		return placed{claim: cmp.Or(object.PartOf(owner.job), object.RefTo(ledger.KindJob, owner.job))}, nil
	case owner.pod == nil || object.LockOf(owner.pod) == "":
		return placed{claim: owner.Ref}, nil
	}
	// Owner references can go round in a circle.
	if l.drivers++; l.drivers > mostOwners {
		return placed{claim: owner.Ref}, nil
	}
	defer func() { l.drivers-- }()
	return l.claimFor(ctx, owner.pod, nil)
}

// request returns the one that a pod's label names, or nil. The cache may be showing an
// earlier one of that name, and a pod that joined it would fail.
func (l *lineage) request(ctx context.Context, pod *corev1.Pod) (*v1alpha1.DBLock, error) {
	cached, err := read.Get[v1alpha1.DBLock](ctx, l.reader, read.Cache, pod.Namespace, object.LockOf(pod), "")
	if cached == nil || !cached.IsRequest() {
		return nil, err
	}
	if l.confirmed != cached.UID {
		if live, err := read.Get[v1alpha1.DBLock](ctx, l.reader, read.Live, pod.Namespace, cached.Name, string(cached.UID)); live == nil {
			return nil, cmp.Or(err, read.ErrStale)
		}
		l.confirmed = cached.UID
	}
	return cached, nil
}
