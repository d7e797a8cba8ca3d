{{- /* Values from before this one existed have an older chart's image, and may have no security context. */ -}}
{{- if not (hasKey .Values.database "moveFrom") }}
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

{{- /* The installed controller has a database, unless all that names it is a Secret that doesn't exist. */}}
{{- $wanted := include (print .Template.BasePath "/deployment.yaml") . | splitList "\n---\n" | first | fromYaml }}
{{- range (lookup "apps/v1" "Deployment" $home "").items }}
{{- $ours := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .) $.Release.Name }}
{{- $secret := dig "spec" "template" "metadata" "annotations" "dblock.dev/database-secret" "" . }}
{{- if and $ours $secret }}
{{- $old := include "dblock.database" . }}
{{- $inUse := or (hasSuffix "-postgresql" $old) (hasPrefix "DBLOCK_DATABASE_URL" $old) (lookup "v1" "Secret" $home $secret) }}
{{- if and $inUse (ne $old (include "dblock.database" $wanted)) (ne $old $.Values.database.moveFrom) }}
{{- fail (printf `the locks are in the database %s, and these values would leave it. To keep it, upgrade with --reset-then-reuse-values, and don't change its settings or the chart's names. To leave it, read "Moving to another database" in docs/install.md, and add --set database.moveFrom=%[1]s` $old) }}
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
