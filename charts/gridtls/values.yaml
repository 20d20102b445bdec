site:
  # This cluster's name in its grid: a DNS label, quoted if it looks like a number or a boolean.
  # Without one, the install serves TelemetryTLS and IngressTLS alone.
  name: ""

# Each controller takes `enabled`, `replicas` (more than one adds standbys), `image` (a whole reference;
# empty for the default), `resources`, `nodeSelector`, `tolerations`, `affinity`, `topologySpreadConstraints`,
# `priorityClassName`, `podAnnotations`, `podLabels` and `env` (a container's list of variables).
enrollment:
  enabled: true
  replicas: 1
  image: ""
  resources: &resources
    requests: {cpu: 5m, memory: 16Mi}
    # docs/limits.md says when to raise each limit.
    limits: {memory: 256Mi}
  # The signer. Without one, something else issues the identity.
  url: ""
  # The only hosts that a token may be sent to. Default: the host of `url`.
  signerHosts: []
  # Disabled: enroll, and never renew.
  rotation: Enabled
  # Default: grid-invite-<site.name>.
  inviteSecret: ""
  # Trusts the signer's serving certificate.
  caBundleSecret: grid-ca-bundle
  # Pins the CA that the signer returns. Default: caBundleSecret.
  gridCaBundleSecret: ""

renewal:
  enabled: true
  replicas: 1
  image: ""
  resources: *resources

telemetryTls:
  enabled: true
  replicas: 1
  image: ""
  resources: &readsSecrets
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 512Mi}
  # Serve IngressTLS.
  ingress: true

certRotation:
  enabled: true
  replicas: 1
  image: ""
  resources: *readsSecrets
  # Find consumers, and move them onto new certificates.
  rollouts: true
  # Check by a TLS handshake what the pods behind a certificate's Service, Ingresses and Gateways serve.
  verify: true
  # When restarts and evictions may begin, for objects that name no windows and for the site's identity. Empty: any time.
  # For example: [{cron: "0 2 * * *", duration: 3h, timeZone: Europe/Berlin}]
  windows: []
  # Probe the gateways of GridSites.
  peers: true
  probeInterval: 30s

rollup:
  enabled: true
  replicas: 1
  image: ""
  resources: *resources

# Keeps `caBundle` on webhooks, CRDs and APIServices. It may change any of those, which is why it is off.
caInjector:
  enabled: false
  replicas: 1
  image: ""
  resources: *resources

# Makes a TelemetryTLS for each Service, Ingress and Gateway that has the annotation gridtls.dev/issuer.
shim:
  enabled: false
  replicas: 1
  image: ""
  resources: *resources

operatorConfig:
  # Off where something else writes the ConfigMap.
  create: true
  name: grid-operator-config

gridNetwork:
  # Enrollment creates GridNetwork `grid` for a site that has none, and keeps these values applied to it.
  create: true
  trustDomain: grid.internal
  # spiffe or pin.
  peerTrust: spiffe

# Empty: the whole cluster. Else the controllers reach Secrets and workloads only there and in the release's namespace.
watchNamespaces: []

# A controller's default image is <registry>/<binary>:<tag>. An empty tag is the chart's appVersion.
image:
  registry: localhost/gridtls
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

crds:
  enabled: true
clusterDomain: cluster.local
logFormat: text
logLevel: info

# Lets `view` read our kinds, and `edit` write TelemetryTLS.
userRoles:
  enabled: true

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# For each controller with more than one replica.
podDisruptionBudget:
  enabled: false

# Lets nothing in but scrapes, from these NetworkPolicy peers. Empty: from anywhere.
networkPolicy:
  enabled: false
  metricsFrom: []
