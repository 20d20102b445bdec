cluster:
  - {apiGroups: [gridtls.dev], resources: [gridnetworks, gridsites], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [gridnetworks/status, gridsites/status], verbs: [patch]}
watched:
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses, ingresstlses], verbs: [list, watch]}
  - {apiGroups: [gridtls.dev], resources: [telemetrytlses/status, ingresstlses/status], verbs: [patch]}
  - {apiGroups: [hypershift.openshift.io], resources: [hostedclusters], verbs: [list, watch]}
release:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
