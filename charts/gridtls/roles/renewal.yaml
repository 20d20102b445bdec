cluster:
  - {apiGroups: [gridtls.dev], resources: [gridnetworks], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [gridnetworks/status], verbs: [patch]}
watched:
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses], verbs: [list, watch]}
release:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote .Values.operatorConfig.name }}], verbs: [list, watch]}
clusterEvents: true
