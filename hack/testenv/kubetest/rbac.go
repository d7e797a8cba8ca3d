package kubetest

import (
	"context"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"dblock.dev/dblock/hack/testenv/relay"
)

const (
	// SystemNamespace is where a real install puts the controller.
	SystemNamespace = "dblock-system"
	// ControllerUser is the controller's service account.
	ControllerUser = "system:serviceaccount:" + SystemNamespace + ":dblock-controller"
)

func (c *Cluster) installRBAC(ctx context.Context) error {
	if err := c.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: SystemNamespace}}); err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "", "create", "--validate=false", "-k", filepath.Join(c.root, "config", "rbac")); err != nil {
		return err
	}
	user, err := c.env.AddUser(envtest.User{Name: ControllerUser}, nil)
	if err != nil {
		return err
	}
	c.controllerConfig, err = user.KubeConfig()
	return err
}

// ControllerKubeconfig returns a kubeconfig with the controller's identity and rights.
func (c *Cluster) ControllerKubeconfig() []byte { return c.controllerConfig }

// writeControllerKubeconfig writes the kubeconfig of a controller that is
// installed in namespace, and gives it the rights that it has in SystemNamespace.
func (c *Cluster) writeControllerKubeconfig(ctx context.Context, path, namespace string, link *relay.Link) error {
	for _, list := range []client.ObjectList{&rbacv1.RoleList{}, &rbacv1.RoleBindingList{}} {
		if err := c.Client.List(ctx, list, client.InNamespace(SystemNamespace)); err != nil {
			return err
		}
		err := meta.EachListItem(list, func(item runtime.Object) error {
			object := item.(client.Object)
			object.SetNamespace(namespace)
			object.SetResourceVersion("")
			return client.IgnoreAlreadyExists(c.Client.Create(ctx, object))
		})
		if err != nil {
			return err
		}
	}
	config, err := clientcmd.Load(c.controllerConfig)
	if err != nil {
		return err
	}
	config.Contexts[config.CurrentContext].Namespace = namespace
	if link != nil {
		if err := c.routeThrough(link, config); err != nil {
			return err
		}
	}
	return clientcmd.WriteToFile(*config, path)
}
