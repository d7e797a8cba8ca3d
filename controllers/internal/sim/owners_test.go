//go:build sim

package sim

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/controllers/internal/kube"
	"dblock.dev/dblock/controllers/internal/object"
	"dblock.dev/dblock/internal/ledger"
)

// owners makes live reads with the controller's own code. The process's cache stands in for that code's watches.
type owners struct {
	*kube.Owners
	p *process
	// version is the one that discovery last gave.
	version int
}

func newOwners(p *process) *owners {
	o := &owners{p: p, version: p.ownerVersion}
	o.Owners = kube.NewOwners(ownerClient{p: p}, ownerMapper{owners: o}, func(ledger.Ref, time.Duration) {})
	return o
}

func (o *owners) Follow(ctx context.Context, run ledger.Ref) (*object.Owner, error) {
	var cached unstructured.Unstructured
	if err := (apiClient{p: o.p}).Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: run.Name}, &cached); err == nil && o.version == o.p.ownerVersion {
		if owner := object.OwnerOf(run.Owner, &cached); !owner.Over {
			return owner, nil
		}
	}
	return o.Owner(ctx, run)
}

// ownerMapper remembers a version until it is reset, as a real one does.
type ownerMapper struct {
	meta.RESTMapper
	*owners
}

func (m ownerMapper) Reset() { m.version = m.p.ownerVersion }

func (m ownerMapper) RESTMapping(kind schema.GroupKind, _ ...string) (*meta.RESTMapping, error) {
	version := kind.WithVersion(fmt.Sprint("v", m.version))
	return &meta.RESTMapping{Resource: version.GroupVersion().WithResource("pipelineruns"), GroupVersionKind: version, Scope: meta.RESTScopeNamespace}, nil
}

// ownerClient is a dynamic client that can only get.
type ownerClient struct {
	dynamic.NamespaceableResourceInterface
	p         *process
	resource  schema.GroupVersionResource
	namespace string
}

func (c ownerClient) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	c.resource = resource
	return c
}

func (c ownerClient) Namespace(namespace string) dynamic.ResourceInterface {
	c.namespace = namespace
	return c
}

func (c ownerClient) Get(ctx context.Context, name string, _ metav1.GetOptions, _ ...string) (*unstructured.Unstructured, error) {
	var found unstructured.Unstructured
	return &found, apiClient{p: c.p, live: true}.read(ctx, name, func() error {
		if c.resource.Version != fmt.Sprint("v", c.p.ownerVersion) {
			// The answer for a path that is not served.
			return apierrors.NewGenericServerResponse(404, "get", schema.GroupResource{}, "", "404 page not found", 0, true)
		}
		return c.p.Get(client.ObjectKey{Namespace: c.namespace, Name: name}, &found)
	})
}

// retireVersion upgrades the operator of runs' owners during one's first step, with a rival waiting.
func (e *episode) retireVersion(name string) bool {
	a := e.newActor(e.lock("steps"), shape{"a run", (*actor).run})
	a.group.pause = 3 * time.Second
	a.started = func() {
		a.started = nil
		e.fault(fmt.Sprintf("%s no longer serves v%d of its owners", a.site.Name, a.ownerVersion), name, 2*time.Second)
		a.ownerVersion++
		e.newActor(a.lock, quietPod)
	}
	return true
}
