package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Binding is the keys that a lock grants, and the ledger that it grants them on.
type Binding struct {
	// ledger is the ledger's UUID.
	Ledger string `json:"ledger"`

	// database is where that is, as host:port/name. A copy of a database has the same ledger.
	Database string `json:"database"`

	// instance tells that database from its copies, until its server restarts.
	// +optional
	Instance string `json:"instance,omitempty"`

	// secret names the Secret that led there, unless it is the controller's own database.
	// +optional
	Secret string `json:"secret,omitempty"`

	// mutexes are the parts of spec.mutexes that the keys come from.
	// +listType=atomic
	Mutexes []BoundMutex `json:"mutexes"`

	// peers are the other clusters that have been able to hold the lock on that ledger, or have yet to follow it there.
	// +optional
	// +listType=atomic
	Peers []Peer `json:"peers,omitempty"`

	// next is set while a change waits to take effect.
	// +optional
	Next *NextBinding `json:"next,omitempty"`
}

// BoundMutex is one mutex of a binding.
type BoundMutex struct {
	// name is as in spec.mutexes.
	Name string `json:"name"`

	// scope is as in spec.mutexes.
	// +optional
	Scope Scope `json:"scope,omitempty"`

	// key is as in spec.mutexes.
	// +optional
	Key string `json:"key,omitempty"`

	// mysql is the name of its MySQL lock.
	// +optional
	MySQL string `json:"mysql,omitempty"`

	// shared says that any number may hold it together.
	// +optional
	Shared bool `json:"shared,omitempty"`
}

// Peer is another cluster's controller on a ledger.
type Peer struct {
	// cluster is the UID of its namespace kube-system.
	Cluster string `json:"cluster"`

	// name is the cluster's name.
	// +optional
	Name string `json:"name,omitempty"`

	// reference is its Secret, as NAMESPACE/NAME, or default for its own database.
	Reference string `json:"reference"`

	// unlisted is true if the ledger did not list this peer when last seen outside a recovery. The next recovery does not wait for it.
	// +optional
	Unlisted bool `json:"unlisted,omitempty"`
}

// NextBinding is where a controller means to take a lock.
type NextBinding struct {
	// ledger is the UUID of the ledger that it has reached.
	Ledger string `json:"ledger"`

	// database is where that is.
	Database string `json:"database"`

	// secret is the Secret that leads there. It is empty for the controller's own database.
	// +optional
	Secret string `json:"secret,omitempty"`

	// install is the namespace of the controller that announced the change.
	// +optional
	Install string `json:"install,omitempty"`

	// since is when it last said so.
	Since metav1.MicroTime `json:"since"`

	// refused is the value of since when a controller last answered that it still uses
	// the present ledger. That happens if dblock is installed twice.
	// +optional
	Refused *metav1.MicroTime `json:"refused,omitempty"`
}
