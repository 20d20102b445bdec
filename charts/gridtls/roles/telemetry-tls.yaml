cluster:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
watched:
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses], verbs: [get, list, watch]}
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [cert-manager.io], resources: [certificates/status], verbs: [patch]}
  {{- if .Values.telemetryTls.ingress }}
  - {apiGroups: [gridtls.dev], resources: [ingresstlses], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [ingresstlses/status], verbs: [patch]}
  - {apiGroups: [hypershift.openshift.io], resources: [hostedclusters], verbs: [list, watch, patch]}
  {{- end }}
