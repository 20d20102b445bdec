{{- include "gridtls.defaults" . -}}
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
    - jsonPath: .status.conditions[?(@.type=="TrustCurrent")].reason
      name: Trust
      type: string
    - jsonPath: .spec.lastContactAt
      name: Last contact
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The signer's record of the site of this name. Set `spec.state` to `Revoked` to
          revoke its certificates.
        properties:
          spec:
            description: >-
              The signer's record of one site. It is all in the spec, so that a backup
              restores it.
            properties:
              allowedNames:
                description: |-
                  Names that the site's workload certificates may have beside their own: DNS names, addresses, URIs, common names
                  and organizations. `*.example.com` stands for itself, and for each name with one label in place of the `*`.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                maxItems: 100
                type: array
              awaitingWindow:
                description: "Internal: what the site last said that its workloads will run once their rollout windows have opened."
                nullable: true
                properties:
                  bundleSha256:
                    description: The SHA-256 of the CA bundle that the consumers of its identity will run.
                    nullable: true
                    type: string
                  workloadStageSince:
                    description: When the stage of GridCA `workloads` began that its workloads will reach.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              crlsComparedAt:
                description: |-
                  Internal: when the site first showed that its CRLs list nothing that the hub's lack. It is set again after a
                  restore.
                format: date-time
                nullable: true
                type: string
              enrolledAt:
                description: When it last enrolled.
                format: date-time
                type: string
              hubBehind:
                description: "Internal: the GridCAs whose CAs the site refuses, because it has moved past them."
                items:
                  type: string
                type: array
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
              lastContactAt:
                description: >-
                  When it last called the signer. To spare writes, this may be an hour old while
                  it goes on calling.
                format: date-time
                nullable: true
                type: string
              lockOut:
                description: |-
                  For a site that is `Revoked`: also replace the CAs of its certificates, with no `minOverlap`, so that servers
                  which read no CRL refuse it too.
                nullable: true
                type: boolean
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
                    description: >-
                      The fingerprint of the CA that issued their leaf. Empty while they move from
                      one CA to another.
                    type: string
                required:
                - at
                - heldSha256
                - issuerSha256
                type: object
              restoredAt:
                description: |-
                  Internal: when this record was restored from a backup. The site may have certificates from before then whose
                  serial numbers are lost.
                format: date-time
                nullable: true
                type: string
              revokedBeforeRestore:
                description: "Internal: true if a CRL has shown that the site was revoked before then. That CRL lists those certificates."
                nullable: true
                type: boolean
              serials:
                description: "Internal: the serial numbers of its identities, for revoking them."
                items:
                  description: Certificates of one site from one CA.
                  properties:
                    count:
                      description: How many numbers in a row, of which some may not have been used.
                      format: uint16
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    first:
                      description: >-
                        The first serial number, in hex. Absent for certificates whose numbers are not
                        on record.
                      nullable: true
                      type: string
                    issuerSha256:
                      description: The fingerprint of the CA.
                      type: string
                    notAfter:
                      description: When the last of them has expired.
                      format: date-time
                      type: string
                    revoked:
                      description: True if the site was revoked, and has enrolled again since.
                      nullable: true
                      type: boolean
                  required:
                  - count
                  - issuerSha256
                  - notAfter
                  type: object
                type: array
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
              workloadReport:
                description: "Internal: the stage of GridCA `workloads` that all of its workloads have reached."
                nullable: true
                properties:
                  at:
                    description: When the site said so.
                    format: date-time
                    type: string
                  stageSince:
                    description: When that stage began.
                    format: date-time
                    type: string
                required:
                - at
                - stageSince
                type: object
              workloadSerials:
                description: "Internal: the same for its workloads' certificates."
                items:
                  description: Certificates of one site from one CA.
                  properties:
                    count:
                      description: How many numbers in a row, of which some may not have been used.
                      format: uint16
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    first:
                      description: >-
                        The first serial number, in hex. Absent for certificates whose numbers are not
                        on record.
                      nullable: true
                      type: string
                    issuerSha256:
                      description: The fingerprint of the CA.
                      type: string
                    notAfter:
                      description: When the last of them has expired.
                      format: date-time
                      type: string
                    revoked:
                      description: True if the site was revoked, and has enrolled again since.
                      nullable: true
                      type: boolean
                  required:
                  - count
                  - issuerSha256
                  - notAfter
                  type: object
                type: array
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
              acceptedUntil:
                description: >-
                  Until when a server that reads no CRL accepts a revoked certificate of the
                  site. Absent if none does.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: |-
                  `Ready` is true while the site is active and its identity current. `RotationOnSchedule` shows one that is late to
                  renew, `TrustCurrent` one that is behind or silent, and `RevocationPublished` whether a revoked one is on the CRLs.
                  With `spec.lockOut`, `LockedOut` is true once the other sites have dropped its CAs.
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
