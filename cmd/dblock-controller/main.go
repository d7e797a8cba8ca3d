// Command dblock-controller makes pods and requests take turns on DBLocks.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers"
	"dblock.dev/dblock/internal/timing"
)

const urlVariable = "DBLOCK_DATABASE_URL"

var version = "dev"

type settings struct {
	controllers.Options
	kubeconfig, metricsAddress, probeAddress, pprofAddress string
	identity                                               string
	leaderElect, requireDatabase                           bool
	verbosity                                              int
}

func main() {
	var s settings
	command := &cobra.Command{
		Use:   "dblock-controller",
		Short: "Makes pods and requests take turns on DBLocks",
		Long: "Makes pods and requests take turns on DBLocks.\n\nThe database of DBLocks that name no Secret is in " + urlVariable +
			", as a URL or a keyword string, or else in --database-secret.",
		Version:      version,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(command *cobra.Command, _ []string) error { return run(command.Context(), s) },
	}
	flags := command.Flags()
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "kubeconfig file (default: $KUBECONFIG, ~/.kube/config or the pod's service account)")
	own := &s.DatabaseSource
	flags.StringVar(&own.Secret, "database-secret", "", "the Secret of the controller's own database, in its own namespace")
	flags.StringVar(&own.Key, "database-secret-key", "", "the key with the URL, if that is none of the usual ones")
	flags.StringVar(&own.Host, "database-host", "", "replaces the host of the controller's own database")
	flags.StringVar(&own.Port, "database-port", "", "replaces its port")
	flags.StringVar(&own.Database, "database-name", "", "replaces its name")
	flags.StringVar(&own.User, "database-user", "", "replaces its user")
	flags.BoolVar(&s.requireDatabase, "require-database", false, "be ready only after reaching the controller's own database once")
	flags.BoolVar(&s.RefuseLocalHosts, "refuse-local-hosts", false, "refuse a DBLock's Secret whose host is the controller's own pod")
	flags.StringVar(&s.ClusterName, "cluster-name", "", "how other clusters show this one (default: the start of kube-system's UID)")
	flags.BoolVar(&s.leaderElect, "leader-elect", true, "elect one working replica, by a Lease in the controller's own namespace")
	flags.StringVar(&s.identity, "leader-elect-identity", "", "a name that lasts through a crash, such as the pod's UID, to resume the Lease at once (default: a unique name)")
	flags.DurationVar(&s.BridgeFor, "bridge-timeout", 10*time.Minute, "how long the database keeps the advisory locks after a shutdown, if no controller comes (0: not at all)")
	flags.StringSliceVar(&s.Namespaces, "namespaces", nil, "namespaces to serve (default: all)")
	flags.StringSliceVar(&s.GlobalNamespaces, "global-namespaces", nil,
		"namespaces that may use Global mutexes and raw keys on the controller's own database, or * for all")
	flags.IntVar(&s.MaxClaims, "max-claims-per-namespace", 20000, "most holders and waiters that one namespace may have on one database (0: no cap)")
	flags.StringVar(&s.metricsAddress, "metrics-bind-address", ":8080", "address of /metrics (0: off)")
	flags.StringVar(&s.probeAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz (0: off)")
	flags.StringVar(&s.pprofAddress, "pprof-bind-address", "0", "address of /debug/pprof, which has no authentication (0: off)")
	flags.IntVarP(&s.verbosity, "v", "v", 0, "log verbosity")
	if command.ExecuteContext(signals.SetupSignalHandler()) != nil {
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) (err error) {
	logger := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: slog.Level(-s.verbosity)}))
	log.SetLogger(logger)
	klog.SetLogger(logger)

	if s.BridgeFor < 0 {
		return errors.New("--bridge-timeout can't be negative")
	}
	if s.Namespaces, err = namespaceList("--namespaces", s.Namespaces, false); err != nil {
		return err
	}
	if s.GlobalNamespaces, err = namespaceList("--global-namespaces", s.GlobalNamespaces, true); err != nil {
		return err
	}
	if url := strings.TrimSpace(os.Getenv(urlVariable)); url != "" {
		if s.Database, err = s.DatabaseSource.Parse(url); err != nil {
			return fmt.Errorf("%s %w", urlVariable, err)
		}
	}
	controllers.ClearEnvironment()

	probes, err := listenForProbes(s.probeAddress, s.requireDatabase)
	if err != nil {
		return err
	}
	defer probes.close()
	mgr, err := s.setUp(ctx, probes)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	probes.watch(mgr.GetCache())
	if s.requireDatabase {
		go probes.awaitDatabase(ctx, s.Options, mgr.GetAPIReader())
	}
	if s.Leader != nil {
		defer s.Leader.Lock()
	}
	return mgr.Start(ctx)
}

