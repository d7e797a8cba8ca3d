package kubetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"dblock.dev/dblock/hack/testenv/proc"
	"dblock.dev/dblock/hack/testenv/relay"
)

// ControllerOptions configure a Controller.
type ControllerOptions struct {
	// DatabaseURL is the controller's own database, if it has one.
	DatabaseURL string
	// Namespaces are those that it manages. Empty means all, so it must be the
	// cluster's only controller, replicas apart.
	Namespaces []string
	// LeaseNamespace turns leader election on. Replicas share one. Without it a
	// restart does not wait for a Lease to run out.
	LeaseNamespace string
	// Install is its own namespace, if it has no Lease. A second install needs another than the default, SystemNamespace.
	Install string
	// Link, if set, gets a route that carries all its traffic to the API server.
	Link *relay.Link
	// Binary, if set, is the program to run in place of the checkout's controller.
	Binary string
	// Args and Env are extra flags and environment variables.
	Args, Env []string
}

// Controller is cmd/dblock-controller, run as a child process with the rights
// of config/rbac. Its methods must not be called concurrently.
type Controller struct {
	spec        proc.Spec
	health      proc.Port
	process     *proc.Process
	ended       bool
	credentials []string
}

// NewController builds the controller if need be and starts it. The caller must
// Close it.
func (c *Cluster) NewController(ctx context.Context, opts ControllerOptions) (*Controller, error) {
	binary := opts.Binary
	if binary == "" {
		var err error
		if binary, err = c.controllerBinary(); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp(c.dir, "controller-")
	if err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := c.writeControllerKubeconfig(ctx, kubeconfig, cmp.Or(opts.LeaseNamespace, opts.Install, SystemNamespace), opts.Link); err != nil {
		return nil, fmt.Errorf("authorizing the controller: %w", err)
	}
	health, err := proc.ReservePort()
	if err != nil {
		return nil, err
	}

	args := []string{
		"--kubeconfig=" + kubeconfig,
		fmt.Sprintf("--leader-elect=%t", opts.LeaseNamespace != ""),
		"--health-probe-bind-address=" + health.Addr(),
		"--metrics-bind-address=0",
	}
	if len(opts.Namespaces) > 0 {
		args = append(args, "--namespaces="+strings.Join(opts.Namespaces, ","))
	}
	controller := &Controller{health: health, spec: proc.Spec{
		Path: binary,
		Args: append(args, opts.Args...),
		Env:  append([]string{"DBLOCK_DATABASE_URL=" + opts.DatabaseURL, "GORACE=atexit_sleep_ms=0"}, opts.Env...),
		Log:  filepath.Join(dir, "log"),
	}}
	if u, err := url.Parse(opts.DatabaseURL); err == nil {
		if password, _ := u.User.Password(); password != "" {
			controller.MustNotLog(password)
		}
	}
	if err := controller.Start(); err != nil {
		health.Release()
		return nil, err
	}
	return controller, nil
}

// Start starts the controller again after Stop or Kill, and waits until it
// answers its liveness probe.
func (c *Controller) Start() error {
	if c.process != nil && !c.process.Exited() {
		return errors.New("the controller is already running")
	}
	process, err := proc.Start(c.spec)
	if err == nil {
		c.process, c.ended = process, false
		err = process.Await(c.Probe)
	}
	if err != nil {
		return fmt.Errorf("starting the controller: %w", err)
	}
	return nil
}

// Probe asks the liveness probe once.
func (c *Controller) Probe(ctx context.Context) error { return c.ask(ctx, "/healthz") }

// Ready asks the readiness probe once.
func (c *Controller) Ready(ctx context.Context) error { return c.ask(ctx, "/readyz") }

func (c *Controller) ask(ctx context.Context, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.health.Addr()+path, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", path, resp.Status)
	}
	return nil
}

// Kill ends the controller with SIGKILL.
func (c *Controller) Kill() error {
	c.ended = true
	return c.process.Stop(syscall.SIGKILL)
}

// Stop ends the controller with SIGTERM, and returns an error unless it exits cleanly.
func (c *Controller) Stop() error {
	c.ended = true
	if err := errors.Join(c.process.Stop(syscall.SIGTERM), c.process.Wait()); err != nil {
		return fmt.Errorf("stopping the controller: %w", err)
	}
	return nil
}

// Signal sends the controller a signal, such as SIGSTOP or SIGCONT.
func (c *Controller) Signal(sig syscall.Signal) error { return c.process.Signal(sig) }

// PID is the controller's process ID, until its next Start.
func (c *Controller) PID() int { return c.process.PID() }

// Running reports whether the controller's process exists.
func (c *Controller) Running() bool { return !c.process.Exited() }

// MustNotLog makes Close fail if the log has this credential in it. The password
// of ControllerOptions.DatabaseURL is known already.
func (c *Controller) MustNotLog(credential string) {
	c.credentials = append(c.credentials, credential)
}

// Log returns the end of the log, across restarts.
func (c *Controller) Log() string { return proc.Tail(c.spec.Log, 200) }

// LogFile returns the path of the whole log, which lasts as long as the Cluster.
func (c *Controller) LogFile() string { return c.spec.Log }

// alarming matches a data race, a panic, or a call that config/rbac does not allow.
var alarming = regexp.MustCompile(`(?m)^.*(DATA RACE|Observed a panic|^panic: |` + ControllerUser + `\\*" cannot ).*$`)

// Close ends the controller. It returns an error if the controller had exited
// unasked, or ever logged a data race, a panic, an RBAC refusal or a credential.
func (c *Controller) Close() error {
	defer c.health.Release()
	var errs []error
	if !c.ended && c.process.Exited() {
		errs = append(errs, errors.Join(errors.New("the controller exited by itself"), c.process.Wait()))
	}
	errs = append(errs, c.Kill())

	log, err := os.ReadFile(c.spec.Log)
	errs = append(errs, err)
	if at := alarming.FindIndex(log); at != nil {
		errs = append(errs, fmt.Errorf("the controller logged:\n%.4000s", log[at[0]:]))
	}
	for _, credential := range c.credentials {
		if strings.Contains(string(log), credential) {
			errs = append(errs, fmt.Errorf("the controller logged the credential %q", credential))
		}
	}
	return errors.Join(errs...)
}
