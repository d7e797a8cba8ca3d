// Package kubetest runs a Kubernetes cluster without containers, for tests and
// for programs such as the demo.
//
// The API server, the controller manager and dblock's controller are the real
// programs. Only the scheduler and the kubelet are simulated: see Kubelet.
package kubetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/hack/testenv/proc"
	"dblock.dev/dblock/hack/testenv/programs"
)

const builtinControllers = "job,cronjob,ttl-after-finished,garbagecollector,namespace,podgc," +
	"clusterrole-aggregation,resourcequota,serviceaccount,deployment,replicaset,statefulset"

// Options configure a Cluster.
type Options struct {
	// APIServerFlags are extra flags, without dashes: "feature-gates": "A=true".
	APIServerFlags map[string]string
	// APIOnly leaves out the controller manager and the Kubelet.
	APIOnly bool
	// InMemory keeps etcd's data in memory if there is room. This etcd can't be told not to sync.
	InMemory bool
}

// Cluster is a control plane with config/crd and config/rbac applied, and one
// simulated node.
type Cluster struct {
	// Config, Client and the file Kubeconfig are an administrator's.
	Config     *rest.Config
	Client     client.WithWatch
	Kubeconfig string
	Kubelet    *Kubelet

	root, dir        string
	env              *envtest.Environment
	apiTether        *proc.Tether
	restarting       atomic.Bool
	manager          *proc.Process
	controllerConfig []byte
	controllerBinary func() (string, error)
	closers          proc.Closers
}

// Unless it is given a logger, controller-runtime prints a stack trace. Two calls at once would race.
var discardLog = sync.OnceFunc(func() { log.SetLogger(logr.Discard()) })

// New starts a cluster, from anywhere in a checkout. The caller must Close it.
func New(ctx context.Context, opts Options) (*Cluster, error) {
	discardLog()

	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "dblock.dev/dblock").Output()
	if err != nil {
		return nil, fmt.Errorf("finding the dblock checkout: %w", err)
	}
	dir, err := os.MkdirTemp("", "dblock-cluster-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{root: strings.TrimSpace(string(root)), dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig")}
	c.controllerBinary = sync.OnceValues(func() (string, error) { return c.Build("dblock-controller", hasRaceDetector()) })
	c.closers.Add(func() error { return os.RemoveAll(dir) })
	if err := c.start(ctx, opts); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, opts Options) error {
	if err := c.startAPIServer(opts); err != nil {
		return fmt.Errorf("starting the API server: %w", err)
	}
	if err := c.connect(); err != nil {
		return fmt.Errorf("connecting to the API server: %w", err)
	}
	if err := c.installRBAC(ctx); err != nil {
		return fmt.Errorf("applying config/rbac: %w", err)
	}
	if opts.APIOnly {
		return nil
	}
	if err := c.startControllerManager(); err != nil {
		return fmt.Errorf("starting kube-controller-manager: %w", err)
	}
	var err error
	if c.Kubelet, err = StartKubelet(ctx, c.Config, "node-1"); err != nil {
		return fmt.Errorf("starting the kubelet: %w", err)
	}
	c.closers.Add(c.Kubelet.Close)
	return nil
}

func (c *Cluster) startAPIServer(opts Options) error {
	logFile, err := os.Create(filepath.Join(c.dir, "kube-apiserver.log"))
	if err != nil {
		return err
	}
	c.closers.Add(logFile.Close)
	etcdDir := filepath.Join(c.dir, "etcd")
	if opts.InMemory {
		if etcdDir, err = proc.MemoryDir(&c.closers, c.dir, "dblock-etcd-"); err != nil {
			return err
		}
	}
	tether, err := proc.NewTether(c.dir)
	if err != nil {
		return err
	}
	c.closers.Add(tether.Close)

	etcd := &envtest.Etcd{DataDir: etcdDir, Out: logFile, Err: logFile}
	server := &envtest.APIServer{CertDir: c.dir, Out: logFile, Err: logFile}
	program, err := programs.Path("etcd")
	if err != nil {
		return err
	}
	if etcd.Path, err = tether.Wrap(program); err != nil {
		return err
	}
	if err := c.tetherAPIServer(server); err != nil {
		return err
	}
	c.closers.Add(func() error { return c.apiTether.Close() })
	port, err := proc.ReservePort()
	if err != nil {
		return err
	}
	c.closers.Add(func() error { port.Release(); return nil })
	server.Address, server.Port = "127.0.0.1", port.Number()
	// By default the server advertises the default route's address, and fails without one.
	server.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	for name, value := range opts.APIServerFlags {
		server.Configure().Set(name, value)
	}

	c.env = &envtest.Environment{
		ControlPlane:             envtest.ControlPlane{APIServer: server, Etcd: etcd},
		UseExistingCluster:       new(false),
		CRDDirectoryPaths:        []string{filepath.Join(c.root, "config", "crd")},
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: proc.Patience},
		ErrorIfCRDPathMissing:    true,
		ControlPlaneStartTimeout: proc.Patience,
		ControlPlaneStopTimeout:  proc.Patience,
	}
	c.closers.Add(c.env.Stop)
	if c.Config, err = c.env.Start(); err != nil {
		return fmt.Errorf("%w\n%s", err, proc.Tail(logFile.Name(), 20))
	}
	return nil
}

func (c *Cluster) connect() error {
	scheme := runtime.NewScheme()
	err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
	if err != nil {
		return err
	}
	if c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	return os.WriteFile(c.Kubeconfig, c.env.KubeConfig, 0o600)
}

func (c *Cluster) startControllerManager() error {
	path, err := programs.Path("kube-controller-manager")
	if err != nil {
		return err
	}
	manager, err := proc.Start(proc.Spec{
		Path: path,
		Args: []string{
			"--kubeconfig=" + c.Kubeconfig, "--controllers=" + builtinControllers,
			"--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000",
			"--flex-volume-plugin-dir=" + c.dir,
		},
		Log: filepath.Join(c.dir, "kube-controller-manager.log"),
	})
	if err != nil {
		return err
	}
	c.manager = manager
	c.closers.Add(func() error { return manager.Stop(syscall.SIGKILL) })
	return manager.Await(func(ctx context.Context) error {
		return c.Client.Get(ctx, client.ObjectKey{Namespace: "default", Name: "default"}, &corev1.ServiceAccount{})
	})
}

// PauseControllerManager freezes the Job controller and the collectors, or lets them go on.
func (c *Cluster) PauseControllerManager(paused bool) error {
	if paused {
		return c.manager.Signal(syscall.SIGSTOP)
	}
	return c.manager.Signal(syscall.SIGCONT)
}

// CreateNamespace creates a namespace whose name starts with prefix.
func (c *Cluster) CreateNamespace(ctx context.Context, prefix string) (string, error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}
	err := c.Client.Create(ctx, namespace)
	return namespace.Name, err
}

// Kubectl runs the real kubectl as an administrator, and returns its standard
// output. An error quotes its standard error.
func (c *Cluster) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	path, err := programs.Path("kubectl")
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+filepath.Join(c.dir, "kubectl"), "KUBERC=off")
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

// Close stops the cluster and deletes its files. Close its Controllers first.
func (c *Cluster) Close() error { return c.closers.Close() }
