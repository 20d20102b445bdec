- {apiGroups: [gridtls.dev], resources: [siteinvites], verbs: [get, list, watch]}
- {apiGroups: [gridtls.dev], resources: [siteenrollments], verbs: [get, list, watch, create, update]}
- {apiGroups: [gridtls.dev], resources: [gridcas], verbs: [list, watch, create]}
- {apiGroups: [gridtls.dev], resources: [siteinvites/status, siteenrollments/status, gridcas/status], verbs: [patch]}
# Where owner references are policed, as on OpenShift, setting one on a restored invite's Secret takes `delete`.
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
