# A build of the Dockerfile, by tag or digest. Default: the one that this version of the chart was made with.
image: ""
# Empty leaves it to Kubernetes.
imagePullPolicy: ""
imagePullSecrets: []

# One works, and the others stand by.
replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

# The database of DBLocks that name no Secret. The Secret is in the release's namespace,
# has the keys of docs/postgresql.md, and is read again every 4 seconds.
database:
  secretName: dblock-database
  # The key with the URL. Any other than uri must exist.
  secretKey: uri
  # Each of these that is set replaces what the Secret says.
  host: ""
  port: null
  name: ""
  # With false, a controller is not ready until it has reached this database once, so helm --wait
  # fails on a wrong setting. With true, it can serve just the DBLocks that name a Secret.
  optional: true
  # An upgrade that leaves the database in use is refused, unless this names that database as the
  # refusal does. See "Moving to another database" in docs/install.md.
  moveFrom: ""

# A PostgreSQL for one cluster's locks, in place of that database. It has no standby.
postgresql:
  enabled: false
  # The data directory belongs to one major version.
  image: postgres:17
  # A Secret with the key password. Default: a generated one, which needs helm install or Flux.
  # Whatever renders the chart without a cluster, such as Argo CD, would make a new one each time.
  existingSecret: ""
  # Neither can change after the install. Default class: the cluster's.
  size: 1Gi
  storageClass: ""
  # For a volume that belongs to root and ignores fsGroup, as a hostPath does. An init container then
  # gives it to the server's user. That runs as root, which the restricted Pod Security Standard forbids.
  chownVolume: false
  # Settings of the server. This one sets how many locks can be held: see docs/limits.md.
  parameters: {max_locks_per_transaction: 512}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    runAsGroup: 999
    fsGroup: 999
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# How other clusters show this one. Default: the start of kube-system's UID.
clusterName: ""
# The namespaces to serve, which must exist. The controller gets Roles in those alone. Default: all.
namespaces: []
# Those that may use Global mutexes and raw keys on the controller's own database, or ["*"].
globalNamespaces: []
# The most holders and waiters that one namespace may have on one database. 0 is no
# cap, and null is the controller's default.
maxClaimsPerNamespace: null
logVerbosity: 0
extraArgs: []

# Add the scheduling gate to whatever has the label, if the cluster serves
# MutatingAdmissionPolicy.
mutatingPolicy: true

monitoring:
  # A ServiceMonitor and a PrometheusRule. They need the Prometheus Operator.
  prometheusOperator: false
  # For those two, if your Prometheus selects by label.
  labels: {}
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false

# In place of "dblock" in the label app.kubernetes.io/name, and at the start of objects' names. Choose both
# at the install: selectors can't change, and PostgreSQL's volume goes by its name.
nameOverride: ""
# The same, in names alone. The CRD and the admission policies keep theirs: a cluster has one of each.
fullnameOverride: ""
# For every object and pod.
commonLabels: {}

crds:
  # An upgrade updates the CRD. Neither an uninstall nor false here deletes it.
  enabled: true
rbac:
  # With false, give the service account the rights that docs/security.md lists.
  create: true
serviceAccount:
  create: true
  # Default: that of the Deployment.
  name: ""
  annotations: {}
podDisruptionBudget:
  # One replica may be evicted at a time.
  enabled: false
networkPolicy:
  # Lets nothing in but scrapes of the metrics.
  enabled: false
  # Who may scrape, as the peers of a NetworkPolicy. Default: anyone.
  metricsFrom: []
  # If set, all that the controller may reach, which must cover DNS, the API server and
  # your databases. The chart adds its own PostgreSQL.
  egress: []

# The rest is for the controller's pods.
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# One with no labelSelector gets that of these pods.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# GOGC or GOMEMLIMIT here replaces the chart's: 40, and the memory limit.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Such as a cloud's SQL proxy, which should listen on 127.0.0.1 alone. Only the
# controller's own database may be reached through it, and no DBLock's Secret. podSecurityContext
# applies to these too, so one whose image runs as root needs a runAsUser. One with
# restartPolicy: Always stops after the controller, as a proxy must if a restart is to drop no lock.
extraContainers: []
