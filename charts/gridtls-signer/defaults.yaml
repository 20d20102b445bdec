# Generated from values.yaml by `make generate`.
url: ""
serverNames: []
trustDomain: grid.internal
identityValidity: 4320h
renewalGrace: 336h
rotation:
  enabled: true
existingCaSecret: ""
caValidity: 87600h
minOverlap: 24h
trustCheckInterval: 5m
workloadCertificates:
  enabled: false
  maxValidity: 2160h
  burst: 2000
  perMinute: 600
service:
  type: ClusterIP
  port: 8443
  ipFamilyPolicy: PreferDualStack
  annotations: {}
route:
  enabled: false
  maxConnections: 100
  connectionRate: 1000
  annotations: {}
tlsRoute:
  enabled: false
  parentRefs: []
  annotations: {}
replicas: 1
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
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
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
podDisruptionBudget:
  enabled: false
networkPolicy:
  enabled: false
  metricsFrom: []
