package workload

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/controllers/internal/proof"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/internal/ledger"
)

// How long a holder runs no container before the cause is looked for.
const (
	// quotaAfter leaves a quota the time to stop counting the holder's last pod.
	quotaAfter   = 5 * time.Second
	warningAfter = 30 * time.Second
)

// Stall is what the cluster says of a holder that runs no container.
type Stall struct {
	// Deadlock is set if its own waiters fill a quota, and Warning is the latest event about it.
	Deadlock, Warning string
}

// ReadStall asks the API server about a claim whose row, which may be nil, has been held for a while with nothing running.
// ledgerNow is the time on the row's clock. An explanation is not worth failing a pass for, so errors only leave it out.
func ReadStall(ctx context.Context, r read.Reader, work Workload, row *ledger.Row, ledgerNow time.Time) (stall Stall) {
	if !row.Blocks() || ledgerNow.Sub(row.PodsAt) < quotaAfter {
		return stall
	}
	f := work.Facts(row, row.Claim)
	stalled, ok := f.stalledFor(row, ledgerNow, r.Now())
	if !ok {
		return stall
	}
	// A Job gives its turn up after a while, which ends such a deadlock.
	keepsTurn := f.Lasts || f.Open()
	if stalled >= quotaAfter && keepsTurn && len(f.working()) == 0 && !f.Enters {
		stall.Deadlock = quotaDeadlock(ctx, r, row.Claim)
	}
	// An External holder may do all its work elsewhere.
	elsewhere := f.StoppedBy != Controller && len(f.Running) == 0
	if elsewhere && stall.Deadlock != "" {
		stall.Deadlock = "if its work needs a pod, this is a " + stall.Deadlock
	}
	if stalled >= warningAfter && !elsewhere {
		stall.Warning = latestWarning(ctx, r, f, row.Claim, r.Now().Add(-stalled))
	}
	return stall
}

// NextStallCheck is when [ReadStall] may have more to say of a hold, or zero. It asks less often as the stall goes on.
func (f Facts) NextStallCheck(row *ledger.Row, ledgerNow, now time.Time) time.Duration {
	stalled, ok := f.stalledFor(row, ledgerNow, now)
	switch {
	case !ok:
		return 0
	case len(f.working()) > 0 && stalled < warningAfter:
		return warningAfter - stalled
	default:
		return min(max(stalled/4, quotaAfter), time.Minute)
	}
}

// working leaves out a run's helper pods, which last as long as it does.
func (f Facts) working() proof.Pods {
	return f.Running.Where(func(p proof.Pod) bool { return !f.Lasts || !object.ComesBack(p.Pod) })
}

// stalledFor returns how long a holder has had no running container. It returns false if it has one, or is a leader.
func (f Facts) stalledFor(row *ledger.Row, ledgerNow, now time.Time) (time.Duration, bool) {
	// Only a workflow engine's helper pods are known to do no work.
	works := func(p proof.Pod) bool {
		return p.RunsAContainer() && (!object.ComesBack(p.Pod) || !object.SystemOf(row.Claim.Owner).Judges)
	}
	if f.OpenedBy == LeaderLabel || f.Running.Any(works) {
		return 0, false
	}
	stalled := ledgerNow.Sub(row.PodsAt)
	for _, pod := range f.All {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if end := status.State.Terminated; end != nil {
				stalled = min(stalled, now.Sub(end.FinishedAt.Time))
			}
		}
	}
	return stalled, true
}

// quotaDeadlock explains a holder that can't create its next pod, because those that wait for it count against a ResourceQuota.
func quotaDeadlock(ctx context.Context, r read.Reader, holder ledger.Claim) string {
	waiter := lastWaiter(ctx, r, holder)
	if waiter == nil {
		return ""
	}
	quotas, _ := r.Quotas(ctx, holder.Namespace)
	if len(quotas) > 0 {
		// The cache keeps no pod's resources.
		waiter, _ = read.Get[corev1.Pod](ctx, r, read.Live, waiter.Namespace, waiter.Name, string(waiter.UID))
	}
	for _, quota := range quotas {
		if full := fullFor(quota, waiter); full != "" {
			used, hard := quota.Status.Used[full], quota.Status.Hard[full]
			return fmt.Sprintf("deadlock: it keeps its turn, but ResourceQuota %s has no room for its next pod (%s: %s of %s), and pods that wait for this lock count against that; "+
				"raise it with kubectl edit resourcequota %[1]s -n %[5]s, or delete a waiter, such as %[6]s",
				quota.Name, full, &used, &hard, holder.Namespace, object.NameOf(object.ClaimOf(waiter)))
		}
	}
	return ""
}

