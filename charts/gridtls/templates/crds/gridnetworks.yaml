{{- include "gridtls.defaults" . -}}
{{- if .Values.crds.enabled }}
# Generated from shared-api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gridnetworks.gridtls.dev
spec:
  group: gridtls.dev
  names:
    categories:
    - gridtls
    kind: GridNetwork
    plural: gridnetworks
    singular: gridnetwork
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.identity.notAfter
      name: Expires
      type: string
    - jsonPath: .status.waitingFor
      name: Waiting for
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "This cluster's membership of a grid: a set of clusters that trust one CA. A cluster has one."
        properties:
          spec:
            default:
              peerTrust:
                mode: spiffe
              rollout:
                maxConcurrent: 1
                onTrustChange: Restart
                policy: Restart
                reloadTimeout: 2h
                verify: true
              tls:
                caSecretRef:
                  name: grid-ca
                selfSigned: false
                siteSecretRef:
                  name: grid-site-identity
              trustDomain: grid.internal
            description: How this cluster holds its identity, and how it trusts its peers.
            properties:
              peerTrust:
                default:
                  mode: spiffe
                description: How a peer's certificate is checked.
                properties:
                  mode:
                    default: spiffe
                    description: "`spiffe`: by the grid CA and the site's name. `pin`: by the fingerprints in its GridSite, which rules out renewal."
                    enum:
                    - spiffe
                    - pin
                    type: string
                type: object
              rollout:
                default:
                  maxConcurrent: 1
                  onTrustChange: Restart
                  policy: Restart
                  reloadTimeout: 2h
                  verify: true
                description: How workloads that use the identity or the grid CA are moved onto new ones.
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
              tls:
                default:
                  caSecretRef:
                    name: grid-ca
                  selfSigned: false
                  siteSecretRef:
                    name: grid-site-identity
                description: Where the identity and the grid CA are kept, in the controllers' namespace.
                properties:
                  caSecretRef:
                    default:
                      name: grid-ca
                    description: "The Secret with the grid's CAs and their CRLs: `ca.crt` and `ca.crl`."
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  selfSigned:
                    default: false
                    description: >-
                      Makes a placeholder CA and identity while the cluster has no identity and its
                      config names no site.
                    type: boolean
                  siteSecretRef:
                    default:
                      name: grid-site-identity
                    description: "The Secret with the identity: `tls.crt` and `tls.key`."
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                type: object
              trustDomain:
                default: grid.internal
                description: "The domain in the names of every site: `spiffe://<trustDomain>/site/<site>` and `<site>.<trustDomain>`."
                maxLength: 189
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the site stands.
            properties:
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
              identity:
                description: The certificate in the identity Secret.
                nullable: true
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
                x-kubernetes-map-type: atomic
              observedGeneration:
                default: -1
                description: The generation that `Ready` is about, or -1 before there is one.
                format: int64
                type: integer
              release:
                description: |-
                  The release of the chart that looks after this object and the GridSites. Annotation
                  `gridtls.dev/releaseNamespace` chooses another.
                nullable: true
                properties:
                  namespace:
                    description: The release's namespace.
                    type: string
                  priority:
                    description: |-
                      3 if it has an operator config or a real identity, else 2 if it serves every namespace, else 1 if it has a
                      placeholder identity, else 0. Only a higher priority takes over.
                    format: int32
                    type: integer
                required:
                - namespace
                - priority
                type: object
                x-kubernetes-map-type: atomic
              waitingFor:
                description: >-
                  What it waits for, in a few words. `Progressing` and `WorkloadsCurrent` say
                  more.
                nullable: true
                type: string
              workloadCa:
                description: |-
                  While the hub replaces the CA of workload certificates, or waits for a site that this left behind: whether this
                  site's objects have kept up.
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
              workloads:
                description: What the workloads that use the identity and the grid CA run.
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
        title: GridNetwork
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
