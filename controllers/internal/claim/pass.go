package claim

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/decide"
	"dblock.dev/dblock/controllers/internal/effect"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/report"
	"dblock.dev/dblock/internal/ledger"
)

// pass carries out the plans that were made from one observation.
type pass struct {
	*Runner
	observation
	// versions has what this pass's guarded writes made of each object. The next
	// write is guarded by that, so that nobody else can have come in between.
	versions map[types.UID]string
	// again is set if a stray row has to be tried again.
	again time.Duration
}

func (p *pass) carryOut(ctx context.Context, effects effect.List) error {
	for _, e := range effects {
		if err := p.apply(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) apply(ctx context.Context, e effect.Effect) error {
	switch e := e.(type) {
	case effect.Patch:
		return p.guarded(e.From, func(version string) (string, error) { return p.Cluster.Patch(ctx, e, version) })
	case effect.Status:
		return p.guarded(e.From, func(version string) (string, error) { return p.Cluster.SetStatus(ctx, e, version) })
	case effect.Condition:
		return p.Cluster.SetCondition(ctx, e)
	case effect.Unfinalize:
		return p.Cluster.Unfinalize(ctx, e.Pod)
	case effect.Delete:
		return p.Cluster.Delete(ctx, e.Pod)
	case effect.ClaimEvent:
		p.Cluster.Event(referenceTo(p.place.Ref), nil, e.Cause)
	case effect.Event:
		p.Cluster.Event(e.On, nil, e.Cause)
	case effect.LockEvent:
		p.lockEvent(ctx, e.Claim, e.Cause)
	case effect.Granted:
		p.lockEvent(ctx, e.Row.Claim, report.Granted(p.Log, e.Row))
	case effect.Released:
		p.lockEvent(ctx, e.Row.Claim, report.Released(p.Log, e.Row, e.Held))
	case effect.Opened:
		if took, ok := p.Ledger.Handoff(p.place); ok {
			report.Handoff(took)
		}
	default:
		return fmt.Errorf("the runner knows no effect %T", e)
	}
	return nil
}

func (p *pass) guarded(o object.Object, write func(version string) (string, error)) error {
	version, written := p.versions[o.GetUID()]
	if !written {
		version = o.GetResourceVersion()
	}
	version, err := write(version)
	if p.versions == nil {
		p.versions = map[types.UID]string{}
	}
	p.versions[o.GetUID()] = version
	return err
}

// leaveStrays makes one call in each ledger that the claim has left.
func (p *pass) leaveStrays(ctx context.Context, calls []decide.StrayCall) error {
	for _, call := range calls {
		stray := p.strays[call.Stray]
		reply, err := p.do(ctx, stray, call.Call)
		if reply.Verdict != ledger.Released {
			p.again = decide.Later
		}
		if err != nil && !stray.Retired {
			return err
		} else if err != nil {
			// The database that the Secret left must not hold up the one that it names.
			p.Log.V(1).Info("Can't release on the previous database", "claim", stray.Ref, "cause", err.Error())
		}
	}
	return nil
}

func (p *pass) lockEvent(ctx context.Context, claim ledger.Claim, c *cause.Cause) {
	lock, _ := read.Get[v1alpha1.DBLock](ctx, p.Cluster, read.Cache, claim.Namespace, claim.Lock, "")
	if lock == nil || lock.IsRequest() {
		return
	}
	named := *c
	named.Message = cause.Line(claim.Holder + ": " + c.Message)
	p.Cluster.Event(lock, referenceTo(claim.Ref), &named)
}

func referenceTo(ref ledger.Ref) *corev1.ObjectReference {
	reference := &corev1.ObjectReference{Namespace: ref.Namespace, Name: ref.Name, UID: types.UID(ref.UID)}
	reference.APIVersion, reference.Kind = object.TypeOf(ref)
	return reference
}
