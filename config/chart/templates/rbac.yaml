{{- /* With the default values this is config/rbac. A test in hack/dist keeps it so. */ -}}
{{- $prefix := include "dblock.prefix" . }}
{{- $account := include "dblock.serviceAccount" . }}
{{- if include "dblock.unlessFalse" (.Values.serviceAccount).create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $account }}
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $) }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{- if include "dblock.unlessFalse" (.Values.rbac).create }}
{{- $roles := .Files.Get "generated/roles.yaml" | fromYaml }}
{{- $subjects := dict "kind" "ServiceAccount" "name" $account "namespace" .Release.Namespace | list | toJson }}
{{- $namespaces := include "dblock.namespaces" . | fromJsonArray }}
{{- range $name := list "view" "edit" "owners" }}
{{- $role := get $roles (print "dblock-" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-{{ $name }}
  {{ include "dblock.labels" (list $ $role.metadata.labels) }}
{{ omit $role "apiVersion" "kind" "metadata" | toYaml }}
{{- end }}

{{- $home := (get $roles "dblock-leader-election").rules }}
{{- $everywhere := (get $roles "dblock-controller").rules }}
{{- $served := list }}
{{- if $namespaces }}
{{- range $everywhere }}
{{- $served = append $served (set (deepCopy .) "resources" (without .resources "namespaces" "nodes")) }}
{{- end }}
{{- /* The UID of kube-system identifies the cluster. */}}
{{- $everywhere = list
  (dict "apiGroups" (list "") "resources" (list "nodes") "verbs" (list "get"))
  (dict "apiGroups" (list "") "resources" (list "namespaces") "verbs" (list "get") "resourceNames" (append $namespaces "kube-system" | uniq)) }}
{{- $home = append $home (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get") "resourceNames" (list (include "dblock.secret" .))) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $prefix }}-leader-election
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $) }}
rules: {{ toYaml $home | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $prefix }}-leader-election
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $prefix }}-leader-election}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-controller
  {{ include "dblock.labels" (list $) }}
rules: {{ toYaml $everywhere | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $prefix }}-controller
  {{ include "dblock.labels" (list $) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $prefix }}-controller}
subjects: {{ $subjects }}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $prefix }}-controller
  namespace: {{ quote . }}
  {{ include "dblock.labels" (list $) }}
rules: {{ toYaml $served | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $prefix }}-controller
  namespace: {{ quote . }}
  {{ include "dblock.labels" (list $) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $prefix }}-controller}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $prefix }}-owners
  namespace: {{ quote . }}
  {{ include "dblock.labels" (list $) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $prefix }}-owners}
subjects: {{ $subjects }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $prefix }}-owners
  {{ include "dblock.labels" (list $) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $prefix }}-owners}
subjects: {{ $subjects }}
{{- end }}
{{- end }}
