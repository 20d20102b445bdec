{{- include "gridtls.defaults" . -}}
{{- if .Values.crds.enabled }}
# Generated from shared-api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: ingresstlses.gridtls.dev
spec:
  group: gridtls.dev
  names:
    categories:
    - gridtls
    kind: IngressTLS
    plural: ingresstlses
    singular: ingresstls
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.domain
      name: Domain
      type: string
    - jsonPath: .status.earliestExpiry
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The wildcard certificate of a hosted cluster's ingress, issued here by
          cert-manager and delivered to the guest.
        properties:
          spec:
            description: The domain, who issues its wildcard certificate, and where that is delivered.
            properties:
              cluster:
                description: >-
                  The hosted cluster. It gives the domain `apps.in.<name>.<first four characters
                  of id>.<baseDomain>`.
                nullable: true
                properties:
                  baseDomain:
                    description: The domain that the platform's clusters are under.
                    maxLength: 174
                    pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$
                    type: string
                  id:
                    description: The cluster's ID. Its first four characters must make a DNS label.
                    maxLength: 253
                    pattern: ^[a-z0-9][-a-z0-9]{2}[a-z0-9][-a-z0-9]*$
                    type: string
                  name:
                    description: The cluster's name.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - baseDomain
                - id
                - name
                type: object
              deliverTo:
                description: Where the certificate goes in the guest cluster.
                properties:
                  ingressController:
                    description: >-
                      An OpenShift IngressController of the guest. Its `spec.defaultCertificate.name`
                      is set to the Secret's name.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kubeconfigSecretRef:
                    description: The guest's kubeconfig. It may have only an https server and inline credentials.
                    properties:
                      key:
                        default: kubeconfig
                        description: The key that holds the kubeconfig.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  namespace:
                    default: openshift-ingress
                    description: The namespace in the guest. It is waited for, not created.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  secretName:
                    default: ingress-serving-cert
                    description: The Secret's name in the guest.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - kubeconfigSecretRef
                type: object
              domain:
                description: The ingress domain, in place of `cluster`. The certificate is for `*.<domain>`.
                maxLength: 251
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$
                type: string
              hostedClusterRef:
                description: >-
                  The HyperShift HostedCluster, in this namespace. Its availability and DNS zones
                  are copied to the status.
                nullable: true
                properties:
                  name:
                    description: The HostedCluster's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  setIngressDomain:
                    default: false
                    description: Sets its `spec.configuration.ingress.domain` to the domain, and no other field.
                    type: boolean
                required:
                - name
                type: object
              issuerRef:
                description: >-
                  The cert-manager issuer to ask. An ACME issuer needs a DNS01 solver for a
                  wildcard.
                properties:
                  group:
                    default: cert-manager.io
                    description: The issuer's API group.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    default: Issuer
                    description: "`Issuer`, `ClusterIssuer`, or the kind of an external issuer."
                    maxLength: 63
                    minLength: 1
                    pattern: ^[A-Za-z][-A-Za-z0-9]*$
                    type: string
                  name:
                    description: The issuer's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              secretName:
                description: >-
                  The Secret that cert-manager writes in this namespace. By default
                  `<object>-ingress-tls`.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - deliverTo
            - issuerRef
            type: object
            x-kubernetes-validations:
            - message: set exactly one of cluster and domain
              rule: has(self.cluster) != has(self.domain)
          status:
            default:
              observedGeneration: -1
            description: How the certificate and its delivery stand.
            properties:
              certificates:
                description: The certificate in the Secret.
                items:
                  description: The certificate that a Secret really holds.
                  properties:
                    dueAt:
                      description: When the certificate is due to be replaced.
                      format: date-time
                      type: string
                    namespace:
                      description: The Secret's namespace, if it is not the object's.
                      nullable: true
                      type: string
                    notAfter:
                      description: When the certificate expires, or a CA of its chain if that is sooner.
                      format: date-time
                      type: string
                    secretName:
                      description: The Secret's name.
                      type: string
                    sha256:
                      description: The certificate's SHA-256 fingerprint.
                      type: string
                  required:
                  - dueAt
                  - notAfter
                  - secretName
                  - sha256
                  type: object
                type: array
              conditions:
                description: "`Ready` is the summary, and copies the first of the others that is not true."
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
              dnsZones:
                description: The HostedCluster's `status.platform.aws.dnsZones`, as they are there.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              domain:
                description: The ingress domain.
                nullable: true
                type: string
              earliestExpiry:
                description: When it expires.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                default: -1
                description: The generation that `Ready` is about, or -1 before there is one.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: IngressTLS
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
