{{- include "gridtls.defaults" . -}}
{{- if .Values.crds.enabled }}
# Generated from shared-api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gridsites.gridtls.dev
spec:
  group: gridtls.dev
  names:
    categories:
    - gridtls
    kind: GridSite
    plural: gridsites
    singular: gridsite
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Connected")].status
      name: Connected
      type: string
    - jsonPath: .status.conditions[?(@.type=="Connected")].reason
      name: Reason
      type: string
    - jsonPath: .spec.gatewayEndpoint.address
      name: Gateway
      type: string
    - jsonPath: .status.peer.notAfter
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One site of the grid, named after it. One with a gateway is probed over mutual
          TLS.
        properties:
          spec:
            default: {}
            description: Where a site is reached, and how it is recognised.
            properties:
              gatewayEndpoint:
                description: >-
                  The TLS server that presents the site's identity. A site without one only makes
                  connections.
                nullable: true
                properties:
                  address:
                    description: "`host:port`, with an IPv6 address in brackets."
                    maxLength: 261
                    pattern: ^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$
                    type: string
                  serverName:
                    description: The name to ask for (SNI). By default `<site>.<trustDomain>`.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - address
                type: object
              trust:
                description: "What its certificate is checked against under `peerTrust.mode: pin`."
                nullable: true
                properties:
                  fingerprints:
                    default: []
                    description: SHA-256 fingerprints of its leaf, in hex of either case, with or without colons.
                    items:
                      pattern: ^[0-9A-Fa-f]{2}(:?[0-9A-Fa-f]{2}){31}$
                      type: string
                    maxItems: 16
                    type: array
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: Whether the site can be reached.
            properties:
              conditions:
                description: "`Connected` is the result of the probes, and `Ready` follows it."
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
              observedGeneration:
                default: -1
                description: The generation that `Ready` is about, or -1 before there is one.
                format: int64
                type: integer
              peer:
                description: The certificate that the gateway last presented.
                nullable: true
                properties:
                  notAfter:
                    description: When it expires.
                    format: date-time
                    type: string
                  sha256:
                    description: Its SHA-256 fingerprint.
                    type: string
                required:
                - notAfter
                - sha256
                type: object
                x-kubernetes-map-type: atomic
            type: object
        title: GridSite
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
