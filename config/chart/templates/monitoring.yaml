{{- /* This is config/monitoring. A test in hack/dist keeps it so. */ -}}
{{- $prefix := include "dblock.prefix" . }}
{{- if .Values.monitoring.prometheusOperator }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $prefix }}
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ .Values.monitoring.labels) }}
spec:
  selector:
    matchLabels: {{ include "dblock.selector" (list . "controller") }}
  endpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $prefix }}
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ .Values.monitoring.labels) }}
spec:
  {{- .Files.Get "generated/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $prefix }}-dashboard
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ (dict "grafana_dashboard" "1")) }}
data:
  dblock.json: {{ .Files.Get "generated/dashboard.json" | toJson }}
{{- end }}
