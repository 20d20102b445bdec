{{- include "gridtls.defaults" . -}}
{{- $service := printf "gridtls-signer.%s.svc" .Release.Namespace }}
{{- $own := list "gridtls-signer" (printf "gridtls-signer.%s" .Release.Namespace) $service (printf "%s.%s" $service .Values.clusterDomain) }}
{{- $flags := dict
  "url" (required "url is required: where sites reach the signer, such as https://signer.example.com:8443" .Values.url)
  "listen-addr" "[::]:8443"
  "server-names" (concat $own .Values.serverNames | join ",")
  "trust-domain" .Values.trustDomain
  "identity-validity" .Values.identityValidity
  "ca-validity" .Values.caValidity
  "min-overlap" .Values.minOverlap
  "renewal-grace" .Values.renewalGrace
  "trust-check-interval" .Values.trustCheckInterval
  "rotation" .Values.rotation.enabled }}
{{- with .Values.existingCaSecret }}{{ $_ := set $flags "existing-ca-secret" . }}{{ end }}
{{- include "gridtls.checkDurations" (pick .Values "identityValidity" "caValidity" "minOverlap" "renewalGrace" "trustCheckInterval") }}
{{- with .Values.workloadCertificates }}
  {{- if .enabled }}
    {{- include "gridtls.checkDurations" (dict "workloadCertificates.maxValidity" .maxValidity) }}
    {{- $flags = merge $flags (dict "workload-certificates" true "workload-max-validity" .maxValidity "workload-burst" (int .burst) "workload-per-minute" (int .perMinute)) }}
  {{- end }}
{{- end }}
{{- /* glibc then maps the buffers of a large request apart, and gives them back when it ends. On the heap they would stay. The threads share one heap. */}}
{{- $env := concat (list (dict "name" "GLIBC_TUNABLES" "value" "glibc.malloc.mmap_threshold=8192:glibc.malloc.arena_max=1")) (.Values.env | default list) }}
{{- $it := dict "root" . "name" "gridtls-signer" "binary" "signer" "values" (set (deepCopy .Values) "env" $env) "flags" $flags "port" 8443 "namespace" .Release.Namespace }}
{{- $_ := set $it "rules" (concat (.Files.Get "roles/signer.yaml" | fromYamlArray) (include "gridtls.leaseRules" $it | fromYamlArray)) }}
apiVersion: v1
kind: Service
metadata: {{- include "gridtls.metadata" $it | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.ipFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  {{- with .Values.service.ipFamilies }}
  ipFamilies: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector: {{- include "gridtls.selector" $it | nindent 4 }}
  ports:
    - name: https
      port: {{ .Values.service.port }}
      targetPort: https
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- include "gridtls.workload" $it }}
{{- include "gridtls.role" $it }}
{{- include "gridtls.monitoring" (set $it "binaries" (list "signer")) }}
