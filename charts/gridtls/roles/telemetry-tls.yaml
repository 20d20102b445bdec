cluster:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  # These, and the pods, workloads and other consumers below, are read to learn whether a Secret is in use before it is deleted.
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations], verbs: [list, watch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
watched:
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses], verbs: [get, list, watch]}
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gateways, backendtlspolicies], verbs: [list, watch]}
  - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors, podmonitors], verbs: [list, watch]}
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [cert-manager.io], resources: [certificates/status], verbs: [patch]}
  {{- if .Values.telemetryTls.ingress }}
  - {apiGroups: [gridtls.dev], resources: [ingresstlses], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [ingresstlses/status], verbs: [patch]}
  - {apiGroups: [hypershift.openshift.io], resources: [hostedclusters], verbs: [list, watch, patch]}
  {{- end }}
