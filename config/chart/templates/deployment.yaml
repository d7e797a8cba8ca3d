{{- /* With the default values this is config/manager. A test in hack/dist keeps it so. */ -}}
{{- $prefix := include "dblock.prefix" . }}
{{- $controller := include "dblock.selector" (list . "controller") | fromJson }}
{{- $database := .Values.database }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $prefix }}-controller
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ $controller) }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ toJson $controller }}
  template:
    metadata:
      {{ include "dblock.labels" (list $ $controller .Values.podLabels) }}
      annotations: {{ merge (dict "dblock.dev/database-secret" (include "dblock.secret" .)) (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ include "dblock.serviceAccount" . | quote }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- include "dblock.placement" .Values | indent 6 }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default (dict "matchLabels" $controller)) | toJson }}
        {{- end }}
      {{- end }}
      {{- with .Values.extraVolumes }}
      volumes: {{ toJson . }}
      {{- end }}
      {{- $sidecars := list }}
      {{- range .Values.extraContainers }}
      {{- if .restartPolicy | default "" | eq "Always" }}{{ $sidecars = append $sidecars . }}{{ end }}
      {{- end }}
      {{- with $sidecars }}
      initContainers: {{ toJson . }}
      {{- end }}
      containers:
        - name: controller
          image: {{ .Values.image | default .Chart.Annotations.image | quote }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --database-secret=$(DATABASE_SECRET)
            - --leader-elect-identity=$(POD_UID)
            - --refuse-local-hosts
            {{- if (.Values.postgresql).enabled }}
            - --database-host={{ $prefix }}-postgresql.{{ .Release.Namespace }}.svc
            - --database-port=5432
            - --database-name=dblock
            - --database-user=dblock
            {{- else }}
            {{- if ne $database.secretKey "uri" }}
            - {{ print "--database-secret-key=" $database.secretKey | quote }}
            {{- end }}
            {{- range $field := list "host" "port" "name" }}
            {{- with get $database $field }}
            - {{ print "--database-" $field "=" . | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if or (.Values.postgresql).enabled (not $database.optional) }}
            - --require-database
            {{- end }}
            {{- with .Values.clusterName }}
            - {{ print "--cluster-name=" . | quote }}
            {{- end }}
            {{- with include "dblock.namespaces" . | fromJsonArray }}
            - {{ join "," . | print "--namespaces=" | quote }}
            {{- end }}
            {{- with .Values.globalNamespaces }}
            - {{ join "," . | print "--global-namespaces=" | quote }}
            {{- end }}
            {{- if not (kindIs "invalid" .Values.maxClaimsPerNamespace) }}
            - --max-claims-per-namespace={{ int .Values.maxClaimsPerNamespace }}
            {{- end }}
            {{- with .Values.logVerbosity }}
            - --v={{ int . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: DATABASE_SECRET
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['dblock.dev/database-secret']"}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            {{- /* Server-side apply refuses a name that is there twice. */}}
            {{- $given := list }}
            {{- range .Values.extraEnv }}{{ $given = append $given .name }}{{ end }}
            {{- if not (has "GOGC" $given) }}
            - {name: GOGC, value: "40"}
            {{- end }}
            {{- if not (has "GOMEMLIMIT" $given) }}
            - name: GOMEMLIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.extraVolumeMounts }}
          volumeMounts: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
        {{- range .Values.extraContainers }}
        {{- if not (has . $sidecars) }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $prefix }}-metrics
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ $controller) }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
spec:
  selector: {{ toJson $controller }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if (.Values.podDisruptionBudget).enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $prefix }}-controller
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ $controller) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $controller }}
{{- end }}
