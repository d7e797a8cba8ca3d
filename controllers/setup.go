package controllers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"dblock.dev/dblock/controllers/database"
	"dblock.dev/dblock/pglock/ledger"
)

// +kubebuilder:rbac:groups=dblock.dev,resources=dblocks,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=dblock.dev,resources=dblocks/status,verbs=update
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups="",resources=pods/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=nodes;secrets,verbs=get
// +kubebuilder:rbac:groups="",resources=namespaces,resourceNames=kube-system,verbs=get
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Options configure the controller.
type Options struct {
	// Database is the controller's own database, or nil if it has none.
	Database *pgx.ConnConfig
	// ClusterName is how other clusters show this one. The default is the start of its UID.
	ClusterName string
	// Namespaces are the ones to serve. None means all.
	Namespaces []string
	// GlobalNamespaces may use Global mutexes and raw keys on Database. "*" means all.
	GlobalNamespaces []string
	// MaxClaims caps each namespace's holders and waiters on each database.
	MaxClaims int
}

// A hung database ties up one worker, so there are more than one tenant can have databases.
const workers = 2 * database.MaxSecretsPerNamespace

type controller struct {
	options Options
	// cluster is the UID of kube-system.
	cluster string
	// client reads from the cache, and live from the API server.
	client client.Client
	live   client.Reader
	events events.EventRecorder
	log    logr.Logger

	databases *database.Registry
	claims    priorityqueue.PriorityQueue[ledger.Ref]
	locks     priorityqueue.PriorityQueue[client.ObjectKey]
	arrivals  *arrivals
	written   written
	leases    leases

	// updates has the *podUpdate that each pod in conditions is due.
	conditions priorityqueue.PriorityQueue[types.UID]
	updates    sync.Map
	routine    lane
	statusPace limiters[client.ObjectKey]
	eventPace  limiters[string]
}

// Setup adds the controller to a manager whose cache has [CacheOptions].
func Setup(ctx context.Context, mgr manager.Manager, options Options) error {
	var system corev1.Namespace
	if err := mgr.GetAPIReader().Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system); err != nil {
		return fmt.Errorf("identify the cluster: %w", err)
	}
	if options.ClusterName == "" {
		options.ClusterName = fmt.Sprintf("%.8s", system.UID)
	}
	c := &controller{
		options: options,
		cluster: string(system.UID),
		client:  mgr.GetClient(),
		live:    mgr.GetAPIReader(),
		events:  mgr.GetEventRecorder("dblock.dev/controller"),
		log:     mgr.GetLogger(),
		claims:  newQueue[ledger.Ref]("claims"),
		locks:   newQueue[client.ObjectKey]("locks"),
		written: newWritten(),

		conditions: newQueue[types.UID]("conditions"),
		routine:    newLane(),
		statusPace: limiters[client.ObjectKey]{rate: statusRate, burst: statusBurst},
		eventPace:  limiters[string]{rate: eventRate, burst: eventBurst},
	}
	c.arrivals = newArrivals(c.Wake)
	c.databases = database.NewRegistry(database.Options{
		Own:      options.Database,
		Member:   ledger.Options{Cluster: c.cluster, ClusterName: options.ClusterName, MaxClaims: options.MaxClaims, Marked: countOverride},
		Secrets:  c.live,
		Listener: c,
		Log:      c.log,
	})
	if err := errors.Join(mgr.Add(c.databases), registerMetrics(c.databases)); err != nil {
		return err
	}
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}
	if err := addReconciler(mgr, "claims", c.claims, c.reconcileClaim, c.watches(mgr.GetCache())...); err != nil {
		return err
	}
	return errors.Join(addReconciler(mgr, "locks", c.locks, c.reconcileLock), addReconciler(mgr, "conditions", c.conditions, c.reconcileCondition))
}

func newQueue[K comparable](name string) priorityqueue.PriorityQueue[K] {
	return priorityqueue.New(name, func(o *priorityqueue.Opts[K]) {
		// The default backs off for 1,000 seconds, while a queue waits.
		o.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[K](20*time.Millisecond, 2*time.Second)
	})
}

// addReconciler runs step on a queue that others fill too. step returns when to
// look again, or zero to wait for news.
func addReconciler[K comparable](mgr manager.Manager, name string, queue priorityqueue.PriorityQueue[K],
	step func(context.Context, K) (time.Duration, error), sources ...source.TypedSource[K],
) error {
	reconciler, err := runtimecontroller.NewTyped(name, mgr, runtimecontroller.TypedOptions[K]{
		MaxConcurrentReconciles: workers,
		ReconciliationTimeout:   30 * time.Second,
		NewQueue:                func(string, workqueue.TypedRateLimiter[K]) workqueue.TypedRateLimitingInterface[K] { return queue },
		LogConstructor: func(key *K) logr.Logger {
			if key == nil {
				return mgr.GetLogger().WithValues("controller", name)
			}
			return mgr.GetLogger().WithValues("object", *key)
		},
		Reconciler: reconcile.TypedFunc[K](func(ctx context.Context, key K) (reconcile.Result, error) {
			return result(step(ledger.Impatient(ctx), key))
		}),
	})
	for _, watched := range sources {
		if err == nil {
			err = reconciler.Watch(watched)
		}
	}
	return err
}
