{{- /* Values from before these existed would leave the pods with no security context. Any one may be null, but hardly all. */ -}}
{{- if not (pick .Values.AsMap "podSecurityContext" "crds" "nameOverride" "extraVolumes") }}
{{- fail "these are an older chart's values, which --reuse-values keeps: upgrade with --reset-then-reuse-values" }}
{{- end }}

{{- /* Upgrades that would do harm. Whatever renders the chart without a cluster gets no such check. */ -}}
{{- $prefix := include "dblock.prefix" . }}
{{- $home := .Release.Namespace }}
{{- if .Release.IsUpgrade }}

{{- $selected := lookup "apps/v1" "Deployment" $home (print $prefix "-controller") | dig "spec" "selector" "matchLabels" dict }}
{{- if and $selected (ne (toJson $selected) (include "dblock.selector" (list . "controller"))) }}
{{- fail "nameOverride is in the pods' selectors, which can't change: put it back, or uninstall first" }}
{{- end }}

{{- if (.Values.postgresql).enabled }}
{{- range (lookup "apps/v1" "StatefulSet" $home "").items }}
{{- /* A chart that has this one as a dependency may have a PostgreSQL too. */}}
{{- $ours := eq (dig "metadata" "annotations" "dblock.dev/release" "" .) $.Release.Name }}
{{- if and $ours (ne .metadata.name (print $prefix "-postgresql")) }}
{{- fail (printf "the locks are in the StatefulSet %s, and another name would start an empty database: put nameOverride and fullnameOverride back" .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}

{{- $served := include "dblock.namespaces" . | fromJsonArray }}
{{- if and $served (.Capabilities.APIVersions.Has "dblock.dev/v1alpha1") }}
{{- with lookup "v1" "ConfigMap" $home "dblock-controller-status" | dig "data" "status.json" "" }}
{{- range (fromJson .).namespaces | default (list "") }}
{{- if not (has . $served) }}
{{- range (lookup "dblock.dev/v1alpha1" "DBLock" . "").items }}
{{- $held := eq (dig "status" "phase" "" .) "Acquired" }}
{{- range dig "status" "holders" list . }}{{ $held = or $held (not .namespace) }}{{ end }}
{{- if and $held (not (has .metadata.namespace $served)) }}
{{- fail (printf "DBLock %s is held in namespace %[2]s, where the controller could no longer release it: run kubectl dblock drain -n %[2]s first" .metadata.name .metadata.namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- end }}
