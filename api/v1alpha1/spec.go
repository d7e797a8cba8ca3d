package v1alpha1

// DBLockSpec says what to lock, where, and for whom.
//
// +kubebuilder:validation:XValidation:rule="!has(self.holder) || has(self.mutexes) || has(self.lockRef)",message="a request (spec.holder) needs spec.mutexes or spec.lockRef",fieldPath=".holder"
// +kubebuilder:validation:XValidation:rule="!has(self.lockRef) || has(self.holder)",message="spec.lockRef is for requests: add spec.holder",fieldPath=".lockRef"
// +kubebuilder:validation:XValidation:rule="!has(self.lockRef) || !has(self.mutexes)",message="spec.lockRef brings that lock's mutexes: remove spec.mutexes or spec.lockRef",fieldPath=".mutexes"
// +kubebuilder:validation:XValidation:rule="!has(self.lockRef) || !has(self.database)",message="spec.lockRef brings that lock's database: remove spec.database or spec.lockRef",fieldPath=".database"
// +kubebuilder:validation:XValidation:rule="has(self.database) == has(oldSelf.database) && (!has(self.database) || self.database == oldSelf.database)",message="spec.database is immutable: create another DBLock",fieldPath=".database"
// +kubebuilder:validation:XValidation:rule="!(has(self.holder) || has(oldSelf.holder)) || self == oldSelf",message="spec.holder makes the spec immutable, and can't be added to a lock: create another DBLock"
type DBLockSpec struct {
	// mutexes are granted all together or not at all. A lock without them has
	// one, named after the DBLock.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.name == b.name && a.scope == b.scope))",message="spec.mutexes has a duplicate name"
	// +kubebuilder:validation:XValidation:rule="oldSelf.hasValue() && self == oldSelf.value() || self.all(m, !m.name.replace('{id}', '0').matches('[{] *[A-Za-z][-A-Za-z0-9_.]* *[}]') && !(has(m.mysql) && has(m.mysql.name) && m.mysql.name.replace('{id}', '0').matches('[{] *[A-Za-z][-A-Za-z0-9_.]* *[}]')))",optionalOldSelf=true,message="a name has a word in braces that would stay as it is, and be the same mutex for everyone: only {id} is filled in, in lower case and with no spaces"
	Mutexes []Mutex `json:"mutexes,omitempty"`

	// database is where the mutexes are held. The default is the controller's
	// own database. Immutable.
	// +optional
	Database *Database `json:"database,omitempty"`

	// holder makes this DBLock a request, which queues once. Pods whose label
	// names it run under its hold. It makes the spec immutable.
	// +optional
	Holder *Holder `json:"holder,omitempty"`

	// lockRef names a lock in this namespace. The request takes its mutexes,
	// database and policy from there, but a policy field that it sets itself wins.
	// +optional
	LockRef *LocalRef `json:"lockRef,omitempty"`

	Policy `json:",inline"`

	// Unreadable is set by decoding, if the stored spec has values that these fields can't
	// hold. Those fields are then zero, and nothing is granted through the DBLock.
	Unreadable *UnreadableSpec `json:"-"`
}

// MaxMutexes is the most mutexes that a DBLock can have.
const MaxMutexes = 16

