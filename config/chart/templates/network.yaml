{{- $prefix := include "dblock.prefix" . }}
{{- $controller := include "dblock.selector" (list . "controller") | fromJson }}
{{- $postgresql := include "dblock.selector" (list . "postgresql") | fromJson }}
{{- if (.Values.networkPolicy).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $prefix }}-controller
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ $controller) }}
spec:
  podSelector:
    matchLabels: {{ toJson $controller }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  # The kubelet's probes pass any policy.
  ingress:
    - ports: [{port: 8080}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
    {{- if ($.Values.postgresql).enabled }}
    - to: [{podSelector: {matchLabels: {{ toJson $postgresql }}}}]
      ports: [{port: 5432}]
    {{- end }}
  {{- end }}
{{- end }}
{{- if (.Values.postgresql).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $prefix }}-postgresql
  namespace: {{ quote $.Release.Namespace }}
  {{ include "dblock.labels" (list $ $postgresql) }}
spec:
  podSelector:
    matchLabels: {{ toJson $postgresql }}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {{ toJson $controller }}}}]
      ports: [{port: 5432}]
{{- end }}
