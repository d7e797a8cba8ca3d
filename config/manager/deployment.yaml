apiVersion: apps/v1
kind: Deployment
metadata:
  name: dblock-controller
  namespace: dblock-system
  labels:
    app.kubernetes.io/name: dblock-controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: dblock-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dblock-controller
      annotations:
        # Without this Secret, only locks that name a Secret of their own work. Its name is
        # here, and not in the flag, because here kustomize can follow a secretGenerator's suffix.
        dblock.dev/database-secret: dblock-database
    spec:
      serviceAccountName: dblock-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: dblock-controller
      containers:
        - name: controller
          image: dblock-controller
          args:
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --database-secret=$(DATABASE_SECRET)
            - --leader-elect-identity=$(POD_UID)
            # A SQL proxy can be injected into the pod, and may let anyone in as the controller.
            - --refuse-local-hosts
          env:
            - name: DATABASE_SECRET
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['dblock.dev/database-secret']"}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            # Most of the heap is a cache that lasts, which Go's default of 100 would double.
            - {name: GOGC, value: "40"}
            # Without a limit, this is the node's allocatable memory.
            - name: GOMEMLIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          # Killing a controller that hangs drops every advisory lock, so liveness is slow to give up.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
