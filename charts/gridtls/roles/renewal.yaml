cluster:
  - {apiGroups: [gridtls.dev], resources: [gridnetworks], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [gridnetworks/status], verbs: [patch]}
release:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote .Values.operatorConfig.name }}], verbs: [list, watch]}
clusterEvents: true
