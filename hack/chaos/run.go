package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/chaos/history"
	"dblock.dev/dblock/internal/timing"
	"dblock.dev/dblock/pglock"
)

// plan is what to run, and how much of it at the least.
type plan struct {
	seed           uint64
	grants, faults int
	locks          []*lock
	kinds          []faultKind
	// bystanders adds an election, and a plain client of each database.
	bystanders bool
}

// random returns one of the seed's independent streams.
func (p plan) random(stream int) *rand.Rand { return rand.New(rand.NewPCG(p.seed, uint64(stream))) }

// The streams. Each lane has its own, from streamLanes on.
const (
	streamFaults = iota
	streamElection
	streamLanes
)

// run works under faults until the plan is met, and then lets the work finish.
// Even with an error it returns the history so far.
func (w *world) run(ctx context.Context, p plan) (*history.History, error) {
	h := &history.History{Sessions: map[string][]history.Span{}, Patience: timing.Recovery + 10*time.Second, Blur: sessionBlur}
	var grants atomic.Int64
	lanes, err := w.openLanes(ctx, p, &grants)
	if err != nil {
		return h, err
	}

	abortable, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	work, working := errgroup.WithContext(abortable)
	stop := make(chan struct{})
	for _, l := range lanes {
		work.Go(func() error { return l.work(working, stop) })
	}
	var namedHolds, clientHolds []history.SQLHold
	if p.bystanders {
		work.Go(func() error { namedHolds = w.mysql.client(working, stop); return nil })
		work.Go(func() error { h.SQLHolds = w.sqlClient(working, stop, rawMutex, rawKey); return nil })
		work.Go(func() error {
			clientHolds = w.sqlClient(working, stop, clientMutex, pglock.NamedKey(namespace, clientMutex).String())
			return nil
		})
		work.Go(func() (err error) { h.Election, err = w.elect(working, p.random(streamElection), stop); return err })
	}

	h.Faults, err = w.inflict(working, p, &grants)
	close(stop)
	if err != nil {
		abort(err)
	} else {
		log.Printf("faults have stopped: waiting for the work to finish")
	}
	defer time.AfterFunc(patience, func() { abort(fmt.Errorf("not finished %s after the last fault", patience)) }).Stop()
	if workErr := work.Wait(); err == nil {
		err = workErr
	}
	if h.SQLHolds = slices.Concat(h.SQLHolds, namedHolds, clientHolds); err == nil {
		h.Leftovers, err = w.leftovers(ctx)
	}
	claims := w.gather(h, lanes)
	if err == nil {
		err = w.readEvents(ctx, claims)
	}
	return h, err
}

func (w *world) openLanes(ctx context.Context, p plan, grants *atomic.Int64) ([]*lane, error) {
	var lanes []*lane
	for _, lock := range p.locks {
		for _, c := range w.clusters {
			object := &v1alpha1.DBLock{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: lock.name}, Spec: *lock.spec.DeepCopy()}
			if err := c.create(ctx, object); err != nil {
				return nil, err
			}
		}
		for range lock.lanes {
			n := len(lanes)
			lanes = append(lanes, &lane{
				number: n, lock: lock, cluster: w.clusters[n%len(w.clusters)],
				rand: p.random(streamLanes + n), sql: connection{database: w.database}, grants: grants,
			})
		}
	}
	return lanes, nil
}

// gather adds the lanes' claims to a history, with the runs that the kubelets saw. It returns them by name.
func (w *world) gather(h *history.History, lanes []*lane) map[string]*history.Claim {
	claims := map[string]*history.Claim{}
	for _, l := range lanes {
		for _, claim := range l.claims {
			h.Claims, claims[claim.Name] = append(h.Claims, claim), claim
			if seen := w.sessions.queuedBy(claim.Name); !seen.IsZero() && (claim.Queued.IsZero() || seen.Before(claim.Queued)) {
				claim.Queued = seen
			}
		}
	}
	for _, c := range w.clusters {
		h.Sessions[c.name] = w.sessions.of(c.name)
		for _, run := range c.Kubelet.Runs(namespace) {
			_, name, _ := strings.Cut(run.Claim, "/")
			if claim := claims[name]; claim != nil {
				claim.Runs = append(claim.Runs, history.Run{
					Span: history.Span{From: run.Started, To: run.Stopped}, Token: run.Token,
					Succeeded: !run.Running() && run.ExitCode == 0, Signalled: run.ExitCode == 128+int32(syscall.SIGTERM),
				})
			}
		}
	}
	return claims
}

// readEvents adds the gaps that claims were told of in events. For one that was deleted during its gap, there is no other word.
func (w *world) readEvents(ctx context.Context, claims map[string]*history.Claim) error {
	for _, c := range w.clusters {
		var events corev1.EventList
		if err := c.Client.List(ctx, &events, client.InNamespace(namespace), client.MatchingFields{"reason": v1alpha1.ReasonSessionLost}); err != nil {
			return err
		}
		for _, event := range events.Items {
			if claim := claims[cmp.Or(event.Related, &event.InvolvedObject).Name]; claim != nil {
				claim.Told = append(claim.Told, event.Reason)
			}
		}
	}
	return nil
}

// leftovers waits for the ledger and the clusters to empty, and names what stays.
func (w *world) leftovers(ctx context.Context) (left []string, err error) {
	errLeft := errors.New("something is left")
	err = persist(ctx, func(ctx context.Context) error {
		found, err := w.remains(ctx)
		if err != nil {
			return err
		}
		if left = found; len(left) > 0 {
			return errLeft
		}
		return nil
	})
	if len(left) > 0 {
		return left, context.Cause(ctx)
	}
	return nil, err
}

func (w *world) remains(ctx context.Context) (left []string, err error) {
	// Only dblock's own controllers install a ledger.
	if len(w.replicas) > 0 {
		left, err = ask[[]string](ctx, w.database, `select array(
			select 'the ' || state || ' claim ' || ref from dblock.claims
			union all select 'the fence of token ' || token from dblock.fences
			union all select 'a count of ' || held || ' held mutexes' from dblock.ledger where held <> 0
			union all select 'the advisory lock ' || classid || ',' || objid from pg_locks
				where locktype = 'advisory' and classid <> 1684171883)`)
	}
	if w.mysql != nil {
		var free bool
		if err = errors.Join(err, w.mysql.admin.QueryRowContext(ctx, "select is_free_lock(?)", namedMutex).Scan(&free)); !free {
			left = append(left, "the MySQL lock")
		}
	}
	for _, c := range w.clusters {
		var pods corev1.PodList
		var requests v1alpha1.DBLockList
		ours := client.HasLabels{labelClaim}
		err = errors.Join(err, c.Client.List(ctx, &pods, ours), c.Client.List(ctx, &requests, ours))
		for _, pod := range pods.Items {
			left = append(left, fmt.Sprintf("pod %s in %s, with finalizers %v", pod.Name, c.name, pod.Finalizers))
		}
		for _, request := range requests.Items {
			left = append(left, fmt.Sprintf("request %s in %s, with finalizers %v", request.Name, c.name, request.Finalizers))
		}
	}
	return left, err
}
