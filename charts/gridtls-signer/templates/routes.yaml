{{- include "gridtls.defaults" . -}}
{{- $it := dict "root" . "name" "gridtls-signer" "binary" "signer" }}
{{- $route := .Values.route }}
{{- $tlsRoute := .Values.tlsRoute }}
{{- $host := (urlParse .Values.url).hostname | lower }}
{{- if and (or $route.enabled $tlsRoute.enabled) (regexMatch "^[0-9.]*$|:" $host) }}
  {{- fail "route and tlsRoute choose a server by its name, so url needs a DNS name and no address" }}
{{- end }}
{{- if $route.enabled }}
{{- $annotations := dict }}
{{- $prefix := "haproxy.router.openshift.io/rate-limit-connections" }}
{{- range $suffix, $limit := dict "concurrent-tcp" $route.maxConnections "rate-tcp" $route.connectionRate }}
  {{- if $limit }}
    {{- $_ := set $annotations $prefix "true" }}
    {{- $_ := set $annotations (printf "%s.%s" $prefix $suffix) (int $limit | toString) }}
  {{- end }}
{{- end }}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata: {{- include "gridtls.metadata" $it | nindent 2 }}
  annotations: {{- mergeOverwrite $annotations $route.annotations | toYaml | nindent 4 }}
spec:
  host: {{ quote $host }}
  to: {kind: Service, name: gridtls-signer}
  port: {targetPort: https}
  tls: {termination: passthrough}
{{- end }}
{{- if $tlsRoute.enabled }}
{{- if not $tlsRoute.parentRefs }}{{ fail "tlsRoute.parentRefs must name a Gateway" }}{{ end }}
---
apiVersion: gateway.networking.k8s.io/{{ ternary "v1" "v1alpha2" (.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/TLSRoute") }}
kind: TLSRoute
metadata: {{- include "gridtls.metadata" $it | nindent 2 }}
  {{- with $tlsRoute.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs: {{- toYaml $tlsRoute.parentRefs | nindent 4 }}
  hostnames: [{{ quote $host }}]
  rules:
    - backendRefs: [{name: gridtls-signer, port: {{ .Values.service.port }}}]
{{- end }}
