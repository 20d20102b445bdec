# Required: where sites reach the signer, such as https://signer.example.com:8443. TLS must pass through unopened.
url: ""
# More DNS names and addresses for the signer's certificate. After a move, list the old host until every site has the new url.
serverNames: []
trustDomain: grid.internal

identityValidity: 4320h
# How long after its expiry an identity can still be renewed.
renewalGrace: 336h
rotation:
  # Off: sites enroll, and are never renewed.
  enabled: true

# A Secret with the CA to sign with, in tls.crt and tls.key. Empty: the signer makes one, and rotates it.
# For an intermediate, ca.crl may have the CRLs of the CAs above it.
existingCaSecret: ""
caValidity: 87600h
# How long each stage of a CA rotation goes on after every site has caught up.
minOverlap: 24h
# How often sites ask which CAs to trust, and which certificates are revoked.
trustCheckInterval: 5m

# Signs the certificates of TelemetryTLS objects with `issuer: {grid: {}}`, with a CA of their own.
workloadCertificates:
  enabled: false
  maxValidity: 2160h
  # How many one site may ask one replica for at once, and in a minute after that.
  burst: 2000
  perMinute: 600

service:
  type: ClusterIP
  port: 8443
  # Every address family that the cluster has. `ipFamilies` is taken too.
  ipFamilyPolicy: PreferDualStack
  annotations: {}

# These two pass TLS through for the host of `url`.
# An OpenShift Route. Its limits are for each source address: connections at once, and new ones in 3 seconds. 0 is none.
route:
  enabled: false
  maxConnections: 100
  connectionRate: 1000
  annotations: {}
# A Gateway API TLSRoute. Its parents need a listener with `tls.mode: Passthrough`. The kind has no limits of its own.
tlsRoute:
  enabled: false
  parentRefs: []
  annotations: {}

# Every replica serves. Also taken: nodeSelector, tolerations, affinity, topologySpreadConstraints, priorityClassName,
# podAnnotations, podLabels and env.
replicas: 1
resources:
  requests: {cpu: 10m, memory: 32Mi}
  # docs/limits.md says when to raise it.
  limits: {memory: 256Mi}

# The image is <registry>/signer:<tag>. An empty tag is the chart's appVersion.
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

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

# With more than one replica.
podDisruptionBudget:
  enabled: false

# Lets nothing in but sites, and scrapes from these NetworkPolicy peers. Empty: from anywhere.
networkPolicy:
  enabled: false
  metricsFrom: []