// lastWaiter returns the newest gated pod that names the holder's lock, or another on its keys, or nil.
func lastWaiter(ctx context.Context, r read.Reader, holder ledger.Claim) (last *corev1.Pod) {
	locks := []string{holder.Lock}
	for _, mutex := range holder.Mutexes {
		others, _ := r.DBLocks(ctx, holder.Namespace, read.ByKey, mutex.Key.String())
		for i := range others {
			locks = append(locks, others[i].Name)
		}
	}
	gated, _ := r.Pods(ctx, holder.Namespace, read.ByGate, v1alpha1.SchedulingGate)
	for i := range gated {
		pod := &gated[i]
		if !slices.Contains(locks, object.LockOf(pod)) || object.ClaimOf(pod) == holder.Ref {
			continue
		}
		if last == nil || last.CreationTimestamp.Before(&pod.CreationTimestamp) || last.CreationTimestamp.Equal(&pod.CreationTimestamp) && last.Name < pod.Name {
			last = pod
		}
	}
	return last
}

// fullFor names a resource of which a quota has too little left for one more pod like this one, which may be nil.
// A quota with scopes may not count that pod.
func fullFor(quota corev1.ResourceQuota, pod *corev1.Pod) corev1.ResourceName {
	if pod == nil || len(quota.Spec.Scopes) > 0 || quota.Spec.ScopeSelector != nil {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
		needed := quotaUse(pod, name)
		if needed.IsZero() {
			continue
		}
		if needed.Add(quota.Status.Used[name]); needed.Cmp(quota.Status.Hard[name]) > 0 {
			return name
		}
	}
	return ""
}

// quotaUse is how much a pod's containers take of one of a quota's resources.
func quotaUse(pod *corev1.Pod, name corev1.ResourceName) (sum resource.Quantity) {
	if name == corev1.ResourcePods || name == "count/pods" {
		return resource.MustParse("1")
	}
	limit, isLimit := strings.CutPrefix(string(name), "limits.")
	for _, container := range pod.Spec.Containers {
		if isLimit {
			sum.Add(container.Resources.Limits[corev1.ResourceName(limit)])
		} else {
			sum.Add(container.Resources.Requests[corev1.ResourceName(strings.TrimPrefix(string(name), "requests."))])
		}
	}
	return sum
}

// latestWarning quotes the newest warning event about a holder or its first pod, since it stalled. It leaves out dblock's own.
func latestWarning(ctx context.Context, r read.Reader, f Facts, holder ledger.Claim, since time.Time) (text string) {
	subjects := []string{holder.UID, f.Workload}
	if pods := f.working(); len(pods) > 0 {
		subjects = append(subjects, string(pods[0].UID))
	}
	slices.Sort(subjects)
	// An event's time is in whole seconds, by another clock.
	latest := since.Add(-quotaAfter)
	for _, uid := range slices.Compact(subjects) {
		if uid == "" {
			continue
		}
		events, _ := r.Warnings(ctx, holder.Namespace, uid)
		for _, event := range events {
			if at := lastSeen(event); at.After(latest) && event.ReportingController != v1alpha1.EventSource {
				about := strings.ToLower(event.InvolvedObject.Kind) + "/" + event.InvolvedObject.Name
				latest, text = at, fmt.Sprintf("it has no running container, and the latest warning about %s is %s: %.500s", about, event.Reason, event.Message)
			}
		}
	}
	return text
}

func lastSeen(event corev1.Event) time.Time {
	times := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}
