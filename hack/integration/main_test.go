// Package integration tests dblock from outside, through the Kubernetes API and
// SQL: the real controller, API server and PostgreSQL, with a simulated kubelet.
//
// The servers are shared. Each test has its own namespace, database and
// controller process, which it is free to break.
//
// A test with subtests must call t.Parallel itself, or the whole suite waits
// while those few run.
package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dblock.dev/dblock/hack/testenv/kubetest"
	"dblock.dev/dblock/hack/testenv/mytest"
	"dblock.dev/dblock/hack/testenv/pgtest"
)

var (
	cluster  *kubetest.Cluster
	postgres *pgtest.Server
	mysqls   mytest.Shared

	clusterOptions = kubetest.Options{InMemory: true, APIServerFlags: map[string]string{
		// Sharing the server out fairly costs CPU time, and no test depends on it.
		"enable-priority-and-fairness": "false", "max-requests-inflight": "0", "max-mutating-requests-inflight": "0",
	}}
)

func TestMain(m *testing.M) {
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// othersLease stands for the controllers here that have no Lease, which are most. Without it
// the plugin would take the few that have one for all there are, and warn of namespaces that they don't serve.
func othersLease() *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "dblock-controller"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("others"), RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(86400))},
	}
}

func run(m *testing.M) (code int, err error) {
	// The tests mostly wait, so one per core is too few. -parallel overrides this.
	if err := flag.Set("test.parallel", "12"); err != nil {
		return 0, err
	}
	// The servers and the controllers inherit this, and spend memory to save CPU time.
	if err := os.Setenv("GOGC", "400"); err != nil {
		return 0, err
	}
	if cluster, err = kubetest.New(context.Background(), clusterOptions); err != nil {
		return 0, err
	}
	defer func() {
		if err = errors.Join(err, cluster.Close(), mysqls.Close()); westCluster != nil {
			err = errors.Join(err, westCluster.Close())
		}
	}()
	if err := cluster.Client.Create(context.Background(), othersLease()); err != nil {
		return 0, err
	}
	return pgtest.Main(m, &postgres, pgtest.Options{TLS: true, Settings: map[string]string{
		// It would visit the database of every test that has ended, once a minute.
		"autovacuum":     "off",
		"shared_buffers": "128MB",
		// This server has no standby and is never crashed.
		"wal_level": "minimal", "max_wal_senders": "0", "full_page_writes": "off",
	}}), nil
}
