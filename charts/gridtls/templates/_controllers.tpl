{{/* The enabled controllers, as a YAML map from the short name to that controller's values. */}}
{{- define "gridtls.enabled" -}}
{{- $all := dict "enrollment" .Values.enrollment "renewal" .Values.renewal "telemetry-tls" .Values.telemetryTls "cert-rotation" .Values.certRotation "rollup" .Values.rollup "ca-injector" .Values.caInjector "shim" .Values.shim -}}
{{- $enabled := dict -}}
{{- range $name, $values := $all }}{{ if $values.enabled }}{{ $_ := set $enabled $name $values }}{{ end }}{{ end -}}
{{- toYaml $enabled -}}
{{- end }}

{{/* The flags of one controller, as a YAML list. Takes the root and the short name. */}}
{{- define "gridtls.flags" -}}
{{- $values := (first .).Values }}{{ $name := last . }}{{ $flags := dict -}}
{{- with $values.watchNamespaces }}{{ $_ := set $flags "watch-namespaces" (join "," .) }}{{ end -}}
{{- if has $name (list "enrollment" "renewal" "cert-rotation") -}}
  {{- $_ := set $flags "operator-config" $values.operatorConfig.name -}}
{{- end -}}
{{- if has $name (list "enrollment" "renewal") -}}
  {{- with join "," $values.enrollment.signerHosts | default (urlParse $values.enrollment.url).hostname -}}
    {{- $_ := set $flags "signer-hosts" (lower .) -}}
  {{- end -}}
{{- end -}}
{{- if has $name (list "telemetry-tls" "cert-rotation") }}{{ $_ := set $flags "cluster-domain" $values.clusterDomain }}{{ end -}}
{{- if eq $name "cert-rotation" -}}
  {{- include "gridtls.checkDurations" (dict "certRotation.probeInterval" $values.certRotation.probeInterval) -}}
  {{- range $values.certRotation.windows }}{{ include "gridtls.checkDurations" (dict "certRotation.windows[].duration" .duration) }}{{ end -}}
  {{- with $values.certRotation.windows }}{{ $_ := set $flags "windows" (toJson .) }}{{ end -}}
{{- end -}}
{{- $own := dict
  "enrollment" (dict "create-grid-network" $values.gridNetwork.create "trust-domain" $values.gridNetwork.trustDomain "peer-trust" $values.gridNetwork.peerTrust)
  "telemetry-tls" (dict "ingress" $values.telemetryTls.ingress)
  "cert-rotation" (dict "rollouts" $values.certRotation.rollouts "verify" $values.certRotation.verify "peers" $values.certRotation.peers "probe-interval" $values.certRotation.probeInterval) -}}
{{- range $flag, $value := get $own $name | default dict }}{{ $_ := set $flags $flag $value }}{{ end -}}
{{- toYaml $flags -}}
{{- end }}
