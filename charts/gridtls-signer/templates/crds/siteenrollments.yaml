{{- if .Values.crds.enabled }}
# Generated from shared-api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: siteenrollments.gridtls.dev
spec:
  group: gridtls.dev
  names:
    categories:
    - gridtls
    kind: SiteEnrollment
    plural: siteenrollments
    singular: siteenrollment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.state
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="RotationOnSchedule")].status
      name: On schedule
      type: string
    - jsonPath: .spec.notAfter
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The signer's record of the site of this name. Set `spec.state` to `Revoked` to
          stop its renewals.
        properties:
          spec:
            description: >-
              The signer's record of one site. It is all in the spec, so that a backup
              restores it.
            properties:
              enrolledAt:
                description: When it last enrolled.
                format: date-time
                type: string
              issuedAt:
                description: When its latest identity was issued.
                format: date-time
                type: string
              issuerSha256:
                description: The fingerprint of the CA that issued it.
                type: string
              keySha256:
                description: The SHA-256 of its current public key.
                type: string
              notAfter:
                description: When that identity expires.
                format: date-time
                type: string
              previousKeySha256:
                description: >-
                  The SHA-256 of the key before that, which may only ask again for the current
                  one.
                nullable: true
                type: string
              report:
                description: What the site last said that its workloads run.
                nullable: true
                properties:
                  at:
                    description: When either last changed.
                    format: date-time
                    type: string
                  heldSha256:
                    description: The SHA-256 of their CA bundle.
                    type: string
                  issuerSha256:
                    description: The fingerprint of the CA that issued their leaf.
                    type: string
                required:
                - at
                - heldSha256
                - issuerSha256
                type: object
              state:
                description: >-
                  Only an `Active` site renews. The signer sets `Frozen` when a copy of an old
                  key is in use. You set `Revoked`.
                enum:
                - Active
                - Frozen
                - Revoked
                type: string
              tokenSha256:
                description: The SHA-256 of the token that it enrolled with.
                type: string
            required:
            - enrolledAt
            - issuedAt
            - issuerSha256
            - keySha256
            - notAfter
            - state
            - tokenSha256
            type: object
          status:
            description: How a site stands.
            nullable: true
            properties:
              conditions:
                description: "`Ready` is true while the site is active and its identity current. `RotationOnSchedule` shows one that is late."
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
            type: object
        required:
        - spec
        title: SiteEnrollment
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
