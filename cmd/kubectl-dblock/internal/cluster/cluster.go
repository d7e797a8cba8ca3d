// Package cluster is the plugin's client of the Kubernetes API. It reads, annotates
// and watches objects with the caller's own rights, and prints nothing.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
)

// AnswerWithin is how long the API server or the controller may take to answer.
const AnswerWithin = 30 * time.Second

// Client is the Kubernetes API, as kubectl's flags select it.
type Client struct {
	client.WithWatch
	// Namespace is empty for all of them.
	Namespace string
	flags     *genericclioptions.ConfigFlags
}

// Connect makes a client from the flags and the kubeconfig. It sends no request yet.
func Connect(flags *genericclioptions.ConfigFlags, allNamespaces bool) (*Client, error) {
	config, err := flags.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	c := &Client{flags: flags}
	if !allNamespaces {
		if c.Namespace, _, err = flags.ToRawKubeConfigLoader().Namespace(); err != nil {
			return nil, err
		}
	}
	scheme := runtime.NewScheme()
	err = errors.Join(corev1.AddToScheme(scheme), batchv1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
	if err == nil {
		c.WithWatch, err = client.NewWithWatch(config, client.Options{Scheme: scheme})
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// KindFor takes a resource as kubectl does: deploy, pipelineruns or jobset.jobset.x-k8s.io.
func (c *Client) KindFor(resource string) (schema.GroupVersionKind, error) {
	mapper, err := c.flags.ToRESTMapper()
	if err != nil {
		return schema.GroupVersionKind{}, err
	}
	return mapper.KindFor(schema.ParseGroupResource(resource).WithVersion(""))
}

// GetNamed reads an object of the current namespace.
func (c *Client) GetNamed(ctx context.Context, name string, into client.Object) error {
	return c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, into)
}

// DBLock reads a DBLock, given as NAME or dblock/NAME.
func (c *Client) DBLock(ctx context.Context, name string) (*v1alpha1.DBLock, error) {
	var dblock v1alpha1.DBLock
	return &dblock, c.GetNamed(ctx, BareName(name), &dblock)
}

// Lock reads a DBLock that must not be a request.
func (c *Client) Lock(ctx context.Context, name string) (*v1alpha1.DBLock, error) {
	lock, err := c.DBLock(ctx, name)
	if err == nil && lock.IsRequest() {
		err = fmt.Errorf("dblock/%s is a request: name a lock", lock.Name)
	}
	return lock, err
}

// BareName returns the NAME of an argument that is NAME or dblock/NAME.
func BareName(arg string) string {
	if kind, name, ok := strings.Cut(arg, "/"); ok && IsDBLockKind(kind) {
		return name
	}
	return arg
}

// IsDBLockKind reports whether the KIND of a KIND/NAME argument means a DBLock.
func IsDBLockKind(kind string) bool {
	kind, _, _ = strings.Cut(strings.ToLower(kind), ".")
	return kind == "dblock" || kind == "dblocks" || kind == "dbl" || kind == "request"
}

// DBLocks lists those of the current namespace, or of all.
func (c *Client) DBLocks(ctx context.Context) ([]v1alpha1.DBLock, error) {
	var list v1alpha1.DBLockList
	err := c.List(ctx, &list, client.InNamespace(c.Namespace))
	return list.Items, err
}

// Pods returns the pods that keep accepts.
func (c *Client) Pods(ctx context.Context, keep func(*corev1.Pod) bool, options ...client.ListOption) ([]corev1.Pod, error) {
	var kept []corev1.Pod
	err := eachItem(ctx, c, &corev1.PodList{}, func(pod *corev1.Pod) {
		if keep(pod) {
			kept = append(kept, *pod)
		}
	}, options...)
	if err != nil {
		return nil, err
	}
	return kept, nil
}

// Each visits the objects of any kind.
func (c *Client) Each(ctx context.Context, kind schema.GroupKind, visit func(*unstructured.Unstructured)) error {
	mapping, err := c.RESTMapper().RESTMapping(kind)
	if err != nil {
		return err
	}
	var empty unstructured.UnstructuredList
	empty.SetGroupVersionKind(mapping.GroupVersionKind)
	return eachItem(ctx, c, &empty, visit)
}

// eachItem reads a list a page at a time, each into a copy of empty.
func eachItem[T runtime.Object](ctx context.Context, c *Client, empty client.ObjectList, visit func(T), options ...client.ListOption) error {
	pages := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		list := empty.DeepCopyObject().(client.ObjectList)
		return list, c.List(ctx, list, append(options, client.InNamespace(c.Namespace), client.Limit(page.Limit), client.Continue(page.Continue))...)
	})
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		visit(item.(T))
		return nil
	})
}

// Annotate sets a DBLock's annotations, removing those that are nil, and reads it back.
func (c *Client) Annotate(ctx context.Context, dblock *v1alpha1.DBLock, annotations map[string]*string) error {
	values, err := json.Marshal(annotations)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":%s}}`, dblock.UID, values)
	*dblock = v1alpha1.DBLock{ObjectMeta: metav1.ObjectMeta{Namespace: dblock.Namespace, Name: dblock.Name}}
	return c.Patch(ctx, dblock, client.RawPatch(types.MergePatchType, patch))
}
