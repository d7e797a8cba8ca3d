{{- $prefix := include "dblock.prefix" . }}
{{- $postgresql := include "dblock.selector" (list . "postgresql") | fromJson }}
{{- $values := .Values.postgresql }}
{{- if ($values).enabled }}
{{- $image := $values.image | default "postgres:17" }}
{{- with .Values.database }}
{{- if or (ne .secretName "dblock-database") (ne .secretKey "uri") .host .port .name }}
{{- fail "postgresql.enabled and the values under database each name the controller's database: use one or the other" }}
{{- end }}
{{- end }}
{{- if not $values.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "dblock.secret" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $prefix }}-postgresql
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ $postgresql) }}
  annotations:
    # It stays with the volume, and the next install takes it over.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
data:
  password: {{ dig "data" "password" (randAlphaNum 32 | b64enc) $kept | quote }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $prefix }}-postgresql
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ $postgresql) }}
spec:
  selector: {{ toJson $postgresql }}
  ports:
    - {name: postgresql, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $prefix }}-postgresql
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ $postgresql) }}
spec:
  # A second replica would be a second primary, and so a second holder of every lock.
  replicas: 1
  serviceName: {{ $prefix }}-postgresql
  # Otherwise a pod that never became ready would not be replaced by the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{ toJson $postgresql }}
  template:
    metadata:
      {{ include "dblock.labels" (list $ $postgresql) }}
      annotations: {kubectl.kubernetes.io/default-container: postgresql}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- include "dblock.placement" $values | indent 6 }}
      securityContext: {{ toJson $values.podSecurityContext }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: secret
          secret:
            secretName: {{ include "dblock.secret" . | quote }}
            items: [{key: password, path: password}]
      initContainers:
        # initdb refuses a user that /etc/passwd lacks, and the cluster may choose any.
        - name: passwd
          image: {{ quote $image }}
          command: [sh, -c, 'echo "postgres:x:$(id -u):$(id -g)::/tmp:/bin/sh" >/tmp/passwd']
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          resources: {{ toJson $values.resources }}
          securityContext: {{ toJson $values.securityContext }}
        {{- if $values.chownVolume }}
        - name: chown
          image: {{ quote $image }}
          command: [sh, -c, 'chown "$(cut -d: -f3,4 /tmp/passwd)" /data']
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
          resources: {{ toJson $values.resources }}
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
        {{- end }}
      containers:
        - name: postgresql
          image: {{ quote $image }}
          command: [sh, -c, {{ .Files.Get "postgresql/start.sh" | toJson }}, start]
          {{- with $values.parameters }}
          args:
            {{- range $name, $value := . }}
            {{- if not (kindIs "invalid" $value) }}
            - {{ print "--" $name "=" (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
            {{- end }}
          {{- end }}
          env:
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            - {name: PGHOST, value: /tmp}
            # For kubectl exec.
            - {name: PGUSER, value: dblock}
          ports:
            - {name: postgresql, containerPort: 5432}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: tmp, mountPath: /tmp}
            - {name: tmp, mountPath: /etc/passwd, subPath: passwd, readOnly: true}
            - {name: secret, mountPath: /secret, readOnly: true}
          readinessProbe:
            exec:
              command: [sh, -c, {{ .Files.Get "postgresql/ready.sh" | toJson }}]
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 6
          lifecycle:
            # After SIGTERM the server would wait for the controller's sessions to end.
            preStop:
              exec:
                command: [sh, -c, kill -INT 1]
          resources: {{ toJson $values.resources }}
          securityContext: {{ toJson $values.securityContext }}
  # Nothing here can change, so it has none of commonLabels. An uninstall keeps the claim.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $values.size | default "1Gi" | quote }}}
{{- end }}