// Mutex is one named mutex.
//
// +kubebuilder:validation:XValidation:rule="!has(self.limit) || !has(self.mode) || self.mode == 'Shared'",message="a limit makes the mutex shared: remove it, or remove mode: Exclusive",fieldPath=".limit"
// +kubebuilder:validation:XValidation:rule="!has(self.mysql) || !has(self.limit) && (!has(self.mode) || self.mode == 'Exclusive')",message="a MySQL lock is exclusive: remove limit and mode: Shared, or put mysql on a mutex of its own",fieldPath=".mysql"
// +kubebuilder:validation:XValidation:rule="!has(self.mysql) || size((has(self.mysql.name) ? self.mysql.name : self.name).replace('{id}', '0')) <= 64",message="a MySQL lock's name has at most 64 characters: set a shorter mysql.name",fieldPath=".mysql"
// +kubebuilder:validation:XValidation:rule="!has(self.mysql) || !(has(self.mysql.name) ? self.mysql.name : self.name).matches('[^\\\\x01-\\\\x{FFFF}]')",message="a MySQL lock's name can have no NUL and no emoji: set another mysql.name",fieldPath=".mysql"
type Mutex struct {
	// name is any text, compared exactly. {id} in it is filled from the
	// annotation dblock.dev/id of the pod or request. Any other word in braces is refused.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="!self.matches('\\\\x00')",message="must not contain NUL, which PostgreSQL can't store"
	Name string `json:"name"`

	// scope is who shares the name: namespaces of this name in every cluster
	// (Namespace), or all namespaces (Global). On the controller's own
	// database, Global needs the controller's --global-namespaces.
	// +optional
	// +kubebuilder:default=Namespace
	Scope Scope `json:"scope,omitempty"`

	// key is a raw advisory key, in place of the one derived from the name, to
	// exclude application code that locks it: one bigint ("72707369"), or two
	// ints ("7,42"). Either number may be {id}, which among two ints wraps to 32
	// bits. On the controller's own database it needs --global-namespaces.
	// +optional
	// +kubebuilder:validation:MaxLength=48
	// +kubebuilder:validation:XValidation:rule="self.matches('^[[:space:]]*(-?[0-9]+|[{]id[}])[[:space:]]*(,[[:space:]]*(-?[0-9]+|[{]id[}])[[:space:]]*)?$')",message="must be one integer, or two with a comma between, and either may be {id}"
	// +kubebuilder:validation:XValidation:rule="self.findAll('-?[0-9]+', 2).all(n, self.contains(',') ? int(n) >= -2147483648 && int(n) <= 2147483647 : int(n) <= 9223372036854775807)",message="is out of range: one integer has 64 bits, and each of two has 32"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^[[:space:]]*168417188[345][[:space:]]*,')",message="is reserved: dblock uses the classes 1684171883 to 1684171885 itself"
	Key string `json:"key,omitempty"`

	// mode is Exclusive, or Shared with other shared holders. The default is
	// Exclusive, unless there is a limit.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// limit makes the mutex a semaphore, shared by at most this many, each with a
	// slot. Raising it takes effect at once. Between different DBLocks or clusters,
	// the lowest binds.
	// +optional
	// +kubebuilder:validation:Minimum=1
	Limit int32 `json:"limit,omitempty"`

	// mysql makes the mutex a MySQL named lock too, to exclude migrations and
	// application code that call GET_LOCK. The ledger stays in PostgreSQL.
	// +optional
	MySQL *MySQLLock `json:"mysql,omitempty"`
}

// MySQLLock is a named lock on a MySQL or MariaDB server.
type MySQLLock struct {
	// secretRef names a Secret in this namespace. It has a mysql:// or JDBC URL, or
	// the Go driver's DSN, under the key uri, or the keys host, port, username and
	// password.
	SecretRef LocalRef `json:"secretRef"`

	// name is what GET_LOCK is given, and has at most 64 characters once {id} in
	// it is filled. The default is the mutex's name.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name,omitempty"`
}

// Mode is whether a mutex admits several holders.
// +kubebuilder:validation:Enum=Exclusive;Shared
type Mode string

// The modes.
const (
	ModeExclusive Mode = "Exclusive"
	ModeShared    Mode = "Shared"
)

// Scope is who shares a mutex's name.
// +kubebuilder:validation:Enum=Namespace;Global
// +kubebuilder:validation:MaxLength=9
type Scope string

// The scopes.
const (
	ScopeNamespace Scope = "Namespace"
	ScopeGlobal    Scope = "Global"
)

// Database says where mutexes are held.
type Database struct {
	// secretRef names a Secret in this namespace. It has a URL or a keyword
	// string under the key uri, or the keys host, port, dbname, username and
	// password.
	SecretRef LocalRef `json:"secretRef"`
}

// LocalRef names an object in the same namespace.
type LocalRef struct {
	// name is the object's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="must be the name of an object in this namespace: lower-case letters, digits, '-' and '.'"
	Name string `json:"name"`
}

// Holder is who a request is for.
//
// +kubebuilder:validation:XValidation:rule="self.kind == 'External' || self.name.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="must be the name of a Job or Pod in this namespace",fieldPath=".name"
// +kubebuilder:validation:XValidation:rule="self.kind == 'External' || !has(self.leaseSeconds)",message="is for External holders only: a Job or Pod is released when it stops",fieldPath=".leaseSeconds"
type Holder struct {
	// kind says what ends the hold. External: deleting the request. Job or
	// Pod: that workload having stopped.
	// +optional
	// +kubebuilder:default=External
	Kind HolderKind `json:"kind,omitempty"`

	// name is the Job or Pod in this namespace or, for an External holder, any
	// text that tells people who it is.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// leaseSeconds ends an External holder's request, waiting or held, unless
	// its annotation dblock.dev/renewed changes this often. A lease that runs
	// out is a force release: nothing stops the holder.
	// +optional
	// +kubebuilder:validation:Minimum=1
	LeaseSeconds int32 `json:"leaseSeconds,omitempty"`
}

// HolderKind is the kind of a request's holder.
// +kubebuilder:validation:Enum=External;Job;Pod
type HolderKind string

// The kinds of holder.
const (
	HolderExternal HolderKind = "External"
	HolderJob      HolderKind = "Job"
	HolderPod      HolderKind = "Pod"
)
