# An OpenTelemetry Collector that takes OTLP over mutual TLS, and a certificate for the exporters in namespace `shop`.
#
#   kubectl create namespace observability && kubectl create namespace shop
#   kubectl label namespace shop trust.gridtls.dev/observability=true
#
# An exporter there mounts Secret observability.otel-exporter-tls, and finds the address under telemetry.endpoint in
# ConfigMap observability.otel-ca-bundle.
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: otel, namespace: observability}
spec:
  certificates:
    - {name: telemetry, service: {name: otel-collector, port: 4317}}
    - {name: exporter, namespace: shop}
  rollout:
    # The collector rereads its leaf, so it is restarted only when the CAs change.
    overrides: [{kind: Deployment, name: otel-collector, policy: Reload}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: otel-collector, namespace: observability}
data:
  config.yaml: |
    receivers:
      otlp:
        protocols:
          grpc:
            endpoint: 0.0.0.0:4317
            tls:
              cert_file: /tls/tls.crt
              key_file: /tls/tls.key
              client_ca_file: /tls/ca.crt
              reload_interval: 1m
    exporters:
      debug: {}
    service:
      pipelines:
        traces: {receivers: [otlp], exporters: [debug]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: otel-collector, namespace: observability}
spec:
  replicas: 2
  selector:
    matchLabels: {app: otel-collector}
  template:
    metadata:
      labels: {app: otel-collector}
    spec:
      containers:
        - name: collector
          image: otel/opentelemetry-collector:0.111.0
          args: [--config=/config/config.yaml]
          readinessProbe:
            tcpSocket: {port: 4317}
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: config, mountPath: /config}
      volumes:
        - {name: tls, secret: {secretName: otel-telemetry-tls}}
        - {name: config, configMap: {name: otel-collector}}
---
apiVersion: v1
kind: Service
metadata: {name: otel-collector, namespace: observability}
spec:
  selector: {app: otel-collector}
  ports: [{name: otlp, port: 4317}]
