package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"dblock.dev/dblock/controllers"
)

// probes serves /healthz and /readyz. The manager could, but there is none until
// the API server answers. A database's outage fails neither probe: it is no
// reason to restart, or to hold up a rollout.
type probes struct {
	server http.Server
	// answer starts to serve. It is put off until the controller has started or knows
	// what it waits for, so that the kubelet restarts one that hangs before that.
	answer func()
	cache  atomic.Pointer[cache.Cache]
	// unreached: the controller must have its database, and has never reached it.
	unreached atomic.Bool
}

func listenForProbes(address string, requireDatabase bool) (*probes, error) {
	p := &probes{answer: func() {}}
	p.unreached.Store(requireDatabase)
	if address == "" || address == "0" {
		return p, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--health-probe-bind-address: %w", err)
	}
	mux := http.NewServeMux()
	for path, checks := range map[string]map[string]healthz.Checker{"/healthz": {"ping": healthz.Ping}, "/readyz": {"cache": p.synced, "database": p.reached}} {
		handler := http.StripPrefix(path, &healthz.Handler{Checks: checks})
		mux.Handle(path, handler)
		mux.Handle(path+"/", handler)
	}
	p.server.Handler, p.server.ReadHeaderTimeout = mux, 30*time.Second
	p.answer = sync.OnceFunc(func() { go func() { _ = p.server.Serve(listener) }() })
	return p, nil
}

// watch makes the controller ready once this cache has synced.
func (p *probes) watch(objects cache.Cache) {
	p.cache.Store(&objects)
	p.answer()
}

func (p *probes) synced(request *http.Request) error {
	if objects := p.cache.Load(); objects == nil || !(*objects).WaitForCacheSync(request.Context()) {
		return errors.New("the cache has not synced")
	}
	return nil
}

// awaitDatabase returns once this replica has reached the controller's own database.
func (p *probes) awaitDatabase(ctx context.Context, options controllers.Options, secrets client.Reader) {
	p.unreached.Store(controllers.AwaitDatabase(ctx, options, secrets) != nil)
}

func (p *probes) reached(*http.Request) error {
	if p.unreached.Load() {
		return errors.New("the controller has never reached its database")
	}
	return nil
}

func (p *probes) close() { _ = p.server.Close() }
