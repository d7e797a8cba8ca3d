package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/hack/testenv/await"
	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/relay"
)

const (
	// namespace has all the work, in every cluster.
	namespace = "chaos"
	// patience bounds every wait. It only has to tell a stall from several slow
	// faults in a row on a busy machine.
	patience = 3 * time.Minute
)

// world is everything that faults happen to.
type world struct {
	database *database
	// mysql is nil until startMySQL.
	mysql    *mysqlServer
	sessions *sessions
	clusters []*cluster
	replicas []*replica
	// front is the relay that replicas dial for the database. Faults hit the links behind it.
	front *relay.Link
}

type cluster struct {
	*kubetest.Cluster
	name     string
	observer *observer
	// restart is held while the API server restarts.
	restart turnstile
}

// newWorld starts the database and the named clusters, with no controllers.
func newWorld(ctx context.Context, names ...string) (*world, error) {
	w := &world{database: &database{}, front: relay.NewLink()}
	var starting errgroup.Group
	starting.Go(func() error { return w.database.start(ctx) })
	for _, name := range names {
		c := &cluster{name: name, restart: newTurnstile()}
		w.clusters = append(w.clusters, c)
		starting.Go(func() error { return c.start(ctx) })
	}
	if err := starting.Wait(); err != nil {
		return nil, errors.Join(err, w.close())
	}
	w.sessions = watchSessions(w.database)
	return w, nil
}

func (c *cluster) start(ctx context.Context) (err error) {
	// The API servers set the pace, so they go without what the workload doesn't use.
	lean := kubetest.Options{APIServerFlags: map[string]string{
		"enable-priority-and-fairness": "false",
		"disable-admission-plugins":    "ServiceAccount,ResourceQuota,LimitRanger,PodSecurity,DefaultTolerationSeconds",
	}}
	if c.Cluster, err = kubetest.New(ctx, lean); err != nil {
		return fmt.Errorf("cluster %s: %w", c.name, err)
	}
	if err := c.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); err != nil {
		return err
	}
	c.observer, err = observe(ctx, c.Cluster)
	return err
}

// startControllers gives each cluster two replicas, and waits for one to lead.
func (w *world) startControllers(ctx context.Context) error {
	for _, c := range w.clusters {
		c.ShareBuild(w.clusters[0].Cluster)
		if err := w.startReplicas(ctx, newReplica(c, c.name+"-0"), newReplica(c, c.name+"-1")); err != nil {
			return err
		}
	}
	for _, c := range w.clusters {
		if err := w.sessions.awaitNew(ctx, c.name, time.Time{}); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) startReplicas(ctx context.Context, replicas ...*replica) (err error) {
	hosts := make([]string, len(w.database.hosts))
	for i, server := range w.database.hosts {
		if hosts[i], err = shareAddress(w.front, replicas, server); err != nil {
			return err
		}
	}
	for _, r := range replicas {
		if err := r.start(ctx, w.database, hosts); err != nil {
			return err
		}
		w.replicas = append(w.replicas, r)
	}
	return nil
}

// stopControllers returns an error if one of them misbehaved. Their logs stay.
func (w *world) stopControllers() error {
	var errs []error
	for _, r := range w.replicas {
		errs = append(errs, r.close())
	}
	return errors.Join(errs...)
}

func (w *world) close() error {
	errs := []error{w.stopControllers()}
	w.front.Close()
	if w.sessions != nil {
		w.sessions.stop()
	}
	errs = append(errs, w.database.close())
	if w.mysql != nil {
		errs = append(errs, w.mysql.Close())
	}
	var closing errgroup.Group
	for _, c := range slices.DeleteFunc(w.clusters, func(c *cluster) bool { return c.Cluster == nil }) {
		if c.observer != nil {
			c.observer.stop()
		}
		closing.Go(c.Close)
	}
	return errors.Join(append(errs, closing.Wait())...)
}

// A turnstile is a mutex that a context can give up on.
type turnstile chan struct{}

func newTurnstile() turnstile { return make(turnstile, 1) }

func (t turnstile) enter(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turnstile) tryEnter() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func (t turnstile) leave() { <-t }

// persist calls try until it succeeds, and returns its last error if it never does.
func persist(ctx context.Context, try func(context.Context) error) error {
	return await.Poll{Every: 100 * time.Millisecond, For: patience}.Until(ctx, try)
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
