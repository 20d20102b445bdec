# Generated from values.yaml by `make generate`.
site:
  name: ""
enrollment:
  enabled: true
  replicas: 1
  image: ""
  resources: &resources
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 256Mi}
  url: ""
  signerHosts: []
  rotation: Enabled
  inviteSecret: ""
  caBundleSecret: grid-ca-bundle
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
  ingress: true
certRotation:
  enabled: true
  replicas: 1
  image: ""
  resources: *readsSecrets
  rollouts: true
  verify: true
  windows: []
  peers: true
  probeInterval: 30s
rollup:
  enabled: true
  replicas: 1
  image: ""
  resources: *resources
caInjector:
  enabled: false
  replicas: 1
  image: ""
  resources: *resources
shim:
  enabled: false
  replicas: 1
  image: ""
  resources: *resources
operatorConfig:
  create: true
  name: grid-operator-config
gridNetwork:
  create: true
  trustDomain: grid.internal
  peerTrust: spiffe
watchNamespaces: []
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
userRoles:
  enabled: true
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
podDisruptionBudget:
  enabled: false
networkPolicy:
  enabled: false
  metricsFrom: []