// setUp returns a manager with the controller in it, however long the API server is away.
func (s *settings) setUp(ctx context.Context, probes *probes) (mgr manager.Manager, err error) {
	config, namespace, err := loadKubeconfig(s.kubeconfig)
	if err != nil {
		return nil, err
	}
	s.DatabaseSource.Namespace = namespace
	if s.Status.Replica, err = os.Hostname(); err != nil {
		return nil, err
	}
	s.Status.Version, s.Status.Identity = version, cmp.Or(strings.TrimSpace(s.identity), s.Status.Replica+"_"+string(uuid.NewUUID()))
	election, err := newLease(config, namespace, s.Status.Identity)
	if err != nil {
		return nil, err
	}
	if s.leaderElect {
		// With no Lease, nothing would show whether a status is that of a controller that runs.
		s.Leader, s.StatusNamespace = election, namespace
	}
	namespaces := scope{wanted: s.Namespaces}
	if namespaces.api, err = metadata.NewForConfig(config); err != nil {
		return nil, err
	}
	err = awaitAPIServer(ctx, config, probes.answer, func() (err error) {
		if mgr == nil {
			if namespaces, err = namespaces.survey(ctx); err != nil {
				return err
			}
			s.Namespaces, s.Status.Namespaces, s.Status.Unreadable = namespaces.served, namespaces.served, namespaces.unreadable
			if mgr, err = newManager(*s, config, election); err != nil {
				return err
			}
		}
		// Setup can be repeated only if it fails at its first request. With the kinds
		// looked up already, it makes no other.
		for _, kind := range []runtime.Object{&corev1.Pod{}, &batchv1.Job{}, &v1alpha1.DBLock{}} {
			if _, err := mgr.GetClient().IsObjectNamespaced(kind); err != nil {
				return err
			}
		}
		return controllers.Setup(ctx, mgr, s.Options)
	})
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces.unreadable {
		log.Log.Info("Not serving a namespace that the controller has no rights in", "namespace", namespace)
	}
	return mgr, mgr.Add(namespaces)
}

// loadKubeconfig also returns the controller's own namespace.
func loadKubeconfig(path string) (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := kubeconfig.ClientConfig()
	if err != nil {
		return nil, "", err
	}
	// The API server's own priority and fairness does the limiting.
	config.QPS = -1
	namespace, _, err := kubeconfig.Namespace()
	return config, namespace, err
}

func newManager(s settings, config *rest.Config, election *lease) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), batchv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}

	mgr, err := manager.New(config, manager.Options{
		Scheme:           scheme,
		Cache:            controllers.CacheOptions(s.Namespaces),
		Metrics:          metrics.Options{BindAddress: s.metricsAddress},
		PprofBindAddress: s.pprofAddress,

		LeaderElection:                      s.leaderElect,
		LeaderElectionID:                    leaseName,
		LeaderElectionResourceLockInterface: election,
		LeaderElectionReleaseOnCancel:       true,
		LeaseDuration:                       new(timing.Lease),
		RenewDeadline:                       new(timing.LeaseRenewal),
		RetryPeriod:                         new(timing.LeaseRetry),
	})
	if err == nil {
		election.LockConfig.EventRecorder = mgr.GetEventRecorderFor(election.Identity()) //nolint:staticcheck,nolintlint // the Lease's lock takes only the old recorder, which only some runs report
	}
	return mgr, err
}
