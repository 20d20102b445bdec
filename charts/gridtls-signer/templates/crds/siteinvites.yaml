{{- include "gridtls.defaults" . -}}
{{- if .Values.crds.enabled }}
# Generated from shared-api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: siteinvites.gridtls.dev
spec:
  group: gridtls.dev
  names:
    categories:
    - gridtls
    kind: SiteInvite
    plural: siteinvites
    singular: siteinvite
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Lets the site of this name enroll, once. Secret `grid-invite-<site>` gets its
          `join.yaml`. Delete the invite to revoke it.
        properties:
          spec:
            default:
              lifetime: 24h
              replace: false
            description: How long the invite can be used, and for what. It can't be edited.
            properties:
              allowedNames:
                description: >-
                  Becomes the `allowedNames` of the site's SiteEnrollment. With none, a site that
                  enrolls again keeps those it has.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                maxItems: 100
                type: array
              lifetime:
                default: 24h
                description: How long the token can be used. At most `2160h`.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days"
                  rule: self.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$')
              replace:
                default: false
                description: >-
                  Lets the site enroll although its name is enrolled, frozen or revoked. Its
                  earlier identity can't renew again.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: "an invite can't be edited: delete it and make another"
              rule: self == oldSelf
            - fieldPath: .lifetime
              message: lifetime must be from 1s to 2160h
              rule: "!self.lifetime.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$') || duration(self.lifetime) >= duration('1s') && duration(self.lifetime) <= duration('2160h')"
          status:
            description: Whether the invite can be used.
            nullable: true
            properties:
              caSha256:
                description: The SHA-256 fingerprint of each CA in its `join.yaml`.
                items:
                  type: string
                type: array
              conditions:
                description: "`Ready` is true while the token can be used, and `Redeemed` once it has been."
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
              expiresAt:
                description: When the token stops being usable.
                format: date-time
                nullable: true
                type: string
              tokenSha256:
                description: The SHA-256 of the token.
                nullable: true
                type: string
            type: object
        title: SiteInvite
        type: object
        x-kubernetes-validations:
        - message: metadata.name is the site's name, so it must be a DNS label
          rule: size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
