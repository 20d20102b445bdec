{{- include "gridtls.defaults" . -}}
{{- if .Values.userRoles.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gridtls-view:{{ .Release.Namespace }}
  labels: {{- include "gridtls.labels" (dict "root" .) | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [gridtls.dev], resources: [gridnetworks, gridsites, telemetrytlses, ingresstlses], verbs: [get, list, watch]}
---
# An IngressTLS makes the controller call a server of its author's choice, so writing one stays an admin's right.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gridtls-edit:{{ .Release.Namespace }}
  labels: {{- include "gridtls.labels" (dict "root" .) | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses], verbs: [create, update, patch, delete, deletecollection]}
{{- end }}
