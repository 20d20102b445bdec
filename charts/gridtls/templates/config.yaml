{{- include "gridtls.defaults" . -}}
{{- $enabled := list }}
{{- range $name, $_ := include "gridtls.enabled" . | fromYaml }}{{ $enabled = append $enabled (printf "%s-controller" $name) }}{{ end }}
{{- range $part, $on := dict "rollouts" .Values.certRotation.rollouts "peers" .Values.certRotation.peers "ingress" .Values.telemetryTls.ingress }}
  {{- if $on }}{{ $enabled = append $enabled $part }}{{ end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gridtls.metadata" (dict "root" . "name" "gridtls-controllers") | nindent 2 }}
data:
  enabled: {{ join "\n" $enabled | quote }}
{{- if and .Values.operatorConfig.create .Values.enrollment.url (not .Values.site.name) }}
  {{- fail "enrollment.url is set, so site.name is needed too: the name of this cluster's invite" }}
{{- end }}
{{- if and .Values.operatorConfig.create .Values.site.name }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gridtls.metadata" (dict "root" . "name" (quote .Values.operatorConfig.name)) | nindent 2 }}
data:
  config.yaml: |
    version: 1
    site:
      name: {{ quote .Values.site.name }}
      {{- with .Values.enrollment }}
      {{- if .url }}
      signerEndpoint:
        url: {{ quote .url }}
        caBundleRef: {name: {{ quote .caBundleSecret }}, key: ca.crt}
        {{- with .gridCaBundleSecret }}
        gridCaBundleRef: {name: {{ quote . }}, key: ca.crt}
        {{- end }}
        rotation: {{ ternary "Enabled" "Disabled" (and (has (toString .rotation) (list "Enabled" "true")) (ne $.Values.gridNetwork.peerTrust "pin")) }}
      inviteSecretRef: {name: {{ .inviteSecret | default (printf "grid-invite-%s" $.Values.site.name) | quote }}, key: token}
      {{- end }}
      {{- end }}
{{- end }}
