package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"dblock.dev/dblock/hack/bench/figures"
	"dblock.dev/dblock/hack/testenv/await"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/proc"
)

// controller is a dblock-controller, as it is shipped.
type controller struct {
	*kubetest.Controller
	settings
	pprof string
}

// addController starts a controller, and waits until it has joined the ledger.
func (r *rig) addController(ctx context.Context, in *cluster, db *database, options kubetest.ControllerOptions) (*controller, error) {
	const members = `select count(*) from pg_locks where locktype = 'advisory' and classid = 1684171883 and mode = 'ExclusiveLock'
		and database = (select oid from pg_database where datname = current_database())`
	before, err := db.count(ctx, members)
	if err != nil {
		return nil, err
	}
	c, err := r.startController(ctx, in, db, options)
	if err != nil {
		return nil, err
	}
	return c, waitUntil(ctx, "the controller has joined", func(ctx context.Context) (bool, error) {
		n, err := db.count(ctx, members)
		return n > before, err
	})
}

func (r *rig) startController(ctx context.Context, in *cluster, db *database, options kubetest.ControllerOptions) (*controller, error) {
	c := &controller{settings: r.settings, pprof: "0"}
	metrics, err := r.reservePort()
	if err == nil && r.profile {
		c.pprof, err = r.reservePort()
	}
	if err != nil {
		return nil, err
	}
	if options.Env, err = shippedEnv(r.root); err != nil {
		return nil, err
	}
	options.DatabaseURL = db.URL()
	options.Args = append(options.Args, "--metrics-bind-address="+metrics, "--pprof-bind-address="+c.pprof)
	if c.Controller, err = in.NewController(ctx, options); err != nil {
		return nil, err
	}
	r.closers.Add(c.Close)
	return c, nil
}

// shippedEnv returns the variables with which config/manager tunes Go's garbage collector.
func shippedEnv(root string) (env []string, _ error) {
	text, err := os.ReadFile(filepath.Join(root, "config", "manager", "deployment.yaml"))
	if err != nil {
		return nil, err
	}
	var deployment appsv1.Deployment
	if err := yaml.Unmarshal(text, &deployment); err != nil {
		return nil, err
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	for _, variable := range container.Env {
		switch variable.Name {
		case "GOGC":
			env = append(env, "GOGC="+variable.Value)
		case "GOMEMLIMIT":
			env = append(env, fmt.Sprint("GOMEMLIMIT=", container.Resources.Limits.Memory().Value()))
		}
	}
	return env, nil
}

// awaitIdle waits until the controller is ready, and has used under a tenth of a core for a second.
func (c *controller) awaitIdle(ctx context.Context) error {
	last := -1.0
	return await.Poll{Every: time.Second, For: 3 * patience}.Until(ctx, func(ctx context.Context) error {
		// This waits for the cache, during which the process is idle too.
		if err := c.Ready(ctx); err != nil {
			return err
		}
		process, err := procfs.NewProc(c.PID())
		if err != nil {
			return await.Abort(err)
		}
		stat, err := process.Stat()
		before := last
		if last = stat.CPUTime(); err == nil && last-before > 0.1 {
			return errors.New("the controller is still busy")
		}
		return err
	})
}

func (r *rig) reservePort() (string, error) {
	port, err := proc.ReservePort()
	if err != nil {
		return "", err
	}
	r.closers.Add(func() error { port.Release(); return nil })
	return port.Addr(), nil
}

// memory is a process's resident set, now and at its greatest.
type memory struct{ now, peak figures.Bytes }

func (c *controller) memory() (memory, error) {
	process, err := procfs.NewProc(c.PID())
	if err != nil {
		return memory{}, err
	}
	status, err := process.NewStatus()
	return memory{figures.Bytes(status.VmRSS), figures.Bytes(status.VmHWM)}, err
}

// saveProfile saves a profile, given -profile. A failure costs only the profile.
func (c *controller) saveProfile(ctx context.Context, name, query string) {
	if !c.profile {
		return
	}
	if err := download(ctx, "http://"+c.pprof+"/debug/pprof/"+query, filepath.Join(c.out, name+".pprof")); err != nil {
		log.Printf("No profile of %s: %v", name, err)
	}
}

func (c *controller) saveCPUProfile(ctx context.Context, name string, of time.Duration) {
	c.saveProfile(ctx, name, fmt.Sprintf("profile?seconds=%.0f", of.Seconds()))
}

func download(ctx context.Context, url, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(path, body, 0o644)
}
