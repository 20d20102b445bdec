{{/* What both charts make for a program. Each takes a dict with `root`, `name`, `binary` and that program's `values`. */}}

{{/*
Every template begins with this. Helm drops the default of a value that is left blank, and `helm upgrade --reuse-values`
has none for a value that is new. A template can't read values.yaml, so defaults.yaml is a copy. Takes the root.
*/}}
{{- define "gridtls.defaults" -}}
{{- include "gridtls.fill" (list .Values (.Files.Get "defaults.yaml" | fromYaml)) -}}
{{- end }}

{{/* Within `resources` and `labels`, null is how Helm removes a key. */}}
{{- define "gridtls.fill" -}}
{{- $values := first . -}}
{{- range $key, $default := last . -}}
  {{- $value := index $values $key -}}
  {{- if or (kindIs "invalid" $value) (and (eq $key "registry") (not $value)) -}}
    {{- $_ := set $values $key $default -}}
  {{- else if and (kindIs "map" $default) (not (has $key (list "resources" "labels"))) -}}
    {{- include "gridtls.fill" (list $value $default) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Takes a dict of values by their names. The schema would answer with a regular expression. */}}
{{- define "gridtls.checkDurations" -}}
{{- range $name, $value := . -}}
  {{- if not (regexMatch "^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$" $value) -}}
    {{- fail (printf "%s is %q. Write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days" $name $value) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "gridtls.selector" -}}
app.kubernetes.io/name: gridtls
app.kubernetes.io/instance: {{ quote .root.Release.Name }}
{{- with .binary }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "gridtls.labels" -}}
{{ include "gridtls.selector" . }}
app.kubernetes.io/version: {{ quote .root.Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "gridtls.metadata" -}}
name: {{ .name }}
namespace: {{ quote .root.Release.Namespace }}
labels: {{- include "gridtls.labels" . | nindent 2 }}
{{- end }}

{{/* Also takes `rules`, and the `namespace` that they hold in. Without one they hold everywhere. */}}
{{- define "gridtls.role" }}
{{- $kind := ternary "Role" "ClusterRole" (not (empty .namespace)) }}
{{- $name := ternary .name (printf "%s:%s" .name .root.Release.Namespace) (eq .namespace .root.Release.Namespace) }}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ $name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "gridtls.labels" $ | nindent 4 }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects: [{kind: ServiceAccount, name: {{ $.name }}, namespace: {{ quote $.root.Release.Namespace }}}]
{{- else }}
rules: {{- toYaml $.rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gridtls.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .name }}], verbs: [get, update]}
{{- end }}

{{/* The bytes of a quantity such as `512Mi`. */}}
{{- define "gridtls.bytes" -}}
{{- $units := dict "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]+$" (toString .) -}}
{{- mulf (trimSuffix $unit (toString .)) (get $units $unit | default 1) -}}
{{- end }}

{{/* Without a memory limit that is below the request. Helm merges in the chart's limit, and Kubernetes would refuse that. */}}
{{- define "gridtls.resources" -}}
{{- $resources := deepCopy (. | default dict) -}}
{{- $request := get ($resources.requests | default dict) "memory" }}{{ $limit := get ($resources.limits | default dict) "memory" -}}
{{- if and $request $limit (gt (include "gridtls.bytes" $request | float64) (include "gridtls.bytes" $limit | float64)) -}}
  {{- $_ := unset $resources.limits "memory" -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end }}

{{/* Also takes `flags`, an `image` that may be empty, and a `port` if it serves more than probes. */}}
{{- define "gridtls.workload" }}
{{- $all := .root.Values }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gridtls.metadata" . | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gridtls.metadata" . | nindent 2 }}
spec:
  replicas: {{ .values.replicas }}
  selector:
    matchLabels: {{- include "gridtls.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "gridtls.labels" . | fromYaml) (.values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- with $all.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with pick .values "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      containers:
        - name: {{ .binary }}
          image: {{ .image | default (printf "%s/%s:%s" $all.image.registry .binary ($all.image.tag | default .root.Chart.AppVersion)) | quote }}
          imagePullPolicy: {{ $all.image.pullPolicy }}
          args:
            - --namespace={{ .root.Release.Namespace }}
            - "--http-addr=[::]:8080"
            - --log-format={{ $all.logFormat }}
            - --log-level={{ $all.logLevel }}
            {{- range $flag, $value := .flags }}
            - {{ printf "--%s=%v" $flag $value | quote }}
            {{- end }}
          {{- with .values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- with .port }}
            - {name: https, containerPort: {{ . }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- include "gridtls.resources" .values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- if and $all.podDisruptionBudget.enabled (gt (int .values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gridtls.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "gridtls.selector" . | nindent 6 }}
{{- end }}
{{- if $all.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "gridtls.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "gridtls.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      {{- with $all.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if .port }}
    - ports: [{port: https}]
    {{- end }}
{{- end }}
{{- end }}

{{/* Takes `root`, a `name`, and the `binaries` that must have a leader. */}}
{{- define "gridtls.monitoring" }}
{{- if .root.Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "gridtls.metadata" . | fromYaml | merge (dict "labels" .root.Values.podMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "gridtls.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # The `namespace` of a series is that of the object that it is about.
    - {port: http, honorLabels: true}
{{- end }}
{{- if .root.Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "gridtls.metadata" . | fromYaml | merge (dict "labels" .root.Values.alerts.labels) | toYaml | nindent 2 }}
spec:
  groups:
    - name: {{ .name }}
      rules:
        {{- /* An AlertmanagerConfig routes only the alerts with its own namespace as a label. A series about a
        cluster-scoped object has none, so its alert gets the release's. */}}
        {{- range .root.Files.Get "monitoring/alerts.yaml" | fromYamlArray }}
        {{- $expr := printf `label_replace(%s, "namespace", "%s", "namespace", "")` (trim .expr) $.root.Release.Namespace }}
        {{- set . "expr" $expr | list | toYaml | nindent 8 }}
        {{- end }}
        {{- range .binaries }}
        - alert: GridtlsControllerDown
          expr: absent(gridtls_leader{component="{{ . }}", namespace="{{ $.root.Release.Namespace }}"} == 1)
          for: 5m
          labels: {severity: warning, component: {{ . }}, namespace: {{ quote $.root.Release.Namespace }}}
          annotations:
            summary: {{ . }} has no leader.
            runbook: docs/operations.md#gridtlscontrollerdown
        {{- end }}
{{- end }}
{{- end }}
