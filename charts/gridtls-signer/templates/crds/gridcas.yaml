{{- include "gridtls.defaults" . -}}
{{- if .Values.crds.enabled }}
# Generated from shared-api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gridcas.gridtls.dev
spec:
  group: gridtls.dev
  names:
    categories:
    - gridtls
    kind: GridCA
    plural: gridcas
    singular: gridca
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.caRotation.stage
      name: Stage
      type: string
    - jsonPath: .status.notAfter
      name: Expires
      type: string
    - jsonPath: .status.caRotation.waitingFor
      name: Waiting for
      type: string
    - jsonPath: .status.caRotation.nextRotationAt
      name: Next rotation
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Shows a CA of the hub, and takes the annotations that rotate it. The signer
          makes `grid` for identities, and `workloads` if it issues workload certificates.
        properties:
          spec:
            default: {}
            description: "It has no fields: the signer's chart configures the CA."
            type: object
          status:
            description: The CA that signs, and how far its replacement has come.
            nullable: true
            properties:
              caRotation:
                description: The CAs that the grid trusts, and the stage of their rotation.
                nullable: true
                properties:
                  aborted:
                    description: "True after an abort in `Reissuing`: the old CA signs again, and the new one is on its way out."
                    nullable: true
                    type: boolean
                  deadline:
                    description: |-
                      In `Trusting`: when a CA or a leaf is so near its expiry that it is replaced, even if consumers are late. Rollout
                      windows give way before then.
                    format: date-time
                    nullable: true
                    type: string
                  dueAt:
                    description: "During a rotation: when the CA that signs was or will be due for one."
                    format: date-time
                    nullable: true
                    type: string
                  endsAt:
                    description: |-
                      When the stage will end. Present once every consumer has caught up, while the clients that gridtls can't see get
                      their time.
                    format: date-time
                    nullable: true
                    type: string
                  leftBehind:
                    description: >-
                      Those whose handshakes may fail now, because a CA or a leaf was replaced
                      without waiting for them.
                    nullable: true
                    type: string
                  nextRotationAt:
                    description: >-
                      When the next rotation starts by itself. Absent during one, and for a CA that
                      gridtls doesn't replace.
                    format: date-time
                    nullable: true
                    type: string
                  notAfter:
                    description: When the CA that signs expires, or one above it if that is sooner.
                    format: date-time
                    nullable: true
                    type: string
                  owner:
                    description: >-
                      Whose stage it is, if that is the owner of the shared CA or the hub. It can be
                      advanced or aborted only there.
                    nullable: true
                    type: string
                  pausedUntil:
                    description: "After an abort: no rotation starts before this time, unless it is asked for."
                    format: date-time
                    nullable: true
                    type: string
                  queued:
                    description: True if another rotation was asked for, and will follow this one.
                    nullable: true
                    type: boolean
                  since:
                    description: When the stage began.
                    format: date-time
                    nullable: true
                    type: string
                  stage:
                    description: |-
                      `Trusting`: the new CA is in every bundle, and the old one still signs. `Reissuing`: the new one signs, and the
                      old one is still trusted. `Stable`: no rotation is under way.
                    enum:
                    - Stable
                    - Trusting
                    - Reissuing
                    type: string
                  trustedSha256:
                    description: The SHA-256 fingerprint of each CA in the bundle.
                    items:
                      type: string
                    type: array
                  unhurriedUntil:
                    description: >-
                      Present if nobody asked for this rotation. Until this time, routine renewals
                      bring the stage to the workloads.
                    format: date-time
                    nullable: true
                    type: string
                  waitingFor:
                    description: Who or what the stage waits for. Absent once every consumer has caught up.
                    nullable: true
                    type: string
                  waitingSince:
                    description: >-
                      Since when it has waited. Absent while it waits only for a rollout window or a
                      routine renewal.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - stage
                type: object
                x-kubernetes-map-type: atomic
              conditions:
                description: "`Ready` is true while the signer can sign and no CA is at fault, and `Progressing` during a rotation."
                items:
                  description: One aspect of an object's state. Each is written by one controller.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: The cause and the fix, for people.
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that it was worked out for.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              notAfter:
                description: When it expires, or a CA above it does.
                format: date-time
                nullable: true
                type: string
              sha256:
                description: The SHA-256 fingerprint of the CA that signs.
                nullable: true
                type: string
            type: object
        title: GridCA
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
