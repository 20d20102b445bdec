{{- include "gridtls.defaults" . -}}
{{- $binaries := list }}
{{- range $name, $_ := include "gridtls.enabled" . | fromYaml }}{{ $binaries = append $binaries (printf "%s-controller" $name) }}{{ end }}
{{- include "gridtls.monitoring" (dict "root" . "name" "gridtls" "binaries" $binaries) }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gridtls.metadata" (dict "root" . "name" "gridtls-dashboard") | fromYaml | merge (dict "labels" .Values.dashboard.labels) | toYaml | nindent 2 }}
data:
  gridtls.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
