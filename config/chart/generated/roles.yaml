# Generated from config/rbac by make generate. DO NOT EDIT.
dblock-controller:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: dblock-controller
  rules:
  - apiGroups:
    - ""
    resources:
    - events
    - resourcequotas
    verbs:
    - list
  - apiGroups:
    - ""
    resources:
    - namespaces
    - nodes
    - secrets
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - delete
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - ""
    resources:
    - pods/status
    verbs:
    - patch
  - apiGroups:
    - apps
    resources:
    - statefulsets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - argoproj.io
    resources:
    - workflows
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - dblock.dev
    resources:
    - dblocks
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - dblock.dev
    resources:
    - dblocks/status
    verbs:
    - update
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
  - apiGroups:
    - jobset.x-k8s.io
    resources:
    - jobsets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - sparkoperator.k8s.io
    resources:
    - sparkapplications
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - tekton.dev
    resources:
    - pipelineruns
    - taskruns
    verbs:
    - get
    - list
    - watch
dblock-edit:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    labels:
      rbac.authorization.k8s.io/aggregate-to-admin: "true"
      rbac.authorization.k8s.io/aggregate-to-edit: "true"
    name: dblock-edit
  rules:
  - apiGroups:
    - dblock.dev
    resources:
    - dblocks
    verbs:
    - get
    - list
    - watch
    - create
    - update
    - patch
    - delete
    - deletecollection
dblock-leader-election:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata:
    name: dblock-leader-election
    namespace: dblock-system
  rules:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - dblock-controller
    resources:
    - leases
    verbs:
    - get
    - update
  - apiGroups:
    - ""
    resourceNames:
    - dblock-controller-status
    resources:
    - configmaps
    verbs:
    - create
    - patch
  - apiGroups:
    - ""
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
dblock-owners:
  aggregationRule:
    clusterRoleSelectors:
    - matchLabels:
        dblock.dev/aggregate-to-owners: "true"
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: dblock-owners
dblock-view:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    labels:
      rbac.authorization.k8s.io/aggregate-to-view: "true"
    name: dblock-view
  rules:
  - apiGroups:
    - dblock.dev
    resources:
    - dblocks
    verbs:
    - get
    - list
    - watch
