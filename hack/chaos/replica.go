package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/relay"
)

// replica is one controller process, with a network of its own. Like a pod, it
// is started again whenever it has exited.
type replica struct {
	*kubetest.Controller
	name    string
	cluster *cluster
	link    *relay.Link
	// process is held by whoever signals or starts the process.
	process turnstile
	close   func() error
}

func newReplica(c *cluster, name string) *replica {
	return &replica{name: name, cluster: c, link: relay.NewLink(), process: newTurnstile()}
}

// tag is a setting that tells a replica's connections from the others'.
func (r *replica) tag() string { return "chaos.replica=" + r.name }

// shareAddress returns an address for a server that all replicas dial, and sends each connection over its replica's link.
// If each replica had an address of its own, a change of leader would look like a move of the database.
func shareAddress(front *relay.Link, replicas []*replica, server string) (_ string, err error) {
	routes := make([]string, len(replicas))
	for i, r := range replicas {
		if routes[i], err = r.link.TCP(server); err != nil {
			return "", err
		}
	}
	// A request to cancel a query has no tag. It goes the way of the latest connection that had one.
	var latest atomic.Int32
	return front.SplitTCP(func(greeting []byte) string {
		for i, r := range replicas {
			if bytes.Contains(greeting, []byte(r.tag())) {
				latest.Store(int32(i))
				return routes[i]
			}
		}
		return routes[latest.Load()]
	})
}

// start runs the controller until close. Its identity lasts through restarts, as with the manifests.
func (r *replica) start(ctx context.Context, d *database, hosts []string) (err error) {
	r.Controller, err = r.cluster.NewController(ctx, kubetest.ControllerOptions{
		DatabaseURL:    d.url(hosts, r.cluster.name) + "&options=" + url.QueryEscape("-c"+r.tag()),
		LeaseNamespace: kubetest.SystemNamespace,
		Env:            []string{"GOGC=100"},
		Link:           r.link,
		Args:           []string{"--cluster-name=" + r.cluster.name, "--global-namespaces=" + namespace, "--leader-elect-identity=" + r.name},
	})
	if err != nil {
		return fmt.Errorf("controller %s: %w", r.name, err)
	}
	r.MustNotLog(d.login.Password)
	ctx, cancel := context.WithCancel(ctx)
	var supervisor sync.WaitGroup
	supervisor.Go(func() { r.supervise(ctx) })
	r.close = func() error {
		r.close = func() error { return nil }
		cancel()
		supervisor.Wait()
		defer r.link.Close()
		// A leader that loses its Lease exits, so having exited is no error here.
		return errors.Join(r.Kill(), r.Close())
	}
	return nil
}

func (r *replica) supervise(ctx context.Context) {
	for r.process.enter(ctx) == nil {
		if !r.Running() {
			// It can't start while its API server is down.
			if err := r.Start(); err != nil {
				lines := strings.Split(err.Error(), "\n")
				log.Printf("%s did not start: %.200s", r.name, lines[len(lines)-1])
			}
		}
		ok := r.Running()
		r.process.leave()
		if sleep(ctx, 100*time.Millisecond); !ok {
			sleep(ctx, time.Second)
		}
	}
}
