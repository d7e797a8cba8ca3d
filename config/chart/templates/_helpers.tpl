{{/* The API version to install the mutating policy in, or nothing. */}}
{{- define "dblock.mutatingVersion" -}}
{{- if not .Values.mutatingPolicy -}}
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- end -}}
{{- end -}}

{{/* Something, unless it is given false. It is for a switch that is on by default, and so when set to null. */}}
{{- define "dblock.unlessFalse" -}}
{{- if ne (toString .) "false" }}true{{ end -}}
{{- end -}}

{{/* What the objects' names start with. The release's name is no part of it. */}}
{{- define "dblock.prefix" -}}
{{- .Values.fullnameOverride | default .Values.nameOverride | default "dblock" -}}
{{- end -}}

{{- define "dblock.serviceAccount" -}}
{{- (.Values.serviceAccount).name | default (print (include "dblock.prefix" .) "-controller") -}}
{{- end -}}

{{/* The labels, as JSON, that select the pods of a part. It takes (list $ PART). */}}
{{- define "dblock.selector" -}}
{{- dict "app.kubernetes.io/name" (print ((first .).Values.nameOverride | default "dblock") "-" (last .)) | toJson -}}
{{- end -}}

{{/* The line for an object's labels, if it has any. It takes (list $ LABELS...), of which the earlier win. */}}
{{- define "dblock.labels" -}}
{{- $labels := dict -}}
{{- range append (rest .) (first .).Values.commonLabels | reverse -}}
{{- range $key, $value := . }}{{ $_ := set $labels $key $value }}{{ end -}}
{{- end -}}
{{- with $labels }}labels: {{ toJson . }}{{ end -}}
{{- end -}}

{{/* The namespaces to serve, as a JSON list, read as the controller reads its flag. None means all. */}}
{{- define "dblock.namespaces" -}}
{{- $names := join "," .Values.namespaces | nospace | splitList "," | compact | uniq -}}
{{- ternary (list) $names (has "*" $names) | toJson -}}
{{- end -}}

{{/* The Secret of the controller's own database. */}}
{{- define "dblock.secret" -}}
{{- if (.Values.postgresql).enabled -}}
{{- .Values.postgresql.existingSecret | default (print (include "dblock.prefix" .) "-postgresql") -}}
{{- else -}}
{{- .Values.database.secretName -}}
{{- end -}}
{{- end -}}

{{/*
A name for the database that the controller's Deployment uses. For the chart's PostgreSQL that is the
StatefulSet's name. For another it is the Secret's, followed by the settings that replace the Secret's.
*/}}
{{- define "dblock.database" -}}
{{- $container := first .spec.template.spec.containers -}}
{{- $source := get .spec.template.metadata.annotations "dblock.dev/database-secret" -}}
{{- range $container.env -}}
{{- if eq .name "DBLOCK_DATABASE_URL" }}{{ $source = .name }}{{ end -}}
{{- end -}}
{{- $settings := list -}}
{{- range $container.args -}}
{{- if regexMatch "^--database-(secret-key|host|port|name)=" . }}{{ $settings = append $settings (splitList "=" . | last) }}{{ end -}}
{{- end -}}
{{- $statefulSet := print (trimSuffix "-controller" .metadata.name) "-postgresql" -}}
{{- if eq (join "/" $settings) (printf "%s.%s.svc/5432/dblock" $statefulSet .metadata.namespace) -}}
{{- $statefulSet -}}
{{- else -}}
{{- /* --set would split a list of hosts at its commas. */ -}}
{{- prepend $settings $source | join "/" | replace "," "+" -}}
{{- end -}}
{{- end -}}

{{/* The lines that place a pod, from the values that it takes. */}}
{{- define "dblock.placement" -}}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $ $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}
