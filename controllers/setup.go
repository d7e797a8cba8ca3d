package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/kube"
	"dblock.dev/dblock/controllers/internal/report"
	"dblock.dev/dblock/controllers/internal/route"
	"dblock.dev/dblock/controllers/internal/wiring"
	"dblock.dev/dblock/internal/ledger"
	"dblock.dev/dblock/internal/ledger/member"
)

// +kubebuilder:rbac:groups=dblock.dev,resources=dblocks,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=dblock.dev,resources=dblocks/status,verbs=update
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups="",resources=pods/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=namespaces;nodes;secrets,verbs=get
// +kubebuilder:rbac:groups="",resources=events;resourcequotas,verbs=list
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// The owners that dblock.dev/hold-for knows, and those between them and their pods.
// +kubebuilder:rbac:groups=apps,resources=statefulsets,verbs=get;list;watch
// +kubebuilder:rbac:groups=argoproj.io,resources=workflows,verbs=get;list;watch
// +kubebuilder:rbac:groups=jobset.x-k8s.io,resources=jobsets,verbs=get;list;watch
// +kubebuilder:rbac:groups=sparkoperator.k8s.io,resources=sparkapplications,verbs=get;list;watch
// +kubebuilder:rbac:groups=tekton.dev,resources=pipelineruns;taskruns,verbs=get;list;watch

// Options configure the controller.
type Options struct {
	// Database is the controller's own database. If it is nil, that is in DatabaseSource's Secret, or there is none.
	Database       *pgx.ConnConfig
	DatabaseSource database.OwnSource
	// RefuseLocalHosts keeps DBLocks' Secrets from the addresses of the controller's own pod.
	RefuseLocalHosts bool
	// ClusterName is how other clusters show this one. The default is the start of its UID.
	ClusterName string
	// Namespaces are the ones to serve. None means all.
	Namespaces []string
	// GlobalNamespaces may use Global mutexes and raw keys on Database. "*" means all.
	GlobalNamespaces []string
	// MaxClaims caps each namespace's holders and waiters on each database.
	MaxClaims int
	// StatusNamespace, if set, is where to publish Status, to which the controller adds how its database stands.
	StatusNamespace string
	Status          v1alpha1.ControllerStatus
	// BridgeFor is how long database sessions keep their advisory locks after a shutdown, if
	// no controller comes. With zero, a shutdown is a gap.
	BridgeFor time.Duration
	// Leader, if set, is the manager's leader election.
	Leader Leader
}

// Leader ties the controller's database sessions to its time as a leader.
type Leader interface {
	// Term numbers that time among those of all the cluster's controllers, from 1.
	// The leader of the next term can then grant sooner.
	Term() int64
	// The Locker is held while there are sessions. A manager that has lost its Lease
	// returns at once, so lock it before exiting, to let them leave their bridges.
	sync.Locker
}

type unelected struct{ sync.Mutex }

func (*unelected) Term() int64 { return 0 }

// CacheOptions returns the cache settings that the controller needs. It watches
// every pod and Job in these namespaces, or in all, and keeps only the fields that
// it reads. Other users of that cache must patch them, never update.
func CacheOptions(namespaces []string) cache.Options { return kube.CacheOptions(namespaces) }

// Setup adds the controller to a manager whose cache has [CacheOptions].
func Setup(ctx context.Context, mgr manager.Manager, options Options) error {
	var system corev1.Namespace
	if err := mgr.GetAPIReader().Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system); err != nil {
		return fmt.Errorf("identify the cluster: %w", err)
	}
	if options.ClusterName == "" {
		options.ClusterName = fmt.Sprintf("%.8s", system.UID)
	}

	claims, locks, conditions := newQueue[ledger.Ref]("claims"), newQueue[types.NamespacedName]("locks"), newQueue[types.UID]("conditions")
	anyType, err := dynamic.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	// The manager's mapper never forgets a version that it has seen.
	kinds, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(kinds))
	standby := route.NewStandby(claims.add, locks.add)
	owners := kube.NewOwners(anyType, mapper, func(run ledger.Ref, after time.Duration) { claims.add(run, route.Urgent, after) })
	leader := cmp.Or[Leader](options.Leader, &unelected{})
	c := wiring.New(wiring.Parts{
		Client:   mgr.GetClient(),
		Live:     mgr.GetAPIReader(),
		Owners:   owners,
		Recorder: mgr.GetEventRecorder(v1alpha1.EventSource),
		Databases: database.Options{
			Own: options.Database, OwnSource: options.DatabaseSource, RefuseLocalHosts: options.RefuseLocalHosts,
			Member: member.Options{Cluster: string(system.UID), ClusterName: options.ClusterName, MaxClaims: options.MaxClaims},
			Log:    mgr.GetLogger(), BridgeFor: options.BridgeFor, Term: leader.Term,
		},
		Namespaces: options.Namespaces,
		Tenancy:    options.GlobalNamespaces,
		Claim:      standby.Claim,
		Lock:       standby.Lock,
		Condition:  conditions.AddAfter,
	})
	standby.Router = c.Router
	sessions := manager.RunnableFunc(func(ctx context.Context) error {
		leader.Lock()
		defer leader.Unlock()
		defer c.Named.Close()
		return c.Databases.Start(ctx)
	})
	err = errors.Join(mgr.Add(sessions), mgr.Add(owners), kube.AddIndexes(ctx, mgr.GetFieldIndexer()),
		report.RegisterMetrics(c.Databases, c.Named.Up, report.Gated{Cache: c.Cluster, Leading: mgr.Elected()}))
	if err == nil && options.StatusNamespace != "" {
		err = mgr.Add(report.Self{Status: options.Status, Namespace: options.StatusNamespace, Databases: c.Databases, Client: mgr.GetClient(), Log: mgr.GetLogger()})
	}
	if err != nil {
		return err
	}
	return errors.Join(
		mgr.Add(news{cache: mgr.GetCache(), elected: mgr.Elected(), standby: standby, databases: c.Databases, cluster: c.Cluster}),
		addReconciler(mgr, "claims", claims, c.Runner.Run),
		addReconciler(mgr, "locks", locks, c.Statuses.Run),
		addReconciler(mgr, "conditions", conditions, c.Cluster.WriteDue))
}
