{{- include "gridtls.defaults" . -}}
{{- if .Values.crds.enabled }}
# Generated from shared-api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: telemetrytlses.gridtls.dev
spec:
  group: gridtls.dev
  names:
    categories:
    - gridtls
    kind: TelemetryTLS
    plural: telemetrytlses
    shortNames:
    - ttls
    singular: telemetrytls
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.issuer
      name: Issuer
      type: string
    - jsonPath: .status.earliestExpiry
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.caRotation.stage
      name: CA
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.waitingFor
      name: Waiting for
      type: string
    - jsonPath: .status.caRotation.notAfter
      name: CA expires
      priority: 1
      type: string
    - jsonPath: .status.caRotation.nextRotationAt
      name: Next CA rotation
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The certificates of a telemetry stack, and a bundle that gives its clients the
          endpoints and the CA.
        properties:
          spec:
            description: >-
              The certificates to keep, who issues them, and how workloads are moved onto new
              ones.
            properties:
              authKey:
                description: >-
                  Asks for an Ed25519 pair to sign tokens with. It is made once, and again only
                  if it is deleted or unreadable.
                nullable: true
                properties:
                  secretName:
                    description: >-
                      The Secret that gets `privateKey` and `publicKey`, as PEM. By default
                      `<object>-auth`.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                type: object
              bundle:
                description: |-
                  What the bundle ConfigMap holds beside the object's CAs, and where else it is written. An object with no
                  `certificates`, `issuer` or `sharedWith` makes no CA, and its bundle has only the `additionalCAs`.
                nullable: true
                properties:
                  additionalCAs:
                    description: Other CAs for its `ca.crt`. They don't go into the Secrets.
                    items:
                      description: "Where other CAs come from: one of the two."
                      properties:
                        configMapRef:
                          description: A ConfigMap of this namespace.
                          nullable: true
                          properties:
                            key:
                              default: ca.crt
                              description: The key that holds the PEM.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                            name:
                              description: Its name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                        secretRef:
                          description: A Secret of this namespace. Only certificates are taken from it.
                          nullable: true
                          properties:
                            key:
                              default: ca.crt
                              description: The key that holds the PEM.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                            name:
                              description: Its name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: each of additionalCAs takes either configMapRef or secretRef
                        rule: has(self.configMapRef) != has(self.secretRef)
                    maxItems: 20
                    type: array
                  pkcs12:
                    description: Adds `truststore.p12`, with each CA of its `ca.crt`.
                    nullable: true
                    properties:
                      passwordSecretRef:
                        description: |-
                          The password, in a Secret of the object's namespace. It must be printable ASCII, with no line break at its end.
                          Without one the file has no password, and can be mounted over the JVM's `cacerts`.
                        nullable: true
                        properties:
                          key:
                            description: The key that holds the password.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    type: object
                  targets:
                    description: >-
                      Also writes its `ca.crt` under these names, here and in each namespace that has
                      opted in.
                    items:
                      description: "Where the bundle is written too: one of the two. One that exists needs the annotation `gridtls.dev/adopt`."
                      properties:
                        configMap:
                          description: A ConfigMap.
                          nullable: true
                          properties:
                            key:
                              default: ca.crt
                              description: The key that holds the PEM.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                            name:
                              description: Its name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                        secret:
                          description: A Secret.
                          nullable: true
                          properties:
                            key:
                              default: ca.crt
                              description: The key that holds the PEM.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                            name:
                              description: Its name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: each of targets takes either configMap or secret
                        rule: has(self.configMap) != has(self.secret)
                    maxItems: 10
                    type: array
                type: object
              certRefresh:
                description: |-
                  The age at which a certificate is due to be replaced, less a jitter of up to 5%. By default, 80% of its life.
                  At least `4s`, or consumers could never be rolled.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days"
                  rule: self.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$')
              certValidity:
                default: 2160h
                description: >-
                  How long a certificate is valid. At least `10s`. cert-manager's webhook wants
                  at least `1h`.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days"
                  rule: self.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$')
              certificates:
                default: []
                description: |-
                  The certificates. Each gets a Secret with `tls.crt`, `tls.key` and `ca.crt`. An object with `sharedWith` or
                  `bundle` may have none.
                items:
                  description: One certificate. With only a `name`, it is a client certificate called by that.
                  properties:
                    commonName:
                      description: |-
                        The subject's common name, such as a PostgreSQL role. By default a built-in or client certificate has the
                        entry's `name`, and one from a shared CA or the hub has none.
                      maxLength: 64
                      nullable: true
                      pattern: ^[^\x00-\x1f\x7f]+$
                      type: string
                    dnsNames:
                      description: More DNS names, in lower case. The first label may be `*`.
                      items:
                        maxLength: 253
                        pattern: >-
                          ^(\*\.)?[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$
                        type: string
                      maxItems: 100
                      type: array
                    formats:
                      description: >-
                        More keys for the Secret, with the same material in other formats. They change
                        in the same write as the pair.
                      nullable: true
                      properties:
                        combinedPem:
                          default: false
                          description: "Adds `tls-combined.pem`: the key, then the chain."
                          type: boolean
                        pkcs12:
                          description: >-
                            Adds `keystore.p12`, with the pair, and `truststore.p12`, with each CA of
                            `ca.crt`.
                          nullable: true
                          properties:
                            alias:
                              description: |-
                                The alias of the pair, in printable ASCII. By default it is `certificate`, or the alias that the Secret's
                                keystore had when it was handed over. cert-manager's is `"1"`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[ -~]+$
                              type: string
                            passwordSecretRef:
                              description: >-
                                The password, in a Secret of the object's namespace. It must be printable
                                ASCII, with no line break at its end.
                              properties:
                                key:
                                  description: The key that holds the password.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          required:
                          - passwordSecretRef
                          type: object
                      type: object
                    ipAddresses:
                      description: IPv4 or IPv6 addresses.
                      items:
                        maxLength: 45
                        pattern: >-
                          ^(((25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])|[0-9A-Fa-f]{0,4}(:[0-9A-Fa-f.]*){2,8})$
                        type: string
                      maxItems: 100
                      type: array
                    keyAlgorithm:
                      description: The kind of key, if it is not the object's `keyAlgorithm`.
                      enum:
                      - P256
                      - P384
                      - RSA2048
                      - RSA3072
                      - RSA4096
                      - null
                      nullable: true
                      type: string
                    name:
                      description: Names the entry, its Secret and its endpoint in the bundle.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    namespace:
                      description: |-
                        Puts the Secret in another namespace, which must have the label `trust.gridtls.dev/<this namespace>=true`. It
                        is then always called `<this namespace>.<object>-<name>-tls`.
                      maxLength: 63
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    organizations:
                      description: The subject's organizations.
                      items:
                        maxLength: 64
                        pattern: ^[^\x00-\x1f\x7f]+$
                        type: string
                      maxItems: 10
                      type: array
                    secretName:
                      description: >-
                        The Secret's name. By default `<object>-<name>-tls`. It has no effect on a
                        Secret in another namespace.
                      maxLength: 253
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    secretTemplate:
                      description: Labels and annotations for the Secret.
                      nullable: true
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations, with the same exceptions.
                          type: object
                        labels:
                          additionalProperties:
                            type: string
                          description: Labels. None may be of `gridtls.dev`, `grid.praxis.fast` or `cert-manager.io`.
                          type: object
                      type: object
                    service:
                      description: |-
                        The Service that the certificate is for, in the namespace of its Secret. It gives the Service's four in-cluster
                        names, and the endpoint in the bundle.
                      nullable: true
                      properties:
                        headless:
                          default: false
                          description: "Also covers each pod of a headless Service: `*.<name>.<namespace>.svc` and its long form."
                          type: boolean
                        name:
                          description: The Service's name. It need not exist if `port` is a number.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        port:
                          description: >-
                            The port of the endpoint in the bundle, by number or by name. It may be left
                            out if the Service has one port.
                          maxLength: 63
                          maximum: 65535.0
                          minimum: 1.0
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          x-kubernetes-int-or-string: true
                        protocol:
                          description: |-
                            How a TLS handshake begins on that port, for checking what the pods serve. `tls`, the default, is at once.
                            `postgres` is after PostgreSQL's SSLRequest.
                          enum:
                          - tls
                          - postgres
                          - null
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    uris:
                      description: >-
                        URIs. On a shared CA or the hub's, a SPIFFE ID takes the place of the one that
                        the entry would get.
                      items:
                        maxLength: 255
                        pattern: >-
                          ^[a-z][-+.a-z0-9]*:(//[a-z0-9]([-_a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-_a-z0-9]*[a-z0-9])?)*(:[0-9]{1,5})?(/[-._~:@/=+,A-Za-z0-9]*)?|[A-Za-z0-9][-._~:@/=+,A-Za-z0-9]*)$
                        type: string
                      maxItems: 10
                      type: array
                    usages:
                      description: |-
                        What the certificate must be good for. With a `service`, `dnsNames` or `ipAddresses` the default is both, and one
                        that an outside issuer allows only server use is taken too. Otherwise it is `Client`. For both, give some name: a
                        `commonName` or a URI will do.
                      items:
                        description: An end of a TLS connection.
                        enum:
                        - Server
                        - Client
                        type: string
                      maxItems: 2
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: two certificates have the same secretName
                  rule: >-
                    self.all(a, !has(a.secretName) || self.exists_one(b, has(b.secretName) &&
                    b.secretName == a.secretName))
                - message: "dnsNames and ipAddresses take more than 1.2 MB in all, which leaves no room for the status: split the object"
                  rule: "self.map(c, (has(c.dnsNames) ? c.dnsNames.map(n, size(n) + 3).sum() : 0) + (has(c.ipAddresses) ? size(c.ipAddresses) * 48 : 0)).sum() <= 1200000"
              deletionPolicy:
                default: Delete
                description: |-
                  What becomes of the Secrets of a deleted object or entry. `Delete` removes each once nothing uses it, and the CA
                  `minOverlap` after its last use. `Retain` keeps them. Under both, an object that asks for them takes them up again.
                enum:
                - Delete
                - Retain
                type: string
              issuer:
                description: |-
                  Who issues the certificates: at most one of the five. With none, it is `builtIn`. Changing it starts a CA
                  rotation.
                nullable: true
                properties:
                  builtIn:
                    description: A CA of the object's own, kept in Secret `<object>-ca`.
                    nullable: true
                    properties:
                      caRefresh:
                        description: >-
                          The age at which a CA's rotation starts, less a jitter of up to 5%. By default,
                          80% of its life.
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days"
                          rule: self.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$')
                      caSecretRef:
                        description: |-
                          Signs with your own CA, from this Secret's `tls.crt` and `tls.key`. An intermediate needs its chain up to the
                          root, in `tls.crt` or `ca.crt`. The Secret is never written to, and `caValidity` and `caRefresh` have no effect.
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                      caValidity:
                        default: 43830h
                        description: How long a CA is valid. At least `10s`. No certificate outlives its CA.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days"
                          rule: self.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$')
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .caValidity
                      message: caValidity must be at least 10s
                      rule: "!self.caValidity.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$') || duration(self.caValidity) >= duration('10s')"
                    - fieldPath: .caRefresh
                      message: caRefresh must be at least 1s, and below caValidity
                      rule: "!self.caValidity.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$') || !self.caRefresh.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$') || !has(self.caRefresh) || duration(self.caRefresh) >= duration('1s') && duration(self.caRefresh) < duration(self.caValidity)"
                  certManager:
                    description: |-
                      cert-manager. It writes to `<secretName>-issued`, and each pair is copied on once it passes its checks and its
                      CA is trusted.
                    nullable: true
                    properties:
                      caSecretRef:
                        description: >-
                          The CAs to publish. By default, the `ca.crt` that cert-manager writes. ACME
                          issuers write none.
                        nullable: true
                        properties:
                          key:
                            default: ca.crt
                            description: The key that holds the PEM.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          name:
                            description: Its name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                      internalNames:
                        default: true
                        description: |-
                          Set it to false for a public issuer, which refuses in-cluster names. The endpoint is then the first of
                          `dnsNames`, with the port of `service`, or else 443.
                        type: boolean
                      issuerRef:
                        description: The issuer to ask.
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
                    required:
                    - issuerRef
                    type: object
                  grid:
                    description: >-
                      The grid's hub, whose CA every site trusts. The namespace needs the label
                      `issuer.gridtls.dev/grid=true`.
                    nullable: true
                    type: object
                  provided:
                    description: >-
                      You write each Secret. gridtls validates them, publishes their CA and rolls
                      their consumers.
                    nullable: true
                    properties:
                      caSecretRef:
                        description: >-
                          The CAs to publish. By default, the `ca.crt` of the provided Secrets in this
                          namespace.
                        nullable: true
                        properties:
                          key:
                            default: ca.crt
                            description: The key that holds the PEM.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          name:
                            description: Its name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                  shared:
                    description: The built-in CA of another object, which offers it in `sharedWith`.
                    nullable: true
                    properties:
                      name:
                        description: Its name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      namespace:
                        description: Its namespace.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                type: object
                x-kubernetes-validations:
                - message: issuer takes only one of builtIn, certManager, provided, shared and grid
                  rule: "[has(self.builtIn), has(self.certManager), has(self.provided), has(self.shared), has(self.grid)].filter(set, set).size() <= 1"
              keyAlgorithm:
                default: P256
                description: >-
                  The kind of new keys. Each reissue has a new key. A CA that gridtls makes has
                  this curve, or P-256 under RSA.
                enum:
                - P256
                - P384
                - RSA2048
                - RSA3072
                - RSA4096
                type: string
              managementState:
                default: Managed
                description: >-
                  Under `Unmanaged`, every controller leaves this object, its Secrets and their
                  consumers alone.
                enum:
                - Managed
                - Unmanaged
                type: string
              minOverlap:
                default: 24h
                description: |-
                  How long each stage of a CA rotation goes on after every consumer has caught up. It is for clients that gridtls
                  can't see.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days"
                  rule: self.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$')
              rollout:
                default:
                  maxConcurrent: 1
                  onTrustChange: Restart
                  policy: Restart
                  reloadTimeout: 2h
                  verify: true
                description: How workloads that use the Secrets or the bundle are moved onto new ones.
                properties:
                  consumers:
                    description: >-
                      The consumers that read a Secret through the API, and that gridtls can't find
                      by itself.
                    items:
                      description: A consumer that mounts nothing.
                      properties:
                        entry:
                          description: |-
                            The entry of `certificates` whose Secret it reads. Without one, a workload counts as reading every Secret and
                            bundle in the object's namespace and in its own.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        service:
                          description: |-
                            A Service in the namespace of the entry's Secret, whose pods read that Secret and follow its changes. A handshake
                            with each pod must show the certificate. They are never restarted.
                          nullable: true
                          properties:
                            name:
                              description: The Service's name.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            port:
                              description: >-
                                The Service's port, by number or by name. It may be left out if the Service has
                                one port.
                              maxLength: 63
                              maximum: 65535.0
                              minimum: 1.0
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              x-kubernetes-int-or-string: true
                            protocol:
                              description: "How a TLS handshake begins on that port: `tls`, the default, or `postgres`."
                              enum:
                              - tls
                              - postgres
                              - null
                              nullable: true
                              type: string
                          required:
                          - name
                          type: object
                        workload:
                          description: A workload that keeps what it has read. It is restarted as if it mounted that.
                          nullable: true
                          properties:
                            kind:
                              description: The workload's kind.
                              enum:
                              - Deployment
                              - StatefulSet
                              - DaemonSet
                              type: string
                            name:
                              description: The workload's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            namespace:
                              description: |-
                                The workload's namespace, if it is not the object's. That must have the label
                                `trust.gridtls.dev/<this namespace>=true`, and the workload the annotation `gridtls.dev/rollout`.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          required:
                          - kind
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: a consumer takes either service or workload
                        rule: has(self.service) != has(self.workload)
                      - message: a consumer with a service needs the entry that its pods serve
                        rule: "!has(self.service) || has(self.entry)"
                    maxItems: 20
                    type: array
                  maxConcurrent:
                    default: 1
                    description: How many workloads may roll at once in each namespace.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    type: integer
                  onTrustChange:
                    default: Restart
                    description: |-
                      What happens to a workload under `Reload` when the CA bundle changes, or its leaf comes from another CA. Many
                      programs reread a leaf but not a CA file.
                    enum:
                    - None
                    - Reload
                    - Restart
                    - Evict
                    type: string
                  overrides:
                    description: |-
                      Policies for single workloads. They take precedence over a workload's annotations `gridtls.dev/rollout` and
                      `gridtls.dev/rollout-on-trust-change`.
                    items:
                      description: The policies of one workload.
                      properties:
                        kind:
                          description: |-
                            The workload's kind, such as `Deployment`, `CronJob` or `Rollout`, or that of the object that controls it. For a
                            consumer of another kind, such as `Ingress`, only the policy `None` has an effect.
                          maxLength: 63
                          minLength: 1
                          type: string
                        name:
                          description: The workload's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          description: >-
                            The workload's namespace. The default is the object's, or for a GridNetwork the
                            controllers'.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        onTrustChange:
                          description: >-
                            The `onTrustChange` for this workload. It applies while the workload's policy
                            is `Reload`.
                          enum:
                          - None
                          - Reload
                          - Restart
                          - Evict
                          - null
                          nullable: true
                          type: string
                        policy:
                          description: The policy for this workload.
                          enum:
                          - None
                          - Reload
                          - Restart
                          - Evict
                          - null
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: an override takes policy, onTrustChange or both
                        rule: has(self.policy) || has(self.onTrustChange)
                    maxItems: 100
                    type: array
                  policy:
                    default: Restart
                    description: |-
                      What happens to a workload whose pods run older material. `Restart` rolls it through its pod template.
                      `Evict` evicts its pods one at a time. `Reload` refreshes the mounted files, for programs that reread them.
                      `None` does nothing, and nothing waits for the workload.
                    enum:
                    - None
                    - Reload
                    - Restart
                    - Evict
                    type: string
                  reloadTimeout:
                    default: 2h
                    description: |-
                      How long a stage of a CA rotation waits for a pod under `Reload` that is seen to be stale, before it is
                      restarted.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days"
                      rule: self.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$')
                  verify:
                    default: true
                    description: |-
                      Whether servers are checked by a TLS handshake: the pods behind a `service`, Ingresses and Gateways. A GridNetwork
                      has none.
                    type: boolean
                  windows:
                    description: |-
                      When restarts and evictions may begin. A revocation overrides them, and so does a certificate that would expire
                      first. The default is the chart's `certRotation.windows`, and an empty list is any time.
                    items:
                      description: A recurring time in which restarts and evictions may begin.
                      properties:
                        cron:
                          description: "When it opens: minute, hour, day of the month, month and day of the week, as in `0 2 * * *`."
                          maxLength: 200
                          type: string
                        duration:
                          description: How long it stays open.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days"
                            rule: self.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$')
                        timeZone:
                          description: The time zone of `cron`, such as `Europe/Berlin`. By default `UTC`.
                          maxLength: 100
                          nullable: true
                          type: string
                      required:
                      - cron
                      - duration
                      type: object
                    maxItems: 20
                    nullable: true
                    type: array
                type: object
              sharedWith:
                description: >-
                  Offers the built-in CA to objects in other namespaces, which name it in
                  `issuer.shared`.
                nullable: true
                properties:
                  allowedNames:
                    description: >-
                      Names that a namespace may have beside its own, which are those of its Services
                      and its SPIFFE IDs.
                    items:
                      description: Names for one namespace.
                      properties:
                        names:
                          description: |-
                            DNS names, addresses, URIs, common names and organizations. `*.example.com` stands for itself, and for each name
                            with one label in place of the `*`.
                          items:
                            maxLength: 255
                            minLength: 1
                            type: string
                          maxItems: 100
                          minItems: 1
                          type: array
                        namespace:
                          description: The namespace of the objects that may ask for them.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - names
                      - namespace
                      type: object
                    maxItems: 1000
                    type: array
                  namespaceSelector:
                    description: The namespaces whose objects may use it, by their labels. `{}` selects all.
                    properties:
                      matchExpressions:
                        description: Requirements that its labels must meet.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label relates to `values`.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values, for `In` and `NotIn`.
                              items:
                                type: string
                              nullable: true
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 100
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that a namespace must have.
                        type: object
                    type: object
                required:
                - namespaceSelector
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .certValidity
              message: certValidity must be at least 10s
              rule: "!self.certValidity.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$') || duration(self.certValidity) >= duration('10s')"
            - fieldPath: .certRefresh
              message: certRefresh must be at least 1s, and below certValidity
              rule: "!self.certValidity.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$') || !self.certRefresh.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$') || !has(self.certRefresh) || duration(self.certRefresh) >= duration('1s') && duration(self.certRefresh) < duration(self.certValidity)"
            - fieldPath: .minOverlap
              message: minOverlap must be a duration
              rule: "!self.minOverlap.matches('^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$') || duration(self.minOverlap) >= duration('0s')"
            - fieldPath: .certificates
              message: every certificate needs dnsNames when issuer.certManager.internalNames is false
              rule: "!has(self.issuer) || !has(self.issuer.certManager) || self.issuer.certManager.internalNames || self.certificates.all(c, has(c.dnsNames) && size(c.dnsNames) > 0)"
            - fieldPath: .certificates
              message: >-
                certificates must have at least 1 item, unless the object has sharedWith, or a
                bundle with additionalCAs or an issuer
              rule: >-
                size(self.certificates) > 0 || has(self.sharedWith) || has(self.bundle) &&
                (has(self.bundle.additionalCAs) && size(self.bundle.additionalCAs) > 0 ||
                has(self.issuer))
            - fieldPath: .sharedWith
              message: only a builtIn CA can be shared
              rule: "!has(self.sharedWith) || !has(self.issuer) || !(has(self.issuer.certManager) || has(self.issuer.provided) || has(self.issuer.shared) || has(self.issuer.grid))"
            - fieldPath: .certificates
              message: >-
                a provided Secret is never written to, so it can have no formats or
                secretTemplate
              rule: "!has(self.issuer) || !has(self.issuer.provided) || self.certificates.all(c, !has(c.formats) && !has(c.secretTemplate))"
          status:
            default:
              observedGeneration: -1
            description: How the certificates, the bundle and their consumers stand.
            properties:
              bundleCopies:
                description: How many other namespaces take a copy of the bundle.
                format: int32
                nullable: true
                type: integer
              caRotation:
                description: The CAs in the bundle, and how far their replacement has come.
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
              certificates:
                description: The certificate in each Secret.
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
              earliestExpiry:
                description: When the first of them expires.
                format: date-time
                nullable: true
                type: string
              foreignSecrets:
                description: >-
                  The entries' Secrets that are someone else's, each as `Secret
                  <namespace>/<name>`.
                items:
                  type: string
                type: array
              injection:
                description: Whether the webhooks, CRDs and APIServices that name the object have its bundle.
                nullable: true
                properties:
                  awaitingWindow:
                    description: True if all of those wait only for a rollout window or a routine renewal.
                    nullable: true
                    type: boolean
                  digest:
                    description: "Internal: stands for the CAs and the stage that this is about."
                    type: string
                  forced:
                    description: True if a stage of that move was ended while some were late.
                    nullable: true
                    type: boolean
                  reissuedSince:
                    description: "While the object moves to a shared CA or the hub's: since when all its consumers have run leaves of that CA."
                    format: date-time
                    nullable: true
                    type: string
                  since:
                    description: Since when all have caught up. Absent until they have.
                    format: date-time
                    nullable: true
                    type: string
                  trustedSince:
                    description: "While the object moves to a shared CA or the hub's: since when all its consumers have trusted that CA."
                    format: date-time
                    nullable: true
                    type: string
                  waitingFor:
                    description: Those that have not.
                    nullable: true
                    type: string
                required:
                - digest
                type: object
                x-kubernetes-map-type: atomic
              issuer:
                description: "Who issues: `builtIn`, `provided`, `grid`, `shared/<namespace>/<name>`, or cert-manager's issuer as `<kind>/<name>`."
                nullable: true
                type: string
              observedGeneration:
                default: -1
                description: The generation that `Ready` is about, or -1 before there is one.
                format: int64
                type: integer
              offer:
                description: The CAs that the owner of the shared CA, or the hub, last offered the object.
                nullable: true
                properties:
                  from:
                    description: "Who offered them: `TelemetryTLS <namespace>/<name>`, or `the hub`."
                    type: string
                  sha256:
                    description: Their SHA-256 fingerprints.
                    items:
                      type: string
                    type: array
                  since:
                    description: When the stage that they were in began.
                    format: date-time
                    type: string
                required:
                - from
                - sha256
                - since
                type: object
                x-kubernetes-map-type: atomic
              orphans:
                description: |-
                  The Secrets and bundles that the object no longer asks for, and that are kept because they are in use. Nothing
                  renews them. At most 10 are listed.
                items:
                  description: A Secret or ConfigMap that is kept only because it is in use.
                  properties:
                    name:
                      description: The Secret or ConfigMap, as `<kind> <namespace>/<name>`.
                      type: string
                    usedBy:
                      description: Who uses it.
                      type: string
                  required:
                  - name
                  - usedBy
                  type: object
                type: array
              sharedCa:
                description: "While the shared CA that the object uses, or the hub's, is being replaced: whether its consumers have kept up."
                nullable: true
                properties:
                  awaitingWindow:
                    description: True if all of those wait only for a rollout window or a routine renewal.
                    nullable: true
                    type: boolean
                  digest:
                    description: "Internal: stands for the CAs and the stage that this is about."
                    type: string
                  forced:
                    description: True if a stage of that move was ended while some were late.
                    nullable: true
                    type: boolean
                  reissuedSince:
                    description: "While the object moves to a shared CA or the hub's: since when all its consumers have run leaves of that CA."
                    format: date-time
                    nullable: true
                    type: string
                  since:
                    description: Since when all have caught up. Absent until they have.
                    format: date-time
                    nullable: true
                    type: string
                  trustedSince:
                    description: "While the object moves to a shared CA or the hub's: since when all its consumers have trusted that CA."
                    format: date-time
                    nullable: true
                    type: string
                  waitingFor:
                    description: Those that have not.
                    nullable: true
                    type: string
                required:
                - digest
                type: object
                x-kubernetes-map-type: atomic
              users:
                description: "For an object with `sharedWith`: how many objects use its CA."
                format: int32
                nullable: true
                type: integer
              verification:
                description: For how many of their pods that was seen in a handshake.
                nullable: true
                properties:
                  consumers:
                    description: >-
                      The same for each consumer. Those that are stale come first, and at most 20 are
                      listed.
                    items:
                      description: One workload or other object that uses the certificates or the bundle.
                      properties:
                        evidence:
                          description: "For a consumer that gridtls never restarts: what a stage waits for. Absent if nothing waits for it."
                          enum:
                          - Handshake
                          - CaBundle
                          - OperatorCopy
                          - null
                          nullable: true
                          type: string
                        hasCertificate:
                          description: False if it uses only the CAs.
                          type: boolean
                        onTrustChange:
                          description: The policy that brings it a new CA.
                          enum:
                          - None
                          - Reload
                          - Restart
                          - Evict
                          type: string
                        policy:
                          description: The policy that brings it a new certificate.
                          enum:
                          - None
                          - Reload
                          - Restart
                          - Evict
                          type: string
                        reason:
                          description: Why it is stale, in a few words, or the reason that it is inferred for.
                          nullable: true
                          type: string
                        state:
                          description: "`Stale` if it has older material. `Verified` if all of it was seen to have the present one. Else `Inferred`."
                          enum:
                          - Stale
                          - Inferred
                          - Verified
                          type: string
                        workload:
                          description: The consumer, as `<kind> <namespace>/<name>`.
                          type: string
                      required:
                      - hasCertificate
                      - onTrustChange
                      - policy
                      - state
                      - workload
                      type: object
                    type: array
                  inferred:
                    default: 0
                    description: >-
                      The pods whose material is inferred, wholly or in part, from their age and
                      annotations.
                    format: int32
                    type: integer
                  more_consumers:
                    description: How many more consumers there are.
                    format: int32
                    nullable: true
                    type: integer
                  reasons:
                    description: Why they are inferred.
                    items:
                      description: The pods that are inferred for one reason.
                      properties:
                        example:
                          description: The first of them, as `<namespace>/<name>`.
                          type: string
                        pods:
                          description: How many pods it holds for.
                          format: int32
                          type: integer
                        reason:
                          description: The reason, such as `NoAnswer`.
                          type: string
                      required:
                      - example
                      - pods
                      - reason
                      type: object
                    type: array
                  stale:
                    default: 0
                    description: >-
                      The pods that were seen to serve an older certificate, or to trust an older
                      bundle.
                    format: int32
                    type: integer
                  verified:
                    default: 0
                    description: |-
                      The pods that were seen to serve the present certificate. If they ask for a client certificate, they were seen
                      to trust the present CAs too.
                    format: int32
                    type: integer
                type: object
                x-kubernetes-map-type: atomic
              waitingFor:
                description: >-
                  What it waits for, in a few words. `Progressing` and `WorkloadsCurrent` say
                  more.
                nullable: true
                type: string
              workloads:
                description: What the workloads that use the Secrets and the bundle run.
                nullable: true
                properties:
                  awaitedBundleSha256:
                    description: "Internal: the digest of the bundle, while the consumers have all of it but a scheduled change of the object's own CAs."
                    nullable: true
                    type: string
                  awaitingRenewal:
                    description: >-
                      True while some workloads wait for the next renewal of their certificate, and
                      the rest only for a window.
                    nullable: true
                    type: boolean
                  bundleSha256:
                    description: The digest of the last CA bundle that every consumer ran.
                    nullable: true
                    type: string
                  bundleSince:
                    description: Since when every consumer has run that bundle.
                    format: date-time
                    nullable: true
                    type: string
                  currentSince:
                    description: Since when every consumer has run both that bundle and those leaves.
                    format: date-time
                    nullable: true
                    type: string
                  heldUp:
                    description: The first of those that is held up, and by what, in a few words.
                    nullable: true
                    type: string
                  leafSha256:
                    description: >-
                      The digest of the last leaves that every consumer ran. With one certificate it
                      is its fingerprint.
                    nullable: true
                    type: string
                  material:
                    description: "Internal: what each Secret and bundle last held and when that changed. Pods are compared with it."
                    items:
                      description: What one Secret or ConfigMap last held.
                      properties:
                        bundle:
                          description: Its CA bundle.
                          nullable: true
                          properties:
                            addedAt:
                              description: >-
                                When it first appeared. A pod for which it is optional may have started without
                                it.
                              format: date-time
                              nullable: true
                              type: string
                            ca:
                              description: A digest of the key of a leaf's root CA, or of a bundle's `additionalCAs`.
                              nullable: true
                              type: string
                            caChangedAt:
                              description: When `ca` last changed.
                              format: date-time
                              nullable: true
                              type: string
                            chain:
                              description: A digest of the certificates after a leaf.
                              nullable: true
                              type: string
                            changedAt:
                              description: When it replaced other material. Absent after a first issuance.
                              format: date-time
                              nullable: true
                              type: string
                            displaced:
                              description: True while something else is in its place, which is not rolled out.
                              nullable: true
                              type: boolean
                            earlier:
                              description: >-
                                Digests of the last leaves before it, which tell an old certificate of ours
                                from someone else's.
                              items:
                                type: string
                              type: array
                            extendedAt:
                              description: When a CRL last changed so as to list another certificate.
                              format: date-time
                              nullable: true
                              type: string
                            issuedAt:
                              description: >-
                                When it was issued, if a pod was running before that and no earlier material is
                                on record.
                              format: date-time
                              nullable: true
                              type: string
                            notAfter:
                              description: When a leaf expires, or a CA of its chain if that is sooner.
                              format: date-time
                              nullable: true
                              type: string
                            outages:
                              description: >-
                                The latest times when it was missing or damaged. A pod that started then didn't
                                get it.
                              items:
                                description: A time when material was missing or damaged.
                                properties:
                                  from:
                                    description: When it began.
                                    format: date-time
                                    type: string
                                  missing:
                                    description: >-
                                      Whether the object was missing throughout, so that only a pod for which it is
                                      optional could start.
                                    type: boolean
                                  until:
                                    description: When it ended.
                                    format: date-time
                                    nullable: true
                                    type: string
                                required:
                                - from
                                - missing
                                type: object
                              type: array
                            replacedNotAfter:
                              description: When the leaf that it replaced expires.
                              format: date-time
                              nullable: true
                              type: string
                            replacedUrgentAt:
                              description: When the leaf that it replaced has a tenth of its life left.
                              format: date-time
                              nullable: true
                              type: string
                            revision:
                              description: >-
                                Stands for it in a pod's hash, once it has changed. The same material has
                                another one each time that it returns.
                              nullable: true
                              type: string
                            revokedAt:
                              description: The latest revocation in a CRL.
                              format: date-time
                              nullable: true
                              type: string
                            serials:
                              description: The serial numbers of a leaf that has a CRL, and of the leaf that it replaced.
                              items:
                                type: string
                              type: array
                            sha256:
                              description: Its SHA-256 digest. Empty if none has passed yet.
                              type: string
                            urgentAt:
                              description: When a leaf has a tenth of its life left.
                              format: date-time
                              nullable: true
                              type: string
                          required:
                          - sha256
                          type: object
                        bundleKeys:
                          description: "For one of `bundle.targets`: the keys that hold the bundle."
                          items:
                            type: string
                          type: array
                        immutable:
                          description: True if it is immutable.
                          nullable: true
                          type: boolean
                        instance:
                          description: A digest of its UID.
                          nullable: true
                          type: string
                        keys:
                          additionalProperties:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          description: Its other keys. `*` stands for all of them, where there are many.
                          type: object
                        leaf:
                          description: Its certificate and key.
                          nullable: true
                          properties:
                            addedAt:
                              description: >-
                                When it first appeared. A pod for which it is optional may have started without
                                it.
                              format: date-time
                              nullable: true
                              type: string
                            ca:
                              description: A digest of the key of a leaf's root CA, or of a bundle's `additionalCAs`.
                              nullable: true
                              type: string
                            caChangedAt:
                              description: When `ca` last changed.
                              format: date-time
                              nullable: true
                              type: string
                            chain:
                              description: A digest of the certificates after a leaf.
                              nullable: true
                              type: string
                            changedAt:
                              description: When it replaced other material. Absent after a first issuance.
                              format: date-time
                              nullable: true
                              type: string
                            displaced:
                              description: True while something else is in its place, which is not rolled out.
                              nullable: true
                              type: boolean
                            earlier:
                              description: >-
                                Digests of the last leaves before it, which tell an old certificate of ours
                                from someone else's.
                              items:
                                type: string
                              type: array
                            extendedAt:
                              description: When a CRL last changed so as to list another certificate.
                              format: date-time
                              nullable: true
                              type: string
                            issuedAt:
                              description: >-
                                When it was issued, if a pod was running before that and no earlier material is
                                on record.
                              format: date-time
                              nullable: true
                              type: string
                            notAfter:
                              description: When a leaf expires, or a CA of its chain if that is sooner.
                              format: date-time
                              nullable: true
                              type: string
                            outages:
                              description: >-
                                The latest times when it was missing or damaged. A pod that started then didn't
                                get it.
                              items:
                                description: A time when material was missing or damaged.
                                properties:
                                  from:
                                    description: When it began.
                                    format: date-time
                                    type: string
                                  missing:
                                    description: >-
                                      Whether the object was missing throughout, so that only a pod for which it is
                                      optional could start.
                                    type: boolean
                                  until:
                                    description: When it ended.
                                    format: date-time
                                    nullable: true
                                    type: string
                                required:
                                - from
                                - missing
                                type: object
                              type: array
                            replacedNotAfter:
                              description: When the leaf that it replaced expires.
                              format: date-time
                              nullable: true
                              type: string
                            replacedUrgentAt:
                              description: When the leaf that it replaced has a tenth of its life left.
                              format: date-time
                              nullable: true
                              type: string
                            revision:
                              description: >-
                                Stands for it in a pod's hash, once it has changed. The same material has
                                another one each time that it returns.
                              nullable: true
                              type: string
                            revokedAt:
                              description: The latest revocation in a CRL.
                              format: date-time
                              nullable: true
                              type: string
                            serials:
                              description: The serial numbers of a leaf that has a CRL, and of the leaf that it replaced.
                              items:
                                type: string
                              type: array
                            sha256:
                              description: Its SHA-256 digest. Empty if none has passed yet.
                              type: string
                            urgentAt:
                              description: When a leaf has a tenth of its life left.
                              format: date-time
                              nullable: true
                              type: string
                          required:
                          - sha256
                          type: object
                        nodeCache:
                          description: Present while a kubelet may hold an immutable one that had this name.
                          nullable: true
                          properties:
                            pods:
                              additionalProperties:
                                type: string
                              description: The node of each pod that may have the old one, by the pod's UID.
                              type: object
                            since:
                              description: When the immutable one was replaced.
                              format: date-time
                              type: string
                          required:
                          - pods
                          - since
                          type: object
                        source:
                          description: The Secret or ConfigMap, as `<kind> <namespace>/<name>`.
                          type: string
                      required:
                      - source
                      type: object
                    type: array
                  missingCas:
                    description: "Internal: the fingerprints of the object's CAs that some `caBundle` lacks. An abort brings back no leaf of those."
                    items:
                      type: string
                    type: array
                  moreWaiting:
                    description: How many more there are.
                    format: int32
                    nullable: true
                    type: integer
                  nextWindow:
                    description: >-
                      When the next window opens. Present while that is all that the workloads wait
                      for.
                    format: date-time
                    nullable: true
                    type: string
                  rollouts:
                    description: "Internal: the workloads that are rolling, were refused, or have an earlier deadline than `material` gives."
                    items:
                      description: A workload on its way to new material.
                      properties:
                        notAfter:
                          description: When that leaf expires.
                          format: date-time
                          nullable: true
                          type: string
                        refusal:
                          description: Why the API server refused the last restart, eviction or reload.
                          nullable: true
                          properties:
                            code:
                              description: The HTTP status. 429 is a PodDisruptionBudget that has no room.
                              format: int32
                              type: integer
                            message:
                              description: The cause and the fix.
                              type: string
                          required:
                          - code
                          - message
                          type: object
                        started:
                          description: Absent while it waits for its turn.
                          nullable: true
                          properties:
                            at:
                              description: When it began.
                              format: date-time
                              type: string
                            evicted:
                              description: The UID of the pod that was evicted last.
                              nullable: true
                              type: string
                            hash:
                              description: The `gridtls.dev/tls-hash` that the workload is moving to.
                              type: string
                            pods:
                              description: How many pods it had.
                              format: int32
                              type: integer
                            ready:
                              description: How many of them were ready.
                              format: int32
                              nullable: true
                              type: integer
                            wasReady:
                              description: Whether any of them was ready.
                              type: boolean
                          required:
                          - at
                          - hash
                          - pods
                          - wasReady
                          type: object
                        urgentAt:
                          description: >-
                            When it stops waiting for its turn, because its leaf has a tenth of its life
                            left.
                          format: date-time
                          nullable: true
                          type: string
                        workload:
                          description: The workload, as `<kind> <namespace>/<name>`.
                          type: string
                      required:
                      - workload
                      type: object
                    type: array
                  served:
                    description: "Internal: the leaves that each workload's pods were last seen to serve."
                    items:
                      description: >-
                        What a workload's pods were last seen to serve from one Secret. It outlasts a
                        restart of the controller.
                      properties:
                        id:
                          description: A digest of the workload's name and the Secret's.
                          type: string
                        leaves:
                          description: A digest of each leaf.
                          items:
                            type: string
                          type: array
                        newestPod:
                          description: >-
                            When the newest pod that has served one was created. A stage waits longer for
                            the pods up to then.
                          format: date-time
                          type: string
                      required:
                      - id
                      - leaves
                      - newestPod
                      type: object
                    type: array
                  stale:
                    description: "Internal: the workloads with pods that were seen to serve or trust older material."
                    items:
                      description: >-
                        A workload whose pods were seen to run older material. It outlasts a restart of
                        the controller.
                      properties:
                        pods:
                          description: >-
                            A digest for each such pod. Empty while a restart has replaced them, and the
                            new ones are not probed yet.
                          items:
                            type: string
                          type: array
                        restart:
                          description: Present once it is.
                          nullable: true
                          properties:
                            failed:
                              description: Whether a new pod is stale too, so that there will be no other restart.
                              type: boolean
                            material:
                              description: A digest of the material that it is for.
                              type: string
                            pods:
                              description: A digest for each pod that the workload had before.
                              items:
                                type: string
                              type: array
                          required:
                          - failed
                          - material
                          - pods
                          type: object
                        restartAt:
                          description: When the workload is due to be restarted.
                          format: date-time
                          nullable: true
                          type: string
                        seen:
                          description: What was seen.
                          properties:
                            lacksCa:
                              description: >-
                                Whether it may not have the present CAs. If so, `minOverlap` starts over once
                                it has moved.
                              type: boolean
                            message:
                              description: The pod, what it serves or trusts, and what it should.
                              type: string
                            notAfter:
                              description: >-
                                When the older certificate that it serves expires. Absent if it serves the
                                present one.
                              format: date-time
                              nullable: true
                              type: string
                            source:
                              description: The Secret that it uses, as `Secret <namespace>/<name>`.
                              type: string
                            urgentAt:
                              description: When that certificate has a tenth of its life left.
                              format: date-time
                              nullable: true
                              type: string
                          required:
                          - lacksCa
                          - message
                          - source
                          type: object
                        since:
                          description: When the first of them was seen.
                          format: date-time
                          type: string
                        workload:
                          description: The workload, as `<kind> <namespace>/<name>`.
                          type: string
                      required:
                      - seen
                      - since
                      - workload
                      type: object
                    type: array
                  stuck:
                    description: |-
                      The workloads that were rolled and did not become ready. They hold up the others in their namespace. Also those
                      that can't be rolled and whose certificate is about to expire, and those that are stale after a restart.
                    items:
                      type: string
                    type: array
                  unavailable:
                    description: >-
                      The consumers that want pods and have none ready, other than during a healthy
                      restart.
                    items:
                      type: string
                    type: array
                  waitingFor:
                    description: >-
                      The consumers that still have older material, each as `<kind>
                      <namespace>/<name>`. At most 100 are listed.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-map-type: atomic
            type: object
        required:
        - spec
        title: TelemetryTLS
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
