cluster:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [gridnetworks], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [gridnetworks/status], verbs: [patch]}
  {{- if .Values.certRotation.peers }}
  - {apiGroups: [gridtls.dev], resources: [gridsites], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [gridsites/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.certRotation.rollouts }}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations], verbs: [list, watch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
  {{- end }}
watched:
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses], verbs: [list, watch, patch]}
  - {apiGroups: [gridtls.dev], resources: [ingresstlses], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses/status, ingresstlses/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if .Values.certRotation.rollouts }}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch, patch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gateways, backendtlspolicies], verbs: [list, watch]}
  - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors, podmonitors], verbs: [list, watch]}
  {{- if .Values.certRotation.verify }}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  {{- end }}
  {{- end }}
release:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote .Values.operatorConfig.name }}], verbs: [list, watch]}
clusterEvents: {{ .Values.certRotation.rollouts }}
