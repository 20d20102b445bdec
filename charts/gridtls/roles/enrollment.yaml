cluster:
  - {apiGroups: [gridtls.dev], resources: [gridnetworks], verbs: [list, watch{{ if .Values.gridNetwork.create }}, create, update{{ end }}]}
  - {apiGroups: [gridtls.dev], resources: [gridnetworks/status], verbs: [patch]}
  - {apiGroups: [gridtls.dev], resources: [gridsites], verbs: [list, watch, create]}
release:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote .Values.operatorConfig.name }}], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
clusterEvents: true
