// Package wiring joins the controller's parts. The manager and the simulator both
// start from here, and differ only in their clients and their queues.
package wiring

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/controllers/internal/backend"
	"dblock.dev/dblock/controllers/internal/binding"
	"dblock.dev/dblock/controllers/internal/claim"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/controllers/internal/kube"
	"dblock.dev/dblock/controllers/internal/lockstatus"
	"dblock.dev/dblock/controllers/internal/named"
	"dblock.dev/dblock/controllers/internal/read"
	"dblock.dev/dblock/controllers/internal/report"
	"dblock.dev/dblock/controllers/internal/route"
	"dblock.dev/dblock/controllers/internal/terms"
	"dblock.dev/dblock/internal/ledger"
)

// Parts are what a controller is made from.
type Parts struct {
	// Client reads from the cache, and Live from the API server.
	Client   client.Client
	Live     client.Reader
	Owners   read.Owners
	Recorder events.EventRecorder
	// Databases needs no Secrets and no Listener. Its Log is the controller's.
	Databases  database.Options
	Namespaces []string
	Tenancy    terms.Tenancy

	// These queue a call of Runner.Run, Statuses.Run and Cluster.WriteDue.
	Claim     func(ledger.Ref, route.Priority)
	Lock      func(key types.NamespacedName, priority route.Priority, after time.Duration)
	Condition func(pod types.UID, after time.Duration)
}

// Controller does nothing until Databases is started and Router is given news.
type Controller struct {
	Cluster   *kube.Cluster
	Databases *database.Registry
	// Named must be closed once Databases has stopped.
	Named    *named.Locks
	Runner   *claim.Runner
	Router   *route.Router
	Statuses *lockstatus.Reconciler
}

// New joins the parts.
func New(p Parts) (c Controller) {
	log, member := p.Databases.Log, p.Databases.Member
	c.Cluster = kube.New(p.Client, p.Live, p.Owners, p.Recorder, func(pod types.UID) { p.Condition(pod, report.Delay) })
	c.Runner = &claim.Runner{Cluster: c.Cluster, Namespaces: p.Namespaces, Tenancy: p.Tenancy, Log: log}
	c.Router = &route.Router{Runner: c.Runner, Claim: p.Claim, Lock: p.Lock, Wrote: c.Cluster.Wrote}

	p.Databases.Secrets, p.Databases.Listener, p.Databases.Member.Marked = p.Live, c.Router, report.Overridden
	c.Databases = database.NewRegistry(p.Databases)
	c.Named = named.New(named.Options{Secrets: p.Live, RefuseLocalHosts: p.Databases.RefuseLocalHosts, Listener: c.Router, Log: log})
	ledgers := backend.Ledgers{Databases: c.Databases, Named: c.Named, MaxClaims: member.MaxClaims}
	c.Runner.Ledger, c.Runner.Arrivals = ledgers, claim.NewArrivals(c.Router.Wake)
	binder := binding.New(binding.Options{
		Cluster: c.Cluster, Databases: c.Databases, Tenancy: p.Tenancy,
		ClusterUID: member.Cluster, Serves: c.Runner.Serves, Install: p.Databases.OwnSource.Namespace,
	})
	c.Statuses = lockstatus.New(lockstatus.Options{
		Cluster: c.Cluster, Ledgers: ledgers, Binder: binder, ClusterUID: member.Cluster, Tenancy: p.Tenancy, Log: log,
	})
	return c
}
