package explain

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// A controller is one installation, as its Lease and its own status show it.
type controller struct {
	namespace string
	// leader is empty if no replica leads.
	leader string
	// status is nil if the leader has published none, or the caller may not read it.
	status *v1alpha1.ControllerStatus
}

// controllers may be several, each for its own namespaces.
type controllers []controller

func findControllers(ctx context.Context, c *cluster.Client) (found controllers, err error) {
	var leases coordinationv1.LeaseList
	if err := c.List(ctx, &leases, client.MatchingFields{metav1.ObjectNameField: "dblock-controller"}); err != nil {
		return nil, err
	}
	for _, lease := range leases.Items {
		one := controller{namespace: lease.Namespace, leader: leaderOf(lease.Spec, time.Now())}
		var published corev1.ConfigMap
		if one.leader != "" && c.Get(ctx, client.ObjectKey{Namespace: lease.Namespace, Name: v1alpha1.ControllerStatusName}, &published) == nil {
			one.status = statusOf(one.leader, published.Data[v1alpha1.ControllerStatusKey])
		}
		found = append(found, one)
	}
	return found, nil
}

func leaderOf(lease coordinationv1.LeaseSpec, now time.Time) string {
	// Allow twice the Lease's duration, since this machine's clock may differ from the controller's.
	if lease.RenewTime == nil || now.Sub(lease.RenewTime.Time) >= 2*time.Duration(ptr.Deref(lease.LeaseDurationSeconds, 0))*time.Second {
		return ""
	}
	return ptr.Deref(lease.HolderIdentity, "")
}

// statusOf returns nil for a status that an earlier leader left.
func statusOf(leader, text string) *v1alpha1.ControllerStatus {
	var status v1alpha1.ControllerStatus
	if json.Unmarshal([]byte(text), &status) != nil || status.Identity != leader {
		return nil
	}
	return &status
}

func (all controllers) leading() controllers {
	return slices.DeleteFunc(slices.Clone(all), func(c controller) bool { return c.leader == "" })
}

// serving returns those that lead and may serve a namespace, or given "", any.
func (all controllers) serving(namespace string) controllers {
	return slices.DeleteFunc(all.leading(), func(c controller) bool {
		return namespace != "" && c.status != nil && !c.status.Serves(namespace) && !slices.Contains(c.status.Unreadable, namespace)
	})
}

// unserved says why no controller acts in a namespace, or returns "" if one may.
func (all controllers) unserved(namespace string) (why string) {
	for _, c := range all.leading() {
		switch {
		case c.status == nil || c.status.Serves(namespace):
			return ""
		case slices.Contains(c.status.Unreadable, namespace):
			why = "has no rights in it: run helm upgrade, which puts its Role back"
		case why == "":
			why = "does not serve it: add it to the chart's namespaces, or to --namespaces"
		}
	}
	if why == "" {
		return ""
	}
	return fmt.Sprintf("nothing in namespace %s is granted or released, and its DBLocks' status is out of date, because the controller %s", namespace, why)
}

// WarnIfUnserved warns if no controller serves the client's namespace. That is no
// error, because a controller that has no Lease may serve it unseen.
func WarnIfUnserved(ctx context.Context, c *cluster.Client, out io.Writer) {
	if c.Namespace == "" {
		return
	}
	// Most users may not read Leases, and get no more than the objects say.
	all, _ := findControllers(ctx, c)
	if why := all.unserved(c.Namespace); why != "" {
		render.Sayf(out, "dblock: warning: %s", why)
	}
}
